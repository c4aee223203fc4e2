-- The made-up tables that a loader would keep in the warehouse. The demo ran this once, on dev.duckdb.
create schema raw;

create table raw.customers as
select
    i::integer as id,
    'customer' || i || '@example.com' as email,
    ['NL', 'DE', 'FR', 'DK', 'NL'][i % 5 + 1] as country_code,
    timestamp '2024-01-01' + to_hours(i * 17) as signed_up_at
from range(1, 401) as numbers (i);

create table raw.orders as
select
    i::integer as id,
    ((i * 7919) % 360 + 1)::integer as customer_id,
    ['completed', 'completed', 'shipped', 'completed', 'returned', 'completed', 'cancelled'][i % 7 + 1] as status,
    (1500 + (i * 3571) % 90000)::integer as amount_cents,
    (case when i % 6 = 0 then 500 else 0 end)::integer as discount_cents,
    timestamp '2025-01-01' + to_minutes(i * 251) as ordered_at
from range(1, 2001) as numbers (i);

-- Every tenth order was paid in two parts, and a cancelled one not at all.
create table raw.payments as
select
    row_number() over (order by id, part)::integer as id,
    id as order_id,
    ['card', 'transfer', 'voucher'][(id + part) % 3 + 1] as method,
    ((amount_cents - discount_cents) // (case when id % 10 = 0 then 2 else 1 end))::integer as paid_cents
from raw.orders, range(2) as parts (part)
where status <> 'cancelled' and (part = 0 or id % 10 = 0);
