{# How each warehouse's server limits the time of a statement. The wrapper calls these too. #}

{% macro server_timeout(adapter_type) %}
    {# `per_second` is the setting's unit. `shared` means billed by the clock, however many statements run. #}
    {# Postgres's is read with a select, because dbt 2's driver cannot fetch from `show`. #}
    {% set postgres = {
        'show': "select current_setting('statement_timeout')", 'column': 0,
        'set': 'set statement_timeout = %d', 'per_second': 1000,
    } %}
    {{ return({
        'postgres': postgres,
        'redshift': dict(postgres, show='show statement_timeout', shared=true),
        'snowflake': {
            'show': "show parameters like 'STATEMENT_TIMEOUT_IN_SECONDS'", 'column': 1,
            'set': 'alter session set statement_timeout_in_seconds = %d', 'per_second': 1, 'shared': true,
        },
        'databricks': {
            'show': 'set statement_timeout', 'column': 1,
            'set': 'set statement_timeout = %d', 'per_second': 1, 'shared': true,
        },
        'trino': {
            'show': "show session like 'query_max_run_time'", 'column': 1,
            'set': "set session query_max_run_time = '%dms'", 'per_second': 1000,
        },
        'clickhouse': {
            'show': "select toString(getSetting('max_execution_time'))", 'column': 0,
            'set': "set max_execution_time = %d, timeout_overflow_mode = 'throw'", 'per_second': 1,
        },
    }.get(adapter_type)) }}
{% endmacro %}


{% macro shown_seconds(timeout, shown_rows) %}
    {# The limit in the rows that `timeout.show` gave. 0 is no limit. #}
    {% set shown = modules.re.match('([0-9.]+) *([a-z]*)$', shown_rows[0][timeout.column] | string) if shown_rows else none %}
    {% set units = {'ms': 0.001, 's': 1, 'm': 60, 'min': 60, 'h': 3600, 'd': 86400} %}
    {{ return(shown.group(1) | float * units.get(shown.group(2), 1 / timeout.per_second) if shown else 0) }}
{% endmacro %}


{% macro timeout_sql(timeout, seconds, shown_rows) %}
    {# A session's value overrides an administrator's, so it is never raised. Nor is it 0, which is no limit. #}
    {% set binding = [seconds, dbt_dex.shown_seconds(timeout, shown_rows) or seconds, 86400] | min %}
    {{ return(timeout.set % ([binding * timeout.per_second, 1] | max | round(0, 'ceil') | int)) }}
{% endmacro %}
