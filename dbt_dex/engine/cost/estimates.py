"""What a selection of nodes will cost, from the best evidence for each, and how good that evidence is."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from hashlib import sha256
from statistics import fmean
from typing import Any

from dbt_dex.base.amounts import Estimate
from dbt_dex.base.errors import DexError, QueryError
from dbt_dex.base.nodes import Node
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.files import shapes, state

# Asking costs a compile and a round trip for each node, so a large selection is estimated from a sample.
MOST_ASKED = 60
_LEAST_SECONDS = 0.02
_SHAPE = {"nodes": {str: {"code": str, "amount": shapes.amount}}}


def estimate_nodes(
    project: ProjectGraph, nodes: Sequence[Node], sql_of: Callable[[Node], str | None]
) -> list[Estimate]:
    unit, history = project.database.warehouse.unit, _history(project)
    known: dict[str, Estimate] = {}
    asked = 0
    for node in sorted(nodes, key=lambda node: node.kind != "model"):
        found = project.session.plugins.hook.dex_estimate_cost(project=project, node=node)
        remembered = history.get(node.id, {})
        past = Estimate(remembered["amount"], "history") if remembered.get("code") == _code_of(node) else None
        # A dry run is exact, so where there is one it beats history.
        if not found and (unit == "bytes" or not past) and asked < MOST_ASKED:
            asked += 1
            found = _ask(project.database, node, sql_of)
        if found := found or past:
            known[node.id] = found
    least = _LEAST_SECONDS if unit == "seconds" else 0
    typical = fmean(found.amount for found in known.values()) if asked >= MOST_ASKED and known else least
    return [known.get(node.id, Estimate(typical, "guess")) for node in nodes]


def estimate_queries(database: DbtDatabase, queries: Sequence[str]) -> list[Estimate]:
    priced = {sql: _price(database, sql) for sql in list(dict.fromkeys(queries))[:MOST_ASKED]}
    known = [found.amount for found in priced.values() if found]
    guess = Estimate(fmean(known) if known else 0, "guess")
    return [priced.get(sql) or guess for sql in queries]


def quality_of(estimates: Sequence[Estimate]) -> tuple[str, str]:
    """One word for how far to trust the total, and the evidence behind it."""
    methods = Counter(estimate.method for estimate in estimates)
    sources = {"dry run": "by dry run", "history": "from earlier runs", "explain": "from EXPLAIN", "guess": "guessed"}
    basis = ", ".join(f"{count} {sources[method]}" for method, count in methods.most_common())
    if not methods.keys() - {"guess"}:
        return "unknown", "nothing to go by"
    return "good" if methods.keys() <= {"dry run", "history"} else "rough", basis


def remember(project: ProjectGraph, spent: Mapping[Node, float]) -> None:
    entries = _history(project) | {
        node.id: {"code": _code_of(node), "amount": amount} for node, amount in spent.items()
    }
    with suppress(OSError):
        state.save(state.state_dir(project.root, "cache") / _history_file(project), {"nodes": entries})


def _ask(database: DbtDatabase, node: Node, sql_of: Callable[[Node], str | None]) -> Estimate | None:
    if node.materialized == "view":
        return Estimate(0, "dry run") if database.warehouse.unit == "bytes" else Estimate(_LEAST_SECONDS, "explain")
    if node.kind not in ("model", "snapshot", "test") or not (sql := sql_of(node)):
        return None
    return _price(database, sql)


def _price(database: DbtDatabase, sql: str) -> Estimate | None:
    try:
        found = database.warehouse.estimate(database, sql)
    except QueryError:
        return None
    return Estimate(found.amount + _LEAST_SECONDS, found.method) if found and found.method == "explain" else found


def _history(project: ProjectGraph) -> dict[str, dict[str, Any]]:
    try:
        return dict(state.load(project.root / ".dex" / "cache" / _history_file(project), _SHAPE)["nodes"])
    except (OSError, DexError):
        return {}  # It is only a cache.


def _history_file(project: ProjectGraph) -> str:
    return f"history-{sha256(f'{project.database.type} {project.target}'.encode()).hexdigest()[:12]}.json"


def _code_of(node: Node) -> str:
    return sha256(f"{node.materialized} {node.code}".encode()).hexdigest()[:16]
