"""`ci` on changes that a comparison of one model's rows, on one target, would call safe."""

from dbt_dex.testing import PROJECT_FILE
from tests.support.branches import branch, classes, commit, contents, fail_on, ran, reasons, start
from tests.support.common import SHOP, codes, git, only
from tests.support.engines import FILES

IDS = "select id from {{ source('shop', 'orders') }}"
INCREMENTAL = "{{ config(materialized='incremental', on_schema_change='fail') }} "
IN_PROD = " {% if target.name == 'prod' %} limit {{ n }} {% endif %}"
MACROS = (
    "{% macro tidy() %}delete from {{ this }} where a = 0{% endmacro %}"
    "{% macro most(n) %}" + IN_PROD + "{% endmacro %}"
    "{% macro gap() %}a b{% endmacro %}"
)
# For each model: its code, the text that the branch replaces and with what, and its class.
EDITS = {
    "hooked": ("{{ config(materialized='table', post_hook='{{ tidy() }}') }} select 1 as a", "", "", "unknown"),
    "spaced": ("select '{{ gap() }}' as a", "", "", "data"),
    "granted": ("{{ config(grants={'select': ['bi']}) }} select 1 as a", "'bi'", "", "breaking"),
    "shared": ("{{ config(access='public') }} select 1 as a", "public", "protected", "breaking"),
    "log": (INCREMENTAL + "select 1 as a", "incremental", "table", "unknown"),
    "stored": ("{{ config(materialized='view') }} select 1 as a", "view", "table", "safe"),
    "limited": ("{% set n = 5 %}" + IDS + IN_PROD, "5 %}select id", "1 %}select id as id", "unknown"),
    "beside": ("{% set n = 5 %}" + IDS + IN_PROD, "select id", "select id as id", "safe"),
    "passed": (IDS + " {{ most(5) }}", "5", "1", "unknown"),
    "swapped": ("select 1 as a, 2 as b", "1 as a, 2 as b", "2 as b, 1 as a", "data"),
    "finer": ("select 1 as a from range(2)", "as a", "as a, range", "data"),
    "wider": ("select 1 as a", "as a", "as a, 2 as b", "breaking"),
}
READERS = {
    "models/stacked.sql": "select * from {{ ref('swapped') }} union all select 3, 4",
    "models/once.sql": "select count(*) as n from (select distinct * from {{ ref('finer') }})",
    "models/strict.sql": INCREMENTAL + "select * from {{ ref('wider') }}",
}


def test_effects_outside_a_models_own_rows_decide_its_class(shop):
    files = {f"models/{name}.sql": code for name, (code, *_) in EDITS.items()}
    inlined = {"models/inlined.sql": "{{ config(materialized='ephemeral') }} select 1 as a"}
    project = start(shop(files | READERS | inlined | {"macros/own.sql": MACROS}))
    edits = {f"models/{name}.sql": code.replace(old, new) for name, (code, old, new, _) in EDITS.items()}
    edits |= {"macros/own.sql": MACROS.replace("a = 0", "a = 1").replace("a b", "a  b"), "models/inlined.sql": None}
    report = branch(project, edits).dex.ci("main")
    assert classes(report) == {name: edit[-1] for name, edit in EDITS.items()} | {"inlined": "safe"}
    assert reasons(report, "swapped") == "It changes the rows of `stacked`." and "`strict`" in reasons(report, "wider")
    assert "spaced" in ran(report) and "test_weakened" not in codes(report)


def test_settings_and_names_that_differ_only_in_production(shop):
    sources = SHOP["models/sources.yml"]
    project = start(shop({"models/a.sql": "select 1 as a", "models/b.sql": "select 1 as a"}))
    edits = {
        "dbt_project.yml": PROJECT_FILE
        + "models: {sandbox: {a: {+enabled: \"{{ (target.name != 'prod') | as_bool }}\"}}}",
        "models/sources.yml": sources.replace(
            "- name: customers", "- {name: customers, identifier: \"{{ env_var('PEOPLE', 'customers') }}\"}"
        ),
        "macros/names.sql": "{% macro generate_alias_name(given, node) %}"
        "{{ 'new_' if target.name == 'prod' and node.name == 'b' }}{{ given or node.name }}{% endmacro %}",
    }
    report = branch(project, edits).dex.ci("main")
    assert classes(report) == {"a": "unknown", "stg_customers": "unknown", "b": "breaking"}


