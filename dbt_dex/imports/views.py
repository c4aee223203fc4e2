"""The text output of `transform import`."""

from collections.abc import Callable, Iterator

from dbt_dex.author.views import outcome_lines
from dbt_dex.base.findings import some
from dbt_dex.base.report import Report
from dbt_dex.base.style import styled, table


def _cdm(report: Report) -> Iterator[str]:
    if tables := report.data.get("tables"):
        header = [styled(name, bold=True) for name in ("table", "kind", "rows", "sources")]
        rows = [
            [t["name"], t["kind"], "?" if t.get("rows") is None else f"{t['rows']:,}", ", ".join(t["sources"])]
            for t in tables
        ]
        yield from table([header, *([styled(cell) for cell in row] for row in rows)])
        if report.data.get("key_type"):
            yield f"Every key is {report.data['key_type']}, and every column's type is held by a contract."
    for source, columns in report.data.get("skipped_columns", {}).items():
        yield styled(f"Skipped in {source}, as no table of the model uses them: {some(columns)}.")
    if template := report.data.get("mapping_template"):
        yield styled(f"\nFill in each ? and add this to {report.data['mapping_path']}:\n\n{template}")
    yield from outcome_lines(report)


def _metabase(report: Report) -> Iterator[str]:
    for each in report.data.get("transforms", ()):
        yield styled(f"{each['transform']}: {'updates' if each['updated'] else 'becomes'} the model {each['model']}.")
    yield from outcome_lines(report)


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {
    "transform import cdm": _cdm,
    "transform import metabase": _metabase,
}
