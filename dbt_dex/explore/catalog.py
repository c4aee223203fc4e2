"""The tables that can be explored, in the project or not, and their profiles, made when first needed and cached."""

import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from dbt_dex.base.errors import DexError, QueryError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.nodes import Column, Node, Relation
from dbt_dex.engine.project import Project
from dbt_dex.engine.warehouse.listing import stored_relations
from dbt_dex.files import state
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.declared import keys_of
from dbt_dex.rows.profiles import Profiler, showing_values, withhold
from dbt_dex.rows.screening import Screen
from dbt_dex.rows.stale_tables import named_personal_data
from dbt_dex.sql.tokens import tokenize
from dbt_dex.sql.type_families import may_hold_words

REMOTE_SECONDS = 3600
CLEAR = "If it is neither personal nor secret, a person can list it under `pii_overrides` in .dex/config.yml."


@dataclass(frozen=True)
class ExploredTable:
    name: str
    """The project's name for it, or else `schema.table`."""
    sql: str
    relation: Relation | None
    node: Node | None = None

    @property
    def short_name(self) -> str:
        return self.node.bare_name if self.node else self.name.rpartition(".")[2]


class Catalog:
    def __init__(self, project: Project, *, refresh: bool = False) -> None:
        self.project, self.database, self._refresh = project, project.database, refresh
        self.origins = Origins(project, stored=True)
        self.screen = Screen(self.origins)
        self._started = time.time()
        self._left_behind = cache(partial(named_personal_data, project))
        self._profiler = Profiler(project.database)
        if reason := self.database.why_unreachable():
            raise DexError(f"{reason[0].upper()}{reason[1:]}.", "`dbt-dex doctor` checks the connection.")

    @cached_property
    def declared(self) -> list[ExploredTable]:
        nodes = [node for node in self.project.nodes.values() if node.has_columns and node.relation_name]
        return [ExploredTable(node.name, node.relation_name, node.relation, node) for node in nodes]

    @cached_property
    def stored(self) -> list[ExploredTable]:
        """All that the warehouse holds in the target's database and the sources' schemas.

        What is read most comes first, then the rest of the project.
        """
        found = stored_relations(self.database, {table.relation.namespace for table in self.declared if table.relation})
        ours = {
            table.relation: table
            for table in sorted(self.declared, key=lambda table: bool(table.node and table.node.kind != "source"))
        }
        tables = [ours.get(place) or ExploredTable(self._as_stored(sql), sql, place) for place, sql in found.items()]
        tables += [table for table in self.declared if not table.relation]
        return sorted(tables, key=lambda table: (-self.readers(table), not table.node, table.name))

    def _as_stored(self, sql: str) -> str:
        """`schema.table` in the warehouse's own letter case."""
        tokens = tokenize(sql, self.database.warehouse.dialect)
        return ".".join([token.text for token in tokens if token.key != "."][-2:])

    def readers(self, table: ExploredTable) -> int:
        return sum(child.kind == "model" for child in self.project.children(table.node)) if table.node else 0

    def searches(self) -> Iterator[list[ExploredTable]]:
        """The project's tables first, since listing the warehouse's takes queries."""
        yield self.declared
        yield self.stored

    def find(self, name: str) -> ExploredTable:
        """A node by any of its names, or else a table by the end of its name in the warehouse."""
        node = self.project.node(name) if self.project.names.find(name) else None
        if node and node.relation_name:
            return ExploredTable(node.name, node.relation_name, node.relation, node)
        for tables in self.searches():
            exact = [table for table in tables if table.name.lower() == name.lower()]
            matches = exact or [
                table
                for table in tables
                if f".{table.relation}".endswith(f".{name.lower()}") or table.short_name.lower() == name.lower()
            ]
            if len({table.relation for table in matches}) > 1:
                raise DexError(
                    f"`{name}` could be {' or '.join(table.name for table in matches)}.", "Give one of these."
                )
            if matches:
                return matches[0]
        known = [known for table in (*self.declared, *self.stored) for known in (table.name, table.short_name)]
        raise DexError(f"There is no table `{name}`.", did_you_mean(name, known) or "`dbt-dex explore map` lists them.")

    def columns(self, table: ExploredTable) -> tuple[Column, ...]:
        if table.node and (origin := self.project.bind(table.node).named_by):
            message = (
                f"The columns of `{table.name}` may be named after the values of `{origin}`, which is personal data."
            )
            raise QueryError(message, CLEAR)
        columns = self.database.columns_of(table.sql)
        if columns is None:
            raise QueryError(
                f"`{table.name}` cannot be read from the warehouse, as {table.sql}.", "Build or load it first."
            )
        return columns

    def is_personal(self, table: ExploredTable, column: Column) -> bool:
        if node := table.node or (table.relation and self.project.moved_from.get(table.relation)):
            return self.origins.is_personal(node, column.name)
        if self.project.session.config.clears(table.short_name, column.name):
            return False
        if self.project.session.config.is_personal(column.name, table.short_name, data_type=column.type):
            return True
        if test := self._stored_failures.get(table.relation):
            about = test.tested_column
            return column.name.lower() != "n_records" and any(
                self.origins.is_personal(parent, each.name)
                for parent in self.project.parents(test)
                for each in self.project.columns(parent) or ()
                if not about or each.name.lower() == about.lower()
            )
        return may_hold_words(column.type) and self._left_behind(table.short_name)

    @cached_property
    def _stored_failures(self) -> dict[Relation | None, Node]:
        tests = (node for node in self.project.nodes.values() if node.kind == "test")
        return {Relation.of(*test.place): test for test in tests}

    def personal(self, table: ExploredTable) -> list[str]:
        return [column.name for column in self.columns(table) if self.is_personal(table, column)]

    def queries(self, tables: Sequence[ExploredTable]) -> list[str]:
        """What profiling these would scan, for pricing. Nothing, for those in the cache."""
        found = []
        for table in tables:
            with suppress(QueryError):
                if not self.cached(table):
                    columns, personal = self.columns(table), self.personal(table)
                    shown = self.to_screen(table, {column.name for column in columns} - set(personal))
                    found += [self._profiler.scan_sql(table.sql, columns, personal)]
                    found += self.screen.queries(table.sql, shown, table.node)
        return found

    def to_screen(self, table: ExploredTable, names: Collection[str]) -> list[Column]:
        clears = self.project.session.config.clears
        return [each for each in self.columns(table) if each.name in names and not clears(table.short_name, each.name)]

    def profile(self, table: ExploredTable) -> dict[str, Any]:
        if found := self.cached(table):
            return found
        keys = keys_of(self.project, table.node) if table.node else []
        measured = self._profiler.measure(table.sql, self.columns(table), self.personal(table), keys)
        shown = self.to_screen(table, showing_values(measured))
        withhold(measured, self.screen.suspects(table.sql, shown, table.node))
        profile = {
            "name": table.name,
            "relation": str(table.relation or table.name),
            "profiled_at": state.now(),
            **measured,
        }
        record = {"stamp": self._stamp(table), "at": time.time(), "profile": profile}
        state.save_cache(self.project.root, self._file(table), record, default=str)
        return profile

    def cached(self, table: ExploredTable) -> dict[str, Any] | None:
        if saved := state.load_cache(self.project.root, self._file(table)):
            recent = (
                saved["at"] > self._started
                if self._refresh
                else (self._files and table.relation not in self.project.only_read)
                or time.time() - saved["at"] < REMOTE_SECONDS
            )
            if recent and saved["stamp"] == self._stamp(table):
                return dict(saved["profile"])
        return None

    def _file(self, table: ExploredTable) -> str:
        name = sha256(f"{self.project.target} {self.database.type} {table.sql}".encode()).hexdigest()[:20]
        return f"profiles/{name}.2.json"

    def _stamp(self, table: ExploredTable) -> str:
        """Changes with the table's columns, with what is personal, and with anything that may have changed its rows."""
        runs = self.project.root / ".dex" / "runs"
        watched = [(file.stat().st_mtime_ns, file.stat().st_size) for file in self._files or [runs] if file.exists()]
        keys = [key.columns for key in keys_of(self.project, table.node)] if table.node else []
        cleared = self.project.session.config.pii_overrides
        in_a_file = None if table.relation else self._started
        return sha256(
            repr([self.columns(table), self.personal(table), keys, watched, in_a_file, cleared]).encode()
        ).hexdigest()

    @cached_property
    def _files(self) -> list[Path]:
        return self.database.warehouse.files(self.database.profile)
