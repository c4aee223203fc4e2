{# The dev-only guard for plain dbt. It uses only documented features of dbt. #}

{% macro is_dev_build() %}
    {% set deployment = env_var('DBT_DEX_DEPLOY', '') == target.name
        or env_var('DBT_CLOUD_INVOCATION_CONTEXT', '') | lower in ['prod', 'staging'] %}
    {% set writes = flags.WHICH in ['build', 'clone', 'retry', 'run', 'run-operation', 'seed', 'snapshot', 'test'] %}
    {{ return(writes and not deployment) }}
{% endmacro %}


{% macro why_refused(places) %}
    {# `places` are the (database, schema) pairs that would be written to. #}
    {% set deploy = 'A deployment job sets DBT_DEX_DEPLOY=' ~ target.name ~ '.' %}
    {% set own_schema = 'dbt_cloud_pr_[0-9]+_' ~ (modules.re.escape(env_var('DBT_CLOUD_PR_ID', '')) or '[0-9]+') ~ '(_|$)' %}
    {% set found = namespace(elsewhere=env_var('DBT_CLOUD_INVOCATION_CONTEXT', '') | lower != 'ci') %}
    {% for database, schema in places %}
        {% if not modules.re.match(own_schema, schema | lower) %}
            {% set found.elsewhere = true %}
            {% if dbt_dex.name_matches([database, schema], var('dex_protected_schemas', none)) %}
                {{ return('dbt-dex refused: dex_protected_schemas protects the schema ' ~ schema
                    ~ '. Give dev builds a schema of their own. ' ~ deploy) }}
            {% endif %}
        {% endif %}
    {% endfor %}
    {% set reason = dbt_dex.why_production(target.name, var('dex_dev_targets', none)) %}
    {% if reason and found.elsewhere %}
        {{ return('dbt-dex refused: the target `' ~ target.name ~ '` is production: ' ~ reason
            ~ '. Choose a dev target with --target. ' ~ deploy) }}
    {% endif %}
    {{ return(none) }}
{% endmacro %}


{% macro before_run() %}
    {% if execute and dbt_dex.is_dev_build() %}
        {% set places = {} %}
        {% for unique_id in selected_resources %}
            {% set node = graph.nodes.get(unique_id) or graph.get('functions', {}).get(unique_id) %}
            {% if node and node.config.materialized != 'ephemeral' and (node.resource_type != 'test' or node.relation_name
                or flags.STORE_FAILURES) %}
                {% do places.update({(node.database, node.schema): true}) %}
            {% endif %}
        {% endfor %}
        {% set refusal = dbt_dex.why_refused(places or [(target.database, target.schema)]) %}
        {% if refusal %}
            {% do exceptions.raise_compiler_error(refusal) %}
        {% endif %}
        {% do dbt_dex.check_caps() if not dbt_dex.is_watched() %}
    {% endif %}
    {{ return('') }}
{% endmacro %}


{% macro guard_connection(node) %}
    {# Called from `query-comment`, which dbt renders before it connects, also for clone and run-operation. #}
    {% if dbt_dex.is_dev_build() %}
        {% set place = node if node and node.relation_name and node.resource_type != 'source' else target %}
        {% set refusal = dbt_dex.why_refused([(place.database, place.schema)]) %}
        {% if refusal and exceptions is defined %}
            {% do exceptions.raise_compiler_error(refusal) %}
        {% elif refusal %}
            {# dbt 1 has no `exceptions` here. Asking for a variable that is not set is the one way to stop. #}
            {% do env_var(refusal) %}
        {% endif %}
    {% endif %}
    {{ return('') }}
{% endmacro %}


{% macro default_comment(node, connection_name) %}
    {% set about = {'node_id': node.unique_id} if node else {'connection_name': connection_name or none} %}
    {{ return(tojson(dict(
        app='dbt', dbt_version=dbt_version, profile_name=target.get('profile_name'), target_name=target.name, **about
    ))) }}
{% endmacro %}
