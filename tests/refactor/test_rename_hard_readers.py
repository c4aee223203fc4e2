"""Readers that a rename reaches through a macro, a union, other vars or a test's strings."""

import pytest

from dbt_dex.testing import PROJECT_FILE
from tests.support.refactoring import applied, before, build, contents, project, refusals, side

THINGS, OTHERS = "{{ ref('things') }}", "{{ ref('others') }}"
SHARED = {
    "models/others.sql": "select 2 as id, 'cet' as zone",
    "models/plain.sql": "select 3 as id",
    "macros/shared.sql": """
{% macro loud() %}upper(zone){% endmacro %}
{% macro stacked(relations) %}{% if execute %}{% set types = {} %}
  {% for r in relations %}{% for c in adapter.get_columns_in_relation(r) %}{% do types.update({c.name: c.dtype}) %}{% endfor %}{% endfor %}
  {% for r in relations %}{% set own = adapter.get_columns_in_relation(r) | map(attribute='name') | list %}
    (select {% for n, t in types.items() %} cast({{ n if n in own else 'null' }} as {{ t }}) as "{{ n }}", {% endfor %} from {{ r }})
    {{ 'union all' if not loop.last }}
  {% endfor %}
{% endif %}{% endmacro %}
{% macro listing(model) %}(
  {% for c in adapter.get_columns_in_relation(model) if execute %}select '{{ c.name | upper }}' as col, '{{ c.dtype }}' as kind {{ 'union all' if not loop.last }} {% endfor %}
) as t{% endmacro %}
{% test has_type(model, column_name) %}select * from {{ listing(model) }} where col = '{{ column_name | upper }}' and kind <> 'VARCHAR'{% endtest %}
{% test has_only(model, names) %}select * from {{ listing(model) }} where col not in ('{{ names | join("', '") }}'){% endtest %}
{% test in_catalog(model, column_name) %}select * from information_schema.columns where table_name = '{{ model.identifier }}' and column_name = '{{ column_name }}' and data_type <> 'VARCHAR'{% endtest %}
{% test labelled(model, column_name) %}select '{{ column_name }}' as label, count(*) as n from {{ model }} where {{ column_name }} is null group by 1{% endtest %}
""",
}
# `things.zone` becomes `tz`. «old|new» marks what must change.
READERS = {
    "things": "select 1 as id, 'utc' as «zone|tz»",
    "listed": f"select {{% for c in column_list() %}}{{{{ c.name }}}}, {{% endfor %}} from {THINGS}",
    "macro_branch": f"select {{{{ either() }}}} from {THINGS}",
    "dispatched": f"select {{{{ quiet() }}}} as q from {THINGS}",
    "dispatched_too": f"select {{{{ quiet() }}}} as r from {THINGS}",
    "macro_turned_off": f"select id {{{{ optional() }}}} from {THINGS}",
    "reads_in_macro": "{{ whole_select() }}",
    "asking": f"{{% set q %}}select count(*) from {THINGS} t join {OTHERS} o on t.«zone|tz» <> o.zone{{% endset %}} select {{{{ run_query(q)[0][0] if execute }}}} as n",
    "ternary": f"select {{{{ 'upper(«zone|tz»)' if var('more', false) else 'null' }}}} as z from {THINGS}",
    "padded_first": f"select id, cast(null as text) as «zone|tz» from {OTHERS} union all select id, «zone|tz» from {THINGS}",
    "padded_by_name": f"with p as (select null as «zone|tz», 5 as id) select * from {THINGS} union all by name select * from p",
    "padded_by_macro": "{{ stacked([ref('plain'), ref('things')]) }}",
    "after_padding": "select «zone|tz» from {{ ref('padded_by_macro') }} where «zone|tz» is not null",
    "padded_branch": f"select {{% if not var('more', false) %}} «zone|tz» {{% else %}} null::text as «zone|tz» {{% endif %}} from {THINGS}",
    "only_in_a_branch": f"select {{% if var('more', false) %}} «zone|tz as zone» {{% else %}} '' as zone {{% endif %}} from {THINGS}",
    "by_name": f"select id, «zone|tz as zone» from {THINGS} union all by name select * from {OTHERS}",
    "shielded": f"with t as (select «*|* rename (tz as zone)» from {THINGS}) select {{{{ loud() }}}} as loud from t",
    "other_caller": f"select {{{{ loud() }}}} as loud from {OTHERS}",
    "history": "{{ config(enabled=var('more', false)) }} select 4 as id, 'old' as zone",
    "with_history": f"select id, «zone|tz» from {THINGS} {{% if var('more', false) %}} union all select id, zone from {{{{ ref('history') }}}} {{% endif %}}",
    "star_by_name": f"select «*|* rename (tz as zone)» from {THINGS} {{% if var('more', false) %}} union all by name select * from {OTHERS} {{% endif %}}",
    "below_star": "select max(zone) as last from {{ ref('star_by_name') }}",
    "star_of_cte": f"with t as (select «*|* rename (tz as zone)» from {THINGS}), o as (from {OTHERS}) select * from t {{% if target.name == 'prod' %}} union all by name select * from o {{% endif %}}",
    "any_table": "select id from {{ ref(var('table', 'things')) }}",
    "called_inline": f"select id from {THINGS} {{{{ zoned() if var('more', false) }}}}",
    "returns_early": f"select id from {THINGS} {{{{ unless_plain() }}}}",
    "off": f"{{{{ config(enabled=var('more', false)) }}}} select * from {THINGS}",
    "below_off": "{% set on = var('more', false) %}{{ config(enabled=on) }} select «zone|tz» from {{ ref('off') }}",
}
MARKED = {f"models/{name}.sql": sql for name, sql in READERS.items()} | {
    "macros/own.sql": """
{% macro column_list() %}{{ return([{'name': 'id'}, {'name': '«zone|tz»'}]) }}{% endmacro %}
{% macro either() %}{% if not var('more', false) %}id, «zone|tz»{% else %}null::text as «zone|tz»{% endif %}{% endmacro %}
{% macro optional() %}{% if var('more', false) %}, upper(«zone|tz») as z{% endif %}{% endmacro %}
{% macro zoned() %}where «zone|tz» <> ''{% endmacro %}
{% macro unless_plain() %}{% if not var('more', false) %}{{ return('') }}{% endif %} where «zone|tz» <> ''{% endmacro %}
{% macro whole_select() %}select «zone|tz» from {{ ref('things') }}{% endmacro %}
{% macro quiet() %}{{ adapter.dispatch('quiet')() }}{% endmacro %}
{% macro default__quiet() %}lower(«zone|tz»){% endmacro %}
""",
    "models/_things.yml": """\
models:
  - name: things
    data_tests: [{has_only: {arguments: {names: [ID, «ZONE|TZ»]}}}]
    columns:
      - {name: «zone|tz», data_tests: [has_type, in_catalog, labelled]}
  - {name: "off", columns: [{name: «zone|tz», data_tests: [not_null]}]}
""",
}


