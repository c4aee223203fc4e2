"""The text output of the refactoring commands."""

from collections.abc import Callable, Iterator

from dbt_dex.base.deploy import as_lines
from dbt_dex.base.findings import counted
from dbt_dex.base.report import Report
from dbt_dex.base.style import styled
from dbt_dex.plans.views import plan_lines


def _refactor(report: Report) -> Iterator[str]:
    data = report.data
    yield from (styled(line) for line in (*data.get("reasoning", ()), *data.get("notes", ())))
    if data.get("plan_id") and data.get("sites"):
        forms = ", ".join(
            f"{count} {form.replace('_', ' ').replace('yaml', 'YAML')}" for form, count in data["sites"].items()
        )
        yield f"It edits {counted(sum(data['sites'].values()), 'place')}: {forms}."
    if data.get("plan_id"):
        yield (
            "Proved: every other column, value and row stays as it is."
            if data["proven"]
            else "Your edits are checked as in any plan."
        )
    if steps := data.get("deploy"):
        yield from as_lines(steps)
        yield "Once the plan is applied, `dbt-dex ci` rehearses these steps."
    if not data.get("explain") or not report.ok:
        yield from plan_lines(report)


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {"refactor": _refactor}
