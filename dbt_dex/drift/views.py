"""The text output of the drift commands."""

from collections.abc import Callable, Iterator

from dbt_dex.base.findings import counted
from dbt_dex.base.report import Report
from dbt_dex.base.style import offered, styled
from dbt_dex.plans.views import plan_lines


def _snapshot(report: Report) -> Iterator[str]:
    taken = report.data["baseline"]
    parts = [counted(taken[f"{noun}s"], noun) for noun in ("model", "definition", "table") if taken[f"{noun}s"]]
    yield f"Wrote {taken['path']}: {', '.join(parts) or 'an empty project'}. Commit it."
    if taken["carried_forward"]:
        yield "The warehouse was not read: its evidence is carried forward unchanged."
    elif not taken["tables"]:
        yield "It holds nothing about the warehouse."


def _drift(report: Report) -> Iterator[str]:
    found = [finding for finding in report.findings if "axis" in finding.data or "definition" in finding.data]
    axes, dark = ", ".join(report.data["axes_run"]), report.data["axes_not_scanned"]
    partly = " in what could be checked" if dark or len(found) < len(report.findings) else ""
    if found:
        errors = sum(finding.severity == "error" for finding in found)
        verdict = (
            f"{counted(len(found), 'finding')} of drift, with {counted(errors, 'error') if errors else 'no error'}."
        )
        yield f"{styled(verdict, fg='red' if errors else 'yellow', bold=True)} Next: dbt-dex maintain reconcile"
        yield "If all of it is meant, accept it: dbt-dex maintain snapshot"
    elif axes:
        yield styled(f"No drift{partly} ({axes}).", fg="yellow" if partly else "green", bold=True)
    if dark and "offer" not in report.data:
        yield styled(f"No rows were scanned for: {', '.join(dark)}.", fg="yellow")
    yield from offered(report, f"Scanning rows for {', '.join(dark)}")


def _reconcile(report: Report) -> Iterator[str]:
    data = report.data
    for proposal in data["proposals"]:
        label = styled(
            f"{proposal['kind']}[{proposal['code']}]", fg="green" if proposal["kind"][0] == "m" else "yellow"
        )
        yield f"{label} {styled(proposal['drift'])}"
        yield f"    {styled(proposal['action'])}"
    yield from offered(report, "Scanning rows as well")
    if not data["proposals"]:
        yield styled("Nothing to reconcile.", fg="green", bold=True)
        return
    yield f"\n{data['mechanical_count']:,} mechanical and {data['advisory_count']:,} advisory."
    if report.diffs:
        yield from plan_lines(report)


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {"snapshot": _snapshot, "drift": _drift, "reconcile": _reconcile}
