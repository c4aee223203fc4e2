"""What plugins are given: a parsed project that can bind SQL and place its targets, and the command that runs."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Column, Node, NodeResult, Relation
from dbt_dex.engine.binding.binder import Binder
from dbt_dex.engine.binding.grants import Grants
from dbt_dex.engine.binding.hooks import Hooks
from dbt_dex.engine.binding.results import Binding, Problem
from dbt_dex.engine.binding.stand_ins import StandIns
from dbt_dex.engine.cost.estimates import estimate_queries
from dbt_dex.engine.gate import Gate
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.seed_tables import SeedTables
from dbt_dex.engine.session import Session
from dbt_dex.engine.targets import profiles as targets
from dbt_dex.engine.targets.footprints import Footprint, relation_under
from dbt_dex.files.dbt_package import helper_macros
from dbt_dex.settings.config import Config


class Project(ProjectGraph):
    def __init__(self, session: Session, gate: Gate[Invocation], dbt_config: Any, manifest: Any) -> None:
        assert gate.database
        super().__init__(session, gate.database, dbt_config, manifest)
        self.gate = gate
        self.command_flags: Mapping[str, Any] | None = None
        """Those of the command, where dbt 1 only parses for it."""

    def flag(self, name: str) -> Any:
        return super().flag(name) if self.command_flags is None else self.command_flags.get(name)

    @cached_property
    def binder(self) -> Binder:
        return Binder(self)

    @cached_property
    def hooks(self) -> Hooks:
        return Hooks(self, self.binder, self.grants, self.gate.opinions)

    @cached_property
    def grants(self) -> Grants:
        return Grants(self)

    def seed_tables(self) -> SeedTables:
        """Tells whose rows a seed's table holds, as of the first time that it is asked."""
        return SeedTables(self)

    def ships_macro(self, name: str) -> bool:
        """Whether dbt-dex has a helper macro of this name."""
        return name in helper_macros()

    def bind(self, node: Node) -> Binding:
        """Compile a node and have the warehouse bind it, against its parents as they are in this state."""
        return self.binder.bind(node)

    def columns(self, node: Node) -> tuple[Column, ...] | None:
        """A node's columns in this state; for one that cannot be bound, those in the warehouse."""
        return self.binder.columns(node)

    def probe(self, node: Node, expressions: str) -> Problem | None:
        """Bind `select <expressions> from <node>`. The node's columns must be known."""
        return self.binder.probe(node, expressions)

    def as_query(self, node: Node) -> str:
        """A select of no rows with the node's columns in this state."""
        return self.binder.as_query(node)

    def runnable_sql(self, node: Node) -> str | None:
        """A node's select with its unbuilt parents written in, so that it can run now; `None` if it does not bind."""
        binding, stand_ins = self.bind(node), self.binder.stand_ins
        return stand_ins.select_from(binding.sql, stand_ins.inputs(node), with_rows=True)[0] if binding.sql else None

    def stand_ins(self, from_code: Collection[str]) -> StandIns:
        """For measuring rows: these nodes are computed from their code, and the others read where they are stored."""
        return StandIns(self, self.binder, self.binder.seeds, from_code)

    def authorize(self, queries: Sequence[str]) -> Finding | None:
        """The cost handshake for our own scanning queries. A finding says why they may not run."""
        return self.gate.spending.authorize(lambda: estimate_queries(self.database, queries))

    def production_targets(self, profiles: Mapping[str, Any] | None = None) -> list[targets.OtherTarget]:
        """The profile's other targets that count as production, from profiles.yml or from the given content."""
        return targets.production_targets(self, profiles)

    def other_targets(self) -> list[targets.OtherTarget]:
        return targets.other_targets(self)

    def relation_under(self, target: targets.OtherTarget, node: Node) -> str:
        """The name by which this target's connection reaches the relation that another target builds for a node."""
        return relation_under(self, target, node)

    def why_unusable(self, profiles: Any) -> str | None:
        """What would keep dbt from using this content of profiles.yml."""
        return targets.why_unusable(self, profiles)

    def namespaces_under(self, target: targets.OtherTarget) -> set[Relation]:
        return {place.namespace for place in self.footprint(target).schemas}

    def footprint(self, target: targets.OtherTarget | None = None) -> Footprint:
        """Of another target, or of this one."""
        return Footprint(self, target or targets.this_target(self))

    def production_twin(self) -> targets.OtherTarget | None:
        """The production target whose destination is this target's too."""
        home = targets.this_target(self).destination
        others = self.production_targets() if home else ()
        return next(
            (other for other in others if home and other.destination and self.is_shared(home, other.destination)), None
        )


@dataclass
class Invocation:
    """One dbt command, or the read-only work of one of ours."""

    command: str
    args: list[str]
    read_only: bool
    config: Config
    root: Path
    project: Project | None = None
    """`None` until dbt has parsed the project, and for commands that never do."""
    selected: list[Node] = field(default_factory=list)
    results: list[NodeResult] = field(default_factory=list)
    columns_before: dict[str, list[Column]] = field(default_factory=dict)
    """Of the selected relations that existed when the command started, by node id."""
    stopped: bool = False
    """Whether it was refused, canceled or ran out of budget."""
    warnings: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
    """The report's."""
    state: dict[str, Any] = field(default_factory=dict)
    """For a plugin to keep things between hooks, under its own name."""