@pytest.fixture(scope="module")
def renamed(tmp_path_factory, parse_cache):
    sandbox = project(tmp_path_factory, parse_cache, SHARED | before(MARKED))
    return sandbox, applied(sandbox, sandbox.dex.rename("column", "things.zone", "tz"))


@pytest.mark.parametrize("path", [*MARKED, *SHARED])
def test_only_the_bytes_that_must_change_do(renamed, path):
    assert renamed[0].read(path) == side((MARKED | SHARED)[path], 2)


def test_it_builds_with_the_other_vars_too(renamed):
    sandbox, report = renamed
    build(sandbox, "--vars", "{more: true}")
    data = contents(sandbox)
    assert data["with_history"] == (["id", "tz"], [(1, "utc"), (4, "old")])
    assert data["by_name"] == (["id", "zone"], [(1, "utc"), (2, "cet")])
    assert data["padded_by_macro"] == (["id", "tz"], [(1, "utc"), (3, None)])
    assert data["star_by_name"] == data["by_name"]
    assert not report.findings
    assert any("""--vars '{"more": true}'""" in note for note in report.data["notes"])


# Each is in the way of another column of `things`.
UNSAFE = {
    "models/things.sql": "select 1 as a, 1 as b, 1 as c, 1 as d, 1 as e, 1 as f, 1 as g, 1 as h, 1 as i, 1 as j",
    "models/others.sql": "select 2 as a, 'b' as checked",
    "models/both.sql": "{{ stacked([ref('things'), ref('others')]) }}",
    "models/looped.sql": "{% for t in ['things', 'twin'] %} select i from {{ ref(t) }} {{ 'union all' if loop.first }} {% endfor %}",
    "models/unreadable.sql": "select to_json(t) as whole from {{ ref('only_j') }} t, (summarize select 1 as k) s",
    "models/only_j.sql": f"select j from {THINGS}",
    "models/twin.sql": "select 2 as i",
    "models/variant.sql": f"select {{{{ by_adapter() }}}} as v from {THINGS}",
    "models/first.sql": f"select {{{{ twice() }}}} as v from {THINGS}",
    "models/never.sql": "{{ config(enabled=false) }} select {{ twice() }} as v from elsewhere",
    "models/captured.sql": f"{{{{ config(enabled=var('mode', 'x') == 'y' and var('extras', []) | length > 0) }}}} select 1 as k from {THINGS} where exists\n(select 1 from (select 1 as fresh) t where fresh = f)",
    "models/starred.sql": "{{ config(enabled=false) }} select * from {{ ref('narrow') }}",
    "models/narrow.sql": f"select g from {THINGS}",
    "models/below.sql": "{{ config(enabled=false) }}\nselect g from {{ ref('starred') }}",
    "macros/unsafe.sql": """{% macro by_adapter() %}{{ adapter.dispatch('by_adapter')() }}{% endmacro %}
{% macro default__by_adapter() %}d + 1{% endmacro %}{% macro bigquery__by_adapter() %}d + 2{% endmacro %}
{% macro twice() %}e * 2{% endmacro %}
{% test audited(model, column_name) %}select * from {{ ref('others') }} where checked <> '{{ column_name }}'{% endtest %}
{% test fixed(model) %}select * from {{ listing(model) }} where col = 'C' and kind <> 'INTEGER'{% endtest %}
{% test short(model, column_name) %}select 1 as x where length('{{ column_name }}') > 1{% endtest %}
""",
    "models/_m.yml": "models:\n- name: things\n  data_tests: [fixed]\n  columns:\n  - {name: b, data_tests: [audited]}\n  - {name: h, data_tests: [short]}",
}
REFUSED = {
    "a": ("not_editable", "models/both.sql", "a union matches columns by name"),
    "b": ("unproven", "models/_m.yml", "would check something else"),
    "c": ("unproven", "models/_m.yml", "`fixed_things_`"),
    "d": ("not_editable", "macros/unsafe.sql", "an adapter's variant"),
    "e": ("not_editable", "macros/unsafe.sql", "models/never.sql"),
    "f": ("unproven", "models/captured.sql", """With --vars '{"extras": ["dex_item"], "mode": "y"}'"""),
    "g": ("branch_not_run", "models/below.sql", "reads `starred`"),
    "h": ("unproven", "models/_m.yml", "`short_things_h`"),
    "i": ("not_editable", "models/looped.sql", "from other tables too"),
    "j": ("untraceable", "models/unreadable.sql", "cannot be traced"),
}


