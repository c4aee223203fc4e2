{{ config(materialized='incremental', unique_key='day') }}

select
    cast(ordered_at as date) as day,
    count(*) as order_count,
    sum(amount) as amount
from {{ ref('stg_orders') }}
{% if is_incremental() %}
where ordered_at >= (select max(day) - interval '2 days' from {{ this }})
{% endif %}
group by 1
