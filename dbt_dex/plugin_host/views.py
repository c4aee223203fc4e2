"""The text output of `plugins`."""

from collections.abc import Callable, Iterator

from dbt_dex.base.report import Report
from dbt_dex.base.style import styled, table


def _plugins(report: Report) -> Iterator[str]:
    yield from table(
        [
            [
                styled(plugin["name"], bold=True),
                "always on" if plugin["guard"] else "on" if plugin["enabled"] else styled("off", fg="yellow"),
                styled(plugin["origin"]),
                styled(plugin["summary"]),
            ]
            for plugin in report.data["plugins"]
        ]
    )


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {"plugins": _plugins}