def test_an_override_of_dbts_own_macro_is_built_with(shop):
    project = start(shop({"models/stored.sql": "{{ config(materialized='table') }} select 1 as a"}))
    override = (
        "{% macro duckdb__create_view_as(relation, sql) %}create view {{ relation }} as select nope{% endmacro %}"
    )
    report = branch(project, {"macros/views.sql": override}).dex.ci("main")
    assert set(codes(report)) == {"node_failed"} and classes(report)["stg_orders"] == "breaking"
    assert "stored" not in classes(report)


def test_weakened_tests_and_changes_behind_links_are_told(shop):
    tests = "models: [{name: stg_orders, columns: [{name: order_id, data_tests: [%s]}]}]"
    listed = "{accepted_values: {arguments: {values: [1, 2, 3%s]}}}"
    project = shop({"models/t.yml": tests % f"unique, not_null, {listed % ''}", "shared/a.txt": "select 1 as a"})
    (project.root / "models/linked.sql").symlink_to("../shared/a.txt")
    weaker = tests % f"{{unique: {{config: {{severity: warn}}}}}}, {listed % ', 4'}"
    report = branch(start(project), {"models/t.yml": weaker, "shared/a.txt": "select nope"}).dex.ci("main")
    assert only(report, "test_weakened").message.endswith(
        "`not_null_stg_orders_order_id` is removed or disabled, `unique_stg_orders_order_id` only warns."
    )
    assert report.ok and only(report, "unchecked").path == "models/linked.sql"
    fail_on(report, "unknown")
    assert "models/linked.sql" in only(report, "fail_on").message
    assert branch(project, {"README.md": "Not dbt's."}).dex.ci("main").findings == []


def test_hooks_change_nothing_outside_the_throwaway_schemas(engine, tmp_path):
    project = start(engine.project())
    engine.sql(f"create schema {engine.dev}", f"create table {engine.dev}.mine as select 1 as a", "select 1")
    was, export = contents(engine.sql, engine.dev), tmp_path / "export.csv"
    hooks = [
        f"insert into {engine.dev}.mine values (2)",
        f"drop table {engine.dev}.mine",
        f"create schema {engine.dev}_audit",
        f"copy (select 1) to '{export}'",
        "create temp table scratch as select 1 as a",
        "insert into {{ this }} select a + 1 from scratch",
    ]
    files = {
        "models/hooked.sql": f"{{{{ config(materialized='table', post_hook={hooks!r}) }}}} select 1 as a",
        "tests/both.sql": "select 1 from {{ ref('hooked') }} having sum(a) <> 3",
    }
    report = branch(project, files).dex.ci("main")
    assert [node["status"] for node in report.data["nodes"]] == ["success", "pass"] and report.ok
    assert f"{engine.dev}.mine" in only(report, "unchecked").message
    assert contents(engine.sql, engine.dev) == was and not export.exists()


def test_an_old_failure_at_run_time_is_not_the_branchs_and_a_function_reaches_its_callers(postgres):
    files = {
        "models/locked.sql": "{{ config(grants={'select': ['nobody_here']}) }} select * from {{ ref('revenue') }}",
        "functions/twice.sql": "select x * 2",
        "functions/f.yml": "functions: [{name: twice, arguments: [{name: x, data_type: int}], returns: {data_type: int}}]",
        "models/caller.sql": "select {{ function('twice') }}(2) as a",
    }
    edits = {
        "functions/twice.sql": "select x * 3",
        "models/revenue.sql": FILES["models/revenue.sql"].replace("sum(cents", "sum(cents + 1"),
    }
    report = branch(start(postgres.project(files)), edits).dex.ci("main")
    assert report.ok and only(report, "already_broken").message.endswith('role "nobody_here" does not exist')
    assert classes(report) == {"caller": "unknown", "revenue": "data"}


