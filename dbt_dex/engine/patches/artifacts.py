"""Writes manifest.json and graph.gpickle without serializing the nodes that a worker has serialized already.

What it keeps for a node is used only while the node equals the copy that is kept with it.
"""

import copy
import json
import pickle
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from dbt.events.types import ArtifactWritten
from dbt_common.events.functions import fire_event
from dbt_common.utils.encoding import JSONEncoder

from dbt_dex.engine.patches import declared

_COLLECTIONS = ("nodes", "sources", "macros")
_MAPS = ("parent_map", "child_map", "group_map")
_as_json = partial(json.dumps, cls=JSONEncoder)


@dataclass(frozen=True, slots=True)
class _Serialized:
    attributes: dict[str, Any]
    in_manifest: str
    in_graph: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        """Whoever loads the graph gets the node's dict."""
        return pickle.loads, (self.in_graph,)


class _SameFields:
    """dbt's checksum of a node that has no file equals nothing, not even itself."""

    def __init__(self, value: Any) -> None:
        self._fields = vars(value)

    def __eq__(self, other: object) -> bool:
        return bool(self._fields == getattr(other, "__dict__", None))


class _SameKind:
    """From dbt 1.12 on each node has a lock of its own, which is never written."""

    def __init__(self, value: Any) -> None:
        self._kind = type(value)

    def __eq__(self, other: object) -> bool:
        return type(other) is self._kind


_COMPARED_AS: dict[str, Callable[[Any], object]] = {"checksum": _SameFields, "_lock": _SameKind}
_kept: dict[str, _Serialized] = {}


def keep(manifest: Any) -> None:
    """Serialize what has changed since the last call. The manifest is left as it is."""
    same = _unchanged(manifest)
    rest = copy.deepcopy(_without(manifest, same))
    entries = _as_written(manifest, {**rest, "fill_tracking_metadata": lambda: None})  # That needs a command's flags.
    _kept.clear()
    _kept.update(same)
    for name, resources in rest.items():
        for key, resource in resources.items():
            in_graph = b"" if name == "macros" else pickle.dumps(resource.to_dict(omit_none=True))
            _kept[key] = _Serialized(_comparable(resource), _as_json(entries[name][key]), in_graph)


@contextmanager
def from_what_is_kept() -> Iterator[None]:
    with (
        declared.WRITE_MANIFEST.applied(lambda usual: _write_manifest if _kept else usual),
        declared.WRITE_GRAPH.applied(lambda usual: _write_graph if _kept else usual),
    ):
        yield


def _write_manifest(manifest: Any, path: str) -> None:
    manifest.build_parent_and_child_maps()
    manifest.build_group_map()
    same = _unchanged(manifest)
    whole = _as_written(manifest, _without(manifest, same)) | {name: getattr(manifest, name) for name in _MAPS}

    def pieces() -> Iterator[str]:
        for at, (name, value) in enumerate(whole.items()):
            yield f'{", " if at else "{"}"{name}": '
            if name not in _COLLECTIONS:
                yield _as_json(value)
                continue
            yield "{"
            for number, key in enumerate(getattr(manifest, name)):
                yield f"{', ' if number else ''}{json.dumps(key)}: "
                yield same[key].in_manifest if key in same else _as_json(value[key])
            yield "}"
        yield "}"

    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", encoding="utf-8") as file:
        file.writelines(pieces())
    fire_event(ArtifactWritten(artifact_type="WritableManifest", artifact_path=path))


def _write_graph(linker: Any, outfile: str, manifest: Any) -> None:
    same, graph, written = _unchanged(manifest), linker.graph, type(linker.graph)()
    nodes = {key: same.get(key) or manifest.expect(key).to_dict(omit_none=True) for key in graph}
    written._node, written._adj, written._pred = nodes, graph._adj, graph._pred
    with open(outfile, "wb") as file:
        pickle.dump(written, file, protocol=pickle.HIGHEST_PROTOCOL)


def _comparable(resource: Any) -> dict[str, Any]:
    own: dict[str, Any] = vars(resource)
    return own | {name: compared(own[name]) for name, compared in _COMPARED_AS.items() if name in own}


def _unchanged(manifest: Any) -> dict[str, _Serialized]:
    resources = (each for name in _COLLECTIONS for each in getattr(manifest, name).items())
    return {key: kept for key, resource in resources if (kept := _kept.get(key)) and kept.attributes == vars(resource)}


def _without(manifest: Any, keys: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: {k: v for k, v in getattr(manifest, name).items() if k not in keys} for name in _COLLECTIONS}


def _as_written(manifest: Any, instead: Mapping[str, Any]) -> dict[str, Any]:
    """The artifact of a manifest that has these attributes in place of its own."""
    part = object.__new__(type(manifest))
    vars(part).update(vars(manifest), **instead)
    return dict(part.writable_manifest().to_dict(omit_none=False, context={"artifact": True}))
