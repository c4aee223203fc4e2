"""The text output of `completion`."""

from collections.abc import Callable, Iterator

from dbt_dex.base.report import Report

VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {
    "completion": lambda report: iter(report.data["script"].splitlines())
}
