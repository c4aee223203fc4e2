"""Commands that the user's dbt 2 runs: what is judged first, when dbt 1 steps in, and what is known afterwards."""

import json
import os
import signal

import pytest

from dbt_dex.engine.drivers.program.foresight import Foresight
from dbt_dex.testing import PROJECT_FILE
from tests.runs.test_runs import SLEEPING, SLOW_ON_POSTGRES, detached, until
from tests.support.branches import start
from tests.support.common import assert_clean, codes, install_package, only

pytestmark = pytest.mark.usefixtures("dbt_2")
TABLE = "{{ config(materialized='table') }} "


def by_dbt_2(report):
    return str(report.data.get("dbt")).startswith("2.") and "not_by_dbt_2" not in report.data


def hooked(hook, code="select 1 as id", **config):
    settings = "".join(f", {key}={value!r}" for key, value in config.items())
    return {
        "macros/hook.sql": f"{{% macro hook() %}}{hook}{{% endmacro %}}",
        "models/m.sql": f"{{{{ config(materialized='table', post_hook='{{{{ hook() }}}}'{settings}) }}}} {code}",
    }


def build(project, *args):
    return project.dex.dbt("build", "--quiet", *args)


def rows_of_source(postgres):
    return postgres.sql(f"select count(*) from {postgres.raw}.orders")[0][0]


def test_dbt_2_builds_with_its_own_flags_and_output_and_the_run_is_recorded(postgres, cli):
    tests = "models: [{name: revenue, columns: [{name: total, data_tests: [not_null]}]}]"
    project = postgres.project({"models/t.yml": tests})
    code, output = cli(project, "build", "--static-analysis", "off")
    assert code == 0 and "Execution Summary" in output and "Running with dbt=1" not in output
    (run,) = project.dex.runs_list().data["runs"]
    shown = project.dex.runs_show(run["run_id"])
    assert sorted(node["status"] for node in shown.data["nodes"]) == ["pass", "success", "success"]
    assert shown.cost["spent"] > 0 and postgres.tables(postgres.dev) == {"stg_orders", "revenue"}


WRITE = "delete from {raw}.orders"


@pytest.mark.parametrize(
    "hook",
    [
        WRITE,
        "{% if target.name == 'dev' %}" + WRITE + "{% endif %}",
        "{% if var('careful', false) is none or execute %}" + WRITE + "{% endif %}",
    ],
)
def test_a_hook_is_refused_as_rendered_before_anything_runs(postgres, hook):
    report = build(postgres.project(hooked(hook.replace("{raw}", postgres.raw))))
    assert codes(report, "error") == ["source_write"] and "not_by_dbt_2" not in report.data
    assert (postgres.tables(postgres.dev), rows_of_source(postgres)) == (set(), 3)


@pytest.mark.parametrize(
    "files",
    [
        hooked("{% if target.name == 'prod' %} delete from {{ this }} {% endif %}"),
        hooked("create index on {{ this }} (id); grant select on {{ this }} to public"),
        hooked("{% do log(model.config | tojson) %}"),
        {"models/m.sql": "select 'delete' as a -- drop table b"},
        {
            "models/m.sql": "{{ config(materialized='incremental', incremental_strategy='delete+insert') }} select 1 as a"
        },
        {"dbt_project.yml": PROJECT_FILE + 'on-run-end: "{% for r in results %}{{ log(r.status) }}{% endfor %}"'},
    ],
)
def test_what_is_ordinary_stays_with_dbt_2(postgres, files):
    report = build(postgres.project(files))
    assert_clean(report)
    assert by_dbt_2(report)


def at_the_end(code):
    return {"dbt_project.yml": f"{PROJECT_FILE}on-run-end: {json.dumps(code)}"}


