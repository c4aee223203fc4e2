"""Puts what each stored node needs into an order that works, as deploy steps."""

import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from pathlib import PurePosixPath

from dbt_dex.base.deploy import Kind, Step
from dbt_dex.base.findings import some
from dbt_dex.base.nodes import Node
from dbt_dex.ci.selection import upstream
from dbt_dex.engine.project import Project
from dbt_dex.rows.increments import keeps_rows

Names = Callable[[Node], str]
"""A node's relation, in production or in a rehearsal."""
Statement = Callable[[Names], Step]


@dataclass
class Cure:
    """What one stored node needs."""

    first: list[Statement] = field(default_factory=list)
    fed: list[Statement] = field(default_factory=list)
    """These read its parents, as the branch builds them."""
    refresh: bool = False
    days: tuple[date, date] | None = None

    def __bool__(self) -> bool:
        return bool(self.first or self.fed or self.refresh or self.days)


@dataclass(frozen=True)
class Action:
    step: Statement
    ids: Collection[str] = ()
    """What dbt runs, if it is not SQL."""
    flags: Sequence[str] = ()


class Schedule:
    def __init__(
        self, project: Project, changed: Sequence[Node], cures: dict[Node, Cure], reloaded: Collection[str]
    ) -> None:
        """`changed` is all that the branch builds, parents first. The `reloaded` seeds get other columns."""
        self._project, self._cures, self._reloaded = project, {n: cure for n, cure in cures.items() if cure}, reloaded
        self._changed = [node for node in changed if node.has_columns and node.kind != "source" and node.relation]
        waiting = [node for node, cure in self._cures.items() if cure.fed or cure.refresh or cure.days]
        above = {node.id for node in upstream(project, waiting)}
        self._pending = [node for node in self._changed if node.id in above or node.id in reloaded]

    def actions(self) -> Iterator[Action]:
        yield from (Action(step) for cure in self._cures.values() for step in cure.first)
        while self._pending:
            mode, nodes = next((mode, ready) for mode in self._modes() if (ready := self._ready(mode)))
            self._pending = [node for node in self._pending if node not in nodes]
            yield from self._taken(mode, nodes)
        if self._cures or self._reloaded:
            below = {
                each.id for node in self._changed for each in self._project.downstream(self._project.children(node))
            }
            roots = [f"{self._selector(node)}+" for node in self._changed if node.id not in below]
            step = Step("build", shlex.join(["dbt", "build", "--select", *roots]), "Build the rest, as usual.", [])
            yield Action(lambda _: step, {node.id for node in self._project.downstream(self._changed)})

    def _modes(self) -> list[str]:
        order = ("seed", "reload", "run", "snapshot", "refresh")
        return [*order, *(node.id for node in self._pending)]

    def _mode(self, node: Node) -> str:
        cure = self._cures.get(node, Cure())
        if node.kind != "model":
            return "reload" if node.id in self._reloaded else node.kind
        return "refresh" if cure.refresh else node.id if cure.days else "run"

    def _ready(self, mode: str) -> list[Node]:
        """A refresh takes in the tables and views between its models."""
        taken: list[Node] = []
        for node in self._pending:
            fits = self._mode(node) == mode or (mode == "refresh" and node.kind == "model" and not keeps_rows(node))
            if fits and not any(
                each in self._pending and each not in taken for each in upstream(self._project, [node])[1:]
            ):
                taken.append(node)
        return taken

    def _taken(self, mode: str, nodes: list[Node]) -> Iterator[Action]:
        def calling(kind: Kind, verb: str, why: str, *flags: str) -> Action:
            command = shlex.join(["dbt", verb, *flags, "--select", *map(self._selector, nodes)])
            step = Step(kind, command, why, [node.id for node in nodes])
            return Action(lambda _: step, step.nodes, flags)

        names = some([f"`{node.name}`" for node in nodes if mode != "refresh" or keeps_rows(node)], 5)
        if mode == "snapshot":
            yield from (Action(step) for node in nodes for step in self._cures.get(node, Cure()).fed)
            if not set(self._project.downstream(nodes)) & set(self._pending):
                return
        if mode == "refresh":
            yield calling("full_refresh", "run", f"Rebuild {names} with the new code.", "--full-refresh")
        elif mode == "reload":
            yield calling("seed", "seed", f"Load {names} into a new table, with the new columns.", "--full-refresh")
        elif days := self._cures.get(nodes[0], Cure()).days:
            span = ["--event-time-start", f"{days[0]}", "--event-time-end", f"{days[1] + timedelta(days=1)}"]
            yield calling("batches", "run", f"Redo the batches of {names} from {days[0]} to {days[1]}.", *span)
        else:
            yield calling("seed" if mode == "seed" else "run", mode, f"Bring {names} up to date for what follows.")

    def _selector(self, node: Node) -> str:
        """A name also selects a folder or a package of that name, and a full refresh of those could lose history."""
        others = (each for each in self._project.nodes.values() if each.has_columns and each is not node)
        if any(node.bare_name in each.fqn[:-1] and each.bare_name != node.bare_name for each in others):
            return f"file:{PurePosixPath(node.path).name},resource_type:{node.kind}"
        return node.name
