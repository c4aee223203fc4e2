"""The dbt package under plain dbt: installed as a user would, with no Python of ours.

A test that takes `dbt` runs on dbt 1 and on dbt 2.
"""

import json
import re
import shutil

import pytest

from dbt_dex.files.dbt_package import helper_macros, macros, package_files
from dbt_dex.setup.installing import GUARD, ROOT_MACRO
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE, Sandbox
from tests.engine.test_budget import sleepers
from tests.support.common import REPO, assert_clean, codes, git, install_package, only
from tests.support.engines import Engine
from tests.support.plain import Dbt1, only_dbt_2

FINANCE = {"models/books.sql": "{{ config(schema='finance') }} select 1 as a"}
SNAPSHOT = {
    "snapshots/s.sql": "{% snapshot s %}{{ config(unique_key='a', strategy='check', check_cols='all') }}select 1 as a{% endsnapshot %}"
}
OPERATION = {
    "macros/ask.sql": "{% macro ask(sql='select 1', times=1) %}{% for _ in range(times) %}{% do run_query(sql) %}{% endfor %}{% endmacro %}"
}
STRONGER_GUARD = f"query-comment: '{GUARD}'\n"


@pytest.fixture
def consumer(dbt, tmp_path):
    """integration_tests, with the package installed from a git URL."""
    origin, project = Sandbox(tmp_path / "origin"), Sandbox(tmp_path / "consumer")
    origin.write(package_files() | {"tests/not_dbts.sql": "{{ broken"})
    (
        git(origin.root, "init"),
        git(origin.root, "add", "."),
        git(origin.root, "commit", "-m", "release"),
        git(origin.root, "tag", "v1"),
    )
    shutil.copytree(
        REPO / "integration_tests",
        project.root,
        ignore=shutil.ignore_patterns("dbt_packages", "target", "*.duckdb", "package-lock.yml"),
    )
    project.write({"packages.yml": f"packages:\n  - git: file://{origin.root}\n    revision: v1\n"})
    assert dbt(project, "deps").success
    return project


def built(dbt, project, *args):
    run = dbt(project, *args)
    assert run.success or "dbt-dex refused" in run.printed, run.printed
    return run.success


@pytest.mark.parametrize("target", ["dev", "postgres"])
def test_the_consumer_project_passes_and_each_test_can_fail(dbt, consumer, target, servers, monkeypatch):
    if target == "postgres":
        for name, key in {"PGPORT": "port", "PGUSER": "user", "PGPASSWORD": "password"}.items():
            monkeypatch.setenv(name, str(servers("postgres")[0][key]))
    build = ("build", "--target", target, "--threads", "4")
    run = dbt(consumer, *build)
    assert run.success and "of its ceiling of 600 s" in run.printed and "warning" not in run.printed.lower(), (
        run.printed
    )
    assert [item["status"] for item in run.tests.values()] == ["pass"] * 7
    assert [item["status"] for item in dbt(consumer, *build, "--vars", "defects: true").tests.values()] == ["fail"] * 7
    for setting, complaint in {
        "dex_max_nodes: 3": "11 nodes are selected",
        "dex_dev_targets: [x]": "is production",
        "{dex_protected_schemas: 'dbt_*'}": "protects",
    }.items():
        run = dbt(consumer, *build, "--vars", setting)
        assert not run.success and complaint in run.printed


def test_the_stronger_guard_stops_every_writing_command_before_it_connects(dbt, consumer, monkeypatch):
    consumer.write({**OPERATION, **SNAPSHOT})
    assert dbt(consumer, "parse", "--target-path", "state").success
    commands = ["build", "run", "seed", "snapshot", "test", "clone --state state", "run-operation ask"]
    for command in commands:
        run = dbt(consumer, *command.split(), "--target", "prod")
        assert not run.success and "DBT_DEX_DEPLOY=prod" in run.printed, (command, run.printed)
    if dbt.major == 1:
        assert codes(consumer.dex.build("--target", "prod", "--quiet")) == ["production_target"]
    assert not (consumer.root / "prod.duckdb").exists()
    assert dbt(consumer, "compile", "--target", "prod", "--select", "paid_lines").success

    monkeypatch.setenv("DBT_DEX_DEPLOY", "prod")
    unenforceable = "{dex_max_nodes: 1, dex_run_bytes: 1, dex_statement_seconds: lots}"
    run = dbt(consumer, "build", "--target", "prod", "--vars", unenforceable, "--log-level-file", "debug")
    assert run.success and "dbt-dex: this run spent" in run.printed, run.printed
    assert '"node_id": "model.consumer.paid_lines"' in consumer.read("logs/dbt.log")
    for command in commands[-2:]:
        assert built(dbt, consumer, *command.split(), "--target", "prod", "--vars", unenforceable)


