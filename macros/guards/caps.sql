{# Budget caps for plain dbt. The run's ledger lives in `graph`, the one object that dbt's threads share. #}

{% macro ledger() %}
    {# None when there is nothing to enforce: no cap is set, this is a deployment, or the wrapper keeps the books. #}
    {% if 'dbt_dex' not in graph and dbt_dex.is_watched() %}
        {# All that it leaves to us is the server's limit, which only dbt 2's own session can set. #}
        {% set seconds = dbt_dex.as_limit(env_var('DBT_DEX_WATCHED')) if dbt_dex.server_timeout(target.type) else none %}
        {% do graph.setdefault('dbt_dex', dict(statement_seconds=seconds, seconds={}, bytes={}, held={}) if seconds else none) %}
    {% elif 'dbt_dex' not in graph %}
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


{% macro on_dbt_2() %}
    {{ return(not dbt_version.startswith('1.')) }}
{% endmacro %}


{% macro is_watched() %}
    {# Whether the wrapper has started this dbt 2, and keeps the books. #}
    {{ return(dbt_dex.on_dbt_2() and env_var('DBT_DEX_WATCHED', '') != '') }}
{% endmacro %}


{% macro thread_count() %}
    {# None when dbt 2 picks the number itself. It runs two statements at once even when given one thread. #}
    {% if dbt_dex.on_dbt_2() %}
        {{ return([flags.NUM_THREADS, 2] | max if flags.NUM_THREADS else none) }}
    {% endif %}
    {{ return(target.threads) }}
{% endmacro %}


{% macro check_enforceable(books) %}
    {% set in_profile = 'Add this line to the target in profiles.yml: ' %}
    {% set bytes_cap = [books.statement_bytes, books.run_bytes] | select | min %}
    {% set timeout = dbt_dex.server_timeout(target.type) %}
    {% if target.type == 'bigquery' %}
        {% set billed, job_seconds = target.maximum_bytes_billed or 0, target.job_execution_timeout_seconds or 0 %}
        {% if bytes_cap and dbt_dex.on_dbt_2() %}
            {% set fault = 'dbt 2 may not send maximum_bytes_billed to BigQuery, so dex_statement_bytes and dex_run_bytes'
                ~ ' cannot be enforced. Build with dbt 1, or remove them and set a quota in BigQuery.' %}
        {% elif bytes_cap and (billed <= 0 or billed > bytes_cap) %}
            {% set fault = 'BigQuery takes a cap on bytes only from the profile. ' ~ in_profile ~ 'maximum_bytes_billed: ' ~ bytes_cap | int %}
        {% elif books.statement_seconds and (job_seconds <= 0 or job_seconds > books.statement_seconds) %}
            {% set fault = 'BigQuery takes a time limit only from the profile. ' ~ in_profile
                ~ 'job_execution_timeout_seconds: ' ~ books.statement_seconds | int %}
        {% endif %}
    {% elif bytes_cap %}
        {% set fault = 'only BigQuery bills by the byte. On ' ~ target.type ~ ', use dex_statement_seconds and dex_run_seconds.' %}
    {% elif books.statement_seconds and not timeout %}
        {% set fault = target.type ~ ' has no server setting for dex_statement_seconds. Remove the var, or '
            ~ ('use dex_run_seconds.' if dbt_dex.on_dbt_2() else 'let the wrapper enforce it: dbt-dex ' ~ flags.WHICH) %}
    {% elif books.run_seconds and timeout and not timeout.shared and flags.WHICH != 'run-operation' and not dbt_dex.thread_count() %}
        {% set fault = 'dex_run_seconds is shared among the threads, and dbt 2 does not say how many it will start.'
            ~ ' Add --threads, for example: dbt ' ~ flags.WHICH ~ ' --threads 4' %}
    {% endif %}
    {% if fault %}
        {% do exceptions.raise_compiler_error('dbt-dex refused: ' ~ fault) %}
    {% endif %}
{% endmacro %}


{% macro check_caps() %}
    {% set books = dbt_dex.ledger() or {} %}
    {% set count = dbt_dex.count_nodes(selected_resources) if books.max_nodes else 0 %}
    {% if count > (books.max_nodes or count) %}
        {% do exceptions.raise_compiler_error('dbt-dex refused: ' ~ count ~ ' nodes are selected, and dex_max_nodes is '
            ~ books.max_nodes | int ~ '. Narrow --select.') %}
    {% endif %}
    {% do dbt_dex.check_enforceable(books) %}
    {% do books.update(built=dbt_dex.count_nodes(selected_resources, 'model|seed|snapshot')) if books.run_seconds %}
    {% if books.run_seconds or books.run_bytes or (books.statement_seconds and target.type != 'bigquery') %}
        {% call statement('dbt_dex_probe', auto_begin=false) %}select 1{% endcall %}
        {% if not books.hooked %}
            {% do exceptions.raise_compiler_error(
                'dbt-dex refused: a cap is set, but nothing enforces it. Run `dbt-dex setup`, or add this line to a file in macros/: '
                ~ '{' ~ '% macro statement() %' ~ '}{{ dbt_dex.capped_statement(caller, *varargs, **kwargs) }}{' ~ '% endmacro %' ~ '}') %}
        {% endif %}
    {% endif %}
{% endmacro %}


{% macro capped_statement(body, name=none, fetch_result=false, auto_begin=true, language='sql') -%}
    {%- set books = dbt_dex.ledger() if execute else none -%}
    {%- if books and name == 'dbt_dex_probe' -%}
        {%- do books.update(hooked=true) -%}
    {%- elif execute -%}
        {#- dbt 2 hands the block on among the keyword arguments, and can call it only as `caller`. -#}
        {%- set sql = caller() if caller else body() -%}
        {%- set options = dict(kwargs) -%}
        {%- do options.pop('caller', none) -%}
        {#- These run no start hook. A clone lists schemas before the wrapper can take the books, so only its nodes check. -#}
        {%- if books and (flags.WHICH == 'run-operation'
            or (flags.WHICH == 'clone' and (model or {}).resource_type in ['model', 'seed', 'snapshot'])) -%}
            {%- do dbt_dex.check_enforceable(books) -%}
        {%- endif -%}
        {#- dbt 2 sends even a hook that renders as nothing through here. -#}
        {%- set metered = books and (books.statement_seconds or books.run_seconds or books.run_bytes) and sql | trim -%}
        {%- set name = name or ('dbt_dex_unnamed' if metered and books.run_bytes else none) -%}
        {%- do dbt_dex.reserve(books, sql) if metered -%}
        {%- call dbt.statement(name, fetch_result, auto_begin, language, **options) -%}{{ sql }}{%- endcall -%}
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
    {% set current = model or {} %}

    {% if books.run_seconds %}
        {% if timeout and timeout.shared %}
            {% set share = books.run_seconds - (now - books.setdefault('started', now)) %}
        {% else %}
            {% set share = books.run_seconds - books.seconds.copy().values() | sum %}
        {% endif %}
        {% if timeout and not timeout.shared %}
            {# Nothing here can stop a running statement, so each takes only its thread's share of what is left. #}
            {% set threads = 1 if flags.WHICH == 'run-operation' else dbt_dex.thread_count() or 1 %}
            {% set lanes = threads if current.resource_type == 'test' else [threads, books.get('built', threads)] | min %}
            {# dbt 2 may never use a thread id again, so a statement that is held there may have failed long ago. #}
            {% set free = lanes if dbt_dex.on_dbt_2() else lanes - held | length %}
            {% set share = 0.98 * (share - held | map(attribute='seconds') | sum) / ([free, 1] | max) %}
        {% endif %}
        {% set seconds = [seconds or share, share] | min %}
    {% endif %}
    {% set unreserved_bytes = (books.run_bytes or 0) - books.bytes.copy().values() | sum
        - held | length * (target.maximum_bytes_billed or 0) %}
    {% set spent = (books.run_seconds and share < books.run_seconds / 200)
        or (books.run_bytes and unreserved_bytes < (target.maximum_bytes_billed or 0)) %}

    {# A node that has begun to write must be able to finish, or it would leave its relation half changed. #}
    {# Each batch of a microbatch model stands alone. #}
    {% set node = current.unique_id ~ (current.batch.id if current.batch else '') if current.unique_id
        else 'operation' if flags.WHICH == 'run-operation' else none %}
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

    {% do books.held.update({thread_id: {'since': now, 'seconds': seconds or 0, 'node': current.unique_id or none}}) %}
    {% if timeout and seconds %}
        {% do dbt_dex.limit_session(books, timeout, seconds) %}
    {% endif %}
{% endmacro %}


{% macro limit_session(books, timeout, seconds) %}
    {% if 'shown' not in books %}
        {% do books.setdefault('shown', adapter.execute(timeout.show, fetch=true)[1].rows | map('list') | list) %}
    {% endif %}
    {# Not `execute`, whose query comment Databricks would take for part of the value. #}
    {% do adapter.add_query(dbt_dex.timeout_sql(timeout, seconds, books.shown), auto_begin=false) %}
    {# dbt 2 does not promise that statements share a session, so each thread reads its first setting back. #}
    {% if dbt_dex.on_dbt_2() and not books.get('limited ' ~ thread_id) %}
        {% set in_force = dbt_dex.shown_seconds(timeout, adapter.execute(timeout.show, fetch=true)[1].rows) %}
        {% if not in_force or in_force > seconds + 1 %}
            {% do exceptions.raise_compiler_error('dbt-dex refused: ' ~ target.type ~ ' did not keep the time limit that was set for'
                ~ ' the session, so dex_statement_seconds and dex_run_seconds cannot be enforced. Build with dbt 1, or remove them.') %}
        {% endif %}
        {% do books.update({'limited ' ~ thread_id: true}) %}
    {% endif %}
{% endmacro %}


{% macro settle(books, bytes, thread, at_most=1e30) %}
    {# Each thread writes only its own entries, so none is lost without a lock. #}
    {% set entry = books.held.get(thread) %}
    {% if entry %}
        {% set elapsed = [modules.datetime.datetime.now().timestamp() - entry.since, at_most] | min %}
        {% set seconds = [elapsed, entry.seconds] | min if dbt_dex.server_timeout(target.type) and entry.seconds else elapsed %}
        {% do books.seconds.update({thread: books.seconds.get(thread, 0) + seconds}) %}
        {% do books.bytes.update({thread: books.bytes.get(thread, 0) + bytes}) %}
        {% do books.held.pop(thread) %}
    {% endif %}
{% endmacro %}


{% macro after_run(results) %}
    {% if execute and results and not dbt_dex.is_watched() and not ('dbt_dex' in graph and graph.dbt_dex is none) %}
        {% set books = graph.dbt_dex or {} %}
        {# What is still held failed, and ran no longer than its node. #}
        {% for thread, entry in (books.held or {}).copy().items() %}
            {% set times = results | selectattr('node.unique_id', 'equalto', entry.node) | map(attribute='execution_time') | list %}
            {% do dbt_dex.settle(books, 0, thread, times[0] if times else 1e30) %}
        {% endfor %}
        {% set bytes = results | map(attribute='adapter_response.bytes_billed') | select | sum %}
        {# dbt 2 may not report bytes at all, which is not 0. #}
        {% if target.type == 'bigquery' and (bytes or not dbt_dex.on_dbt_2()) %}
            {% set spent, ceiling = bytes | filesizeformat, books.run_bytes and books.run_bytes | filesizeformat %}
        {% else %}
            {# On dbt 2 a node's time includes its wait for a thread, so the sum would be far too high. #}
            {% set by_the_clock = (dbt_dex.server_timeout(target.type) or {}).shared or (dbt_dex.on_dbt_2() and not books.seconds) %}
            {% set seconds = modules.datetime.datetime.now().timestamp() - run_started_at.timestamp() if by_the_clock
                else books.seconds.values() | sum if books.seconds else results | map(attribute='execution_time') | select | sum %}
            {% set spent, ceiling = '%.1f s' % seconds, books.run_seconds and (books.run_seconds ~ ' s') | replace('.0 ', ' ') %}
        {% endif %}
        {% do log('dbt-dex: this run spent ' ~ spent ~ (' of its ceiling of ' ~ ceiling if ceiling else '') ~ '.', info=true) %}
    {% endif %}
    {{ return('') }}
{% endmacro %}
