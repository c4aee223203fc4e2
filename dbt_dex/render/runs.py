"""The text layouts of runs and jobs."""

from collections.abc import Callable, Iterator

from dbt_dex.report import Report

VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {}