@pytest.mark.parametrize("comment", ["", STRONGER_GUARD], ids=["hook", "comment"])
def test_a_failed_deployment_cannot_be_retried_from_a_laptop(dbt, dex_project, monkeypatch, comment):
    project = install_package(
        dex_project({"models/a.sql": "select nothing", "dbt_project.yml": PROJECT_FILE + comment})
    )
    monkeypatch.setenv("DBT_DEX_DEPLOY", "prod")
    assert not dbt(project, "run", "-t", "prod").success
    project.write({"models/a.sql": "select 1 as a"})
    failed = project.read("target/run_results.json")
    assert built(dbt, project, "retry", "-t", "prod")
    project.write({"target/run_results.json": failed})
    monkeypatch.delenv("DBT_DEX_DEPLOY")
    assert not built(dbt, project, "retry", "-t", "prod")


def test_the_package_alone_refuses_production_and_lets_deployments_run(dbt, dex_project, monkeypatch):
    files = {"models/a.sql": "select 1 as a", "seeds/rows.csv": "a\n1\n", "tests/t.sql": "select 1 where false"}
    project = install_package(dex_project(files | SNAPSHOT))
    assert not any(built(dbt, project, name, "-t", "prod") for name in ("build", "run", "seed", "snapshot", "test"))
    docs = "docs generate" if dbt.major == 1 else "compile --write-catalog"
    assert all(built(dbt, project, *command.split(), "-t", "prod") for command in ("parse", "compile", docs))
    assert built(dbt, project, "build")
    contexts = [
        ({"DBT_DEX_DEPLOY": "prod"}, True),
        ({"DBT_DEX_DEPLOY": "true"}, False),
        ({"DBT_CLOUD_INVOCATION_CONTEXT": "prod"}, True),
        ({"DBT_CLOUD_INVOCATION_CONTEXT": "staging"}, True),
        ({"DBT_CLOUD_INVOCATION_CONTEXT": "dev"}, False),
        ({"DBT_CLOUD_INVOCATION_CONTEXT": "ci", "DBT_ENV": "prod", "DBT_CLOUD_PR_ID": "7"}, False),
    ]
    for environment, runs in contexts:
        with monkeypatch.context() as patch:
            for name, value in environment.items():
                patch.setenv(name, value)
            assert built(dbt, project, "run", "-t", "prod") == runs, environment


def test_a_cloud_ci_job_runs_only_inside_its_own_schema(dbt, dex_project, monkeypatch):
    snapshot = SNAPSHOT["snapshots/s.sql"].replace("config(", "config(target_schema='analytics', ")
    files = {
        **FINANCE,
        "snapshots/s.sql": snapshot,
        "profiles.yml": PROFILES_FILE.replace("analytics", "dbt_cloud_pr_12_7"),
    }
    project = install_package(dex_project(files))
    monkeypatch.setenv("DBT_CLOUD_INVOCATION_CONTEXT", "ci")
    monkeypatch.setenv("DBT_CLOUD_PR_ID", "7")
    assert built(dbt, project, "run", "-t", "prod") and not built(dbt, project, "build", "-t", "prod")
    monkeypatch.setenv("DBT_CLOUD_PR_ID", "8")
    assert not built(dbt, project, "run", "-t", "prod")


def test_a_protected_schema_stops_only_runs_that_select_it(dbt, dex_project):
    settings = PROJECT_FILE + "vars: {dex_protected_schemas: ['*_Finance']}\n"
    project = install_package(dex_project({**FINANCE, "models/a.sql": "select 1 as a", "dbt_project.yml": settings}))
    assert not built(dbt, project, "run") and project.sql("from information_schema.tables") == []
    assert built(dbt, project, "run", "--select", "a")


