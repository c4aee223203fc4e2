"""Jinja's `graph`, made when it is first read: it is a third of a large project's parse, and few macros read it."""

import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from dbt.contracts.graph.manifest import Manifest

_build = Manifest.build_flat_graph
_READERS = "__getitem__ __iter__ __len__ __contains__ __repr__ __eq__ get keys values items copy pop"


class LazyGraph(dict[str, Any]):
    def __init__(self, manifest: Any) -> None:
        super().__init__(nodes=None)  # Not empty, since some C code looks at a dict's size directly.
        self._manifest, self._lock = manifest, threading.Lock()

    def _fill(self) -> None:
        with self._lock:
            if self._manifest:
                _build(built := SimpleNamespace(**vars(self._manifest)))
                self.update(built.flat_graph)
                self._manifest = None


def build_lazily(manifest: Any) -> None:
    manifest.flat_graph = LazyGraph(manifest)


def _reader(name: str) -> Callable[..., Any]:
    def read(graph: LazyGraph, *args: Any) -> Any:
        graph._fill()
        return getattr(dict, name)(graph, *args)

    return read


for _name in _READERS.split():
    setattr(LazyGraph, _name, _reader(_name))
