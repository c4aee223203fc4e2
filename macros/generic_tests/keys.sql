{# Tests of a model's keys, alone and against another relation. #}

{% test grain(model, columns) %}
{% set listed = columns if columns is string else columns | join(', ') %}
select {{ listed }}, count(*) as row_count
from {{ model }}
group by {{ listed }}
having count(*) > 1
{% endtest %}


{% macro rows_by_key(model, other, key, other_where=none) %}
{# A union, not a join: duplicates cannot multiply, nulls match, and no warehouse fills a missing side its own way. #}
{% set names = [key] if key is string else key | list %}
{% set keys %}{% for _ in names %}key_{{ loop.index }}{{ ', ' if not loop.last }}{% endfor %}{% endset %}
select
    {{ keys }},
    case when {% for _ in names %}key_{{ loop.index }} is null{{ ' or ' if not loop.last }}{% endfor %} then 1 else 0 end as null_key,
    sum(in_model) as model_rows,
    sum(in_other) as other_rows
from (
    select {% for name in names %}{{ name }} as key_{{ loop.index }}, {% endfor %}1 as in_model, 0 as in_other
    from {{ model }}
    union all
    select {% for name in names %}{{ key[name] if key is mapping else name }} as key_{{ loop.index }}, {% endfor %}0 as in_model, 1 as in_other
    from {{ other }}
    {% if other_where %}where {{ other_where }}{% endif %}
) as both_sides
group by {{ keys }}
{% endmacro %}


{% test no_fanout(model, parent, key) %}
select * from ({{ dbt_dex.rows_by_key(model, parent, key) }}) as by_key
where other_rows > 0 and model_rows > other_rows
{% endtest %}


{% test parent_population(model, parent, key, parent_where=none) %}
select * from ({{ dbt_dex.rows_by_key(model, parent, key, parent_where) }}) as by_key
where model_rows = 0
{% endtest %}


{% test join_coverage(model, to, key, at_least=1) %}
{% if at_least is boolean or at_least is not number or not (at_least > 0 and at_least <= 1) %}
    {% do exceptions.raise_compiler_error('`at_least` is a share above 0 and at most 1, such as 0.95.') %}
{% endif %}
select * from (
    select sum(model_rows) as keyed_rows, sum(case when other_rows > 0 then model_rows else 0 end) as matched_rows
    from ({{ dbt_dex.rows_by_key(model, to, key) }}) as by_key
    where null_key = 0
) as coverage
where matched_rows < keyed_rows * {{ at_least }}
{% endtest %}
