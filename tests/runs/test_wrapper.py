"""dbt commands through the wrapper: flags, output, exit codes and what is reported afterwards."""

import json
import os
import signal
import subprocess
import time

import pytest

from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE
from tests.runs.test_runs import has_sent
from tests.support.common import BIN, SHOP, assert_clean, codes, only

SLOW = "select count(*) as n from range(100000000000) where hash(range) % 7 = 1"


def last_run(project):
    return json.loads(
        max((project.root / ".dex/runs").glob("*.json"), key=lambda path: path.stat().st_mtime_ns).read_text()
    )


@pytest.mark.not_on_dbt_2("its output is tested in tests/dbt2")
def test_flags_and_console_output_are_dbts(shop, cli):
    project = shop({"models/v.sql": "select {{ var('n', 0) }} as n"})
    code, output = cli(project, "--no-use-colors", "run", "-s", "v", "stg_orders", "--vars", "{n: 5}", "--threads", "2")
    assert code == 0 and "Done. PASS=2" in output and "Concurrency: 2" in output
    assert project.sql("from dbt_dev.v") == [(5,)]
    record = last_run(project)
    assert (record["status"], record["target"], len(record["nodes"])) == ("succeeded", "dev", 2) and "n: 5" not in str(
        record
    )


def test_with_json_stdout_is_one_envelope_from_any_folder(shop, tmp_path):
    project = shop({"models/p.sql": "{{ print('noise') }} select 1 as a"})
    done = subprocess.run(
        [BIN / "dbt-dex", "build", "--json", "--project-dir", project.root],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    envelope = json.loads(done.stdout)
    assert list(envelope) == ["status", "data", "findings", "diffs", "cost", "warnings", "errors"]
    assert (done.returncode, envelope["status"], envelope["findings"]) == (0, "ok", [])
    assert "noise" in done.stderr and not list(tmp_path.iterdir())


def test_a_build_reports_how_columns_changed(shop):
    project = shop()
    assert project.dex.build("--quiet").findings == []
    project.write(
        {"models/stg_customers.sql": "select id::text as customer_id, 1 as one from {{ source('shop', 'customers') }}"}
    )
    report = project.dex.build("--quiet")
    assert {(f.code, f.column) for f in report.findings if f.code.startswith("column")} == {
        ("column_added", "one"),
        ("column_removed", "country"),
        ("column_retyped", "customer_id"),
    }
    assert project.dex.build("--quiet").findings == []


def test_a_failed_test_is_named_with_its_count(shop):
    tests = "models:\n  - name: stg_orders\n    columns:\n      - name: status\n        data_tests: [{accepted_values: {arguments: {values: [x]}}}, not_null]\n"
    project = shop({"models/t.yml": tests})
    report = project.dex.build("--quiet")
    finding = only(report, "test_failed")
    assert (report.exit_code, finding.data, finding.path, finding.line) == (1, {"failures": 2}, "models/t.yml", 4)
    assert "accepted_values_stg_orders_status" in finding.message and last_run(project)["status"] == "failed"


def test_a_failed_model_is_named_without_the_row_that_it_failed_on(shop):
    project = shop(
        {
            "models/m.sql": "{{ config(materialized='table') }} select cast(country || '-' || id as int) as a from raw.customers"
        }
    )
    report = project.dex.build("--quiet")
    assert "Could not convert" in only(report, "node_failed").message
    assert "NL-1" not in json.dumps([report.envelope(), last_run(project)])


def test_the_project_is_validated_before_anything_is_built(shop):
    project = shop({"models/m.sql": "{{ config(materialized='tabel') }} select 1 as a"})
    report = project.dex.build("--quiet")
    assert (codes(report), report.data["nodes"]) == (["unknown_materialization"], [])


def test_missing_packages_are_installed_first(shop, tmp_path):
    (tmp_path / "macros").mkdir()
    (tmp_path / "dbt_project.yml").write_text("name: kit\n")
    (tmp_path / "macros/one.sql").write_text("{% macro one() %}1{% endmacro %}")
    project = shop(
        {"packages.yml": f"packages:\n  - local: {tmp_path}\n", "models/m.sql": "select {{ kit.one() }} as a"}
    )
    assert "transform deps" in project.plan({"models/n.sql": "select 1"}).errors[0]
    assert_clean(project.dex.build("--quiet"))
    assert project.sql("from dbt_dev.m") == [(1,)] and project.dex.deps("--quiet").ok


def test_an_empty_duckdb_file_is_not_created_under_sources(shop, dex_project):
    project = shop(sql="")
    assert "Copy the database" in only(project.dex.build("--quiet"), "dev_database_missing").fix
    assert not (project.root / "dev.duckdb").exists()
    report = dex_project({"models/m.sql": "select 1 as a"}).dex.build("--quiet")
    assert report.ok and report.findings == [] and "empty database" in report.warnings[0]


@pytest.mark.parametrize(
    ("args", "complaint"),
    [
        (["biuld"], "Did you mean `build`?"),
        (["build", "--nope"], "--nope"),
        (["build", "--target", "qa"], "'qa'"),
        (["transform", "plan", "x"], "--edits-file"),
        (["transform", "aply"], "aply"),
        (["review", "--target"], "needs a value"),
        (["transform", "plans", "--project-dir", "nowhere"], "no dbt_project.yml"),
    ],
)
def test_a_command_that_cannot_run_exits_2_with_an_envelope(shop, cli, args, complaint):
    code, envelope = cli(shop(), "--json", *args)
    assert (code, envelope["status"]) == (2, "error") and complaint in envelope["errors"][0]


def test_a_broken_profile_is_not_quoted(shop):
    project = shop({"profiles.yml": PROFILES_FILE + "    pg:\n      password: hunter2hunter2\n     type: [\n"})
    for report in (project.plan({"models/a.sql": "select 1"}), project.dex.doctor(), project.dex.build()):
        assert not report.ok and "hunter2" not in json.dumps(report.envelope())
    assert "hunter2" not in json.dumps(last_run(project))


@pytest.mark.parametrize(
    ("files", "kill"),
    [
        ({"models/slow.sql": "{{ config(materialized='table') }}" + SLOW}, signal.SIGINT),
        ({"dbt_project.yml": f"{PROJECT_FILE}on-run-end: ['{SLOW}']\n"}, signal.SIGTERM),
    ],
    ids=["model", "hook"],
)
def test_ctrl_c_cancels_the_statement_and_records_the_run(shop, files, kill):
    project = shop(files)
    process = subprocess.Popen(
        [BIN / "dbt-dex", "run", "--json"], cwd=project.root, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    try:
        while not has_sent(project, "hash(range)"):
            assert process.poll() is None
            time.sleep(0.1)
        time.sleep(0.3)
        assert last_run(project)["status"] == "running"
        process.send_signal(kill)
        envelope = json.loads(process.communicate(timeout=60)[0])
    finally:
        process.kill()
    assert process.returncode == 2 and "Canceled" in envelope["errors"][0]
    assert last_run(project)["status"] == "canceled"


def test_doctor_passes_a_sound_project_and_names_what_is_wrong(shop, cli):
    project = shop()
    code, output = cli(project, "doctor")
    assert code == 0 and "would run" in output and "prod (prod.analytics)" in output
    assert "would be refused" in cli(project, "doctor", "--target", "prod")[1]
    project.write({"dev.duckdb": "not a database"})
    assert only(project.dex.doctor(), "setup_problem").data == {"check": "connection"}
    project.write({"models/revenue.sql": SHOP["models/revenue.sql"].replace("stg_", "")})
    assert codes(project.dex.doctor()) == ["dangling_reference"]


def test_the_demo_runs_and_overwrites_nothing(cli, tmp_path):
    code, output = cli(tmp_path, "demo")
    assert (
        code == 0
        and "Did you mean `discount`?" in output
        and "error[production_target]" in output
        and "it reads nothing that changes in `orders`" in output
        and "Try next" in output
    )
    assert "net_amount" in (tmp_path / "dbt-dex-demo/models/marts/orders.sql").read_text()
    code, output = cli(tmp_path, "demo")
    assert code == 2 and "overwrites nothing" in output


def test_help_and_apply_load_neither_dbt_nor_sqlglot(shop):
    probe = "import sys; from dbt_dex.cli.main import main; main(['--help']); main(['transform', 'plans']); print({'dbt', 'sqlglot', 'pydantic'} & set(sys.modules))"
    done = subprocess.run([BIN / "python", "-c", probe], cwd=shop().root, capture_output=True, text=True, check=True)
    assert done.stdout.endswith("set()\n")


@pytest.mark.not_on_dbt_2("it lets a macro take too many arguments")
def test_a_project_that_does_not_parse_is_answered_with_the_file(shop):
    for content, cause in (
        (b"select\n{{ to_units('a', 'b') }}", "not more than 1 argument"),
        (b"select 1\n-- caf\xe9", "Save it as UTF-8"),
    ):
        report = shop({"models/odd.sql": content}).dex.dbt("build", "--quiet")
        assert report.exit_code == 2 and report.errors[0].startswith("models/odd.sql") and cause in report.errors[0]


@pytest.mark.not_on_dbt_2("its help is its own")
def test_the_help_of_a_dbt_command_names_dbt_dex(shop, cli):
    code, output = cli(shop(), "build", "--help")
    assert code == 0 and "Usage: dbt-dex build" in output


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_output_that_cannot_be_written_gives_no_traceback(shop):
    project = shop()
    with open("/dev/full", "w") as full:
        options = {"cwd": project.root, "stdout": full, "stderr": subprocess.PIPE, "text": True}
        done = subprocess.run([BIN / "dbt-dex", "run", "--select", "stg_orders"], **options)
    assert done.returncode == 2 and "could not be written: No space" in done.stderr and "Traceback" not in done.stderr


def test_the_database_file_is_free_after_a_command_that_left_a_cursor_open(shop, tmp_path):
    plugin = tmp_path / "keeper.py"
    plugin.write_text(
        "from dbt_dex import hookimpl\nKEPT = []\n@hookimpl\ndef dex_validate(project):\n"
        "    project.database.rows('select 1')\n    KEPT.append(project.database.adapter.connections.env().handle())\n"
    )
    project = shop(plugins=[plugin])
    assert_clean(project.plan({"models/one.sql": "select 1 as id"}))
    assert project.sql("create table unlocked as select 1") == [(1,)]


def test_the_python_api_asks_for_a_dbt_command(shop):
    assert shop().dex.dbt().errors == ["No dbt command was given. Name one, such as `build`."]
