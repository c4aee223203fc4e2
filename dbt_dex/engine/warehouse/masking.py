"""Masks secrets and row values in a warehouse's error as it is raised, before dbt logs, prints or stores it."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from dbt_dex.engine.patches import declared
from dbt_dex.privacy import MASK, without_unsaid_names


def mask_errors(adapter: Any, thread: threading.local, redact: Callable[[str, str | None], str]) -> None:
    @contextmanager
    def masking(sql: str | None) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if getattr(thread, "silent", False):
                _rewrite(error, lambda _: MASK)
                raise
            if sql is not None:  # Only here is the whole statement known.
                said = f"{sql} {_names_in_project(adapter)}"
                _rewrite(error, lambda text: without_unsaid_names(text, said))
            # Our own queries are masked further by their callers, which know whether rows were read.
            if not getattr(thread, "own", False):
                _rewrite(error, lambda text: redact(text, sql))
            raise

    @contextmanager
    def handling(handler: Callable[..., Any], sql: str, *args: Any, **kwargs: Any) -> Iterator[None]:
        # An adapter logs the driver's error, and then raises one of its own.
        with masking(str(sql)), handler(sql, *args, **kwargs), masking(str(sql)):
            yield

    def masked(code_in: Callable[..., str | None], method: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            with masking(code_in(*args, *kwargs.values())):
                return method(*args, **kwargs)

        return call

    declared.ERROR_HANDLER.install(lambda handler: partial(handling, handler), adapter.connections)
    # A driver that streams fails while the rows are fetched, which is outside the handler.
    declared.EXECUTE.install(partial(masked, lambda sql, *_: str(sql)), adapter.connections)
    declared.OPEN.install(partial(masked, lambda *_: None), adapter.connections)
    declared.PYTHON_JOB.install(partial(masked, lambda *given: str(given)), adapter)


@contextmanager
def silenced(thread: threading.local) -> Iterator[None]:
    """For a query whose error could give personal data as a name, which no wording tells apart."""
    thread.silent = True
    try:
        yield
    finally:
        thread.silent = False


def _names_in_project(adapter: Any) -> str:
    """A view that binds late can miss one of these, though the statement names only the view."""
    manifest = adapter.get_macro_resolver()
    nodes = (node for kind in ("nodes", "sources") for node in getattr(manifest, kind, {}).values())
    return " ".join(getattr(node, "relation_name", None) or "" for node in nodes)


def _rewrite(error: BaseException | None, redact: Callable[[str], str]) -> None:
    """In place, since adapters decide by an error's class whether to retry. Tracebacks print its causes too."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        error.args = tuple(redact(part) if isinstance(part, str) else part for part in error.args)
        for name in ("msg", "message"):
            if isinstance(text := getattr(error, name, None), str):
                with suppress(AttributeError):
                    setattr(error, name, redact(text))
        error = error.__cause__ or error.__context__
