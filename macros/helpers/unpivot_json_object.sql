{% macro unpivot_json_object(relation, json_column, passthrough=[], key_alias='key', value_alias='value') -%}
    {#- One row for each top-level key of a JSON object. Null, and JSON that is no object, give no rows. -#}
    {%- set object = 'objects.dex_object' -%}
    {%- set ways = {
        'duckdb': [
            'cast(' ~ json_column ~ ' as json)', 'entries.key', 'entries.value',
            ', json_each(' ~ object ~ ') as entries where json_type(' ~ object ~ ") = 'OBJECT'"],
        'postgres': [
            'cast(' ~ json_column ~ ' as jsonb)', 'entries.key', 'entries.value',
            ', jsonb_each(case when jsonb_typeof(' ~ object ~ ") = 'object' then " ~ object ~ ' end) as entries'],
        'snowflake': [
            json_column, 'cast(entries.key as varchar)', 'entries.value',
            ', lateral flatten(input => ' ~ object ~ ", mode => 'OBJECT') as entries"],
        'bigquery': [
            json_column, 'dex_key', object ~ '[dex_key]',
            ', unnest(array(select if(starts_with(k, \'"\'), string(parse_json(k)), k) from unnest(json_keys('
                ~ object ~ ', 1)) as k)) as dex_key'],
        'databricks': [
            json_column, 'entries.key', 'entries.value',
            ', lateral variant_explode(' ~ object ~ ') as entries where entries.key is not null'],
        'redshift': [
            json_column, 'cast(dex_key as varchar)', 'dex_value',
            ', unpivot ' ~ object ~ ' as dex_value at dex_key'],
        'trino': [
            json_column, 'entries.dex_key', 'entries.dex_value',
            ' cross join unnest(try_cast(' ~ object ~ ' as map(varchar, json))) as entries (dex_key, dex_value)'],
        'clickhouse': [
            "coalesce(toString(" ~ json_column ~ "), '{}')", 'dex_entry.1', 'dex_entry.2',
            ' array join JSONExtractKeysAndValuesRaw(' ~ object ~ ') as dex_entry'],
    } -%}
    {%- if target.type not in ways -%}
        {%- do exceptions.raise_compiler_error('unpivot_json_object has no SQL for ' ~ target.type ~ '.') -%}
    {%- endif -%}
    {%- set parsed, key, value, entries = ways[target.type] -%}
    {%- set kept = [passthrough] if passthrough is string else passthrough -%}
select
    {% for column in kept %}objects.{{ column }} as {{ column }}, {% endfor %}{{ key }} as {{ key_alias }}, {{ value }} as {{ value_alias }}
from (
    select {% for column in kept %}{{ column }}, {% endfor %}{{ parsed }} as dex_object from {{ relation }}
) as objects{{ entries }}
{%- endmacro %}