# With other settings, each is in the way of renaming `v1.x` or `lone.y` to `fresh`.
V1, V2, TAKEN = "{{ ref('v1') }}", "{{ ref('v2') }}", "{{ ref('taken') }}"
BY_SETTING = {
    "v1.x": {
        "var_names_it": ("branch_not_run", "select x from {{ ref(var('table', 'v1')) }}"),
        "var_may_name_it": ("branch_not_run", "select x from {{ ref(var('table', 'v2')) }}"),
        "var_lists_it": ("branch_not_run", "{% for t in var('tables', ['v1']) %} select x from {{ ref(t) }} {% endfor %}"),
        "target_chooses": ("branch_not_run", "{% set t = 'v1' if target.name == 'prod' else 'v2' %} select x from {{ ref(t) }}"),
        "target_adds": ("branch_not_run", f"select * from {V2} {{% if target.name == 'prod' %}} union all by name from {V1} {{% endif %}}"),
        "clash_in_branch": ("name_taken", f"select 1 as k from {TAKEN}, {V1} {{% if target.name == 'prod' %}} where fresh > 0 {{% endif %}}"),
        "twice_in_branch": ("name_taken", f"select x {{% if var('v2', false) %}}, 1 as fresh {{% endif %}} from {V1}"),
        "called_in_prod": ("branch_not_run", f"select 1 as k from {V1} {{{{ filtered() if is_prod() }}}}"),
        "string_in_prod": ("branch_not_run", f"select 1 as k from {V1} {{{{ 'where x > 0' if env_var('CI_ONLY', '') }}}}"),
        "hooked": ("untraceable", "{{ config(post_hook='{{ tidy() }}') }} select 1 as k"),
    },
    "lone.y": {
        "clash_when_on": ("name_taken", f"{{{{ config(enabled=var('v2', false)) }}}} select fresh from {{{{ ref('lone') }}}}, {TAKEN}"),
    },
}  # fmt: skip
UNSAFE |= {f"models/{name}.sql": sql for models in BY_SETTING.values() for name, (_, sql) in models.items()} | {
    "dbt_project.yml": PROJECT_FILE + "\non-run-end: ['delete from {{ target.schema }}.v1 where x > 5']",
    "models/v1.sql": "select 1 as x",
    "models/lone.sql": "select 1 as y",
    "models/v2.sql": "select 2 as x",
    "models/taken.sql": "select 1 as fresh",
    "models/through_macro.sql": "select x from {{ table('v' ~ env_var('VERSION', '1')) }}",
    "models/in_prod.sql": f"select 1 as k from {V1} {{{{ in_prod() }}}}",
    "models/per_adapter.sql": f"select 1 as k from {V1} {{{{ adapter.dispatch('pruned')() }}}}",
    "macros/pruned.sql": "{% macro default__pruned() %}{% endmacro %}{% macro bigquery__pruned() %}where x > 0{% endmacro %}",
    "macros/in_prod.sql": "{% macro in_prod() %}{% if target.name == 'prod' %} where x > 0 {% endif %}{% endmacro %}",
    "macros/settings.sql": """{% macro table(name) %}{{ ref(name) }}{% endmacro %}
{% macro is_prod() %}{{ return(target.name == 'prod') }}{% endmacro %}
{% macro filtered() %}where x > 0{% endmacro %}
{% macro tidy() %}delete from {{ target.schema }}.v1 where x > 5{% endmacro %}
""",
}


@pytest.fixture(scope="module")
def unsafe(tmp_path_factory, parse_cache):
    return project(tmp_path_factory, parse_cache, {"macros/shared.sql": SHARED["macros/shared.sql"], **UNSAFE})


@pytest.mark.parametrize("column", REFUSED)
def test_the_unsafe_neighbour_is_refused_with_its_reason(unsafe, column):
    code, path, said = REFUSED[column]
    report = unsafe.dex.rename("column", f"things.{column}", "fresh")
    assert refusals(report)
    assert any((f.code, f.path) == (code, path) and said in f.message for f in report.findings), report.findings


@pytest.mark.parametrize("column", BY_SETTING)
def test_what_breaks_only_with_other_settings_is_refused(unsafe, column):
    found = {(code, path) for code, path, _ in refusals(unsafe.dex.rename("column", column, "fresh"))}
    expected = {(code, f"models/{name}.sql") for name, (code, _) in BY_SETTING[column].items()}
    if column == "v1.x":
        expected |= {("branch_not_run", f"macros/{name}.sql") for name in ("settings", "in_prod", "pruned")}
        expected.add(("untraceable", "dbt_project.yml"))
    assert expected <= found
