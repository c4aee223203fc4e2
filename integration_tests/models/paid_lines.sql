{#- `--vars 'defects: true'` plants the faults that the package's tests exist to find. -#}
{% if var('defects', false) %}
select order_id, line, customer_id + 10 as customer_id, status, discount * 100 as discount, cast(null as int) as quantity
from {{ ref('order_lines') }}, (select 1 as n union all select 2) as twice
where line = 1
{% else %}
select *, 1 as quantity from {{ ref('order_lines') }} where status = 'paid'
{% endif %}
