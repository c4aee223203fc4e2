"""Finds raw tables, declares them as sources, and turns names of tables into `ref()` and `source()`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from dbt_dex.author.naming import file_name
from dbt_dex.author.workbench import Entry, Workbench, call, call_for
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.nodes import Column, Node, Relation
from dbt_dex.engine.warehouse.listing import ListedTable, Listing
from dbt_dex.sql.tables import JINJA, TableName, as_plain_text, tables_named, with_tables_replaced

_SOURCE_CALL = re.compile(r"""\bsource\(\s*(['"])(.+?)\1\s*,\s*(['"])(.+?)\3\s*\)""")


@dataclass(frozen=True)
class Readable:
    """Something that a model can select from."""

    call: str
    name: str
    """What its table is called in the warehouse."""
    node: Node | None = None
    table: ListedTable | None = None
    source: str = ""

    @classmethod
    def of(cls, node: Node) -> "Readable":
        return cls(call_for(node), node.place.name, node, source=node.source_name or "seeds")

    @property
    def jinja(self) -> str:
        return f"{{{{ {self.call} }}}}"


class Sources:
    def __init__(self, bench: Workbench) -> None:
        self._bench, self._project = bench, bench.project
        self.listing = Listing(bench.database)
        self.declared: list[str] = []
        self._new: dict[Relation, Readable] = {}
        self._groups = {
            source.relation.namespace: (source.source_name, source.path)
            for source in bench.conventions.sources
            if source.relation
        }
        self._built = {n.relation: n for n in self._project.nodes.values() if n.has_columns and n.kind != "source"}

    def find(self, parts: tuple[str, ...], *, models: bool = False, but: str = "", home: str = "") -> Readable:
        """What `table`, `schema.table` or `database.schema.table` means. A raw table is declared if it is not yet.

        With `models`, a bare name may be a model's, but for the one being written. A match in the `home` schema wins.
        """
        name, parts = ".".join(parts), tuple(part.lower() for part in parts)
        nodes = [source for source in self._project.sources if _is_at(source.relation, parts)]
        nodes = nodes or [source for source in self._project.sources if source.name.lower() == name.lower()]
        built = [n for n in self._built_nodes(parts) if n.bare_name != but and (models or n.kind == "seed")]
        nodes += [node for node in built if all(node.relation != source.relation for source in nodes)]
        tables = self._undeclared(parts) if not nodes or len(parts) == 1 else []
        tables = [table for table in tables if not (built and table.relation.namespace in self._production)]
        places: dict[str, Node | ListedTable] = {str(table): table for table in tables}
        places |= {f"{node.place.schema}.{node.place.name}": node for node in nodes}
        at_home = [key for key in places if key.lower().startswith(f"{home}.")]
        if len(places) > 1 and not at_home:
            raise DexError(f"`{name}` could be {' or '.join(sorted(places))}.", "Write its schema before it.")
        if not places:
            known = [".".join((t.schema, t.name)[-len(parts) :]) for t in self.listing.tables()]
            if node := next(iter(self._built_nodes(parts)), None):
                raise DexError(f"`{name}` is the {node.label}, not a raw table.")
            hint = did_you_mean(name, known) or "Load it first; in another database, write database.schema.table."
            raise DexError(f"There is no table `{name}` in the warehouse.", hint)
        found = places[next(iter(at_home or places))]
        return self.declare(found) if isinstance(found, ListedTable) else Readable.of(found)

    @cached_property
    def _production(self) -> set[Relation]:
        """The schemas in which a table with a node's name is taken to be that node."""
        project = self._project
        return {place for target in project.production_targets() for place in project.namespaces_under(target)}

    def has(self, name: str) -> bool:
        """Whether the warehouse has a table of this name that the project does not build."""
        return any(table.relation not in self._built for table in self._tables((name,)))

    def columns(self, readable: Readable) -> tuple[Column, ...]:
        if readable.table:
            return Listing(self._bench.database, readable.table.database).columns(readable.table)
        assert readable.node
        if columns := self._project.columns(readable.node):
            return columns
        binding = self._project.bind(readable.node)
        reason = binding.problem.message if binding.problem else binding.unchecked
        raise DexError(f"The columns of the {readable.node.label} are unknown: {reason}.")

    def declare(self, table: ListedTable, source: str | None = None, name: str | None = None) -> Readable:
        known = (node for node in self._project.sources if node.relation == table.relation and not source)
        if node := next(known, None):
            return Readable.of(node)
        if table.relation in self._new and not source:
            return self._new[table.relation]
        bench, name = self._bench, name or self._plain(table.name)
        groups = dict(self._groups.values())
        source = source or self._groups.get(table.relation.namespace, ("",))[0] or self._name_for(table, set(groups))
        path = groups.get(source) or bench.conventions.sources_path(source)
        item: Entry = {"name": name}
        if table.name not in (name, bench.warehouse.folded(name)):
            item["identifier"] = as_plain_text(table.name)
        if self._needs_quotes(table.name):
            item["quoting"] = {"identifier": True}
        if (at := bench.position(path, "sources", source)) is not None:
            bench.add(path, ["sources", at, "tables"], item)
        else:
            group: Entry = {"name": source}
            group |= {"database": as_plain_text(table.database or "")} if table.database != self.listing.name else {}
            group |= {"schema": as_plain_text(table.schema)}
            group |= {"quoting": {"schema": True}} if self._needs_quotes(table.schema) else {}
            bench.add(path, ["sources"], group | {"tables": [item]})
        self._groups.setdefault(table.relation.namespace, (source, path))
        self.declared.append(f"{source}.{name}")
        self._new[table.relation] = Readable(call("source", source, name), table.name, table=table, source=source)
        return self._new[table.relation]

    def declare_called(self, sql: str) -> None:
        """Declare the tables that SQL already reads through `source()`."""
        code = " ".join(piece for piece in JINJA.findall(sql) if not piece.startswith("{#"))
        for _, source, _, name in _SOURCE_CALL.findall(code):
            if f"{source}.{name}" in (*self.declared, *(node.name for node in self._project.sources)):
                continue
            place = next((place for place, group in self._groups.items() if group[0] == source), None)
            tables = self._tables((str(place.schema), name.lower()) if place else (source.lower(), name.lower()))
            tables = tables if place else tables or self._undeclared((name.lower(),))
            if len(tables) != 1:
                known = (table.name for table in self.listing.tables(place.schema if place else None))
                cause = f"could be {' or '.join(map(str, tables))}" if tables else "is not in the warehouse"
                hint = did_you_mean(name, known) or "Write it as schema.table, and it will be declared."
                raise DexError(f"The table of {call('source', source, name)} {cause}.", hint)
            self.declare(tables[0], source, name)

    def link(
        self,
        sql: str,
        *,
        model: str,
        jinja: bool = True,
        home: str = "",
        known: Mapping[tuple[str, ...], Readable] | None = None,
    ) -> str:
        """The SQL with each hard-coded table name replaced by `ref()` or `source()`."""
        found: dict[TableName, str] = {}
        for table in tables_named(sql, self._bench.dialect, jinja=jinja):
            if table.parts[-2:-1] not in (("information_schema",), ("pg_catalog",)):
                readable = (known or {}).get(table.parts[-2:])
                readable = readable or self.find(table.parts, models=True, but=model, home=home)
                found[table] = readable.jinja
        return with_tables_replaced(sql, found, self._bench.dialect, jinja=jinja)

    def _built_nodes(self, parts: tuple[str, ...]) -> list[Node]:
        by_name = self._bench.existing(parts[0]) if len(parts) == 1 else None
        return [by_name] if by_name else [node for place, node in self._built.items() if _is_at(place, parts)]

    def _tables(self, parts: tuple[str, ...]) -> list[ListedTable]:
        other = len(parts) > 2 and parts[0] != (self.listing.name or "").lower()
        listing = Listing(self._bench.database, parts[0]) if other else self.listing
        return [t for t in listing.tables(parts[-2] if len(parts) > 1 else None) if t.name.lower() == parts[-1]]

    def _undeclared(self, parts: tuple[str, ...]) -> list[ListedTable]:
        taken = {*self._built, *(source.relation for source in self._project.sources)}
        found = [table for table in self._tables(parts) if table.relation not in taken]
        # dlt keeps copies of tables in a schema beside theirs.
        return [table for table in found if all(table.schema != f"{other.schema}_staging" for other in found)]

    def _name_for(self, table: ListedTable, taken: set[str]) -> str:
        layers, schema = self._bench.conventions.layers, file_name(table.schema)
        layer = layers.declaring_sources if layers else None
        names = [layer, f"{layer}_{schema}"] if layer else [schema]
        names += [
            f"{file_name(table.database or 'raw')}_{schema}",
            *(f"{schema}_{n}" for n in range(2, len(taken) + 3)),
        ]
        return next(name for name in names if name not in taken)

    def _plain(self, name: str) -> str:
        return name.lower() if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name) else file_name(name)

    def _needs_quotes(self, name: str) -> bool:
        return self._bench.warehouse.folds_upper and self._bench.identifier(name) != name.lower()


def _is_at(relation: Relation | None, parts: tuple[str, ...]) -> bool:
    return bool(relation and (relation.database, relation.schema, relation.name)[-len(parts) :] == parts)
