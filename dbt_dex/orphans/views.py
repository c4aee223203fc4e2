"""The text output of `maintain orphans`."""

from collections.abc import Callable, Iterator

from dbt_dex.base.findings import counted, some
from dbt_dex.base.report import Report
from dbt_dex.base.style import styled, table, verdict


def _orphans(report: Report) -> Iterator[str]:
    data, reasons = report.data, dict[str, list[str]]()
    dev, production = ([each for each in data["orphans"] if each["where"] == where] for where in ("dev", "production"))
    for each in data["kept"]:
        reasons.setdefault(each["reason"], []).append(each["name"].replace("\n", "?"))
    if reasons:
        yield styled("Built by no node, and kept:", bold=True)
        yield from (styled(f"  {some(names, 4)}: {reason}.") for reason, names in reasons.items())
        yield ""
    if production:
        yield styled("Orphans in production. dbt-dex drops nothing there; once nothing else uses them, run:", bold=True)
        yield from (styled(f"  {each['statement']}") for each in production)
        yield ""
    if dev:
        yield styled("Orphans in dev:", bold=True)
        yield from table([["", styled(e["name"]), e["kind"], "dropped" if e["dropped"] else ""] for e in dev])
        yield ""
    yield verdict(report, _conclusion(report, len(dev), sum(each["dropped"] for each in dev), len(production)))


def _conclusion(report: Report, dev: int, dropped: int, production: int) -> str:
    if report.needs_confirmation:
        return f"This would drop {counted(dev, 'orphan')} in dev. To go ahead, pass --confirm."
    if dev and "nodes" in report.data:
        return f"Dropped {dropped:,} of {counted(dev, 'orphan')} in dev."
    if dev:
        return f"{counted(dev, 'orphan')} in dev. To drop what is listed, add --drop."
    if production:
        return f"{counted(production, 'orphan')} in production, and none in dev."
    return f"No orphans in {counted(len(report.data['schemas']), 'schema')}."


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {"orphans": _orphans}