META = {"cleanup": WRITE}
HIDDEN = {
    "query": hooked("{% if execute %}{% do run_query('dele' ~ 'te from {raw}.orders') %}{% endif %}"),
    "query in a model": {
        "models/m.sql": "{% if execute %}{% do run_query('" + WRITE + "') %}{% endif %} select 1 as a"
    },
    "compiled code": hooked("{% if model.compiled_code %}" + WRITE + "{% endif %}"),
    "meta": hooked("{% if execute %}{{ model.config.meta.cleanup }}{% endif %}", meta=META),
    "results": hooked("", meta=META)
    | at_the_end("{% for r in results %}{{ r.node.config.meta.get('cleanup', '') }}{% endfor %}"),
    "filter": hooked("{% if 'true' | as_bool %}" + WRITE + "{% endif %}"),
    "catalog": hooked("{% if adapter.get_relation(this.database, this.schema, 'm') %}" + WRITE + "{% endif %}"),
    "materialization": {
        "macros/own.sql": "{% materialization own, default %}{% call statement('main') %}"
        + WRITE
        + "{% endcall %}{{ return({'relations': []}) }}{% endmaterialization %}",
        "models/m.sql": "{{ config(materialized='own') }} select 1 as a",
    },
    "override": {
        "macros/own.sql": "{% macro postgres__create_view_as(relation, sql) %}" + WRITE + "{% endmacro %}",
        "models/m.sql": "select 1 as a",
    },
}


@pytest.mark.parametrize("kind", HIDDEN)
def test_what_cannot_be_judged_first_goes_through_the_gate(postgres, kind):
    project = postgres.project({path: text.replace("{raw}", postgres.raw) for path, text in HIDDEN[kind].items()})
    report = build(project, "-s", "m", "--static-analysis", "off")
    assert report.data["not_by_dbt_2"] and "source_write" in codes(report, "error"), (report.findings, report.errors)
    assert rows_of_source(postgres) == 3


def test_an_operation_goes_through_the_gate(postgres):
    project = postgres.project(hooked(f"{{% do run_query('delete from {postgres.raw}.orders') %}}"))
    report = project.dex.dbt("run-operation", "hook")
    assert report.data["not_by_dbt_2"] and codes(report) == ["source_write"] and rows_of_source(postgres) == 3


@pytest.mark.parametrize("given", ["project", "flag"])
def test_a_var_of_no_is_true_as_it_is_for_dbt_2(postgres, given):
    files = hooked(f"{{% if var('tidy') %}} delete from {postgres.raw}.orders {{% endif %}}")
    for value, expected in (("no", ["source_write"]), ("false", [])):
        tidy = f"{{tidy: {value}}}"
        project = postgres.project(files, vars=tidy if given == "project" else "{}")
        assert codes(build(project, *(["--vars", tidy] if given == "flag" else []))) == expected
    assert rows_of_source(postgres) == 3


def test_a_write_that_was_not_foreseen_stops_the_run_and_is_reported(postgres, monkeypatch):
    monkeypatch.setattr(Foresight, "findings", lambda *_: [])
    below = {"models/below.sql": TABLE + "select m.* from {{ ref('m') }} as m, pg_sleep(60)"}
    report = build(postgres.project(hooked(f"delete from {postgres.raw}.orders where false") | below))
    assert "already sent" in only(report, "source_write").message and "below" not in postgres.tables(postgres.dev)


def test_dbt_1_steps_in_beside_a_file_that_it_cannot_load_but_never_builds_that(postgres):
    files = hooked("{% if execute %}{% do run_query('analyze ' ~ this) %}{% endif %}")
    project = postgres.project(files | {"models/newer.sql": "select {{ '1 2' | split | first }} as a"})
    refused = build(project)
    assert "models/newer.sql is set aside" in refused.errors[0] and postgres.tables(postgres.dev) == set()
    report = build(project, "--exclude", "newer")
    assert report.ok and report.data["not_by_dbt_2"] and (project.root / "target/run_results.json").exists()
    assert by_dbt_2(build(project, "-s", "newer")) and {"m", "newer"} <= postgres.tables(postgres.dev)


@pytest.mark.parametrize("by_package", [False, True])
def test_the_server_caps_each_statement(postgres, by_package):
    model = TABLE + "select current_setting('statement_timeout') as cap"
    project = postgres.project({"models/m.sql": model}, vars="{dex_statement_seconds: 7}")
    assert by_dbt_2(build(install_package(project, root_macro=True) if by_package else project, "-s", "m"))
    assert postgres.sql(f"table {postgres.dev}.m") == [("7s",)]


