"""The text output of the `explore` commands."""

from collections.abc import Callable, Iterator
from typing import Any

from dbt_dex.base.findings import counted, some
from dbt_dex.base.report import Report
from dbt_dex.base.style import grid, offered, styled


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
        yield ("\n" if at else "") + styled(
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
    "map": _map,
    "profile": _profile,
    "query": _query,
    "relationships": _relationships,
}
