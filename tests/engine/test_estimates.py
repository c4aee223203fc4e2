"""What an estimate may decide, and what it learns from earlier runs, on a real Postgres."""

import pytest

from dbt_dex.engine.cost.history import History
from dbt_dex.files import state
from tests.support.common import codes, only

TABLE = "{{ config(materialized='table') }} "
# The planner counts on billions of rows, and the scan never starts.
OVERRATED = (
    "select count(*) + {} as n from generate_series(1, 2000000) as a, generate_series(1, 2000000) as b"
    " where (select random()) > 2"
).format
PRICES = """
from dbt_dex import Estimate, hookimpl

@hookimpl
def dex_estimate_cost(node):
    return {prices}.get(node.name)
"""
UNSTOPPABLE = """
from dbt_dex import Warehouse, hookimpl

class Deaf(Warehouse):
    can_cancel = False

@hookimpl(tryfirst=True)
def dex_warehouse():
    return Deaf()
"""


def priced(postgres, prices, more="", files=None):
    config = "budget: {ceiling: 60, session_ceiling: 1000}\nplugins: [prices.py]\n"
    return postgres.project(
        {"prices.py": PRICES.format(prices=prices) + more, ".dex/config.yml": config, **(files or {})}
    )


def test_a_rough_estimate_over_the_budget_runs_and_is_stopped_at_the_cap(postgres):
    slow = "select sum(n) as n from (select generate_series(1, 2000000000) as n) as numbers"
    project = postgres.project({"models/big.sql": TABLE + slow}, budget="{ceiling: 0.5}")
    report = project.dex.dbt("run", "--quiet", "-s", "big")
    assert report.cost["estimate"] > 10 and report.cost["estimate_quality"] == "rough"
    assert report.exit_code == 1 and only(report, "budget_spent") and report.cost["spent"] < 2
    assert postgres.tables(postgres.dev) == set()

    report = project.dex.query(slow)
    assert not report.ok and report.cost["spent"] < 2 and only(report, "budget_spent")
    assert not list(project.root.glob(".dex/cache/history-*")) or not history_of(project)["ratios"]


def test_only_the_exact_part_of_an_estimate_refuses(postgres):
    project = priced(postgres, "{'stg_orders': Estimate(61, 'dry run'), 'revenue': Estimate(500, 'history')}")
    refused = only(project.dex.dbt("run", "--quiet"), "over_budget")
    assert "at least 61.0 s" in refused.message and postgres.tables(postgres.dev) == set()
    paid = ["run", "--quiet", "--confirm", "--budget", "62"]
    assert "left of today's 50.0 s" in only(project.dex.dbt(*paid, "--session-ceiling", "50"), "over_budget").message
    report = project.dex.dbt(*paid, "--session-ceiling", "100")
    assert report.ok and report.cost["estimate"] == 561


def test_a_ceiling_does_not_confirm_what_looks_larger_and_cannot_be_stopped(postgres, monkeypatch):
    from dbt_dex.files.dbt_package import macros

    monkeypatch.setattr(macros(), "server_timeout", lambda _: None)
    project = priced(postgres, "{'revenue': Estimate(500, 'history')}", UNSTOPPABLE)
    assert project.dex.dbt("run", "--quiet", "-s", "stg_orders").ok
    assert "cannot be stopped" in only(project.dex.dbt("run", "--quiet"), "cost_unconfirmed").message
    assert project.dex.dbt("run", "--quiet", "--confirm").ok
    project = priced(postgres, "{'revenue': Estimate(500, 'history')}")
    report = project.dex.dbt("run", "--quiet")
    assert report.ok and report.cost["capped_by"] == "client"


def test_no_cap_reaches_a_python_model(postgres):
    model = {"models/py.py": "def model(dbt, session):\n    return session.sql('select 1')\n"}
    report = priced(postgres, "{'py': Estimate(500, 'history')}", files=model).dex.dbt("run", "--quiet", "-s", "py")
    assert "cannot be stopped" in only(report, "cost_unconfirmed").message


def test_a_ceiling_confirms_every_command_but_transform_build(postgres, cli):
    project = postgres.project()
    assert project.dex.build("--quiet").exit_code == cli(project, "transform", "build")[0] == 3
    assert project.dex.query("select 1 as a").cost["budget"] == 600
    assert cli(project, "explore", "query", "select 1 as a", "--budget", "5")[0] == 0
    assert cli(project, "explore", "query", "select 1 as a", "--budget", "601")[0] == 3
    assert project.dex.dbt("build", "--quiet").ok
    free = project.dex.verify()
    assert free.data["offer"]["flags"] == "--verify" and not free.cost
    assert cli(project, "maintain", "verify", "--verify", "--json")[1]["cost"]["spent"] > 0
    made = project.dex.new(
        "ids", sql="select order_id from {{ ref('stg_orders') }}", layer="marts", key="order_id", build=True
    )
    assert made.data["build"] == "passed" and made.cost["budget"] == pytest.approx(600, abs=0.01)


def history_of(project):
    (file,) = project.root.glob(".dex/cache/history-*.json")
    return state.load_cache(project.root, file.name)


def test_an_absurd_figure_is_not_shown_until_builds_have_calibrated_it(postgres, cli):
    project = postgres.project({f"models/m{n}.sql": TABLE + OVERRATED(n) for n in range(4)})
    asked = project.dex.build("--quiet", "-s", "m3")
    assert "an unknown amount" in only(asked, "cost_unconfirmed").message
    assert (asked.cost["estimate"], asked.cost["estimate_quality"]) == (None, "unknown")
    code, output = cli(project, "run", "--quiet", "-s", "m0", "m1", "m2")
    assert code == 0 and "estimate" not in output
    cost = project.dex.build("--quiet", "-s", "m3").cost
    assert cost["estimate"] < 5 and cost["estimate_basis"] == "1 from EXPLAIN; 1 calibrated by earlier runs"


def test_our_own_queries_calibrate_too_and_a_damaged_history_does_no_harm(postgres):
    project = postgres.project()
    assert [project.dex.query(OVERRATED(n)).cost["estimate"] for n in range(3)] == [None] * 3
    assert project.dex.query(OVERRATED(3)).cost["estimate"] < 5
    (file,), (size,) = project.root.glob(".dex/cache/history-*.json"), history_of(project)["ratios"]
    for ratios in ({size: [10**400, -1, "?"]}, None):
        state.save_cache(project.root, file.name, {"nodes": {}, "ratios": ratios})
        report = project.dex.query(OVERRATED(4))
        assert report.ok and not codes(report) and report.cost["estimate"] is None
    file.write_text('{"format": 1, "nodes": {"model.sandbox.revenue": {"code": "0", "amount": 9}}}')
    assert project.dex.query(OVERRATED(4)).ok and len(history_of(project)["ratios"][size]) == 1


def test_calibration_shrugs_off_a_wild_run_and_keeps_to_its_size_and_target(tmp_path):
    from types import SimpleNamespace

    def history(target="dev"):
        return History(SimpleNamespace(root=tmp_path, target=target, database=SimpleNamespace(type="postgres")))

    history().record({}, [(20, 2), (30, 3)])
    assert history().calibrated(50) is None
    history().record({}, [(40, 4000), *[(0.02, 0.2)] * 100])
    assert [history().calibrated(figure) for figure in (50, 500, 5e6)] == [pytest.approx(5), pytest.approx(50), None]
    assert history("other").calibrated(50) is None
    history().record({}, [(20, 40)] * 4)
    assert history().calibrated(50) == 100