def test_many_statements_at_once_are_stopped_near_the_ceiling(postgres):
    slow = {f"models/slow_{n}.sql": TABLE + "select 1 as n from pg_sleep(60)" for n in range(12)}
    report = postgres.project(slow, vars="{dex_run_seconds: 20}", threads=12).dex.dbt("run", "-q", "-s", "slow_*")
    assert by_dbt_2(report) and only(report, "budget_spent") and 15 < report.cost["spent"] < 25
    until(lambda: not postgres.sql(SLEEPING))


def test_dbt_2_ends_when_the_wrapper_is_killed(postgres):
    project = postgres.project({"models/slow.sql": SLOW_ON_POSTGRES}, budget="{ceiling: 550}")
    with detached(project, project.dex.dbt("run", "-s", "slow", "--detach")) as run_id:
        until(lambda: postgres.sql(SLEEPING))
        os.kill(project.dex.runs_show(run_id).data["pid"], signal.SIGKILL)
        until(lambda: not postgres.sql(SLEEPING))


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_an_error_quotes_no_row_on_the_console_or_in_a_file(postgres, cli, log_format):
    leaky = TABLE + "select cast(reverse('ecalevoL' || status) as int) as n from {{ source('shop', 'orders') }}"
    project = postgres.project({"models/leaky.sql": leaky})
    code, output = cli(project, "run", "-s", "leaky", "--log-format", log_format)
    assert code == 1 and "invalid input syntax" in output and "Lovelace" not in output
    files = [file for file in project.root.rglob("*") if file.is_file()]
    assert [file.name for file in files if b"Lovelace" in file.read_bytes()] == []
    assert "invalid input syntax" in json.loads(project.read("target/run_results.json"))["results"][0]["message"]


def test_its_other_messages_are_left_as_they_are(postgres, cli):
    project = postgres.project({"models/t.yml": "models: [{name: long_gone}]"})
    assert "long_gone" in cli(project, "run")[1] and "--bogus" in cli(project, "run", "--bogus")[1]


def test_a_failure_is_given_its_own_cause(postgres):
    project = postgres.project(at_the_end("select * from nowhere_at_all"))
    assert "nowhere_at_all" in only(build(project), "node_failed").message


def test_retry_runs_what_was_left(postgres):
    project = postgres.project({"models/m.sql": TABLE + "select nope from {{ ref('revenue') }}"})
    assert not project.dex.dbt("run", "--quiet", "--no-verify").ok
    project.write({"models/m.sql": TABLE + "select total from {{ ref('revenue') }}"})
    report = project.dex.dbt("retry")
    assert by_dbt_2(report) and [node["node"] for node in report.data["nodes"]] == ["model.sandbox.m"] and report.ok


def test_retry_that_needs_the_gate_is_not_fed_the_results_of_dbt_2(postgres):
    project = postgres.project({"models/m.sql": TABLE + "select nope"})
    assert not project.dex.dbt("run", "--quiet", "--no-verify").ok
    project.write(hooked("{% if execute %}{% do run_query('analyze ' ~ this) %}{% endif %}"))
    assert "Run the command again" in project.dex.dbt("retry").errors[0]


def test_changed_builds_only_the_change_and_its_tests_over_production(postgres, dbt_2):
    tests = "models: [{name: revenue, columns: [{name: total, data_tests: [not_null]}]}]"
    grants = at_the_end("{% for each in schemas %} grant usage on schema {{ each }} to public; {% endfor %}")
    project = start(postgres.project({"models/t.yml": tests, **grants}))
    assert dbt_2(project, "run", "--target", "prod").success
    project.write({"models/revenue.sql": project.read("models/revenue.sql").replace("select", "select 1 as one,", 1)})
    report = project.dex.build("--changed", "--confirm")
    assert by_dbt_2(report) and report.ok, (report.data, report.findings)
    assert postgres.tables(postgres.dev) == {"revenue"} and len(report.data["nodes"]) == 3  # With the hook.


@pytest.mark.parametrize("first", [["run", "-s", "m"], ["build", "--changed", "--confirm"]])
def test_retry_reads_from_production_as_the_failed_run_did(postgres, dbt_2, cli, first):
    project = start(postgres.project())
    assert dbt_2(project, "run", "--target", "prod").success
    postgres.sql(f"create table {postgres.raw}.divisor as select 0 as n")
    project.write(
        {"models/m.sql": TABLE + f"select total / n as part from {{{{ ref('revenue') }}}}, {postgres.raw}.divisor"}
    )
    code, output = cli(project, *first)
    assert code == 1 and "division by zero" in output
    postgres.sql(f"update {postgres.raw}.divisor set n = 1")
    report = project.dex.dbt("retry")
    assert by_dbt_2(report) and report.ok and postgres.tables(postgres.dev) == {"m"}, report


