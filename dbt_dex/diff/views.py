"""The text output of `diff`."""

from collections.abc import Callable, Iterator

from dbt_dex.base.findings import counted, some
from dbt_dex.base.report import Report
from dbt_dex.base.style import grid, styled
from dbt_dex.rows.reading import about_the_inputs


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
        "ignored": "Not compared, since no two runs share them",
        "noisy": "Taken to be the same, although they may differ by noise",
        "columns_added": "Only after",
        "columns_removed": "Only before",
    }
    yield from (styled(f"{note}: {some(data[key])}.") for key, note in notes.items() if data.get(key))
    if data["unkeyed_rows"]:
        yield f"{counted(data['unkeyed_rows'], 'row')} with a null or repeated key were compared as whole rows."
    yield from map(styled, filter(None, [about_the_inputs(data.get("inputs", {}))]))
    how = f"by {', '.join(data['key'])}" if data["key"] else "as whole rows, since it has no key"
    changed = "" if data["changed"] is None else f", {data['changed']:,} changed"
    yield styled(
        f"{counted(data['rows_before'], 'row')} before and {data['rows_after']:,} after, compared {how}:"
        f" {data['added']:,} added, {data['removed']:,} removed{changed}.",
        bold=True,
    )


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {"diff": _diff}
