"""The text output of the plan commands."""

from collections import Counter
from collections.abc import Callable, Iterator

from dbt_dex.base.deploy import as_lines
from dbt_dex.base.findings import counted, some
from dbt_dex.base.report import Report
from dbt_dex.base.style import styled, table, verdict
from dbt_dex.plans.verdict_words import about_the_data, left_unchecked
from dbt_dex.rows.reading import about_the_inputs

_MOST_EDITS = 12


def _errors(report: Report) -> str:
    return counted(sum(finding.severity == "error" for finding in report.findings), "error")


def _named(key: str) -> str:
    """A metric or a semantic model often has the name of a model."""
    kind, _, name = key.split(".", 2)
    return name if kind == "model" else f"{kind.replace('_', ' ')} {name}"


def _reach(report: Report) -> Iterator[str]:
    yield from unmeasured_changes(report)
    yield from _doubts(report)
    if report.data.get("value_diff") and (inputs := about_the_inputs(report.data.get("inputs", {}))):
        yield styled(inputs)
    kinds = Counter(key.partition(".")[0].replace("_", " ") for key in report.data.get("checked", ()))
    if kinds and not report.data.get("unchecked"):
        yield f"Checked {', '.join(counted(count, kind) for kind, count in kinds.most_common())}."
    if affected := report.data.get("affected"):
        models_first = sorted(affected, key=lambda key: not key.startswith("model."))
        yield styled(f"Downstream: {some([_named(key) for key in models_first])}.")


def _doubts(report: Report) -> Iterator[str]:
    """Why the data is unknown, where no other line says so."""
    told = {finding.node for finding in report.findings if finding.code in ("unchecked", "incremental_schema_change")}
    told |= {
        key for key, model in report.data.get("row_attribution", {}).items() if model["changes"] and model["reason"]
    }
    reasons: dict[str, list[str]] = {}
    for key, reason in report.data.get("unknown", {}).items() if report.exit_code != 1 else ():
        reasons.setdefault(reason, []).extend([] if key in told else [_named(key)])
    yield from (styled(f"Unknown for {some(names, 3)}: {reason}") for reason, names in reasons.items() if names)


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def plan_lines(report: Report) -> Iterator[str]:
    yield from _reach(report)
    plan_id = report.data.get("plan_id")
    if not plan_id:
        yield verdict(report, f"Refused, with {_errors(report)}. Nothing was stored or written.")
    elif report.needs_confirmation and any(finding.code == "guard_loosened" for finding in report.findings):
        yield verdict(report, f"This loosens a guard. To agree: dbt-dex transform apply {plan_id} --confirm")
    else:
        partly = ", but not all of it could be checked" if report.data.get("unchecked") else ""
        ready = _sentences(f"Plan {plan_id} is ready{partly}.", about_the_data(report), left_unchecked(report))
        yield f"{verdict(report, ready)} Write it: dbt-dex transform apply {plan_id}"


def _review(report: Report) -> Iterator[str]:
    yield from _reach(report)
    if not report.diffs:
        yield "No dbt file has changed."
    elif report.needs_confirmation and any(finding.code == "guard_loosened" for finding in report.findings):
        yield verdict(report, "This change loosens a guard. If you mean that, pass --confirm.")
    elif report.exit_code == 1:
        yield verdict(report, f"This change has {_errors(report)}.")
    else:
        yield verdict(report, _sentences(_building(report), about_the_data(report), left_unchecked(report)))


def _building(report: Report) -> str:
    stored = [finding for finding in report.findings if finding.code == "incremental_schema_change"]
    if failing := {finding.data["failing_test"] for finding in report.findings if finding.data.get("failing_test")}:
        return f"With this change, {counted(len(failing), 'test')} will fail."
    if any(finding.data.get("snapshot") for finding in stored):
        return "A stored snapshot must be migrated before this change will build."
    if any(finding.data.get("function") for finding in stored):
        return "A stored function must be dropped before this change will build."
    if report.data.get("unchecked"):
        return "No errors, but not all of it could be checked."
    if any(finding.code == "already_broken" for finding in report.findings):
        return "This change breaks nothing, but the project was broken before it."
    return "This change will build after a --full-refresh." if stored else "This change will build."


def _show(report: Report) -> Iterator[str]:
    yield from _reach(report)
    yield from as_lines(report.data.get("deploy", ()))
    yield styled(f"Plan {report.data['plan_id']} ({report.data['status']}): {report.data['intent']}", bold=True)


def _apply(report: Report) -> Iterator[str]:
    data = report.data
    if not report.ok:
        hint = " To go ahead, pass --confirm." if report.needs_confirmation else ""
        yield verdict(report, f"Nothing was written.{hint}")
        return
    yield from (styled(f"{diff.op}d {diff.path}") for diff in report.diffs)
    yield from as_lines(data.get("deploy", ()) if data["status"] == "applied" else ())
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
        # Of a model that was compared, the findings say what happens.
        changes = [change for change in model["changes"] if not change["attributed"] and model["delta"] is None]
        for change in changes[:_MOST_EDITS]:
            told = " -> ".join(str(change[side] or "nothing") for side in ("before", "after"))
            yield styled(f"May change the rows of {key.split('.', 2)[-1]}, line {change['line']}: {told}")
            reasons.add(change["reason"])
        yield from [f"And {len(changes) - _MOST_EDITS:,} more such edits."] if changes[_MOST_EDITS:] else []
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
