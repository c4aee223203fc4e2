"""Jinja's `graph`, made when it is first read: it is a third of a large project's parse, and few macros read it."""

import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

_READERS = "__getitem__ __iter__ __len__ __contains__ __repr__ __eq__ get keys values items copy pop"


class LazyGraph(dict[str, Any]):
    def __init__(self, manifest: Any, build: Callable[[Any], None]) -> None:
        super().__init__(nodes=None)  # Not empty, since some C code looks at a dict's size directly.
        self._manifest, self._build, self._lock = manifest, build, threading.Lock()

    def _fill(self) -> None:
        with self._lock:
            if self._manifest:
                self._build(built := SimpleNamespace(**vars(self._manifest)))
                self.update(built.flat_graph)
                self._manifest = None


def lazily(build: Callable[[Any], None]) -> Callable[[Any], None]:
    return lambda manifest: setattr(manifest, "flat_graph", LazyGraph(manifest, build))


def _reader(name: str) -> Callable[..., Any]:
    def read(graph: LazyGraph, *args: Any) -> Any:
        graph._fill()
        return getattr(dict, name)(graph, *args)

    return read


for _name in _READERS.split():
    setattr(LazyGraph, _name, _reader(_name))
