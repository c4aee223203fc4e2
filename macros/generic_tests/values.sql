{# Tests of one column's values. #}

{% test not_all_null(model, column_name) %}
select * from (select count(*) as row_count, count({{ column_name }}) as filled_rows from {{ model }}) as counted
where row_count > 0 and filled_rows = 0
{% endtest %}


{% test unit_range(model, column_name, unit) %}
{% set outside = {
    'fraction': column_name ~ ' > 1',
    'percent': column_name ~ ' > 100',
    'count': column_name ~ ' <> floor(' ~ column_name ~ ')',
} %}
{% if unit not in outside %}
    {% do exceptions.raise_compiler_error('`unit` must be fraction, percent or count, not ' ~ unit ~ '.') %}
{% endif %}
select {{ column_name }}
from {{ model }}
where {{ column_name }} < 0 or {{ outside[unit] }}
{% endtest %}


{% test population_filter(model, column_name, includes=none, excludes=none) %}
{% if includes is none and excludes is none %}
    {% do exceptions.raise_compiler_error('population_filter needs `includes` or `excludes`.') %}
{% endif %}
{% set backslash_escapes = target.type in ['bigquery', 'clickhouse', 'databricks', 'redshift', 'snowflake', 'spark'] %}
select {{ column_name }}
from {{ model }}
where 1 = 0
{% for given, verdict in [(includes, 0), (excludes, 1)] if given is not none %}
    {# A case, because `in` answers null, not false, for a null. #}
    or case when 1 = 0
    {%- for value in ([given] if given is string or given is not iterable else given) %}
        or {{ column_name }}
        {%- if value is none %} is null
        {%- elif value is number or value is boolean %} = {{ value }}
        {%- elif backslash_escapes %} = '{{ value | string | replace('\\', '\\\\') | replace("'", "\\'") }}'
        {%- else %} = '{{ value | string | replace("'", "''") }}'
        {%- endif %}
    {%- endfor %}
    then 1 else 0 end = {{ verdict }}
{% endfor %}
{% endtest %}
