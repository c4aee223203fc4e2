"""`doctor --deep`, on every engine."""

import json
import os

import pytest

from dbt_dex import Dex
from dbt_dex.warehouses.description import Warehouse
from tests.support.common import only
from tests.support.teams import on, told

# What plain dbt cannot do on these local engines.
NOT_TRIED = {"trino": {"stored tables", "rehearsal"}}


def statuses(report):
    return {check["check"]: check["status"] for check in report.data["checks"]}


def schemas(engine):
    """ClickHouse's adapter makes the target's own as it logs in."""
    names = engine.sql("select schema_name from information_schema.schemata where schema_name not like 'pg_%'")
    return {name for (name,) in names} - {engine.dev}, engine.tables(engine.dev)


@pytest.mark.stress
def test_all_of_it_works_and_nothing_is_left(engine):
    project = engine.project()
    assert project.dex.doctor().ok
    before, report = schemas(engine), project.dex.doctor(deep=True)
    amiss = {name for name, status in statuses(report).items() if status != "ok"}
    assert amiss == NOT_TRIED.get(engine.name, set()) and "rehearsal" in statuses(report), (told(report), report.data)
    assert schemas(engine) == before
    if engine.name != "duckdb":
        (entry,) = json.loads(project.read(".dex/spend.json"))["entries"].values()
        assert 0 < report.cost["spent"] == round(entry["amount"], 3) < report.cost["budget"]


@on("duckdb")
@pytest.mark.stress
def test_a_query_of_ours_that_the_warehouse_refuses_is_named(engine, monkeypatch):
    monkeypatch.setattr(Warehouse, "as_moment", lambda _, expression: f"no_such({expression})")
    project = engine.project()
    for name, value in {"TARGET_PATH": project.root / "theirs", "DEX_STATE": "absent", "EMPTY": "true"}.items():
        monkeypatch.setenv(f"DBT_{name}", str(value))
    report = project.dex.doctor(deep=True)
    assert not list(project.root.glob("theirs/**/*dex_trial*")) and os.environ["DBT_EMPTY"] == "true"
    assert [name for name, status in statuses(report).items() if status != "ok"] == ["comparison"]
    assert report.exit_code == 1 and "no_such" in only(report, "setup_problem").message


@on("postgres")
def test_it_keeps_to_its_budget_and_off_production(engine, cli):
    project = engine.project()
    before, report = schemas(engine), Dex(project.root, budget=0.05).doctor(deep=True)
    assert statuses(report)["rehearsal"] == "warning" and report.cost["spent"] < 1 and schemas(engine) == before
    assert "of a budget of 0.05 s" in cli(project, "doctor", "--deep", "--budget", "0.05")[1]
    report = Dex(project.root, target="prod").doctor(deep=True)
    assert not report.ok and "build" not in statuses(report) and schemas(engine) == before
