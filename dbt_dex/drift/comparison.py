"""The `Drift` object that `dex_drift` hooks receive: the baseline, the current state, and downstream impact."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from dbt_dex.base.findings import Finding, Severity, place, some
from dbt_dex.base.nodes import Node
from dbt_dex.drift.baseline import Baseline, TableState
from dbt_dex.drift.definitions import definitions_of, key_of
from dbt_dex.drift.impact import Reach, Reached, metrics_on
from dbt_dex.drift.tables import UNDECLARED, comparable
from dbt_dex.engine.project import Project
from dbt_dex.explore.catalog import ExploredTable
from dbt_dex.rows.declared import Key, keys_of
from dbt_dex.semantic.layers import layers_of
from dbt_dex.semantic.model import Dataset, Layer


@dataclass(frozen=True)
class Pair:
    """One table, then and now. A side is `None` where the table did not exist."""

    key: str
    name: str
    node: Node | None
    before: TableState | None
    after: TableState | None

    @property
    def label(self) -> str:
        return self.node.label if self.node else f"table `{self.name}`"


class Drift:
    def __init__(self, project: Project, baseline: Baseline, axes: Collection[str], chosen: Collection[str]) -> None:
        self.project, self.baseline, self.axes, self.chosen = project, baseline, set(axes), set(chosen)
        self.layers = layers_of(project)
        self.definitions = definitions_of(project, self.layers)
        self.nodes = {key_of(project, node): node for node in project.nodes.values() if node.has_columns}
        self.pairs: list[Pair] = []

    def observe(self, tables: dict[str, ExploredTable], states: dict[str, TableState]) -> None:
        recorded = self.baseline.warehouse.tables if self.baseline.warehouse else {}
        before, after = comparable(self.project, recorded, tables, states)
        names = {key: key.removeprefix(UNDECLARED) for key in before if key.startswith(UNDECLARED)}
        names |= {key: table.name for key, table in tables.items()}
        self.pairs = [
            Pair(key, name, self.nodes.get(key), before.get(key), after.get(key))
            for key, name in sorted(names.items())
            if key in before or key in after
        ]

    def part_of(self, layer: Layer) -> set[str] | None:
        """The ids of the definitions that stand on the chosen tables, directly or not; `None` if none were chosen."""
        nodes = {self.nodes[key].id for key in self.chosen if key in self.nodes}
        datasets = {each.id for each in layer.definitions if isinstance(each, Dataset) and each.node in nodes}
        return {each.id for each in layer.dependents(datasets)} if self.chosen else None

    def is_wanted(self, key: str) -> bool:
        return not self.chosen or key in self.chosen

    def both(self, axis: str) -> Iterator[tuple[Pair, TableState, TableState]]:
        """The tables that are there on both sides, if this axis is being checked."""
        for pair in self.pairs if axis in self.axes else ():
            if pair.before and pair.after and self.is_wanted(pair.key):
                yield pair, pair.before, pair.after

    def declared_keys(self, node: Node) -> dict[str, Key]:
        return {",".join(key.columns): key for key in keys_of(self.project, node)}

    def metrics_on(self, vendor: str, definition: str) -> list[str]:
        return [name for layer in self.layers if layer.vendor == vendor for name in metrics_on(layer, {definition})]

    def finding(
        self,
        axis: str,
        code: str,
        severity: Severity,
        node: Node | None,
        message: str,
        fix: str | None = None,
        *,
        column: str | None = None,
        whole: bool = False,
        may_break: bool = False,
        **data: Any,
    ) -> Finding:
        """A finding with what it reaches: from its `column`, or from the `whole` node.

        If it `may_break` models, they are bound, and one that does not bind makes it an error.
        """
        data = {"axis": axis, "impacted_models": [], "impacted_metrics": [], **data}
        if not node:
            return Finding(code, severity, message, fix, column=column, data=data)
        reached = self._reach.of(node, None if whole else column)
        models = {*reached.rows, *(reader.id for reader in reached.readers)}
        if broken := self._broken(node, reached) if may_break else []:
            first, problem = broken[0], self.project.bind(broken[0]).problem
            names = [f"{first.name} ({place(first.path, problem.line if problem else None)})"]
            message += f" That breaks {some(names + [each.name for each in broken[1:]], 1)}."
            severity, data["broken_models"] = "error", [each.name for each in broken]
            data["blocked_models"] = sorted(each.name for each in self.project.downstream(broken) if each.has_columns)
        data["impacted_models"] = sorted(self.project.nodes[key].name for key in models - {node.id})
        data["impacted_metrics"] = self._reach.metrics(reached)
        names = [column] if column and column in node.declared_columns else []
        where = self.project.locate(node, *names, in_yaml=bool(names))
        return Finding(code, severity, message, fix, column=column, data=data, **where)

    def _broken(self, node: Node, reached: Reached) -> list[Node]:
        if not reached.columns:
            return [child for child in self.project.children(node) if child.has_columns]
        return [each for each in reached.readers if self.project.bind(each).problem]

    @cached_property
    def _reach(self) -> Reach:
        known = {
            pair.node.id: list(dict.fromkeys(name for side in (pair.before, pair.after) if side for name in side.order))
            for pair in self.pairs
            if pair.node and pair.node.kind in ("source", "seed", "snapshot")
        }
        return Reach(self.project, self.layers, known)


def ranked(project: Project, findings: Sequence[Finding]) -> list[Finding]:
    """Sort root causes first, widest impact on top, and fold their downstream effects into them."""
    causes: dict[tuple[str, str], int] = {}
    order = {node.id: at for at, node in enumerate(project.downstream(project.nodes.values()))} if findings else {}
    kept: list[Finding] = []
    for finding in sorted(findings, key=lambda finding: order.get(finding.node or "", -1)):
        name = project.nodes[finding.node].name if finding.node in project.nodes else ""
        kind = _ECHOES.get(finding.code)
        at = causes.get((kind or "", name))
        if at is not None and (finding.severity != "error" or kept[at].severity == "error"):
            shown = list(dict.fromkeys([*kept[at].data.get("also_in", ()), name]))
            kept[at] = replace(kept[at], data={**kept[at].data, "also_in": shown})
            continue
        for model in finding.data.get("impacted_models", ()) if kind else ():
            causes.setdefault((kind or "", model), len(kept))
        kept.append(finding)

    def rank(finding: Finding) -> tuple[int, int]:
        reach = len(finding.data.get("impacted_models", ())) + len(finding.data.get("impacted_metrics", ()))
        return ("error", "warning", "info").index(finding.severity), -reach

    return sorted(kept, key=rank)


_ECHOES = {
    **dict.fromkeys(("table_dropped", "possible_rename", "column_dropped"), "gone"),
    **dict.fromkeys(("row_count_changed", "table_emptied"), "rows"),
    **{
        code: code
        for code in (
            *("column_added", "column_retyped", "column_gone_null", "key_lost_uniqueness"),
            *("dimension_cardinality_changed", "measure_scale_changed"),
        )
    },
}
