"""The text output of `ci`."""

from collections import Counter
from collections.abc import Callable, Iterator

from dbt_dex.base.deploy import as_lines
from dbt_dex.base.findings import counted, some
from dbt_dex.base.report import Report
from dbt_dex.base.style import styled, table
from dbt_dex.plans.verdict_words import about_the_data, left_unchecked

_COLOURS = {"breaking": "red", "data": "yellow", "unknown": "yellow", "safe": "green"}
_MOST_MODELS = 40


def _ci(report: Report) -> Iterator[str]:
    data, models = report.data, report.data["models"]
    rows = [
        [
            styled(model["class"] if first else "", fg=_COLOURS[model["class"]]),
            styled(model["name"] if first else ""),
            styled(reason),
        ]
        for model in models[:_MOST_MODELS]
        for first, reason in ((at == 0, reason) for at, reason in enumerate(model["reasons"]))
    ]
    yield from table(rows)
    if len(models) > _MOST_MODELS:
        yield f"... and {len(models) - _MOST_MODELS:,} more models; --json lists them all."
    if data["nodes"]:
        tally = ", ".join(f"{n:,} {status}" for status, n in Counter(node["status"] for node in data["nodes"]).items())
        yield styled(f"Ran {counted(len(data['nodes']), 'node')} ({tally}) in {some(data['schemas'], 1)}.")
        if data["deferred"]:
            yield styled(f"Read {counted(len(data['deferred']), 'relation')} from production, by {data['production']}.")
        if data["reused"]:
            yield f"Not built, since nothing that they read changes: {counted(len(data['reused']), 'node')} below."
    elif report.diffs:
        yield "Nothing was built."
    if copies := sum("production" in how for how in data["rehearsed"].values()):
        yield f"Rehearsed the next run on {'a copy' if copies == 1 else 'copies'} of {copies:,} of production's tables."
    yield from as_lines(data["deploy"])
    said = [_verdict(report), *([about_the_data(report), left_unchecked(report)] if models else [])]
    yield styled(
        " ".join(filter(None, said)), fg={"ok": "green", "error": "red"}.get(report.status, "yellow"), bold=True
    )


def _verdict(report: Report) -> str:
    codes = {finding.code for finding in report.findings}
    errors = sum("error" in (finding.severity, finding.data.get("severity")) for finding in report.findings)
    if report.exit_code == 1:
        return f"Failed, with {counted(errors, 'error')}."
    if "cost_unconfirmed" in codes:
        return f"Not reviewed in full: `{report.data['base_ref']}` commits no `budget.ceiling`."
    if report.needs_confirmation and "guard_loosened" not in codes:
        return "This branch passes only with its deploy steps. If you will take them, pass --confirm."
    if report.needs_confirmation:
        return "This branch loosens a guard. If you mean that, pass --confirm."
    if errors:
        return f"{counted(errors, 'error')}, which --fail-on never lets pass."
    if not (report.diffs or report.findings or "changed" in report.data):
        return "Passed: no dbt file has changed."
    partly = report.data["unchecked"] or report.data["verdict"] == "unknown"
    return "Passed, but not all of it could be checked." if partly else "Passed."


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {"ci": _ci}
