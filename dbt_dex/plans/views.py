"""The text output of the plan commands."""

from collections import Counter
from collections.abc import Callable, Iterator

from dbt_dex.base.findings import counted, some
from dbt_dex.base.report import Report
from dbt_dex.base.style import styled, table, verdict


def _errors(report: Report) -> str:
    return counted(sum(finding.severity == "error" for finding in report.findings), "error")


def _named(key: str) -> str:
    """A metric or a semantic model often has the name of a model."""
    kind, _, name = key.split(".", 2)
    return name if kind == "model" else f"{kind.replace('_', ' ')} {name}"


def _reach(report: Report) -> Iterator[str]:
    yield from unmeasured_changes(report)
    kinds = Counter(key.partition(".")[0].replace("_", " ") for key in report.data.get("checked", ()))
    if kinds and not report.data.get("unchecked"):
        yield f"Checked {', '.join(counted(count, kind) for kind, count in kinds.most_common())}."
    if affected := report.data.get("affected"):
        models_first = sorted(affected, key=lambda key: not key.startswith("model."))
        yield styled(f"Downstream: {some([_named(key) for key in models_first])}.")


def plan_lines(report: Report) -> Iterator[str]:
    yield from _reach(report)
    plan_id = report.data.get("plan_id")
    if not plan_id:
        yield verdict(report, f"Refused, with {_errors(report)}. Nothing was stored or written.")
    elif report.needs_confirmation and any(finding.code == "guard_loosened" for finding in report.findings):
        yield verdict(report, f"This loosens a guard. To agree: dbt-dex transform apply {plan_id} --confirm")
    else:
        partly = ", but not all of it could be checked" if report.data.get("unchecked") else ""
        yield f"{verdict(report, f'Plan {plan_id} is ready{partly}.')} Write it: dbt-dex transform apply {plan_id}"


def _review(report: Report) -> Iterator[str]:
    yield from _reach(report)
    if not report.diffs:
        yield "No dbt file has changed."
    elif report.needs_confirmation and any(finding.code == "guard_loosened" for finding in report.findings):
        yield verdict(report, "This change loosens a guard. If you mean that, pass --confirm.")
    elif report.exit_code == 1:
        yield verdict(report, f"This change has {_errors(report)}.")
    else:
        partly = report.data.get("unchecked")
        refresh = any(finding.code == "incremental_schema_change" for finding in report.findings)
        builds = "This change will build after a --full-refresh." if refresh else "This change will build."
        if any(finding.code == "already_broken" for finding in report.findings):
            builds = "This change breaks nothing, but the project was broken before it."
        moved = {finding.node for finding in report.findings if finding.code in ("rows_changed", "values_changed")}
        effect = f" It changes the data of {counted(len(moved), 'model')}." if moved else ""
        yield verdict(report, ("No errors, but not all of it could be checked." if partly else builds) + effect)


def _show(report: Report) -> Iterator[str]:
    yield from _reach(report)
    yield styled(f"Plan {report.data['plan_id']} ({report.data['status']}): {report.data['intent']}", bold=True)


def _apply(report: Report) -> Iterator[str]:
    data = report.data
    if not report.ok:
        hint = " To go ahead, pass --confirm." if report.needs_confirmation else ""
        yield verdict(report, f"Nothing was written.{hint}")
        return
    yield from (styled(f"{diff.op}d {diff.path}") for diff in report.diffs)
    done = "Applied" if data["status"] == "applied" else "Undid"
    yield verdict(
        report, f"{done} plan {data['plan_id']} ({data['intent']}): {counted(len(data['written']), 'file')} changed."
    )


def _plans(report: Report) -> Iterator[str]:
    rows = [
        [
            plan["plan_id"],
            plan["status"],
            plan["created_at"][:16].replace("T", " "),
            str(len(plan["paths"])),
            plan["intent"],
        ]
        for plan in report.data["plans"]
    ]
    header = [styled(name, bold=True) for name in ("id", "status", "created (UTC)", "files", "intent")]
    yield from table([header, *([styled(cell) for cell in row] for row in rows)]) if rows else ["There are no plans."]


def _discard(report: Report) -> Iterator[str]:
    yield styled(f"Discarded plan {report.data['plan_id']}.")


def unmeasured_changes(report: Report) -> Iterator[str]:
    """For a plan: the edits that can change rows, where no finding has counted them."""
    reasons = set()
    for key, model in report.data.get("row_attribution", {}).items():
        for change in (change for change in model["changes"] if not change["attributed"]):
            told = " -> ".join(str(change[side] or "nothing") for side in ("before", "after"))
            yield styled(f"May change the rows of {key.split('.', 2)[-1]}, line {change['line']}: {told}")
            reasons.add(change["reason"])
    yield from (styled(f"Not measured, because {reason}.") for reason in sorted(reasons))
    if metrics := report.data.get("metrics_moved"):
        yield styled(f"Metrics that move: {some([key.split('.', 2)[-1] for key in metrics])}.")
    for taken in report.data.get("decisions", ()):
        yield styled(f"Decided for {taken['model']}, by {taken['evidence']}: {taken['decision']}: {taken['chosen']}")


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {
    "apply": _apply,
    "discard": _discard,
    "plan": plan_lines,
    "plans": _plans,
    "review": _review,
    "show": _show,
}
