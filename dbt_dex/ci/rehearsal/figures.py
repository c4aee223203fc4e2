"""Gives a review the figures that production's next run will get, with those of a full refresh beside them."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.base.report import Report
from dbt_dex.base.swapping import swapped
from dbt_dex.ci.rehearsal.next_run import NextRun
from dbt_dex.ci.rehearsal.tables import Compared, compared
from dbt_dex.ci.stage import World
from dbt_dex.lineage.tracing import snapshot_columns
from dbt_dex.plans.change import Change
from dbt_dex.rows.wording import findings_for
from dbt_dex.semantic.metric_changes import MetricChanges

AFTER_THE_STEPS = "After the deploy steps"
_FIGURES = ("rows_changed", "values_changed", "metric_changed")


class Figures:
    def __init__(self, run: NextRun, world: World, unlike: Collection[Node], change: Change, when: str) -> None:
        """`unlike` are the stored nodes whose next run is not their full refresh, on either side."""
        self._run, self._world, self._change, self._when = run, world, change, when
        self._below = run.project.downstream(unlike)
        self._tables = dict(self._compared())
        self._metrics: dict[str, Any] = {}
        self._findings = [
            finding
            for node, both in self._tables.items()
            for finding in findings_for(run.project, node, both.found, both.sizes)
        ]
        self._findings += self._measure_metrics()

    def add_to(self, report: Report) -> None:
        data, metrics = report.data, self._metrics.get("metric_values", {})
        rows = {
            node.id: asdict(both.found) | {"sizes": {name: asdict(size) for name, size in both.sizes.items()}}
            for node, both in self._tables.items()
        }
        for name, measured in (("value_diff", rows), ("metric_values", metrics)):
            refreshed = data.get(name, {})
            if other := {key: refreshed[key] for key in measured if refreshed.get(key, measured[key]) != measured[key]}:
                data.setdefault("full_refresh", {})[name] = other
            data |= {name: refreshed | measured} if measured else {}
        ids = {*rows, *(node.id for node in self._below if node.kind == "metric" and node.name in metrics)}
        data["altered"] = sorted({*data["altered"], *(str(finding.node) for finding in self._findings)})
        data["compared"] = {
            "models": len(data.get("value_diff", ())),
            "rows": sum(d["rows_after"] for d in data.get("value_diff", {}).values()),
        }
        earlier = [f for f in report.findings if f.code in _FIGURES and f.node in ids]
        report.findings = [*(f for f in report.findings if f not in earlier), *self._beside(earlier)]

    def _beside(self, refreshed: Sequence[Finding]) -> Iterator[Finding]:
        theirs = {(f.code, f.node, f.column): f for f in refreshed}
        for ours in self._findings:
            other = theirs.pop((ours.code, ours.node, ours.column), None)
            if other and other.data == ours.data:
                yield other
                continue
            measured = ours.node not in self._change.rows.unknown and self._when != AFTER_THE_STEPS
            later = (
                f" With a full refresh: {other.message}" if other else " With a full refresh it does not." * measured
            )
            message, data = f"{self._when}: {ours.message}{later}", {**ours.data, "next_run": True}
            yield replace(other or ours, message=message, data=data | ({"full_refresh": other.data} if other else {}))
        for other in theirs.values():
            message = f"Only with a full refresh, and not {self._when.lower()}: {other.message}"
            yield replace(other, message=message, data={**other.data, "next_run": False})

    def _compared(self) -> Iterator[tuple[Node, Compared]]:
        run, unstable = self._run, set[tuple[str, str]]()
        for node in (node for node in self._below if node.has_columns):
            # The two runs of a snapshot stamp their new versions with other times.
            stamps = snapshot_columns(node) or (unstable and run.origins.made_from_any(node, unstable)) or set()
            unstable |= {(node.id, name) for name in stamps}
            if node.relation and node.id in self._world.succeeded & run.base.succeeded:
                with suppress(QueryError):  # Then the report keeps its doubt, and the full refresh's figures.
                    yield (
                        node,
                        compared(run.stage, run.origins, node, run.base.table(node), self._world.table(node), stamps),
                    )

    def _measure_metrics(self) -> list[Finding]:
        run, before, after = self._run, self._run.base.project, self._run.project
        ours, theirs = ({node.id: each.table(node) for node in self._tables} for each in (self._world, run.base))
        moved = after.downstream(node for node, both in self._tables.items() if both.found.moved)
        known = self._change.rows.metrics_moved or ()
        ids = [n.id for n in self._below if n.kind == "metric" and (n in moved or n.id in known)]
        if not ids:
            return []
        run.stage.reconnect()
        with swapped(after, "held", after.held | ours), swapped(before, "held", before.held | theirs):
            found = MetricChanges(self._change).values(self._metrics, ids)
        return [finding for finding in found if finding.code == "metric_changed"]
