"""The text output of the commands that read rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from dbt_dex.amounts import show_amount
from dbt_dex.findings import counted, some
from dbt_dex.render.style import styled, table
from dbt_dex.report import Report


def grid(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> list[str]:
    cells = ([styled("null" if cell is None else str(cell).replace("\n", " ")) for cell in row] for row in rows)
    return table([[styled(name, bold=True) for name in header], *cells])


def offered(report: Report, what: str) -> Iterator[str]:
    if offer := report.data.get("offer"):
        price = (
            "an unknown amount"
            if offer["estimate_quality"] == "unknown"
            else f"about {show_amount(offer['estimate'], offer['unit'])}"
        )
        yield styled(f"{what} would spend {price}. To go ahead, pass {offer['flags']}.", fg="yellow")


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


def _diff(report: Report) -> Iterator[str]:
    data = report.data
    if data.get("sample"):
        names = list(data["sample"][0]["values"])
        yield from grid(
            ["", *names], (["+" if row["side"] == "after" else "-", *row["values"].values()] for row in data["sample"])
        )
        yield ""
    notes = {
        "withheld": "Not shown, as personal data",
        "ignored": "Not compared, since they read the clock",
        "columns_added": "Only after",
        "columns_removed": "Only before",
    }
    yield from (styled(f"{note}: {some(data[key])}.") for key, note in notes.items() if data.get(key))
    if data["unkeyed_rows"]:
        yield f"{counted(data['unkeyed_rows'], 'row')} with a null or repeated key were compared as whole rows."
    how = f"by {', '.join(data['key'])}" if data["key"] else "as whole rows, since it has no key"
    changed = "" if data["changed"] is None else f", {data['changed']:,} changed"
    yield styled(
        f"{counted(data['rows_before'], 'row')} before and {data['rows_after']:,} after, compared {how}:"
        f" {data['added']:,} added, {data['removed']:,} removed{changed}.",
        bold=True,
    )


def _verify(report: Report) -> Iterator[str]:
    records = [
        record
        for entries in report.data.values()
        if isinstance(entries, list)
        for record in entries
        if isinstance(record, dict) and "status" in record
    ]
    tally = ", ".join(
        f"{count:,} {status.replace('_', ' ')}" for status, count in Counter(r["status"] for r in records).most_common()
    )
    yield from offered(report, "The checks that scan")
    reasons = Counter(record["reason"] for record in records if record["status"] == "unchecked")
    yield from (styled(f"{count:,} unchecked: {reason}") for reason, count in reasons.most_common(3))
    suppressed = (
        f"; {len(report.data['suppressed']):,} suppressed, which --json lists" if report.data["suppressed"] else ""
    )
    colour = "red" if not report.ok else "yellow" if report.findings or reasons else "green"
    yield styled(
        f"Checks of {counted(len(report.data['verified']), 'relation')}: {tally or 'none'}{suppressed}.",
        fg=colour,
        bold=True,
    )


def _keys(profile: dict[str, Any]) -> str:
    broken = [f"not {' + '.join(key)}, though declared" for key in profile["broken_keys"]]
    return "; ".join([*(" + ".join(key) for key in profile["keys"]), *broken]) or "none found"


def _values(column: dict[str, Any]) -> str:
    if column["personal"]:
        return "(personal data)"
    if "values" in column:
        return some([f"{value} ({count:,})" for value, count in column["values"].items()], 6)
    return f"{column['min']} to {column['max']}" if column.get("min") is not None else ""


def _profile(report: Report) -> Iterator[str]:
    for at, profile in enumerate(report.data["tables"]):
        yield "\n" * bool(at) + styled(
            f"{profile['name']}: {counted(profile['rows'], 'row')}. Key: {_keys(profile)}.", bold=True
        )
        rows = (
            [
                c["name"],
                c["type"],
                f"{c['null_rate'] or 0:.1%}",
                f"{c['distinct']:,}" if "distinct" in c else "",
                _values(c),
            ]
            for c in profile["columns"]
        )
        yield from grid(["column", "type", "null", "distinct (about)", "values"], rows)


def _map(report: Report) -> Iterator[str]:
    rows = (
        [
            entry["name"],
            entry["kind"],
            f"{entry['rows']:,}" if "rows" in entry else "",
            _keys(entry) if "rows" in entry else "",
            some([c["name"] for c in entry["columns"] if c["personal"]], 4),
        ]
        for entry in report.data["tables"]
        if "columns" in entry
    )
    yield from grid(["table", "kind", "rows", "key", "personal data"], rows)
    yield ""
    yield from _relationships(report)
    yield from offered(report, "Counting rows and proving keys")


def _relationships(report: Report) -> Iterator[str]:
    def measured(link: dict[str, Any]) -> str:
        if "cardinality" not in link:
            return str(link.get("reason", ""))
        return f"{link['cardinality'].replace('_', ' ')}, {link['orphans']:,} of {link['keyed_rows']:,} unmatched"

    links = report.data["relationships"]
    rows = (
        [f"{link['from']}.{link['column']}", f"{link['to']}.{link['key']}", link["evidence"], measured(link)]
        for link in links
    )
    yield from (
        grid(["from", "to", "evidence", ""], rows) if links else ["No test declares a join, and no name suggests one."]
    )


def _diagram(report: Report) -> Iterator[str]:
    yield report.data["mermaid"]


def _query(report: Report) -> Iterator[str]:
    yield from grid(report.data["columns"], report.data["rows"])


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {
    "diagram": _diagram,
    "diff": _diff,
    "map": _map,
    "profile": _profile,
    "query": _query,
    "relationships": _relationships,
    "verify": _verify,
}
