select
    id as order_id,
    customer_id,
    status,
    {{ cents_to_euros('amount_cents') }} as amount,
    {{ cents_to_euros('discount_cents') }} as discount,
    ordered_at
from {{ source('shop', 'orders') }}
