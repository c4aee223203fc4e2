"""Postgres: exact types from its catalog, and read-only transactions for read-only commands."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary, WeakSet

from dbt_dex import Column, Estimate, PostgresFamily, QueryError, Relation, Warehouse, hookimpl
from dbt_dex_plugins.warehouses.postgres import copying, reach, seeds, stamps, tables

if TYPE_CHECKING:
    from dbt_dex import Database, Target
    from dbt_dex.warehouses.seed_files import SeedFault, SeedFile


# Planner cost is no unit of time. This is on the fast side, so that an estimate alone seldom refuses a run.
_COST_PER_SECOND = 500_000
_FIRST_USER_OID = 10_000
_IDLE, _IN_TRANSACTION, _DRIVER_READY = 0, 2, 1
# What to send in front of each connection's next statement. Sent alone, each would cost a round trip.
_PREFACES = WeakKeyDictionary[Any, str]()
_READERS = WeakSet[Any]()
_SHARES_A_MESSAGE = re.compile(r"(?is)\s*(/\*((?!\*/).)*\*/\s*)?(select|drop\s+(table|view|materialized))\b")
# These numbers are the same on every server, so most commands need not ask for names.
_COMMON_TYPES = {
    16: "boolean",
    20: "bigint",
    21: "smallint",
    23: "integer",
    25: "text",
    114: "json",
    700: "real",
    701: "double precision",
    1043: "character varying",
    1082: "date",
    1114: "timestamp without time zone",
    1184: "timestamp with time zone",
    1186: "interval",
    1700: "numeric",
    2950: "uuid",
    3802: "jsonb",
}
_VERBS = frozenset(
    "( abort alter analyse analyze begin call checkpoint close cluster comment commit copy create deallocate declare"
    " delete discard do drop end execute explain fetch grant import insert listen load lock merge move notify prepare"
    " reassign refresh reindex release reset revoke rollback savepoint security select set show start table truncate"
    " unlisten update vacuum values with".split()
)
_PRIVILEGES = ("select", "insert", "update", "delete", "truncate", "references", "trigger", "all", "all privileges")
_USUAL_ASSIGNMENTS = {("numeric", "integer"), ("numeric", "float8"), ("timestamp", "timestamp without time zone")}
# Any value can be stored as text. What an array or a domain takes depends on its elements or its base.
_CAN_STORE = """
select case when f.oid = t.oid or t.typcategory = 'S' then 1
    when exists (select from pg_cast where castsource = f.oid and casttarget = t.oid and castcontext <> 'e') then 1
    when 'd' in (f.typtype, t.typtype) or (f.typcategory = t.typcategory and t.typcategory in ('A', 'C')) then null
    else 0 end
