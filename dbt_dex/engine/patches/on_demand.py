"""Puts off what dbt prepares for every parser, macro and event, and mostly never uses."""

from collections import UserDict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from functools import cache, cached_property, partial
from types import SimpleNamespace
from typing import Any

from dbt_dex.engine.patches import declared


@contextmanager
def on_demand() -> Iterator[None]:
    trees: dict[str, Any] = {}
    with (
        declared.NAMING.applied(lambda usual: partial(_naming, usual)),
        # Only a description with Jinja in it reads its context.
        declared.DOCS_CONTEXT.applied(lambda usual: lambda *args: _Late(partial(usual, *args))),
        declared.PARSE_JINJA.applied(lambda usual: partial(_keeping_tree, usual, trees)),
        declared.STATIC_JINJA.applied(lambda usual: _reusing_trees(cache(usual), trees)),
        declared.EVENT_FIELDS.applied(lambda usual: partial(_fill_event, usual)),
    ):
        yield


def _naming(usual: Any, **options: Any) -> Callable[..., Any]:
    """Each kind of parser of each package gets three contexts with every macro in them, also if it has no files."""
    made = cache(partial(usual, **options))
    return lambda *args, **kwargs: made()(*args, **kwargs)


def edges_on_demand() -> AbstractContextManager[None]:
    """For a parse alone, in which dbt maps each node's parents and children three times, and seldom looks."""

    def late(usual: Any, nodes: list[Any]) -> tuple[_Late, _Late]:
        made = cache(partial(usual, nodes))
        return _Late(lambda: made()[0]), _Late(lambda: made()[1])

    return declared.NODE_EDGES.applied(lambda usual: partial(late, usual))


class _Late(UserDict[str, Any]):
    def __init__(self, make: Callable[[], dict[str, Any]]) -> None:
        self._make = make

    @cached_property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        return self._make()


def _keeping_tree(usual: Any, trees: dict[str, Any], string: Any) -> Any:
    tree = trees[str(string)] = usual(string)
    return tree


def _reusing_trees(environment: Any, trees: dict[str, Any]) -> Callable[..., Any]:
    """dbt parses each macro for its name, and then again, in a new environment, for what it calls."""

    def parsing(*args: Any, **options: Any) -> Any:
        return SimpleNamespace(parse=lambda text: trees.pop(text, None) or environment(*args, **options).parse(text))

    return parsing


def _fill_event(usual: Any, fields: dict[str, Any], message: Any) -> Any:
    """Every event has the same header, which needs none of protobuf's general conversion."""
    if fields.keys() == {"info"}:
        try:
            header = dict(fields["info"])
            moment = datetime.fromisoformat(header.pop("ts"))
            message.info.CopyFrom(type(message.info)(**header))
            message.info.ts.FromDatetime(moment)
            return message
        except (AttributeError, KeyError, TypeError, ValueError):
            message.Clear()
    return usual(fields, message)
