select
    id as payment_id,
    order_id,
    method,
    {{ cents_to_euros('paid_cents') }} as paid
from {{ source('shop', 'payments') }}
