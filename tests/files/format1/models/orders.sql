select id, status, cents from {{ source('shop', 'orders') }}
