"""The findings of a rehearsal."""

from collections.abc import Iterator
from dataclasses import replace

from dbt_dex.base.deploy import Step
from dbt_dex.base.findings import Finding, counted, some
from dbt_dex.base.nodes import Node
from dbt_dex.ci.rehearsal.gaps import Gap
from dbt_dex.ci.rehearsal.tables import Compared
from dbt_dex.engine.project import Project


def failing(failure: Finding, which: str = "Production's next run") -> Finding:
    message = f"{which} fails on the tables that production has. {failure.message}"
    return replace(failure, code="next_run_fails", message=message)


def refused(node: Node, step: Step, reason: str) -> Finding:
    message = f"A step for the {node.label} fails on a copy of production's table: {reason}. It was: {step.why}"
    return Finding("next_run_fails", "error", message, path=node.path, node=node.id, data={"step": step.kind})


def of_a_gap(project: Project, node: Node, gap: Gap, size: Compared | None) -> Iterator[Finding]:
    """`size` is from a model's full refresh, or from a snapshot as it is, to the rehearsed table."""
    where, lacking = project.locate(node), some([f"`{name}`" for name in gap.lacking], 5)
    if node.kind == "snapshot":
        if gap.wrong:
            message = f"Production's next run of the {node.label} would replace {counted(gap.wrong, 'current version')}"
            message += " of rows that did not change" + (f": {size}" if size and size.found.delta else ".")
            yield Finding("snapshot_rewritten", "error", message, data={"rows": gap.wrong}, **where)
        elif lacking or gap.stale:
            told = [f"has no values in {lacking}"] if lacking else []
            told += [f"keeps {counted(gap.stale, 'current version')} as the old code made them"] if gap.stale else []
            message = f"Until its rows change, production's {node.label} {' and '.join(told)}."
            yield Finding("backfill_needed", "warning", message, data={"columns": list(gap.lacking)}, **where)
        return
    if gap.history:
        yield history_lost(project, node, gap.history, "Production's next run")
    against = f" Against that refresh, {size}" if size and size.found.moved else ""
    if rows := gap.wrong + gap.missed:
        verb = "gets wrong" if gap.wrong else "leaves out"
        message = (
            f"Production's next run of the {node.label} {verb} {counted(rows, 'row')} that a full refresh gets right."
        )
        fix = "Have its filter take whole groups and every new row, and its `unique_key` match the stored rows."
        yield Finding("incremental_diverges", "error", message + against, fix, data={"rows": rows}, **where)
    elif gap.stale or lacking:
        told = [f"does not get {lacking}"] if lacking else []
        told += [f"keeps {counted(gap.stale, 'row')} as the old code made them"] if gap.stale else []
        message = f"Until a full refresh or a backfill, production's {node.label} {' and '.join(told)}."
        fixed = node.config.get("full_refresh") is False
        advice = "It has `full_refresh: false`, so migrate its table by hand." if fixed and not gap.days else None
        data = {"rows": gap.stale, "columns": list(gap.lacking)}
        yield Finding("backfill_needed", "warning", message, advice, data=data, **where)


def behind(project: Project, node: Node, gap: Gap) -> Finding:
    rows = gap.stale + gap.wrong
    message = f"The {node.label} keeps {counted(rows, 'row')} made from old rows above it, until it is rebuilt too."
    return Finding("backfill_needed", "warning", message, data={"rows": rows}, **project.locate(node))


def history_lost(project: Project, node: Node, rows: int, what: str) -> Finding:
    message = f"{what} of the {node.label} would lose {counted(rows, 'row')} that its inputs no longer give."
    return Finding(
        "history_lost", "warning", message, "Copy its table first.", data={"rows": rows}, **project.locate(node)
    )


def cured(error: Finding) -> Finding:
    message = f"Without the deploy steps: {error.message}"
    fix = "Take the deploy steps, which were rehearsed and cure this. --confirm agrees to them."
    return replace(error, severity="warning", message=message, fix=fix, data={**error.data, "cured": True})