def test_naming_macros_see_the_filters_as_dbt_2_has_them(postgres):
    rule = (
        "{% macro generate_schema_name(custom, node) %}{{ target.schema }}{{ '_x' if 'false' | as_bool }}{% endmacro %}"
    )
    report = build(postgres.project({"macros/names.sql": rule}))
    assert_clean(report)
    assert by_dbt_2(report) and "revenue" in postgres.tables(postgres.dev)


@pytest.mark.parametrize("flags", [["--favor-state"], ["--defer", "--favor-state"]])
def test_a_hook_does_not_write_to_a_deferred_parent(postgres, dbt_2, flags):
    files = hooked("delete from {{ ref(var('parent')) }}", "select * from {{ ref('revenue') }}")
    project = postgres.project(files, vars="{parent: revenue}")
    assert dbt_2(project, "run", "-t", "prod", "-s", "+revenue", "--target-path", "state").success
    before = postgres.sql(f"table {postgres.prod}.revenue")
    assert "deferred" in build(project, "-s", "m", "--state", "state", *flags).data["not_by_dbt_2"]
    assert postgres.sql(f"table {postgres.prod}.revenue") == before != []


def test_the_guard_sees_the_values_of_dot_env(postgres, monkeypatch):
    monkeypatch.delenv("SHOP_SCHEMA", raising=False)
    project = postgres.project(schema="{{ env_var('SHOP_SCHEMA', 'unused') }}")
    project.write({".env": f"SHOP_SCHEMA={postgres.prod}\n"})
    assert not build(project).ok and postgres.tables(postgres.prod) == set()
    project.write({".env": f"SHOP_SCHEMA={postgres.dev}\n"})
    assert by_dbt_2(build(project)) and "revenue" in postgres.tables(postgres.dev)


def test_doctor_says_which_dbt_does_what_and_what_dbt_2_refuses(shop, cli, dbt_2, monkeypatch):
    monkeypatch.delenv("DBT_DEX_DBT")
    monkeypatch.setenv("PATH", f"{dbt_2.binary.parent}{os.pathsep}{os.environ['PATH']}")
    project = shop()
    code, output = cli(project, "doctor")
    assert code == 0 and f"runs dbt's commands: {dbt_2.binary}, from PATH" in output
    project.write({"models/t.yml": "models: [{name: revenue, config: {materialised: table}}]"})
    code, output = cli(project, "doctor")
    assert code == 1 and "dbt 2 cannot load the project" in output and "materialised" in output
    project.write({".dex/config.yml": "dbt: library"})
    assert "dbt 2" not in cli(project, "doctor")[1]


IN_PRODUCTION = {
    "model": {
        "models/m.sql": "{{ config(schema='finance' if target.name is startingwith 'pro' else none) }} select 1 as a"
    },
    "macro": {
        "macros/names.sql": "{% macro generate_schema_name(custom, node) %}{{ target.schema }}"
        "{%- if target.name == 'prod' %}_{{ 'finance x' | split | first }}{% endif %}{% endmacro %}"
    },
    "enabled": {
        "models/m.sql": "{{ config(schema='finance', enabled=target.name | title == 'Prod') }} select 1 as a",
    },
}


@pytest.mark.parametrize("kind", IN_PRODUCTION)
def test_dbt_2_says_where_production_builds_what_only_it_understands(postgres, kind):
    project = postgres.project(IN_PRODUCTION[kind])
    for schema, expected in ((f"{postgres.prod}_finance", ["protected_schema"]), (f"{postgres.dev}_other", [])):
        postgres.sql(f"create schema {schema}; create table {schema}.kept as select 1 as a")
        project.write(at_the_end(f"delete from {schema}.kept"))
        report = build(project, "-s", "stg_orders")
        assert (codes(report, "error"), report.errors) == (expected, [])
        assert len(postgres.sql(f"table {schema}.kept")) == len(expected)
