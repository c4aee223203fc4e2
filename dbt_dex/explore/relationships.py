"""Finds which tables join to which, from `relationships` tests and column names, and checks that on the rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.explore.catalog import Catalog, ExploredTable
from dbt_dex.files.dbt_package import rows_by_key_sql
from dbt_dex.rows.declared import entities_of, key_names, keys_of, tests_of
from dbt_dex.sql.type_families import family


@dataclass(frozen=True)
class Link:
    child: ExploredTable
    column: str
    parent: ExploredTable
    key: str
    evidence: str

    def described(self) -> dict[str, Any]:
        return {
            "from": self.child.name,
            "column": self.column,
            "to": self.parent.name,
            "key": self.key,
            "evidence": self.evidence,
        }


def links(
    catalog: Catalog, tables: Sequence[ExploredTable], inferring: Sequence[ExploredTable] | None = None
) -> list[Link]:
    """Names are compared among the tables given as `inferring`, or else among all."""
    compared = tables if inferring is None else inferring
    catalog.database.on_threads(catalog.database.columns_of, [table.sql for table in compared])
    readable = [table for table in compared if catalog.database.columns_of(table.sql)]
    found: dict[tuple[str, str], Link] = {}
    for link in (*_declared(catalog, tables), *_inferred(catalog, readable)):
        found.setdefault((link.child.name, link.column.lower()), link)
    return sorted(found.values(), key=lambda link: (link.child.name, link.column))


def verifying_sql(database: DbtDatabase, link: Link) -> str:
    quote = database.quote
    by_key = rows_by_key_sql(link.child.sql, link.parent.sql, {quote(link.column): quote(link.key)})
    return (
        "select sum(model_rows), sum(case when other_rows = 0 then model_rows"
        " else 0 end), max(model_rows), max(other_rows)"
        f" from ({by_key}) as by_key where null_key = 0"
    )


def verify(database: DbtDatabase, link: Link) -> dict[str, Any]:
    keyed, orphans, most_children, most_parents = (int(n or 0) for n in database.scan(verifying_sql(database, link))[0])
    cardinality = f"{'many' if most_children > 1 else 'one'}_to_{'many' if most_parents > 1 else 'one'}"
    status = "not_applicable" if not keyed else "contradicted" if orphans or most_parents > 1 else "satisfied"
    return {"status": status, "cardinality": cardinality, "keyed_rows": keyed, "orphans": orphans}


def mermaid(tables: Sequence[dict[str, Any]], relationships: Sequence[dict[str, Any]]) -> str:
    def word(text: str) -> str:
        return re.sub(r"^(?=\d)", "_", re.sub(r"\W+", "_", text, flags=re.ASCII).strip("_")) or "_"

    ids = {table["name"]: f"t{at}" for at, table in enumerate(tables)}
    lines = ["erDiagram"]
    for table in tables:
        foreign = {link["column"] for link in relationships if link["from"] == table["name"]}
        referenced = {link["key"] for link in relationships if link["to"] == table["name"]}
        lines.append(f'    {ids[table["name"]]}["{re.sub(r"[^A-Za-z0-9_. -]", "_", table["name"])}"] {{')
        for column in table["columns"]:
            name = column["name"]
            marks = [mark for mark, names in (("PK", table.get("grain") or ()), ("FK", foreign)) if name in names]
            if marks or name in referenced:
                lines.append(
                    f"        {word(column['type'].partition('(')[0])} {word(name)} {', '.join(marks)}".rstrip()
                )
        lines.append("    }")
    for link in relationships:
        line = "--" if link["evidence"] == "declared" or link.get("status") == "satisfied" else ".."
        lines.append(f'    {ids[link["from"]]} }}o{line}|| {ids[link["to"]]} : "{word(link["column"])}"')
    return "\n".join(lines)


def _declared(catalog: Catalog, tables: Sequence[ExploredTable]) -> Iterator[Link]:
    by_node = {table.node.id: table for table in tables if table.node}
    for table in tables:
        for name, arguments, test in tests_of(catalog.project, table.node) if table.node else ():
            others = [by_node[key] for key in test.parents if key in by_node and by_node[key] is not table]
            parent = others[0] if others else table if len(test.parents) == 1 else None
            if name == "relationships" and parent:
                column, key = (
                    _spelled(catalog, table, arguments["column_name"]),
                    _spelled(catalog, parent, arguments["field"]),
                )
                yield from [Link(table, column, parent, key, "declared")] if column and key else ()


def _spelled(catalog: Catalog, table: ExploredTable, name: str) -> str | None:
    columns = catalog.database.columns_of(table.sql) or ()
    return next((column.name for column in columns if column.name.lower() == name.strip('"`').lower()), None)


def _inferred(catalog: Catalog, tables: Sequence[ExploredTable]) -> Iterator[Link]:
    """`customer_id` points at the nearest table of customers: one in the same folder or schema, then the same layer."""
    owners: dict[str, list[tuple[ExploredTable, str]]] = {}
    for table in tables:
        declared = (
            [key.columns[0] for key in keys_of(catalog.project, table.node) if len(key.columns) == 1]
            if table.node
            else []
        )
        spelled = (_spelled(catalog, table, name) for name in (*key_names(table.short_name), "id", *declared))
        key, entities = next(filter(None, spelled), None), entities_of(table.short_name)
        for name in {*entities, *(entity.rpartition("_")[2] for entity in entities)} if key else ():
            owners.setdefault(name, []).append((table, key or ""))
    for table in tables:
        kinds = {column.name: family(column.type) for column in catalog.columns(table)}
        for column, kind in kinds.items():
            entity = re.sub(r"_(id|key)$", "", column.lower())
            candidates = [
                (parent, key)
                for parent, key in owners.get(entity, ())
                if any(each.name == key and family(each.type) == kind for each in catalog.columns(parent))
            ]
            if candidates and all(parent is not table for parent, _ in candidates):
                parent, key = max(candidates, key=lambda pair: _closeness(table, pair[0]))
                yield Link(table, column, parent, key, "inferred")


def _closeness(child: ExploredTable, parent: ExploredTable) -> tuple[int, ...]:
    def place(table: ExploredTable) -> object:
        return (
            table.node.path.rpartition("/")[0]
            if table.node and table.node.kind == "model"
            else table.relation and table.relation.namespace
        )

    shared = set(child.short_name.split("_")) & set(parent.short_name.split("_"))
    return place(child) == place(parent), len(shared), -len(parent.short_name)