from pg_type f, pg_type t where f.oid = cast({0} as regtype) and t.oid = cast({1} as regtype)"""


def _outside_a_transaction(handle: Any) -> bool:
    begins = handle.status == _DRIVER_READY and not handle.autocommit
    return not begins and handle.get_transaction_status() != _IN_TRANSACTION


@cache
def _prefacing_cursor() -> type:
    from psycopg2.extensions import cursor  # type: ignore[import-untyped]

    class Prefacing(cursor):  # type: ignore[misc]
        def execute(self, query: str, values: Any = None) -> None:
            handle = self.connection
            preface = _PREFACES.pop(handle, "")
            if handle in _READERS:
                leftover = "" if handle.get_transaction_status() == _IDLE else "rollback; "
                preface = f"{leftover}set transaction read only; {preface}"
            elif preface and _outside_a_transaction(handle) and not _SHARES_A_MESSAGE.match(query):
                super().execute(preface)  # One message is one transaction, and `vacuum` refuses to run in one.
                preface = ""
            super().execute(preface + query, values)

    return Prefacing


class Postgres(PostgresFamily):
    dialect = "postgres"
    exact_types = True
    case_matters = True
    free_scale_type = "numeric"
    uncollated = '({0} collate "C")'
    summed_hash = 'sum(hashtextextended(cast(row({0}) as text) collate "C", 0))'
    default_port = 5432
    autocommit_skips_transactions = True
    unicode_names = True
    one_database = True
    has_indexes = True
    unstorable_types = ("record", "void", "cstring")
    json_elements = (
        "cross join jsonb_array_elements(nullif({json}, 'null')) as elements (element)",
        "elements.element #>> '{{}}'",
        "elements.element ->> '{field}'",
    )
    as_json = ("cast(nullif({}, '') as jsonb)", "to_jsonb({})")
    # `coalesce` keeps the first type only if the other converts to it unasked, and arrays compare only within a type.
    takes_as_argument = (
        "array[coalesce(cast(null as {type}), {value}, null)] = array[coalesce(cast(null as {type}), null)]"
    )
    plain_statements = True
    statement_verbs = _VERBS
    outside_transactions = r"(?i)vacuum\b|(create\s+(unique\s+)?index|drop\s+index|reindex\s+\w+)\s+concurrently\b"
    pads_inserts = True
    relations_query = reach.RELATIONS
    readers_query = reach.READERS

    def __init__(self) -> None:
        self._type_names = dict(_COMMON_TYPES)
        self._storable: dict[tuple[str, str], bool | None] = {}

    def can_store(self, database: Database, given: str, column: str) -> bool | None:
        if given == column or column == "text" or (given, column) in _USUAL_ASSIGNMENTS:
            return True
        if (given, column) not in self._storable:
            (found,) = database.cursor(_CAN_STORE.format(database.literal(given), database.literal(column))).fetchone()
            self._storable[given, column] = None if found is None else bool(found)
        return self._storable[given, column]

    def exact_text(self, expression: str, type_name: str) -> str:
        # A cast drops the blanks at the end, which a `bpchar` of no length keeps as they were given.
        is_padded = type_name.startswith(("bpchar", "character("))
        return super().exact_text(f"bpcharout({expression})" if is_padded else expression, type_name)

    def ways_to_copy(self, database: Database, source: str, target: str) -> list[list[str]]:
        return [copying.with_rules(database, source, target), *super().ways_to_copy(database, source, target)]

    def stored_table(self, database: Database, name: Sequence[str], written: str) -> dict[str, Any] | None:
        return tables.stored_table(database, written)

    def roles(self, database: Database) -> Collection[str]:
        return {name for (name,) in database.cursor("select rolname from pg_roles").fetchall()}

    def table_privileges(self, database: Database) -> Collection[str]:
        with database.querying():
            version = database.adapter.connections.get_thread_connection().handle.server_version
        return (*_PRIVILEGES, "maintain") if version >= 170000 else _PRIVILEGES

    def seed_fault(self, database: Database, seed: SeedFile) -> SeedFault | None:
        return seeds.seed_fault(self, database, seed)

    def holding(self, tables: Mapping[str, str]) -> tuple[str, str]:
        """A read-only transaction may fill a temporary table, though not make one."""
        create = (f"create temporary table {name} as ({select}\n) with no data" for name, select in tables.items())
        *earlier, last = (f"insert into {name} ({select}\n)" for name, select in tables.items())
        together = "with " + ", ".join(f"dex_{at} as ({each})" for at, each in enumerate(earlier)) if earlier else ""
        sampling = f"set local default_statistics_target = 5; analyze {', '.join(tables)}"
        return "; ".join(create), f"{together} {last}; {sampling}; select 1"

    def send_own(self, handle: Any, sql: str) -> None:
        from psycopg2.extensions import cursor

        cursor(handle).execute(sql)

    def stamps(self, database: Database, names: Sequence[str]) -> dict[str, str]:
        return stamps.stamps(database, names)

    def describe(self, database: Database, sql: str) -> list[Column]:
        described = database.cursor(f"select * from ({sql}\n) as dex_empty where false limit 0").description
        if unnamed := {column.type_code for column in described} - self._type_names.keys():
            # The built-in types come along, so that this is seldom asked twice.
            wanted = f"oid < {_FIRST_USER_OID} or oid in ({', '.join(map(str, unnamed))})"
            query = f"select oid::int, format_type(oid, -1) from pg_type where {wanted}"
            self._type_names |= dict(database.cursor(query).fetchall())
        return [Column(column.name, self._type_of(column)) for column in described]

    def _type_of(self, column: Any) -> str:
        name = self._type_names[column.type_code]
        # The driver reports 65535 where a numeric has no precision.
        if name == "numeric" and column.precision not in (None, 65535):
            return f"numeric({column.precision},{column.scale})"
        sized = {"character varying": name, "bpchar": "character"}.get(name)
        return f"{sized}({column.internal_size})" if sized and column.internal_size > 0 else name

    def catalog(self, database: Database, relations: Collection[Relation]) -> dict[Relation, list[Column]]:
        names = ", ".join(database.literal(name or "") for name in {relation.name for relation in relations})
        schemas = ", ".join(database.literal(name or "") for name in {relation.schema for relation in relations})
        return database.columns_by_relation(
            "select current_database(), nspname, relname, attname, format_type(atttypid, atttypmod) from pg_attribute"
            " join pg_class on pg_class.oid = attrelid join pg_namespace on pg_namespace.oid = relnamespace"
            f" where attnum > 0 and not attisdropped and lower(relname) in ({names})"
            f" and lower(nspname) in ({schemas}) order by attnum"
        )

    def consequences(self, database: Database, write: Target) -> list[Target | str]:
        return reach.consequences(self, database, write)

    def environment_with(self, database: Database, setting: str) -> dict[str, str]:
        # A pooler gives its clients a process id of its own making, and refuses a login with options.
        asked = database.cursor("select pg_backend_pid()")
        if asked.fetchone()[0] != asked.connection.get_backend_pid():
            return {}
        option = setting.removeprefix("set ").replace(" ", "")
        return {"PGOPTIONS": f"{os.environ.get('PGOPTIONS', '')} -c {option}".strip()}

    def routines(self, database: Database) -> list[tuple[tuple[str, ...], str]]:
        return reach.routines(database)

    def same_server(self, database: Database, ours: str, theirs: str, place: Relation) -> bool:
        if super().same_server(database, ours, theirs, place):
            return True
        try:  # Behind a tunnel or a pooler, only the server knows its address.
            ((host, port),) = database.rows("select host(inet_server_addr()), inet_server_port()")
        except QueryError:
            return False
        itself = self.destination({"host": host, "port": port}) if host else None
        return bool(itself and itself.server != ours and super().same_server(database, itself.server, theirs, place))

    def row_counts(self, database: Database) -> dict[Relation, int]:
        # The counters start from zero after a crash or a reset, and on a replica; then they say nothing.
        counted = database.rows(
            "select current_database(), schemaname, relname, n_live_tup from pg_stat_user_tables"
            " join pg_class using (relname) where pg_class.oid = relid and relkind = 'r'"
            " and (coalesce(last_analyze, last_autoanalyze) is not null or (n_tup_ins > 0 and reltuples < 0))"
        )
        return {Relation.of(*name): int(rows) for *name, rows in counted}

    def before_read_only_statement(self, handle: Any) -> None:
        # Each message is a transaction of its own. A connection pooler would pass a session's setting on to others.
        handle.autocommit = True
        _READERS.add(handle)

    @contextmanager
    def lone_read(self, handle: Any) -> Iterator[None]:
        # The driver would send `begin` first, and a `rollback` would have to follow.
        if handle.status != _DRIVER_READY or handle.get_transaction_status() != _IDLE or handle in _READERS:
            yield
            return
        usual = handle.autocommit
        self.before_read_only_statement(handle)
        try:
            yield
        finally:
            _READERS.discard(handle)
            if not handle.closed:
                handle.autocommit = usual

    def after_login(self, database: Database, handle: Any) -> None:
        handle.commit()  # dbt sets the profile's `role` inside a transaction, so the first rollback would undo it.
        handle.cursor_factory = _prefacing_cursor()

    def set_for_next_statement(self, database: Database, handle: Any, setting: str) -> None:
        # Before version 13 a timeout holds only from the next message.
        if handle.server_version >= 130000 and handle in _READERS:
            _PREFACES[handle] = f"set local {setting.removeprefix('set ')}; "
        elif handle.server_version >= 130000:
            _PREFACES[handle] = f"{setting}; "
        else:
            super().set_for_next_statement(database, handle, setting)

    def estimate(self, database: Database, sql: str) -> Estimate | None:
        plan = database.cursor(f"explain (format json) {sql}").fetchone()[0]
        return Estimate(plan[0]["Plan"]["Total Cost"] / _COST_PER_SECOND, "explain")

    def cancel(self, database: Database, connection: Any) -> None:
        connection.handle.cancel()


@hookimpl
def dex_warehouse(adapter_type: str) -> Warehouse | None:
    return Postgres() if adapter_type == "postgres" else None
