with recursive counted{{ '' if target.type in ('bigquery', 'clickhouse') else ' (n)' }} as (
    select max(id) as n from {{ ref('raw_events') }}
    union all
    select n + 1 from counted where n < 8
)
select n from counted
