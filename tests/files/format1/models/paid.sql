select id, cents from {{ ref('orders') }} where status = 'paid'
