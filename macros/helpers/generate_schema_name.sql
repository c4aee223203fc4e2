{% macro generate_schema_name(custom_schema_name, node) -%}
    {#- One schema for each layer and target: `+schema: marts` builds in marts_dev. -#}
    {%- if custom_schema_name is none -%}
        {{ target.schema }}
    {%- else -%}
        {{ custom_schema_name | trim }}_{{ target.name }}
    {%- endif -%}
{%- endmacro %}
