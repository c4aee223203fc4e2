"""After an edit to a macro, dbt parses its callers again, and all that is below them. The callers are enough,
unless one of them is now another thing to `ref`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from dbt_dex.engine.patches import declared


class ReadersAreOutdated(Exception):
    """The project must be parsed whole."""


class MacroCallers:
    """For one parse."""

    def __init__(self) -> None:
        self._as_they_were: dict[str, object] = {}

    def sparing_their_readers(self) -> AbstractContextManager[None]:
        def replace(schedule: Callable[..., None]) -> Callable[..., None]:
            def schedule_callers(parsing: Any, unique_ids: list[str]) -> None:
                nodes = parsing.saved_manifest.nodes
                self._as_they_were |= {key: _to_readers(nodes[key]) for key in unique_ids if _is_model(nodes.get(key))}
                with declared.PARSE_READERS.applied(lambda usual: partial(self._schedule, usual, parsing), parsing):
                    schedule(parsing, unique_ids)

            return schedule_callers

        return declared.PARSE_MACRO_CALLERS.applied(replace)

    def check(self, manifest: Any) -> None:
        if any(_to_readers(manifest.nodes.get(key)) != was for key, was in self._as_they_were.items()):
            raise ReadersAreOutdated

    def _schedule(self, schedule_readers: Callable[[str], None], parsing: Any, unique_id: str) -> None:
        saved = parsing.saved_manifest
        if unique_id not in self._as_they_were:
            return schedule_readers(unique_id)
        # A semantic model, for one, keeps more of its model than the id.
        others = [key for key in saved.child_map.get(unique_id, ()) if not key.startswith(("model.", "test."))]
        parsing.schedule_nodes_for_parsing(others)
        return None


def _is_model(node: Any) -> bool:
    return bool(node) and node.resource_type == "model"


def _to_readers(node: Any) -> object:
    """All that dbt looks at when it resolves a `ref` to it."""
    return node and (node.config.enabled, node.access, node.config.access, node.group, node.config.group, node.version)
