"""The metrics of one state of a project as queries, although its models may never have been built."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache, cached_property

from dbt_dex.base.nodes import Node
from dbt_dex.engine.metricflow import MetricFlow, Unanswerable
from dbt_dex.engine.project import Project
from dbt_dex.rows.column_origins import Origins
from dbt_dex.semantic.dbt_layer import dbt_layer
from dbt_dex.semantic.model import Dataset, Definition, Field, Layer
from dbt_dex.sql.blocks import with_limit

MOST_PERIODS = 10_000


class MetricQueries:
    def __init__(self, project: Project, reached: Iterable[str]) -> None:
        """What a change has `reached` is computed from its code, except a snapshot, whose rows are its history."""
        self.project = project
        self.layer = dbt_layer(project) or Layer("dbt", "dbt")
        self.definitions = {each.id: each for each in self.layer.definitions}
        self._from_code = {key for key in reached if not key.startswith("snapshot.")}
        # Each query is asked for several times: to bind it, to price it and to run it.
        self.total, self.by_period = cache(self._total), cache(self._by_period)

    def _total(self, metric: str) -> str | None:
        """`None` for a metric that looks back in time, which has no total."""
        with suppress(Unanswerable):
            return self._runnable(self._metricflow.sql([metric]))
        return None

    def _by_period(self, metric: str) -> str:
        sql = self._runnable(self._metricflow.sql([metric], ["metric_time"], order_by=["-metric_time"]))
        return with_limit(sql, MOST_PERIODS, self.project.database.warehouse.dialect)

    def tables(self, metric: str) -> list[Node]:
        datasets = (each for each in self._needs(f"metric:{metric}") if isinstance(each, Dataset))
        return [self.project.nodes[dataset.node] for dataset in datasets if dataset.node]

    def shows_personal(self, metric: str) -> bool:
        """Counting personal data shows none; its sum, its maximum or its dates do."""
        origins = Origins(self.project)
        for field in (each for each in self._needs(f"metric:{metric}") if isinstance(each, Field)):
            dataset = self.definitions[f"dataset:{field.dataset}"]
            shown = field.role in ("measure", "time") and field.says.get("agg") not in ("count", "count_distinct")
            if shown and isinstance(dataset, Dataset) and dataset.node:
                table = self.project.nodes[dataset.node]
                if field.columns is None or any(origins.is_personal(table, column) for column in field.columns):
                    return True
        return False

    def _needs(self, key: str) -> list[Definition]:
        found, pending = dict[str, Definition](), [key]
        while pending:
            if (each := self.definitions.get(pending.pop())) and each.id not in found:
                found[each.id] = each
                pending += each.uses
        return list(found.values())

    def _runnable(self, sql: str) -> str:
        project = self.project
        datasets = (each for each in self.layer.definitions if isinstance(each, Dataset))
        tables = [project.nodes[dataset.node] for dataset in datasets if dataset.node]
        tables += [node for node in project.nodes.values() if node.is_time_spine]
        return project.stand_ins(self._from_code).inline(sql, {project.name_in_sql(node): node for node in tables})

    @cached_property
    def _metricflow(self) -> MetricFlow:
        return MetricFlow(self.project)
