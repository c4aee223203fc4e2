"""dbt 2's own manifest, which says where it will build and with what code."""

import copy
import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from dbt_dex.base.errors import DexError
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Macro, Node, Place
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.moving import move, name_at

Entry = dict[str, Any]
_COLLECTIONS = ("nodes", "sources", "unit_tests", "functions")
_NO_RELATION = ("test", "unit_test", "operation", "analysis")


class Manifest:
    def __init__(self, written: dict[str, Any], project: Project) -> None:
        self._written, self._project = written, project
        self.entries: dict[str, Entry] = {k: v for name in _COLLECTIONS for k, v in (written.get(name) or {}).items()}

    @cached_property
    def macros(self) -> dict[str, Macro]:
        return {
            key: Macro(each["name"], each["package_name"], each["original_file_path"], each["macro_sql"], [])
            for key, each in self._written["macros"].items()
        }

    def place(self, key: str) -> Place:
        entry = self.entries[key]
        name = entry.get("identifier" if entry["resource_type"] == "source" else "alias") or entry["name"]
        return Place(entry.get("database") or None, entry["schema"], name)

    def known(self, key: str) -> Node | None:
        """The node as dbt 1 has it. The two may end a generic test's id with different hashes."""
        if key in self._project.nodes or not key.startswith("test.") or key not in self.entries:
            return self._project.nodes.get(key)
        return self._tests_by_name.get((self.entries[key]["package_name"], self.entries[key]["name"]))

    def node(self, key: str) -> Node | None:
        """For a result. Of one that only dbt 2 has, it knows no more than the name and the file."""
        if (known := self.known(key)) or key not in self.entries:
            return known
        names = ("unique_id", "resource_type", "package_name", "name", "original_file_path", "fqn")
        return Node(SimpleNamespace(**{name: self.entries[key][name] for name in names}, config=None))

    def adopt(self, selected: Iterable[str]) -> None:
        """Give the project's nodes the relations that they have for dbt 2, so that the guards judge those."""
        for key in sorted(selected):
            if not self.known(key) and self.entries[key]["resource_type"] not in _NO_RELATION:
                fix = "Leave it out, or write it so that both enable it."
                raise DexError(f"dbt 2 selects `{key}`, which dbt 1 does not see, so it cannot be guarded.", fix)
        for key in self.entries:
            if (node := self.known(key)) and node.relation and _bare(node.place) != _bare(self.place(key)):
                place = self.place(key)
                move(self._project, node, place._replace(database=node.place.database and place.database))

    def compiled_for(self, selected: Iterable[str]) -> list[str]:
        """These, and the others whose code dbt 2 renders for them."""

        def rendered_with(key: str) -> list[str]:
            entry = self.entries[key]
            parents = [each for each in (entry.get("depends_on") or {}).get("nodes") or () if each in self.entries]
            tested = entry["resource_type"] == "unit_test"
            return [each for each in parents if tested or self.config(each).get("materialized") == "ephemeral"]

        return sorted(reachable(selected, rendered_with))

    def config(self, key: str) -> dict[str, Any]:
        return self.entries[key].get("config") or {}

    def write_state(self, folder: Path, places: Mapping[str, Place]) -> None:
        """A manifest to defer to, in which only these nodes are elsewhere."""
        nodes = copy.copy(self._written["nodes"])
        for key, place in places.items():
            name = name_at(self._project, self._project.nodes[key], place)
            where = {"database": place.database, "schema": place.schema, "alias": place.name, "relation_name": name}
            nodes[key] = nodes[key] | where
        (folder / "manifest.json").write_text(json.dumps(self._written | {"nodes": nodes}), encoding="utf-8")

    @cached_property
    def _tests_by_name(self) -> dict[tuple[str, str], Node]:
        unmatched = (node for node in self._project.nodes.values() if node.id not in self.entries)
        return {(node.package, node.name): node for node in unmatched if node.kind == "test"}


def _bare(place: Place) -> tuple[str, ...]:
    return tuple(part or "" for part in place)
