{{ config(materialized='table') }}
select
    cast(1.5 as {{ dbt.type_numeric() }}) as a_decimal,
    cast(1.5 as {{ dbt.type_float() }}) as a_float,
    cast('2026-03-01' as date) as a_day,
    cast('2026-03-01 08:00:00' as {{ dbt.type_timestamp() }}) as a_moment
