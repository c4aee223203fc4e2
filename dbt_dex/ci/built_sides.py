"""Which of the tables that a review has built can be compared with the base's code, computed afterwards."""

import re
from collections.abc import Collection

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.deferral import direct_inputs
from dbt_dex.engine.supply.dev_builds import Stamps
from dbt_dex.engine.supply.supply import Supply
from dbt_dex.plans.doubts import gives_its_select


class BuiltSides:
    """Made before the build. The rest are computed again, both sides at one moment."""

    def __init__(self, project: Project, supply: Supply, building: Collection[str]) -> None:
        self._project, self._supply = project, supply
        self._nodes = [
            node
            for node in project.downstream(map(project.nodes.__getitem__, building))
            if node.id in building and node.relation and node.has_columns
        ]
        reads = {name: each for node in self._nodes for name, each in supply.reads(node, building).items()}
        self._inputs = {name: each for name, each in reads.items() if each.id not in building}
        self._stamps = self._stamp()

    def comparable(self, succeeded: Collection[str]) -> set[str]:
        project, found = self._project, set[str]()
        if self._stamps is None or self._stamp() != self._stamps:
            return found
        ours = {node.id for node in self._nodes}
        hooks = " ".join(node.code for node in project.nodes.values() if node.kind == "operation")
        named = set(re.findall(r"\w+", project.macro_calls.with_own_macros(hooks)))
        for node in self._nodes:
            sound = all(each.id in found for each in direct_inputs(project, [node]) if each.id in ours)
            if sound and node.id in succeeded and node.bare_name not in named and self._is_plain(node):
                found.add(node.id)
        return found

    def _is_plain(self, node: Node) -> bool:
        config = node.config
        recast = (config.get("contract") or {}).get("enforced") or config.get("incremental_strategy") == "microbatch"
        plain = gives_its_select(self._project, node) and not recast
        return plain and bool(self._supply.dev.code_of(node))

    def _stamp(self) -> dict[str, str] | None:
        """Nobody else writes to a database file while a review has its turn at it."""
        database = self._project.database
        return {} if database.warehouse.local_files else Stamps(database).of(self._inputs)
