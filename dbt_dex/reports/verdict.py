"""Sums a report up in one line."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from dbt_dex.base.findings import counted
from dbt_dex.base.report import Report, checks_in

Tone = Literal["pass", "warn", "fail"]

_CLEAN = {
    "ci": "This branch passes",
    "review": "This change will build",
    "verify": "What is built passes its checks",
    "drift": "No drift",
}
_FAULTY = {
    "ci": "This branch fails",
    "review": "This change has errors",
    "verify": "What is built has errors",
    "drift": "The project has drifted",
}


@dataclass(frozen=True)
class Verdict:
    tone: Tone
    headline: str
    tally: str
    """The findings by severity, in words."""


def verdict_of(report: Report) -> Verdict:
    counts = Counter[str](finding.severity for finding in report.findings)
    nouns = {"error": "error", "warning": "warning", "info": "note"}
    tally = ", ".join(counted(counts[kind], noun) for kind, noun in nouns.items() if counts[kind])
    tone, headline = _judged(report, bool(counts["warning"]))
    return Verdict(tone, headline, tally or ("" if report.errors else "no findings"))


def _judged(report: Report, warned: bool) -> tuple[Tone, str]:
    view, data = report.view, report.data
    classes = Counter(model["class"] for model in data.get("models", ())) if view == "ci" else Counter()
    planned = "plan_id" in data and "intent" in data and view not in ("apply", "discard")
    if report.errors:
        return "fail", "The command could not run"
    if report.exit_code == 3 and any(finding.data.get("cured") for finding in report.findings):
        return "warn", "This branch needs its deploy steps, and your confirmation"
    if report.exit_code == 3:
        return "warn", "This needs confirmation"
    if not report.ok:
        if classes["breaking"]:
            return "fail", f"This branch fails, with {counted(classes['breaking'], 'breaking model')}"
        return "fail", "The plan is refused" if "plan_id" in data and view == "plan" else _FAULTY.get(view, "Failed")
    if view in ("ci", "review") and not (report.diffs or report.findings or "changed" in data):
        return "pass", "No dbt file has changed"
    if view == "drift" and any("axis" in f.data or "definition" in f.data for f in report.findings):
        return "warn", _FAULTY[view]
    if view == "show":
        return "warn" if warned else "pass", "A stored plan"
    headline = "The plan is ready" if planned and data["plan_id"] else _CLEAN.get(view, "Succeeded")
    if any(finding.data.get("severity") == "error" for finding in report.findings):
        return "warn", "This branch has errors, which --fail-on lets pass"
    if view == "ci" and any(step["kind"] != "drop" for step in data.get("deploy", ())):
        return "warn", f"{headline}, with {counted(len(data['deploy']), 'step')} to deploy it"
    if classes["breaking"]:
        return "warn", f"{headline}, with {counted(classes['breaking'], 'breaking model')}"
    if any(finding.data.get("failing_test") for finding in report.findings):
        return "warn", "With this change, a test will fail"
    if _partial(report) or classes["unknown"] or data.get("verdict") == "unknown":
        return "warn", "No errors, but not all of it could be checked"
    stored = [finding.data for finding in report.findings if finding.code == "incremental_schema_change"]
    if any(each.get("snapshot") or each.get("function") for each in stored):
        return "warn", "No errors, but a stored snapshot or function must be migrated first"
    if stored:
        return "warn", f"{headline}, but needs a --full-refresh"
    moved = view != "run" and any(f.code in ("rows_changed", "values_changed") for f in report.findings)
    if classes["data"] or moved or data.get("verdict") == "changes":
        return "warn", f"{headline}, and it changes data"
    headline += ", and the data stays the same" if data.get("verdict") == "same" and data.get("value_diff") else ""
    return ("warn", f"{headline}, with warnings") if warned else ("pass", headline)


def _partial(report: Report) -> bool:
    """Whether any check could not run, which must not be mistaken for a pass."""
    return bool(
        report.data.get("unchecked")
        or report.data.get("axes_not_scanned")
        or any(finding.code == "unchecked" for finding in report.findings)
        or any(check["status"] == "unchecked" for check in checks_in(report))
    )
