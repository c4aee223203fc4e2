"""The tables that are watched, and their columns, from the warehouse's metadata."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from dbt_dex.base.errors import QueryError
from dbt_dex.base.nodes import Place, Relation
from dbt_dex.base.swapping import swapped
from dbt_dex.drift.baseline import TableState
from dbt_dex.drift.definitions import key_of
from dbt_dex.engine.project import Project
from dbt_dex.engine.rendering import named_by_values
from dbt_dex.engine.warehouse.listing import Listing
from dbt_dex.explore.catalog import ExploredTable

UNDECLARED = "table:"
_BUILT = ("model:", "seed:", "snapshot:")


def watched(project: Project) -> dict[str, ExploredTable]:
    """The project's relations, and the other tables in its sources' schemas."""
    nodes = [node for node in project.nodes.values() if node.has_columns and node.relation_name]
    tables = {
        key_of(project, node): ExploredTable(node.name, node.relation_name, node.relation, node) for node in nodes
    }
    known = {table.relation for table in tables.values()}
    return tables | {
        f"{UNDECLARED}{each.name}": each for each in _beside_sources(project) if each.relation not in known
    }


def shapes(project: Project, tables: dict[str, ExploredTable]) -> dict[str, TableState]:
    """The columns of the watched tables that exist."""
    read = project.database.columns_of_all({table.sql: table.relation for table in tables.values()}, as_listed=True)
    found = {}
    for key, table in tables.items():
        if columns := read[table.sql]:
            found[key] = TableState(columns={c.name: c.type for c in columns}, order=[c.name for c in columns])
            # A model's alias may differ between targets, and no schema with models is listed.
            if table.node and table.node.kind == "source" and table.relation:
                found[key].stored_as = table.relation.name if table.relation.name != _last_name(key) else None
    for key in _named_by_values(project, {key: tables[key] for key in found}):
        found[key] = TableState(columns={}, order=[])
    return found


def _named_by_values(project: Project, tables: Mapping[str, ExploredTable]) -> list[str]:
    """A baseline is committed, so it may not hold column names that are somebody's personal data."""
    nodes = {key: table.node for key, table in tables.items() if table.node and table.node.kind != "source"}
    metered = project.database.warehouse.metered
    with swapped(project, "may_scan", project.may_scan and not metered):
        named = named_by_values(project, nodes.values())
    if metered:
        vars(project).pop("binder", None)  # Its bindings were made without running macros' queries.
    return [key for key, node in nodes.items() if node.id in named]


def comparable(
    project: Project,
    earlier: Mapping[str, TableState],
    tables: Mapping[str, ExploredTable],
    states: Mapping[str, TableState],
) -> tuple[dict[str, TableState], dict[str, TableState]]:
    """Both sides, less what differs only because the project now watches other tables, or is not built here."""
    before, after = dict(earlier), dict(states)
    if not has_models(states):
        before = {key: state for key, state in before.items() if key in states or not key.startswith(_BUILT)}
    for key in [key for key in before if key in after and not (before[key].columns and after[key].columns)]:
        # One side's names are withheld, so only the rows can be compared.
        before[key], after[key] = (TableState(columns={}, order=[], rows=s[key].rows) for s in (before, after))
    listed = {place.schema for place in _source_schemas(project)}
    declared = {f"{UNDECLARED}{t.relation.schema}.{t.relation.name}" for t in tables.values() if t.node and t.relation}
    for key in (key for key in earlier if key.startswith(UNDECLARED) and key not in states):
        if key.lower() in declared or _schema(key) not in listed:
            del before[key]
    known = {_schema(key) for key in earlier if key.startswith(UNDECLARED)}
    known |= {table.relation.schema for key, table in tables.items() if key in earlier and table.relation}
    for key in [key for key in states if key.startswith(UNDECLARED) and key not in earlier]:
        if former := _formerly(key, states[key], earlier, tables):
            before[key] = former
        elif _schema(key) not in known:
            del after[key]
    return before, after


def has_models(states: Mapping[str, TableState]) -> bool:
    return any(key.startswith("model:") for key in states)


def _formerly(
    key: str, now: TableState, earlier: Mapping[str, TableState], tables: Mapping[str, ExploredTable]
) -> TableState | None:
    """The state of a table that the project named then, and no longer does. A baseline keeps no source's schema."""
    name = _last_name(key)
    for old_key, state in earlier.items():
        place = tables[old_key].relation if old_key in tables else None
        let_go = not old_key.startswith(UNDECLARED) and not (place and place.name == name)
        alike = 2 * len(state.columns.keys() & now.columns.keys()) > len(state.columns)
        if let_go and alike and (state.stored_as or _last_name(old_key)) == name:
            return state
    return None


def _last_name(key: str) -> str:
    return key.partition(":")[2].rpartition(".")[2].lower()


def _schema(key: str) -> str | None:
    return key.removeprefix(UNDECLARED).partition(".")[0].lower()


def _source_schemas(project: Project) -> dict[Relation, Place]:
    """Those in which no model is built, each with the place of one of its sources."""
    built = {node.relation.namespace for node in project.nodes.values() if node.kind == "model" and node.relation}
    schemas = {source.relation.namespace: source.place for source in project.sources if source.relation}
    return {place: source for place, source in schemas.items() if place not in built}


def _beside_sources(project: Project) -> Iterator[ExploredTable]:
    schemas = _source_schemas(project)
    listings = {source.database: Listing(project.database, source.database) for source in schemas.values()}
    for source in schemas.values():
        with suppress(QueryError):
            for table in listings[source.database].tables(source.schema):
                sql = listings[source.database].sql_name(table)
                yield ExploredTable(str(table), sql, Relation.of(source.database, table.schema, table.name))
