"""A report as text: diffs, then findings, then the verdict and what to do next."""

from collections.abc import Iterator
from typing import Any

import click

from dbt_dex.base.amounts import show_amount
from dbt_dex.base.edits import Diff
from dbt_dex.base.findings import Finding, counted, place
from dbt_dex.base.report import Report
from dbt_dex.base.style import styled
from dbt_dex.command import of_each_feature

VIEWS = {name: view for module in of_each_feature("views") for name, view in module.VIEWS.items()}
_COLOURS = {"error": "red", "warning": "yellow", "info": "cyan"}
_DIFF_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
MOST_FINDINGS = 40
MOST_DIFF_LINES = 60
_MOST_FILES = 20


def show(report: Report, *, whole_diffs: bool = False) -> None:
    for warning in report.warnings:
        click.echo(f"{styled('note:', fg='yellow')} {styled(warning)}", err=True)
    # Diffs of a written plan were read when it was made.
    diffs = [] if report.view == "apply" and report.ok else report.diffs
    diffs = [diff for diff in diffs if not diff.path.startswith(report.data.get("copied_package") or "\0")]
    summary = list(VIEWS[report.view](report)) if report.view and not report.errors else []
    judged = "verdict" in report.data and report.view != "show"
    at = max(len(summary) - judged, 0)  # The verdict stays last.
    summary[at:at] = _cost(report.cost) if report.cost and "spent" in report.cost and not report.errors else []
    sections = [list(_diff(diff)) for diff in diffs]
    if judged and not whole_diffs and sum(map(len, sections)) > MOST_DIFF_LINES:
        sections = [list(_folded(diffs, report.data.get("plan_id")))]
    sections += [list(_findings(report.findings))]
    sections = [summary, *sections] if report.view == "doctor" else [*sections, summary]
    if text := "\n\n".join("\n".join(lines) for lines in sections if lines):
        click.echo(text)
    for error in report.errors:
        click.echo(f"{styled('error:', fg='red', bold=True)} {styled(error)}", err=True)


def _diff(diff: Diff) -> Iterator[str]:
    yield styled(f"{diff.op} {diff.path}", bold=True)
    for line in _lines(diff):
        yield styled(line, fg=_DIFF_COLOURS[line[0]]) if line[:1] in _DIFF_COLOURS else styled(line)


def _folded(diffs: list[Diff], plan_id: str | None) -> Iterator[str]:
    for diff in diffs[:_MOST_FILES]:
        signs = [line[:1] for line in _lines(diff)]
        yield f"{styled(f'{diff.op} {diff.path}', bold=True)} (+{signs.count('+'):,} -{signs.count('-'):,})"
    more = f"And {counted(len(diffs) - _MOST_FILES, 'more file')}. " if diffs[_MOST_FILES:] else ""
    stored = f", or run: dbt-dex transform show {plan_id}" if plan_id else "."
    yield styled(f"{more}To see the lines, pass --diff{stored}", dim=True)


def _lines(diff: Diff) -> list[str]:
    lines = diff.unified.removesuffix("\n").split("\n")
    return lines[2:] if lines[0].startswith("--- ") else [line for line in lines if line]


def _cost(cost: dict[str, Any]) -> list[str]:
    def shown(key: str) -> str:
        return show_amount(cost[key], cost["unit"])

    text = f"Spent {shown('spent')}" + (f" of a budget of {shown('budget')}" if cost["budget"] else "")
    text += " (timed by dbt-dex, since the server took no limit)" if cost["capped_by"] == "client" else ""
    text += f" ({cost['billing']['text']})" if cost["billing"] else ""
    text += f"; the estimate was {shown('estimate')}" if cost.get("estimate_quality") in ("good", "rough") else ""
    return [
        styled(
            f"{text}."
            + (f" Today: {shown('spent_today')} of {shown('session_ceiling')}." if cost["session_ceiling"] else "")
        )
    ]


def _findings(findings: list[Finding]) -> Iterator[str]:
    for finding in findings[:MOST_FINDINGS]:
        where = place(finding.path, finding.line)
        label = styled(f"{finding.severity}[{finding.code}]", fg=_COLOURS[finding.severity], bold=True)
        yield f"{styled(f'{where}: ', bold=True) if where else ''}{label} {styled(finding.message)}"
        if finding.fix:
            yield f"    {styled(finding.fix)}"
    if len(findings) > MOST_FINDINGS:
        yield f"... and {len(findings) - MOST_FINDINGS:,} more findings; --json lists them all."
