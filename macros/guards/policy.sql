{# What counts as production. These take all they need as arguments, because the wrapper calls them too. #}

{% macro as_names(value) %}
    {% set items = [] if value is none else value.split(',') if value is string else value if value is iterable else [value] %}
    {{ return(items | map('string') | map('trim') | map('lower') | select | list) }}
{% endmacro %}


{% macro name_matches(parts, patterns) %}
    {# A pattern names the last parts, so `raw` matches that schema in any database. #}
    {% set name = parts | select | join('.') | lower %}
    {% for pattern in dbt_dex.as_names(patterns) %}
        {% if modules.re.search('(^|[.])' ~ modules.re.escape(pattern).replace('\\*', '[^.]*') ~ '$', name) %}
            {{ return(true) }}
        {% endif %}
    {% endfor %}
    {{ return(false) }}
{% endmacro %}


{% macro why_production(target_name, dev_targets) %}
    {% set words = modules.re.findall('[A-Z]+(?![a-z])|[A-Z]?[a-z]+', target_name | string) | map('lower') %}
    {% if words | select('in', ['prod', 'production', 'prd', 'live']) | list %}
        {{ return('its name says production') }}
    {% elif dev_targets is not none and target_name | string | lower not in dbt_dex.as_names(dev_targets) %}
        {{ return('it is not listed in dex_dev_targets') }}
    {% endif %}
    {{ return(none) }}
{% endmacro %}


{% macro as_limit(value) %}
    {# Anything but a positive, finite number gives none, which callers refuse: it must never mean "no limit". #}
    {% set text = value | string | trim | replace('_', '') %}
    {% set number = text | float if modules.re.match('[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$', text) else 0 %}
    {{ return(number if number > 0 and number < 1e30 else none) }}
{% endmacro %}


{% macro count_nodes(unique_ids, kinds='model|seed|snapshot|test') %}
    {{ return(modules.re.findall('(?m)^(?:' ~ kinds ~ ')[.]', unique_ids | join('\n')) | length) }}
{% endmacro %}