def test_stored_failures_count_as_writes(dbt, dex_project):
    settings = PROJECT_FILE + "vars: {dex_protected_schemas: '*_audit'}\n"
    files = {"tests/t.sql": "select 1 as a where false", "dbt_project.yml": settings}
    project = install_package(dex_project(files))
    assert built(dbt, project, "test") and not built(dbt, project, "test", "--store-failures")
    project.write({"tests/t.sql": "{{ config(store_failures=true) }}" + files["tests/t.sql"]})
    assert not built(dbt, project, "test")


def test_the_stronger_guard_covers_a_clone_into_a_protected_schema(dbt, postgres, monkeypatch):
    project = install_package(postgres.project({**FINANCE, "dbt_project.yml": PROJECT_FILE + STRONGER_GUARD}))
    monkeypatch.setenv("DBT_DEX_DEPLOY", "prod")
    assert built(dbt, project, "run", "-t", "prod", "--target-path", "state")
    clone, finance = ("clone", "--state", "state"), f"{postgres.dev}_finance"
    assert not built(dbt, project, *clone, "--vars", f"dex_protected_schemas: {finance}")
    assert not postgres.tables(finance)
    # The preview of dbt 2 cannot make the view that stands in for a clone, with or without the package.
    assert "dbt-dex refused" not in dbt(project, *clone).printed
    assert dbt.major == 2 or postgres.tables(finance) == {"books"}


def test_a_cap_is_never_silently_ignored(dbt, postgres: Engine):
    project = install_package(postgres.project())
    for value in ("0", "-5", "lots", "true", ".nan", ".inf", "[]"):
        assert "must be a number above 0" in dbt(project, "run", "--vars", f"dex_run_seconds: {value}").printed
    assert "only BigQuery" in dbt(project, "run", "--vars", "dex_run_bytes: 1_000").printed
    run = dbt(project, "run", "--vars", "{dex_statement_seconds: '5'}")
    assert not run.success and postgres.tables(postgres.dev) == set()
    project.write({"macros/caps.sql": run.printed.partition("in macros/: ")[2].splitlines()[0]})
    assert dbt(project, "run", "--vars", "{dex_statement_seconds: '5'}").success


def test_duckdb_refuses_a_statement_cap_and_keeps_a_ceiling(dbt, dex_project):
    slow = "{{ config(materialized='table') }} select count(*) as n from range(30000000) where hash(range) % 7 = 1"
    files = {**OPERATION, "models/slow.sql": slow, "models/next.sql": "select * from {{ ref('slow') }}"}
    project = install_package(dex_project(files), root_macro=True)
    assert dbt(project, "parse", "--target-path", "state").success
    for command in (["run"], ["run-operation", "ask"], ["clone", "--state", "state"]):
        assert "no server setting" in dbt(project, *command, "--vars", "dex_statement_seconds: 5").printed
    run = dbt(project, "run", "--vars", "dex_run_seconds: 0.05")
    assert not run.success and "reached its ceiling" in run.printed
    assert ("next",) not in project.sql("select table_name from information_schema.tables")


def test_the_statement_cap_reaches_every_kind_of_statement(dbt, postgres):
    sleep = "select 1 as a from pg_sleep(20)"
    files = {
        **OPERATION,
        "models/slow_table.sql": "{{ config(materialized='table') }}" + sleep,
        "models/slow_hook.sql": f"{{{{ config(post_hook='create temp table t as {sleep}') }}}} select 1 as a",
        "models/slow_query.sql": f"{{% do run_query('{sleep}') %}} select 1 as a",
        "snapshots/s.sql": SNAPSHOT["snapshots/s.sql"].replace("select 1 as a", sleep),
        "tests/slow_test.sql": sleep,
    }
    project = install_package(postgres.project(files, vars="{dex_statement_seconds: 1}", threads=4), root_macro=True)
    run = dbt(project, "build")
    stopped = {item["unique_id"].split(".")[2] for item in run.results if "statement timeout" in str(item["message"])}
    assert stopped >= {"slow_table", "slow_hook", "slow_query", "s"}, run.printed
    assert re.search("(?s)slow_test.{0,200}statement timeout", run.printed)
    assert postgres.tables(postgres.dev) >= {"stg_orders", "revenue"}
    assert "statement timeout" in dbt(project, "run-operation", "ask", "--args", f"sql: {sleep}").printed


def test_an_operation_that_only_reads_stops_at_the_ceiling(dbt, postgres):
    project = install_package(postgres.project(OPERATION, vars="{dex_run_seconds: 1}"), root_macro=True)
    run = dbt(project, "run-operation", "ask", "--args", "{sql: select 1 from pg_sleep(0.01), times: 500}")
    assert not run.success and re.search("reached its ceiling|statement timeout", run.printed), run.printed


