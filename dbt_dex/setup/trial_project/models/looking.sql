select 1 as one
{% for column in adapter.get_columns_in_relation(ref('typed')) -%}
-- {{ column.name }} {{ column.data_type }} {{ column.is_numeric() }}
{% endfor %}
