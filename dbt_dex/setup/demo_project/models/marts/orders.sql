with payments as (
    select
        order_id,
        {%- for method in ['card', 'transfer', 'voucher'] %}
        sum(case when method = '{{ method }}' then paid else 0 end) as {{ method }}_paid,
        {%- endfor %}
        sum(paid) as total_paid
    from {{ ref('stg_payments') }}
    group by order_id
)

select
    orders.order_id,
    orders.customer_id,
    orders.status,
    orders.ordered_at,
    orders.amount,
    coalesce(payments.card_paid, 0) as card_paid,
    coalesce(payments.total_paid, 0) as total_paid
from {{ ref('stg_orders') }} as orders
left join payments on orders.order_id = payments.order_id