def spent(run):
    return float(re.search(r"this run spent ([\d.]+) s", run.printed)[1])


@only_dbt_2
@pytest.mark.parametrize(("count", "seconds"), [(4, 60), (40, 0.7)], ids=["long", "many"])
def test_the_ceiling_holds_across_threads_once_their_number_is_known(dbt, postgres, count, seconds):
    project = install_package(postgres.project(sleepers(count, seconds), vars="{dex_run_seconds: 8}"), root_macro=True)
    assert "Add --threads" in dbt(project, "run").printed and postgres.tables(postgres.dev) == set()
    run = dbt(project, "run", "--select", "slow_*", "--threads", "4")
    assert not run.success and 5 <= spent(run) <= 8.8, run.printed


def test_failed_statements_do_not_use_up_the_ceiling(dbt, engine):
    files = {f"models/bad_{at}.sql": "select nothing" for at in range(6)}
    project = install_package(engine.project(files, vars="{dex_run_seconds: 600}"), root_macro=True)
    run = dbt(project, "run", "--threads", "4")
    assert "reached its ceiling" not in run.printed and engine.tables(engine.dev) == {"stg_orders", "revenue"}


def test_the_administrators_lower_limit_stays(dbt, postgres):
    role = postgres.dev
    postgres.sql(f"create role {role} login superuser", f"alter role {role} set statement_timeout = '1s'")
    project = postgres.project(sleepers(1, 3), user=role, vars="{dex_statement_seconds: 30}")
    assert "statement timeout" in dbt(install_package(project, root_macro=True), "run", "-s", "slow_0").printed


def install_altered(project, replacements):
    """A copy of the package with some text changed, to reach branches that no warehouse here would."""
    files = package_files()
    for pattern, replacement in replacements.items():
        altered = {path: re.sub(pattern, replacement, text) for path, text in files.items()}
        assert altered != files, pattern
        files = altered
    project.write({f"vendor/{path}": text for path, text in files.items()})
    project.write({"packages.yml": "packages: [{local: vendor}]", "macros/statement.sql": ROOT_MACRO})
    (project.root / "dbt_packages").mkdir()
    (project.root / "dbt_packages/dbt_dex").symlink_to(project.root / "vendor")
    return project


TARGET_FROM_VARS = {r"target\.(type|maximum_bytes_billed|job_execution_timeout_seconds)": r"var('\1', none)"}


@only_dbt_2
def test_a_session_that_drops_its_limit_stops_the_run(dbt, postgres):
    project = postgres.project(vars="{dex_statement_seconds: 5}")
    run = dbt(install_altered(project, {"set statement_timeout": "set lock_timeout"}), "run")
    assert not run.success and "did not keep the time limit" in run.printed and not postgres.tables(postgres.dev)


def test_a_warehouse_billed_by_the_clock_needs_no_count_of_threads(dbt, postgres):
    project = postgres.project(sleepers(3, 60), vars="{type: redshift, dex_run_seconds: 4}", threads=4)
    install_altered(project, TARGET_FROM_VARS | {"show='show statement_timeout', ": ""})
    run = dbt(project, "run", "--select", "slow_*")
    assert not run.success and "statement timeout" in run.printed and 3.6 <= spent(run) < 30, run.printed


def test_bigquerys_caps_are_checked_against_the_profile(dbt, dex_project):
    project = install_altered(dex_project({"models/a.sql": "select 1 as a"}), TARGET_FROM_VARS)
    for settings, on_dbt_1, on_dbt_2 in [
        ("dex_statement_seconds: 5", *["job_execution_timeout_seconds: 5"] * 2),
        ("dex_statement_seconds: 5, job_execution_timeout_seconds: 6", *["job_execution_timeout_seconds: 5"] * 2),
        ("dex_statement_seconds: 5, job_execution_timeout_seconds: 5", "spent 0 Bytes.", " s."),
        ("dex_statement_bytes: 9, maximum_bytes_billed: 10", "maximum_bytes_billed: 9", "cannot be enforced"),
        ("dex_run_bytes: 9, maximum_bytes_billed: 9", "of its ceiling of 9 Bytes", "cannot be enforced"),
        ("dex_run_seconds: 60", "spent 0 Bytes.", "of its ceiling of 60 s"),
    ]:
        printed = dbt(project, "run", "--vars", f"{{type: bigquery, {settings}}}").printed
        assert (on_dbt_1 if dbt.major == 1 else on_dbt_2) in printed, (settings, printed)


