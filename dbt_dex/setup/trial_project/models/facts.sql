{{ config(materialized='incremental', unique_key='id') }}
select id, kind, cents * 1 as amount, made_at from {{ ref('raw_events') }}
{% if is_incremental() %} where made_at > (select max(made_at) from {{ this }}) {% endif %}
