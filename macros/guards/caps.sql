{# Budget caps for plain dbt. The run's ledger lives in `graph`, the one object that dbt's threads share. #}

{% macro ledger() %}
    {# None when there is nothing to enforce: no cap is set, this is a deployment, or the wrapper keeps the books. #}
    {% if 'dbt_dex' not in graph %}
        {% set caps = {} %}
        {% for name in ['statement_seconds', 'run_seconds', 'statement_bytes', 'run_bytes', 'max_nodes'] %}
            {% set value = var('dex_' ~ name, none) %}
            {% if value is not none and dbt_dex.is_dev_build() %}
                {% if not dbt_dex.as_limit(value) %}
                    {% do exceptions.raise_compiler_error('dbt-dex refused: dex_' ~ name
                        ~ ' must be a number above 0. For no cap, remove the var.') %}
                {% endif %}
                {% do caps.update({name: dbt_dex.as_limit(value)}) %}
            {% endif %}
        {% endfor %}
        {% if not caps %}
            {{ return(none) }}
        {% endif %}
        {% do graph.setdefault('dbt_dex', dict(caps, seconds={}, bytes={}, held={})) %}
    {% endif %}
    {{ return(graph.dbt_dex) }}
{% endmacro %}


{% macro check_caps() %}
    {% set books = dbt_dex.ledger() or {} %}
    {% set count = dbt_dex.count_nodes(selected_resources) if books.max_nodes else 0 %}
    {% set in_profile = 'Add this line to the target in profiles.yml: ' %}
    {% set bytes_cap = [books.statement_bytes, books.run_bytes] | select | min %}
    {% if books.run_seconds or books.run_bytes or (books.statement_seconds and target.type != 'bigquery') %}
        {% call statement('dbt_dex_probe', auto_begin=false) %}select 1{% endcall %}
    {% else %}
        {% do books.update(hooked=true) %}
    {% endif %}

    {% if count > (books.max_nodes or count) %}
        {% set fault = count ~ ' nodes are selected, and dex_max_nodes is ' ~ books.max_nodes | int ~ '. Narrow --select.' %}
    {% elif target.type == 'bigquery' and bytes_cap and not 0 < (target.maximum_bytes_billed or 0) <= bytes_cap %}
        {% set fault = 'BigQuery takes a cap on bytes only from the profile. ' ~ in_profile ~ 'maximum_bytes_billed: ' ~ bytes_cap | int %}
    {% elif target.type == 'bigquery' and books.statement_seconds
        and not 0 < (target.job_execution_timeout_seconds or 0) <= books.statement_seconds %}
        {% set fault = 'BigQuery takes a time limit only from the profile. ' ~ in_profile
            ~ 'job_execution_timeout_seconds: ' ~ books.statement_seconds | int %}
    {% elif target.type != 'bigquery' and bytes_cap %}
        {% set fault = 'only BigQuery bills by the byte. On ' ~ target.type ~ ', use dex_statement_seconds and dex_run_seconds.' %}
    {% elif target.type != 'bigquery' and books.statement_seconds and not dbt_dex.server_timeout(target.type) %}
        {% set fault = target.type ~ ' has no server setting for dex_statement_seconds. Remove the var, or let the wrapper'
            ~ ' enforce it: dbt-dex ' ~ flags.WHICH %}
    {% elif not books.hooked %}
        {% set fault = 'a cap is set, but nothing enforces it. Run `dbt-dex setup`, or add this line to a file in macros/: '
            ~ '{' ~ '% macro statement() %' ~ '}{{ dbt_dex.capped_statement(caller, *varargs, **kwargs) }}{' ~ '% endmacro %' ~ '}' %}
    {% endif %}
    {% if fault %}
        {% do exceptions.raise_compiler_error('dbt-dex refused: ' ~ fault) %}
    {% endif %}
{% endmacro %}


{% macro capped_statement(body, name=none, fetch_result=false, auto_begin=true, language='sql') -%}
    {%- set books = dbt_dex.ledger() if execute else none -%}
    {%- if books and name == 'dbt_dex_probe' -%}
        {%- do books.update(hooked=true) -%}
    {%- elif execute -%}
        {%- set sql = body() -%}
        {%- set metered = books and (books.statement_seconds or books.run_seconds or books.run_bytes) -%}
        {%- set name = name or ('dbt_dex_unnamed' if metered and books.run_bytes else none) -%}
        {%- do dbt_dex.reserve(books, sql) if metered -%}
        {%- call dbt.statement(name, fetch_result, auto_begin, language, **kwargs) -%}{{ sql }}{%- endcall -%}
        {%- if metered and books.run_bytes -%}
            {#- dbt lets a result be loaded once, so it is put back for whoever asked for it. -#}
            {%- set result = load_result(name) -%}
            {%- do store_result(name, result.response, result.table) -%}
            {%- do dbt_dex.settle(books, result.response.bytes_billed or 0, thread_id) -%}
        {%- elif metered -%}
            {%- do dbt_dex.settle(books, 0, thread_id) -%}
        {%- endif -%}
    {%- endif -%}
{%- endmacro %}


{% macro reserve(books, sql) %}
    {# A statement that failed never settled; this thread's next one does it. #}
    {% do dbt_dex.settle(books, 0, thread_id) %}
    {% set now = modules.datetime.datetime.now().timestamp() %}
    {% set timeout = dbt_dex.server_timeout(target.type) %}
    {% set held = books.held.copy().values() | list %}
    {% set seconds = books.statement_seconds %}

    {% if books.run_seconds %}
        {% if timeout and timeout.shared %}
            {% set left = books.run_seconds - (now - books.setdefault('started', now)) %}
            {% set share = left %}
        {% else %}
            {# Nothing here can stop a running statement, so each takes only its thread's share of what is left. #}
            {% set built = books.built or books.setdefault('built', dbt_dex.count_nodes(selected_resources, 'model|seed|snapshot')) %}
            {% set lanes = [target.threads, built if model.resource_type != 'test' else target.threads] | min %}
            {% set left = books.run_seconds - books.seconds.copy().values() | sum %}
            {% set share = 0.98 * (left - held | sum(attribute='seconds')) / ([lanes - held | length, 1] | max) %}
        {% endif %}
        {% set seconds = [seconds or share, share] | min %}
    {% endif %}
    {% set unreserved_bytes = (books.run_bytes or 0) - books.bytes.copy().values() | sum
        - held | length * (target.maximum_bytes_billed or 0) %}
    {% set spent = (books.run_seconds and share < books.run_seconds / 200)
        or (books.run_bytes and unreserved_bytes < (target.maximum_bytes_billed or 0)) %}

    {# A node that has begun to write must be able to finish, or it would leave its relation half changed. #}
    {# Each batch of a microbatch model stands alone. #}
    {% set node = model.unique_id ~ (model.batch.id if model.batch else '') if model else none %}
    {% set finishing = books.get('writing ' ~ thread_id) == node %}
    {% if spent and not finishing %}
        {% do exceptions.raise_compiler_error('dbt-dex refused: the run has reached its ceiling, '
            ~ ('dex_run_seconds' if books.run_seconds else 'dex_run_bytes') ~ '. Build less, or raise it.') %}
    {% endif %}
    {% if modules.re.match('(?is)\\s*(create|insert|delete|merge|update|truncate|alter|drop)\\b', sql) %}
        {% do books.update({'writing ' ~ thread_id: node}) %}
    {% endif %}
    {% if books.run_seconds and finishing and (spent or target.type not in ['postgres', 'redshift']) %}
        {% set seconds = [books.statement_seconds or books.run_seconds, books.run_seconds] | min %}
    {% endif %}

    {% do books.held.update({thread_id: {'since': now, 'seconds': seconds or 0}}) %}
    {% if timeout and seconds %}
        {% if 'shown' not in books %}
            {% do books.setdefault('shown', adapter.execute(timeout.show, fetch=true)[1].rows | map('list') | list) %}
        {% endif %}
        {# Not `execute`, whose query comment Databricks would take for part of the value. #}
        {% do adapter.add_query(dbt_dex.timeout_sql(timeout, seconds, books.shown), auto_begin=false) %}
    {% endif %}
{% endmacro %}


{% macro settle(books, bytes, thread) %}
    {# Each thread writes only its own entries, so none is lost without a lock. #}
    {% set entry = books.held.get(thread) %}
    {% if entry %}
        {% set elapsed = modules.datetime.datetime.now().timestamp() - entry.since %}
        {% set seconds = [elapsed, entry.seconds] | min if dbt_dex.server_timeout(target.type) and entry.seconds else elapsed %}
        {% do books.seconds.update({thread: books.seconds.get(thread, 0) + seconds}) %}
        {% do books.bytes.update({thread: books.bytes.get(thread, 0) + bytes}) %}
        {% do books.held.pop(thread) %}
    {% endif %}
{% endmacro %}


{% macro after_run(results) %}
    {% if execute and results and not ('dbt_dex' in graph and graph.dbt_dex is none) %}
        {% set books = graph.dbt_dex or {} %}
        {% for thread in (books.held or {}) | list %}
            {% do dbt_dex.settle(books, 0, thread) %}
        {% endfor %}
        {% if target.type == 'bigquery' %}
            {% set bytes = results | map(attribute='adapter_response.bytes_billed') | select | sum %}
            {% set spent, ceiling = bytes | filesizeformat, books.run_bytes and books.run_bytes | filesizeformat %}
        {% else %}
            {% set by_the_clock = (dbt_dex.server_timeout(target.type) or {}).shared %}
            {% set seconds = (modules.datetime.datetime.now(run_started_at.tzinfo) - run_started_at).total_seconds() if by_the_clock
                else books.seconds.values() | sum if books.seconds else results | sum(attribute='execution_time') %}
            {% set spent, ceiling = '%.1f s' % seconds, books.run_seconds and '%g s' % books.run_seconds %}
        {% endif %}
        {% do log('dbt-dex: this run spent ' ~ spent ~ (' of its ceiling of ' ~ ceiling if ceiling else '') ~ '.', info=true) %}
    {% endif %}
    {{ return('') }}
{% endmacro %}
