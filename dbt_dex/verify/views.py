"""The text output of `maintain verify`."""

from collections import Counter
from collections.abc import Callable, Iterator

from dbt_dex.base.findings import counted
from dbt_dex.base.report import Report, checks_in
from dbt_dex.base.style import offered, styled


def _verify(report: Report) -> Iterator[str]:
    records = checks_in(report)
    tally = ", ".join(
        f"{count:,} {status.replace('_', ' ')}" for status, count in Counter(r["status"] for r in records).most_common()
    )
    yield from offered(report, "The checks that scan")
    reasons = Counter(record["reason"] for record in records if record["status"] == "unchecked")
    yield from (styled(f"{count:,} unchecked: {reason}") for reason, count in reasons.most_common(3))
    suppressed = (
        f"; {len(report.data['suppressed']):,} suppressed, which --json lists" if report.data["suppressed"] else ""
    )
    yield from _accepted(report)
    colour = "red" if not report.ok else "yellow" if report.findings or reasons else "green"
    yield styled(
        f"Checks of {counted(len(report.data['verified']), 'relation')}: {tally or 'none'}{suppressed}.",
        fg=colour,
        bold=True,
    )


def _accepted(report: Report) -> Iterator[str]:
    findings = counted(len(report.data["accepted"]), "finding")
    if written := report.data.get("acceptance"):
        dropped = f", and dropped {written['dropped']:,} that no longer occurred" if written["dropped"] else ""
        outcome = f"Commit {written['path']}." if written["changed"] else "Nothing had to be written."
        yield styled(f"Accepted {findings}{dropped}. {outcome}")
    elif report.data["accepted"]:
        yield styled(f"Not shown: {findings} that the team has accepted. To see them, pass --show-accepted.")
    elif any("subject" in finding.data and finding.code != "relation_missing" for finding in report.findings):
        yield styled("To accept what is there today, and hear only of what is new: dbt-dex maintain verify --accept")


def _refresh_gaps(report: Report) -> Iterator[str]:
    found = report.data["incremental"].values()
    equal = sum(not any(map(each.get, ("missing", "extra", "other", "lacking"))) for each in found)
    if waiting := sum(each["waiting"] for each in found):
        yield f"Left out: {counted(waiting, 'row')} that the next run will put right."
    compared = f"{counted(sum(each['rows'] for each in found), 'row')} in {counted(len(found), 'incremental table')}"
    colour = "red" if not report.ok else "yellow" if report.findings else "green"
    yield styled(f"Compared {compared} with a full refresh: {equal:,} the same.", fg=colour, bold=True)


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {"verify": _verify, "refresh_gaps": _refresh_gaps}
