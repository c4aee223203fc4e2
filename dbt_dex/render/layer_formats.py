"""The closing lines of a plan for an Ossie, SLayer or Cube layer."""

from collections.abc import Callable, Iterator

from dbt_dex.findings import some
from dbt_dex.render import views
from dbt_dex.render.style import styled
from dbt_dex.report import Report


def _plan(report: Report) -> Iterator[str]:
    for verb in ("defined", "updated") if report.data["plan_id"] else ():
        if names := [f"{each['kind']} {each['name']}" for each in report.data[verb]]:
            yield styled(f"{verb.capitalize()}: {some(names)}.")
    yield from views.VIEWS["plan"](report)


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {"layer plan": _plan}
