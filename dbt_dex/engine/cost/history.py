"""What earlier runs on one target took: each node, and how far off EXPLAIN was. It is only a cache."""

from collections.abc import Iterable, Mapping
from hashlib import sha256
from math import floor, log10
from statistics import median
from typing import Any

from dbt_dex.base.nodes import Node
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.files import shapes, state

_KEPT = 15
_ENOUGH = 3  # The fewest of which one can be wild and not move the median.


def _is_figure(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e30


_SHAPE = {"nodes": {str: {"code": str, "amount": _is_figure}}, "ratios": {str: [_is_figure]}}


class History:
    def __init__(self, project: ProjectGraph) -> None:
        self._root = project.root
        self._file = f"history-{sha256(f'{project.database.type} {project.target}'.encode()).hexdigest()[:12]}.json"
        stored = state.load_cache(self._root, self._file)
        stored = stored if stored and shapes.fits(stored, _SHAPE) else {"nodes": {}, "ratios": {}}
        self._nodes: dict[str, dict[str, Any]] = stored["nodes"]
        self._ratios: dict[str, list[float]] = stored["ratios"]
        """Time spent over EXPLAIN's figure, by that figure's power of ten: a planner errs more as its figures grow."""

    def spent_on(self, node: Node) -> float | None:
        """By the last run of the same code."""
        entry = self._nodes.get(node.id)
        return entry["amount"] if entry and entry["code"] == _code_of(node) else None

    def calibrated(self, explained: float) -> float | None:
        """The seconds to expect, if enough statements with a figure of about this size have run."""
        size = _size_of(explained)
        for sizes in ([size], [size - 1, size, size + 1]):
            ratios = [ratio for near in sizes for ratio in self._ratios.get(str(near), ())]
            if len(ratios) >= _ENOUGH:
                return explained * median(ratios)
        return None

    def record(self, nodes: Mapping[Node, float], timed: Iterable[tuple[float, float]]) -> None:
        """`timed` has EXPLAIN's figure and the seconds spent, for work that ran to its end."""
        self._nodes |= {node.id: {"code": _code_of(node), "amount": amount} for node, amount in nodes.items()}
        for explained, spent in timed:
            size = str(_size_of(explained))
            self._ratios[size] = [*self._ratios.get(size, ()), spent / explained][-_KEPT:]
        state.save_cache(self._root, self._file, {"nodes": self._nodes, "ratios": self._ratios})


def _size_of(explained: float) -> int:
    return floor(log10(explained))


def _code_of(node: Node) -> str:
    return sha256(f"{node.materialized} {node.code}".encode()).hexdigest()[:16]