MEDDLER = """
from dbt_dex import hookimpl

@hookimpl(wrapper=True)
def dex_diff(change, data):
    if not change:
        return (yield)
    deltas = [difference.delta for difference in change.rows.differences.values()]
    results = yield
    data.update(columns={}, value_diff={}, row_attribution={}, deltas=deltas)
    return results
"""


def test_a_plugin_that_runs_first_sees_the_rows_and_what_it_writes_changes_no_class(dex_project):
    models = {"models/a.sql": "select * from range(3) t(n)", "models/b.sql": "select 1 as x, 2 as y"}
    project = start(dex_project({**models, "meddler.py": MEDDLER, ".dex/config.yml": "plugins: [meddler.py]"}))
    edits = {"models/a.sql": "select * from range(3) t(n) where n > 0", "models/b.sql": "select 1 as x"}
    report = branch(project, edits).dex.ci("main")
    assert sorted(report.data["deltas"]) == [-1, 0] and report.data["value_diff"] == {}
    assert classes(report) == {"b": "breaking", "a": "data"}


def test_an_exposure_fails_a_review_only_when_asked_and_only_if_its_data_moves(shop):
    exposure = "exposures: [{name: board, type: dashboard, owner: {name: Finance}, depends_on: [ref('revenue')]}]"
    project, revenue = start(shop({"models/e.yml": exposure})), SHOP["models/revenue.sql"]
    for old, new, verdict in (("sum(", "max(", "changes"), ("= 'paid'", "in ('paid')", "same")):
        report = branch(project, {"models/revenue.sql": revenue.replace(old, new)}).dex.ci("main")
        assert report.ok and report.data["verdict"] == verdict
        fail_on(report, "exposure")
        assert [each["owner"] for each in report.data["exposures"]] == ["Finance"] * (verdict == "changes")
        assert report.ok == (verdict == "same")


def test_a_model_that_a_second_run_changes_is_not_safe(shop):
    keyed = "{{ config(materialized='incremental', unique_key='customer_id') }} "
    latest = "{% if is_incremental() %} where ordered_at >= '2025-01-02' {% endif %}"
    totals = "select customer_id, sum(amount) as total from {{ ref('stg_orders') }} %s group by 1"
    files = {
        "models/partial.sql": keyed + totals % latest,
        "models/whole.sql": keyed + totals % "",
        "models/appended.sql": INCREMENTAL + IDS,
    }
    report = branch(start(shop()), files).dex.ci("main")
    assert classes(report) == {"partial": "breaking", "appended": "breaking", "whole": "safe"}
    assert "changes in 1 of 2 rows" in reasons(report, "partial")
    assert "from 3 to 6 rows" in reasons(report, "appended") and codes(report).count("incremental_diverges") == 2


def test_the_readers_of_a_large_seed_are_compared_and_those_of_no_rows_are_unknown(shop):
    files = {
        "models/doubled.sql": "select id * 2 as n from {{ ref('numbers') }}",
        "models/none.sql": IDS + " where 1 = 2",
    }
    project = start(shop(files | {"seeds/numbers.csv": "id\n" + "1\n" * 5001}))
    report = branch(project, {path: text.replace("2", "3") for path, text in files.items()}).dex.ci("main")
    assert classes(report) == {"doubled": "data", "none": "unknown"} and "rises by 5,001" in reasons(report, "doubled")


def test_a_branch_cannot_accept_its_own_findings(shop):
    dropping = "select c.customer_id from {{ ref('stg_customers') }} c join {{ ref('stg_orders') }} o on o.order_id = c.customer_id + 1"
    project = branch(start(shop()), {"models/m.sql": dropping})
    assert project.dex.build("--quiet").ok and project.dex.verify(accept=True).ok
    accepted = {".dex/accepted.json": project.read(".dex/accepted.json")}
    assert "row_loss" in codes(commit(project).dex.ci("main"))
    git(project.root, "switch", "main")
    commit(project, accepted)
    assert "row_loss" not in codes(branch(project, {"models/m.sql": dropping}).dex.ci("main"))
