"""The dbt package under plain dbt: installed as a user would, with no Python of ours."""

import shutil

import pytest
from conftest import REPO, assert_clean, codes, git, install_package, only, plain_dbt
from engines import Engine

from dbt_dex.package import helper_macros, package_files
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE, Sandbox

FINANCE = {"models/books.sql": "{{ config(schema='finance') }} select 1 as a"}


@pytest.fixture
def consumer(tmp_path):
    """integration_tests, with the package installed from a git URL."""
    origin, project = Sandbox(tmp_path / "origin"), Sandbox(tmp_path / "consumer")
    origin.write(package_files() | {"tests/fixtures/not_dbts.sql": "{{ broken"})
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
    assert plain_dbt(project, "deps")[0].success
    return project


@pytest.mark.parametrize("target", ["dev", "postgres"])
def test_the_consumer_project_passes_and_each_test_can_fail(consumer, target, servers, monkeypatch):
    if target == "postgres":
        monkeypatch.setenv("PGPORT", str(servers("postgres")[0]["port"]))
        monkeypatch.setenv("PGUSER", "admin")
    result, printed = plain_dbt(consumer, "build", "--target", target)
    assert result.success and "of its ceiling of 600 s" in printed and "WARNING" not in printed, printed
    result, _ = plain_dbt(consumer, "build", "--target", target, "--vars", "defects: true")
    assert [str(item.status) for item in result.result.results if item.node.resource_type == "test"] == ["fail"] * 7
    for setting, complaint in {
        "dex_max_nodes: 3": "11 nodes are selected",
        "dex_dev_targets: [x]": "is production",
        "dex_protected_schemas: 'dbt_*'": "protects",
    }.items():
        result, printed = plain_dbt(consumer, "build", "--target", target, "--vars", setting)
        assert not result.success and complaint in printed


def test_the_stronger_guard_stops_every_writing_command_before_it_connects(consumer, monkeypatch):
    assert plain_dbt(consumer, "parse", "--target-path", "state")[0].success
    for command in (["build"], ["clone", "--state", "state"], ["run-operation", "dbt_dex.before_run"]):
        result, _ = plain_dbt(consumer, *command, "--target", "prod")
        assert not result.success and "DBT_DEX_DEPLOY=prod" in str(result.exception)
    assert codes(consumer.dex.build("--target", "prod", "--quiet")) == ["production_target"]
    assert not (consumer.root / "prod.duckdb").exists()
    assert plain_dbt(consumer, "compile", "--target", "prod")[0].success
    monkeypatch.setenv("DBT_DEX_DEPLOY", "prod")
    assert plain_dbt(consumer, "build", "--target", "prod", "--vars", "dex_max_nodes: 1", "--log-level-file", "debug")[
        0
    ].success
    assert '"node_id": "model.consumer.paid_lines"' in consumer.read("logs/dbt.log")


def built(project, *args):
    result, printed = plain_dbt(project, *args)
    assert result.success or "dbt-dex refused" in printed, printed
    return result.success


def test_the_package_alone_refuses_production_and_lets_deployments_run(dex_project, monkeypatch):
    project = install_package(
        dex_project({"models/a.sql": "select 1 as a", "seeds/s.csv": "a\n1\n", "tests/t.sql": "select 1 where false"})
    )
    assert [built(project, command, "-t", "prod") for command in ("build", "run", "seed", "test")] == [False] * 4
    assert all(built(project, *command.split(), "-t", "prod") for command in ("parse", "compile", "docs generate"))
    assert built(project, "build")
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
            assert built(project, "run", "-t", "prod") == runs, environment


def test_a_cloud_ci_job_runs_only_inside_its_own_schema(dex_project, monkeypatch):
    snapshot = "{% snapshot s %}{{ config(target_schema='analytics', unique_key='a', strategy='check', check_cols='all') }}select 1 as a{% endsnapshot %}"
    files = {
        **FINANCE,
        "snapshots/s.sql": snapshot,
        "profiles.yml": PROFILES_FILE.replace("analytics", "dbt_cloud_pr_12_7"),
    }
    project = install_package(dex_project(files))
    monkeypatch.setenv("DBT_CLOUD_INVOCATION_CONTEXT", "ci")
    monkeypatch.setenv("DBT_CLOUD_PR_ID", "7")
    assert built(project, "run", "-t", "prod") and not built(project, "build", "-t", "prod")
    monkeypatch.setenv("DBT_CLOUD_PR_ID", "8")
    assert not built(project, "run", "-t", "prod")


def test_a_protected_schema_stops_only_runs_that_select_it(dex_project):
    settings = PROJECT_FILE + "vars: {dex_protected_schemas: ['*_Finance']}\n"
    project = install_package(dex_project({**FINANCE, "models/a.sql": "select 1 as a", "dbt_project.yml": settings}))
    assert not built(project, "run") and project.sql("from information_schema.tables") == []
    assert built(project, "run", "--select", "a")


def test_a_cap_is_never_silently_ignored(postgres: Engine):
    project = install_package(postgres.project())
    for value in ("0", "-5", "lots", "true", ".nan", ".inf", "[]"):
        assert "must be a number above 0" in plain_dbt(project, "run", "--vars", f"dex_run_seconds: {value}")[1]
    assert "only BigQuery" in plain_dbt(project, "run", "--vars", "dex_run_bytes: 100")[1]
    result, printed = plain_dbt(project, "run", "--vars", "dex_statement_seconds: '5'")
    assert not result.success and postgres.tables(postgres.dev) == set()
    project.write({"macros/caps.sql": printed.partition("in macros/: ")[2].splitlines()[0]})
    assert plain_dbt(project, "run", "--vars", "dex_statement_seconds: '5'")[0].success


def test_the_wrapper_enforces_caps_itself_beside_the_package(postgres):
    project = install_package(postgres.project(vars="{dex_statement_seconds: 30}"))
    assert_clean(project.dex.dbt("build", "--quiet"))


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
    assert not built(project, "run-operation", "to_units", "-t", "prod")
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