WAREHOUSES = ["bigquery", "clickhouse", "databricks", "duckdb", "postgres", "redshift", "snowflake", "trino"]
ANSWERS = """
{% macro answers(calls) %}
    {% for name, arguments in calls %}
        {{ log('answer: ' ~ tojson(dbt_dex[name](*arguments)), info=true) }}
    {% endfor %}
{% endmacro %}
"""


def answers(dbt, project, calls, *args):
    project.write({"macros/answers.sql": ANSWERS})
    run = dbt(project, "run-operation", "answers", "--args", json.dumps({"calls": calls}), *args)
    assert run.success, run.printed
    return [json.loads(answer) for answer in re.findall("answer: (.*)", run.printed)]


def test_dbts_jinja_gives_the_answers_that_the_wrapper_gets(dbt, dex_project):
    rules = macros()
    calls = [
        ("as_limit", [value]) for value in (5, 0.5, " 7 ", "1e3", "1_000", 0, -1, "nan", "5GB", 1e40, True, [], "")
    ]
    calls += [("as_names", [value]) for value in (None, "A, b,", ["A", 1], 7)]
    calls += [("why_production", [name, None]) for name in ("prod", "myPRODEast", "eu-live2", "product", "delivery")]
    calls += [("why_production", ["CI", listed]) for listed in ("dev, ci", ["dev"], [])]
    calls += [
        ("name_matches", [["My-Db", "a_Raw"], it]) for it in ("*_raw", "raw", "my-db.*", "x.a_raw", "a.raw", None)
    ]
    calls += [("count_nodes", [["model.p.a", "unit_test.p.a.u", "test.p.t", "source.p.s.t"]])]
    for timeout in filter(None, map(rules.server_timeout, WAREHOUSES)):
        for seconds, shown in [
            (2.5, "0"),
            (0.0001, "0"),
            (90, "20"),
            (90, "1min"),
            (90, "1.50m"),
            (1e6, "<undefined>"),
        ]:
            calls += [("timeout_sql", [timeout, seconds, [[shown, shown]]])]
        calls += [("timeout_sql", [timeout, 5, []])]
    calls += [("server_timeout", [name]) for name in WAREHOUSES]
    expected = [getattr(rules, name)(*arguments) for name, arguments in calls]
    assert answers(dbt, install_package(dex_project({})), calls) == expected


@only_dbt_2
def test_both_versions_write_the_same_sql_for_each_warehouse(dbt, dex_project):
    calls = [
        ("unpivot_json_object", ["docs", "doc", ["id"]]),
        ("unpivot_json_object", ["docs", "doc", "id", "k", "v"]),
        ("test_population_filter", ["m", "c", ["it's", "b\\", None, 1.5, True], "x"]),
        ("generate_schema_name", [" marts ", None]),
        ("generate_schema_name", [None, None]),
    ]
    one, two = (install_altered(dex_project({}), TARGET_FROM_VARS) for _ in range(2))
    for name in WAREHOUSES:
        settings = ("--vars", f"type: {name}")
        assert answers(dbt, two, calls, *settings) == answers(Dbt1(), one, calls, *settings), name


@pytest.mark.parametrize(
    ("test", "complaint"),
    [
        ("join_coverage: {arguments: {to: a, key: a, at_least: 95}}", "`at_least` is a share"),
        ("join_coverage: {arguments: {to: a, key: a, at_least: 0}}", "`at_least` is a share"),
        ("unit_range: {arguments: {column_name: a, unit: euro}}", "`unit` must be"),
        ("population_filter: {arguments: {column_name: a}}", "needs `includes` or `excludes`"),
    ],
)
def test_a_generic_test_refuses_arguments_that_make_no_sense(dbt, dex_project, test, complaint):
    files = {"models/a.sql": "select 1 as a", "models/a.yml": f"models: [{{name: a, data_tests: [dbt_dex.{test}]}}]"}
    run = dbt(install_package(dex_project(files)), "build")
    assert not run.success and complaint in run.printed, run.printed


