with totals as (
    select
        customer_id,
        count(*) as order_count,
        sum(amount) as lifetime_amount
    from {{ ref('orders') }}
    where status <> 'cancelled'
    group by customer_id
)

select
    customers.customer_id,
    countries.country,
    customers.signed_up_at,
    coalesce(totals.order_count, 0) as order_count,
    coalesce(totals.lifetime_amount, 0) as lifetime_amount
from {{ ref('stg_customers') }} as customers
left join {{ ref('countries') }} as countries on customers.country_code = countries.country_code
left join totals on customers.customer_id = totals.customer_id
