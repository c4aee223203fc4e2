"""What each node or query will cost, from the best evidence for it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import isfinite
from statistics import median

from dbt_dex.base.amounts import Estimate
from dbt_dex.base.errors import QueryError
from dbt_dex.base.nodes import Node
from dbt_dex.engine.cost.history import History
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.warehouse.database import DbtDatabase

# Asking costs a compile and a round trip for each node, so a large selection is estimated from a sample.
MOST_ASKED = 60
_LEAST_SECONDS = 0.02


@dataclass(frozen=True)
class Part(Estimate):
    """An estimate, with what we know of it beyond its method."""

    subject: str | None = None
    """The node's id or the query, if the time that it takes can be compared with this figure."""
    planned: bool = False
    """Whether the amount is a planner's figure, not yet calibrated."""
    at_most: bool = False
    """Whether it prices more than may run: an incremental model's full refresh."""
    capped: bool = True
    """Whether a cap on statements reaches it. A Python model is not one."""

    @classmethod
    def of(cls, estimate: Estimate) -> "Part":
        return estimate if isinstance(estimate, cls) else cls(estimate.amount, estimate.method)

    @property
    def exact(self) -> bool:
        return self.method == "dry run" and not self.at_most


def estimate_nodes(
    project: ProjectGraph, nodes: Sequence[Node], sql_of: Callable[[Node], str | None]
) -> list[Estimate]:
    unit, history = project.database.warehouse.unit, History(project)
    known: dict[str, Part] = {}
    asked = 0
    for node in sorted(nodes, key=lambda node: node.kind != "model"):
        found = project.session.plugins.hook.dex_estimate_cost(project=project, node=node)
        spent = history.spent_on(node)
        past = None if spent is None else Estimate(spent, "history")
        # A dry run is exact, so where there is one it beats history.
        if not found and (unit == "bytes" or not past) and asked < MOST_ASKED:
            asked += 1
            found = _ask(project.database, node, sql_of)
        if found := found or past:
            known[node.id] = replace(Part.of(found), capped=not node.is_python)
    least = Part(_LEAST_SECONDS if unit == "seconds" else 0, "guess")
    guess = _typical(list(known.values())) if asked >= MOST_ASKED and known else least
    return [known.get(node.id, guess) for node in nodes]


def estimate_queries(database: DbtDatabase, queries: Sequence[str]) -> list[Estimate]:
    priced = {sql: _price(database, sql, sql) for sql in list(dict.fromkeys(queries))[:MOST_ASKED]}
    known = [found for found in priced.values() if found]
    guess = _typical(known) if known else Part(0, "guess")
    return [priced.get(sql) or guess for sql in queries]


def _typical(known: Sequence[Part]) -> Part:
    """Bytes are averaged. One wild figure from a planner would carry an average away."""
    amounts, planned = [part.amount for part in known], any(part.planned for part in known)
    return Part(median(amounts) if planned else sum(amounts) / len(amounts), "guess", planned=planned)


def _ask(database: DbtDatabase, node: Node, sql_of: Callable[[Node], str | None]) -> Estimate | None:
    if node.materialized == "view":
        return Estimate(0, "dry run") if database.warehouse.unit == "bytes" else Estimate(_LEAST_SECONDS, "explain")
    if node.kind not in ("model", "snapshot", "test") or not (sql := sql_of(node)):
        return None
    found = _price(database, sql, node.id)
    return replace(found, subject=None, at_most=True) if found and node.materialized == "incremental" else found


def _price(database: DbtDatabase, sql: str, subject: str) -> Part | None:
    try:
        found = database.rewriting.sending(sql, partial(database.warehouse.estimate, database))
    except QueryError:
        return None
    if not found or not (isfinite(found.amount) and found.amount >= 0):
        return None
    if found.method == "explain":
        return Part(found.amount + _LEAST_SECONDS, "explain", subject, planned=True)
    return Part.of(found)
