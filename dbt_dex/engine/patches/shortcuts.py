"""Spares dbt work that it repeats in every process or for every node. The results are the ones that it would get."""

import fnmatch
import json
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import fields
from functools import cache, partial
from hashlib import blake2b
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import dbt.parser.manifest as dbt_parser
from dbt.adapters import factory
from dbt_common import dataclass_schema
from jinja2 import Undefined

from dbt_dex.engine.patches import declared, warm
from dbt_dex.engine.patches.artifacts import from_what_is_kept
from dbt_dex.engine.patches.generated_code import plain_defaults
from dbt_dex.engine.patches.linking import quick_linking
from dbt_dex.engine.patches.on_demand import on_demand
from dbt_dex.engine.patches.precautions import precautions
from dbt_dex.files import state
from dbt_dex.plugin_host.installed import installed_modules

# One module of each of dbt-core, dbt-adapters and dbt-common.
_DBT = (dbt_parser, factory, dataclass_schema)


@contextmanager
def shortcuts(root: Path) -> Iterator[None]:
    with (
        precautions(),
        _kept_schemas(root) as build_schema,
        on_demand(),
        quick_linking(),
        from_what_is_kept(),
        declared.SCHEMA_DEFAULT.applied(plain_defaults),
        declared.BUILD_SCHEMA.applied(lambda usual: partial(build_schema, usual)),
        declared.HELD_PARSE.applied(lambda usual: partial(warm.manifest_from, usual)),
        declared.UNIQUENESS.applied(lambda usual: partial(_check_namesakes, usual)),
        declared.FIND_PLUGINS.applied(lambda _: SimpleNamespace(iter_modules=installed_modules)),
        declared.VALIDATE.applied(lambda usual: classmethod(partial(_validate_once, usual.__func__, set()))),
        declared.COMPILE_JINJA.applied(_compiling_once),
        declared.MACRO_RESOURCE.applied(lambda _: _as_resource),
        declared.FIELD_NAMES.applied(_once_for_each_class),
        # `json.dump` is written in Python, and `json.dumps` in C.
        declared.WRITE_JSON.applied(lambda usual: SimpleNamespace(**vars(usual) | {"dump": _dump})),
        # dbt walks the whole call stack for each adapter flag, only to name the flag's module in a warning.
        declared.FLAG_SOURCE.applied(lambda _: staticmethod(lambda: "dbt")),
    ):
        yield


def walking_once() -> AbstractContextManager[None]:
    """For one invocation, in which dbt would walk each folder again for every kind of file."""
    return declared.FIND_FILES.applied(lambda _: partial(_find_matching, cache(_files_under)))


def _dump(value: Any, file: Any, **options: Any) -> None:
    file.write(json.dumps(value, **options))


def _once_for_each_class(method: Any) -> Any:
    cached: Any = cache(method.__func__)
    return classmethod(cached)


def _as_resource(macro: Any) -> Any:
    """For manifest.json, dbt converts each of some 500 macros by serializing it and reading that back."""
    kind = macro.resource_class()
    return kind(**{field.name: getattr(macro, field.name) for field in fields(kind)})


def _validate_once(usual: Any, valid: set[tuple[type, bytes]], kind: type, data: Any) -> None:
    """Most nodes have the same config as many others."""
    if (key := (kind, blake2b(repr(data).encode(errors="backslashreplace")).digest())) not in valid:
        usual(kind, data)
        valid.add(key)


def _compiling_once(usual: Any) -> Callable[..., Any]:
    """Generic tests share their text, and so do a model's states before and after a change to its parent."""
    compiled: dict[Any, Any] = {}

    def compile_once(environment: Any, source: Any, *args: Any, **options: Any) -> Any:
        if args or options or not isinstance(source, str):
            return usual(environment, source, *args, **options)
        if (key := (type(environment), environment.undefined is Undefined, source)) not in compiled:
            compiled[key] = usual(environment, source)
        return compiled[key]

    return compile_once


def _check_namesakes(usual: Any, manifest: Any, config: Any) -> None:
    """dbt renders every node's relation to find two that are the same. Only nodes that share a name can be."""
    nodes = {key: node for key, node in manifest.nodes.items() if node.is_relational}
    names = Counter(name for node in nodes.values() for name in _names(node))
    namesakes = {key: node for key, node in nodes.items() if any(names[name] > 1 for name in _names(node))}
    usual(SimpleNamespace(nodes=namesakes), config)


def _names(node: Any) -> set[str]:
    return {node.name, re.sub(r"\W", "", node.alias.lower().rpartition(".")[2])}


def _find_matching(
    files_under: Callable[[str], list[str]], root: str, folders: list[str], pattern: str, ignored: Any = None
) -> list[dict[str, Any]]:
    matches, found = re.compile(fnmatch.translate(pattern), re.IGNORECASE).match, []
    for folder in folders:
        top = os.path.join(os.path.normpath(root), folder, "")
        for path in files_under(top):
            if matches(path.rpartition(os.sep)[2]) and not (ignored and ignored.match_file(os.path.join(folder, path))):
                located = {"searched_path": folder, "absolute_path": top + path, "relative_path": path}
                found.append(located | {"modification_time": os.path.getmtime(top + path)})
    return found


def _files_under(top: str) -> list[str]:
    walked = ((os.path.join(directory, "")[len(top) :], names) for directory, _, names in os.walk(top))
    return [folder + name for folder, names in walked for name in names]


@contextmanager
def _kept_schemas(root: Path) -> Iterator[Callable[[Any, type], Any]]:
    """dbt works out the JSON schemas of its own classes in each process, which takes half a second."""
    file, added = "dbt-schemas.json", dict[str, Any]()

    @cache
    def kept() -> dict[str, Any]:
        record = state.load_cache(root, file)
        return dict(record["schemas"]) if record and record["code"] == _installed(*_DBT) else {}

    def build(usual: Any, kind: type, *args: Any, **options: Any) -> Any:
        if args or options:
            return usual(kind, *args, **options)
        key = f"{kind.__module__}.{kind.__qualname__} {_installed(sys.modules[kind.__module__])}"
        if not (schema := kept().get(key)):
            schema = added[key] = usual(kind).to_dict()
        return SimpleNamespace(to_dict=lambda: schema)

    yield build
    if added:
        with suppress(TypeError):
            state.save_cache(root, file, {"code": _installed(*_DBT), "schemas": kept() | added})


def _installed(*modules: Any) -> list[int]:
    return [os.stat(module.__file__).st_ctime_ns for module in modules]
