"""`transform new`: one model, planned, and with `--build` also applied, built and tested."""

from dataclasses import replace

from dbt_dex.commands import project_command
from dbt_dex.commands.apply import apply
from dbt_dex.commands.authoring import authored
from dbt_dex.commands.run import dbt
from dbt_dex.errors import DexError
from dbt_dex.report import Report
from dbt_dex.scope import Scope

IF_EXISTS = ("overwrite", "edit", "rename")


@project_command
def new(
    scope: Scope,
    name: str,
    *,
    layer: str | None = None,
    sql: str | None = None,
    bridge: str | None = None,
    key: str | None = None,
    if_exists: str | None = None,
    description: str | None = None,
    build: bool = False,
) -> Report:
    if (sql is None) == (bridge is None):
        raise DexError("A new model needs its SQL.", "Give either --sql FILE or --bridge TABLE.COLUMN.")
    if if_exists not in (None, *IF_EXISTS):
        raise DexError(f"`{if_exists}` is no answer for --if-exists.", f"Choose {', '.join(IF_EXISTS)}.")

    from dbt_dex.author.new_model import Request, create

    request = Request(name, layer, sql, bridge, key, if_exists, description)
    report = authored(scope, "transform new", f"new model {name}", lambda bench: create(bench, request))
    return _built(scope, report) if build and report.ok else report


def _built(scope: Scope, planned: Report) -> Report:
    if plan_id := planned.data["plan_id"]:
        applied = apply(scope, plan_id)
        if not applied.ok:
            return applied
    flags = ["--quiet", "--indirect-selection", "buildable", "--select", *planned.data["select"]]
    spend, spent = replace(scope.spend, passed_through=False), (planned.cost or {}).get("spent", 0)
    if planned.cost and spend.confirm:  # One budget covers the counting and the build.
        spend = replace(spend, budget=max(planned.cost["budget"] - spent, 0.001))
    run = dbt(replace(scope, spend=spend), ["build", *flags])
    if planned.cost and run.cost and "spent" in run.cost:
        run.cost |= {"spent": round(run.cost["spent"] + spent, 3), "budget": run.cost["budget"] + spent * spend.confirm}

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
