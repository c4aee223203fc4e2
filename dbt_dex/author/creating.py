"""`transform new`: one model, planned, and with `--build` also applied, built and tested."""

from dataclasses import replace

from dbt_dex.author.authoring import authored
from dbt_dex.author.new_model import Request, create
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.plans.commands import apply
from dbt_dex.runs.commands import dbt


def plan_model(scope: Scope, request: Request, *, then_build: bool) -> Report:
    report = authored(scope, "transform new", f"new model {request.name}", lambda bench: create(bench, request))
    return _built(scope, report) if then_build and report.ok else report


def _built(scope: Scope, planned: Report) -> Report:
    if plan_id := planned.data["plan_id"]:
        applied = apply(scope, plan_id)
        if not applied.ok:
            return applied
    flags = ["--quiet", "--indirect-selection", "buildable", "--select", *planned.data["select"]]
    counted, spend = planned.cost or {}, scope.spend
    spent = counted.get("spent", 0)
    if counted.get("budget"):  # One budget covers the counting and the build.
        spend = replace(spend, budget=max(counted["budget"] - spent, 0.001))
    run = dbt(replace(scope, spend=spend), "build", *flags)
    if counted.get("budget") and run.cost and "spent" in run.cost:
        run.cost |= {"spent": round(run.cost["spent"] + spent, 3), "budget": run.cost["budget"] + spent}

    def verdict(*kinds: str) -> str:
        statuses = {node["status"] for node in run.data.get("nodes", ()) if node["node"].partition(".")[0] in kinds}
        return "failed" if statuses & {"error", "fail"} else "passed" if statuses - {"skipped"} else "not run"

    run.data = planned.data | {
        "applied": True,
        "run_id": run.data.get("run_id"),
        "build": verdict("model", "seed", "snapshot"),
        "test": verdict("test", "unit_test"),
    }
    run.findings[:0], run.warnings[:0] = planned.findings, planned.warnings
    run.diffs, run.view = planned.diffs, planned.view
    return run
