select
    id as customer_id,
    country_code,
    signed_up_at
from {{ source('shop', 'customers') }}
