"""Spares the code generation of mashumaro, which dbt's classes are built on. It is imported before dbt is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from types import CodeType
from typing import Any, Optional

from dbt_dex.engine.patches import declared


@contextmanager
def while_importing() -> Iterator[None]:
    """A quarter of the time that dbt takes to import."""
    with declared.RUN_GENERATED.applied(lambda _: _run_generated):
        # The classes that describe JSON schemas are not used at all while ours are kept.
        with declared.LAZY_SERIALIZERS.applied(lambda _: True):
            import_module("mashumaro.jsonschema")
        yield


def _run_generated(builder: Any) -> None:
    exec(_compiled(builder.lines.as_text()), builder.globals, vars(builder))


@cache
def _compiled(source: str) -> CodeType:
    """Hundreds of classes get the same few stubs."""
    return compile(source, "<string>", "exec")


def plain_defaults(usual: Callable[[Any, Any, Any], Any]) -> Callable[[Any, Any, Any], Any]:
    """mashumaro makes a class to serialize each field's default, though most are their own JSON."""

    def default(kind: Any, value: Any, config: Any) -> Any:
        plain = type(value) in (bool, int, str) and kind in (type(value), Optional[type(value)])  # noqa: UP045
        return value if value is None or plain else usual(kind, value, config)

    return default
