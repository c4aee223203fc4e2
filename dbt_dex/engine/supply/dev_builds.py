"""What `build --changed` left in dev: from which code, and how each table and its inputs stood then."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from typing import Any

from dbt_dex.base.errors import DexError, QueryError
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.files import state
from dbt_dex.sql.clocks import with_clock_marked
from dbt_dex.sql.tables import tables_named

Reads = Mapping[str, Node]
"""Relations by their names in SQL."""
_SHAPE = {"nodes": {str: {"code": str, "stamps": {str: str}, "base": (str, None), "moves": ([str], None)}}}
_READS_FILES = re.compile(r"(?i)\b(read_\w+|\w+_scan|query|query_table|dblink|glob)\s*\(|\b(from|join)\s+'")


class DevBuilds:
    def __init__(self, project: Project) -> None:
        self._project, self._codes = project, dict[str, str | None]()
        place = sha256(f"{project.profile_name} {project.target}".encode()).hexdigest()[:16]
        self._file = project.root / ".dex" / "cache" / f"dev-{place}.json"
        self.stamps = Stamps(project.database)

    @cached_property
    def entries(self) -> dict[str, dict[str, Any]]:
        with suppress(OSError, DexError):  # What is not known to be current is built again.
            return dict(state.load(self._file, _SHAPE)["nodes"])
        return {}

    def has_code_of(self, node: Node) -> bool:
        return bool(node.id in self.entries and self.entries[node.id]["code"] == self.code_of(node))

    def is_as_left(self, node: Node, reads: Reads) -> bool:
        known: dict[str, str] = self.entries[node.id]["stamps"]
        relations = {node.relation_name: node, **reads}
        return known.keys() == relations.keys() and self.stamps.of(relations) == known

    def code_of(self, node: Node) -> str | None:
        """A digest of all the code that makes its rows; `None` if the same code and inputs may give other rows."""
        if node.id not in self._codes:
            project = self._project

            def inlined(each: Node) -> list[Node]:
                return [parent for parent in project.parents(each) if parent.materialized in ("view", "ephemeral")]

            parts = [self._own_code(each) for each in sorted(reachable([node], inlined), key=lambda each: each.id)]
            self._codes[node.id] = (
                None if None in parts else sha256(repr([parts, self._machinery]).encode()).hexdigest()
            )
        return self._codes[node.id]

    def save(self, changes: Mapping[str, dict[str, Any] | None]) -> None:
        with suppress(OSError, DexError), state.lock(self._project.root, "built"):
            vars(self).pop("entries", None)
            kept = {key: entry for key, entry in (self.entries | dict(changes)).items() if entry}
            state.state_dir(self._project.root, "cache")
            state.save(self._file, {"nodes": kept})

    def _own_code(self, node: Node) -> object:
        project = self._project
        hooks = [project.macro_calls.with_own_macros(" ".join(node.hooks)), project.vars, project.cli_vars]
        settings = [node.config, node.declared_columns, node.constraints, node.hooks and hooks]
        if node.kind == "seed":
            return [sha256(project.seed_file(node).read_bytes()).hexdigest(), settings]
        sql = project.bind(node).sql if node.kind == "model" else None
        return [sql, settings] if sql and is_repeatable(project, node, sql) else None

    @cached_property
    def _machinery(self) -> list[str]:
        """The project's materializations, its overrides of dbt's own macros, and what starts a run."""
        calls = self._project.macro_calls
        theirs = {key.rpartition(".")[2].rpartition("__")[2] for key in calls.built_in}
        names = {key: key.rpartition(".")[2].rpartition("__")[2] for key in sorted(calls.own)}
        ours = (
            key for key, name in names.items() if name in theirs or name.startswith(("materialization_", "get_incr"))
        )
        return [calls.with_own_macros(calls.code[key]) for key in ours] + sorted(self._project.opening_hooks)


def is_repeatable(project: Project, node: Node, sql: str) -> bool:
    """Whether its rows follow from its parents' alone: it reads no clock, no file and no other table."""
    dialect = project.database.warehouse.dialect
    if _READS_FILES.search(sql) or with_clock_marked(sql, node.code, dialect, False) != sql:
        return False
    parents = project.parents(node)
    known = {project.name_in_sql(parent) for parent in parents if parent.has_columns}
    return all(parent.kind != "function" for parent in parents) and all(
        table.parts in known for table in tables_named(sql, dialect, jinja=False)
    )


class Stamps:
    """For each relation, a text that changes whenever its rows do. Each is taken once."""

    def __init__(self, database: DbtDatabase) -> None:
        self._database, self.taken = database, dict[str, str | None]()

    def of(self, relations: Reads) -> dict[str, str] | None:
        """`None` if the warehouse cannot tell for one of them."""
        self.take(relations)
        stamps = {name: self.taken[name] for name in relations}
        # Only a model's view is known to read nothing but its parents.
        views = (relations[name] for name, stamp in stamps.items() if stamp and stamp.startswith("view"))
        if None in stamps.values() or any(node.materialized != "view" for node in views):
            return None
        return {name: str(stamp) for name, stamp in stamps.items()}

    def take(self, names: Iterable[str]) -> None:
        database, found = self._database, dict[str, str]()
        if wanted := [name for name in names if name not in self.taken]:
            with suppress(QueryError):
                found = database.warehouse.stamps(database, wanted)
        self.taken |= {name: found.get(name) for name in wanted}