def test_the_wrapper_enforces_caps_itself_beside_the_package(postgres):
    project = install_package(postgres.project(vars="{dex_statement_seconds: 30}"))
    assert_clean(project.dex.dbt("build", "--quiet"))


def test_the_wrapper_runs_operations_and_clones_under_a_cap_that_plain_dbt_refuses(dex_project):
    files = {**OPERATION, **FINANCE, "dbt_project.yml": PROJECT_FILE + "vars: {dex_statement_seconds: 30}"}
    project = install_package(dex_project(files), root_macro=True)
    assert_clean(project.dex.dbt("run-operation", "ask", "--quiet"))
    assert_clean(project.dex.dbt("run", "--quiet", "--target-path", "state"))
    assert_clean(project.dex.dbt("clone", "--quiet", "--state", str(project.root / "state")))


def test_the_wheel_carries_the_same_package_as_the_repository():
    in_repository = {
        path.relative_to(REPO).as_posix() for path in (REPO / "macros").rglob("*") if path.suffix in (".sql", ".yml")
    }
    assert package_files() == {path: (REPO / path).read_text() for path in {*in_repository, "dbt_project.yml"}}


def test_setup_proposes_everything_once_and_the_result_guards_plain_dbt(shop, cli):
    project = shop({"dbt_project.yml": PROJECT_FILE + "query-comment: 'run by {{ target.name }}'  # audit\n"})
    code, output = cli(project, "setup")
    assert (
        code == 0
        and "DBT_DEX_DEPLOY" in output
        and "+  - local: vendor/dbt_dex" in output
        and "why_refused" not in output
    )
    assert not (project.root / "packages.yml").exists()
    assert project.dex.apply().ok and 'run by {{ target.name }}"  # audit' in project.read("dbt_project.yml")
    assert_clean(project.dex.build("--quiet"))
    assert "/* run by dev */" in project.read("logs/dbt.log")
    assert not built(Dbt1(), project, "run-operation", "to_units", "-t", "prod")
    assert "already set up" in cli(project, "setup")[1]
    assert "guards plain dbt too" in cli(project, "doctor")[1]
    assert only(project.plan({"dbt_project.yml": PROJECT_FILE}), "guard_loosened")


def test_setup_can_point_at_a_repository(shop, tmp_path):
    Sandbox(tmp_path).write(package_files())
    (
        git(tmp_path, "init"),
        git(tmp_path, "add", "."),
        git(tmp_path, "commit", "-m", "release"),
        git(tmp_path, "tag", "v1"),
    )
    project = shop({"dependencies.yml": "# none yet\npackages: []\n"})
    assert "go together" in project.dex.setup(git="x").errors[0]
    report = project.dex.setup(f"file://{tmp_path}", "v1")
    assert_clean(report)
    assert [diff.path for diff in report.diffs] == [
        "dependencies.yml",
        "macros/dbt_dex_statement.sql",
        "dbt_project.yml",
        ".dex/config.yml",
    ]


def test_a_shipped_macro_is_named_listed_copied_and_compared(shop, cli):
    project = shop()
    model = {"models/pairs.sql": "{{ unpivot_json_object(ref('stg_orders'), \"'{}'\") }}"}
    assert "dbt-dex transform macro unpivot_json_object" in only(project.plan(model), "unknown_macro").fix
    assert all(name in cli(project, "transform", "macro")[1] for name in helper_macros())
    assert "`unpivot_json_object`" in project.dex.macro("unpivot_json").errors[0]
    assert project.dex.macro("unpivot_json_object").ok and project.dex.apply().ok
    assert_clean(project.plan(model))
    assert project.dex.macro("unpivot_json_object").diffs == []
    path = "macros/unpivot_json_object.sql"
    project.write({path: project.read(path).replace("key_alias='key'", "key_alias='k'")})
    assert "customized" in project.dex.macro("unpivot_json_object").warnings[0]


def test_the_layered_schema_macro_replaces_the_projects_own(shop):
    own = "{% macro other() %}{% endmacro %}\n{% macro generate_schema_name(n, node) %}{{ target.schema }}{% endmacro %}\n"
    project = shop({"macros/mine.sql": own, **FINANCE})
    assert [diff.path for diff in project.dex.macro("generate_schema_name").diffs] == ["macros/mine.sql"]
    assert project.dex.apply().ok and "macro other" in project.read("macros/mine.sql")
    assert project.dex.build("--quiet").ok and project.sql("from finance_dev.books") == [(1,)]
