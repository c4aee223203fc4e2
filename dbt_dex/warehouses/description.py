"""What dbt-dex needs to know about a warehouse. The defaults serve any dbt adapter; a plugin states what differs."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dbt_dex.base.amounts import Estimate, Unit
from dbt_dex.base.errors import QueryError, Unreachable
from dbt_dex.base.nodes import Column, Relation
from dbt_dex.files.dbt_package import macros
from dbt_dex.warehouses.database import Database
from dbt_dex.warehouses.endpoints import endpoint, same_endpoint
from dbt_dex.warehouses.seed_files import SeedFault, SeedFile, is_any_text
from dbt_dex.warehouses.spelling import Spelling
from dbt_dex.warehouses.writes import Target

Profile = Mapping[str, Any]
"""One target of profiles.yml, rendered, with the adapter's aliases resolved (`dbname` is `database`)."""


_CUT = re.compile(
    r"server closed the connection|terminating connection|SSL SYSCALL|could not (?:receive|send) data"
    r"|connection (?:already|has been|is|was) (?:closed|lost)|connection (?:reset|aborted|refused|broken)"
    r"|connection to server .* failed|no connection to the server|remote end closed|broken pipe|max retries exceeded",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Destination:
    """Where a target builds by default."""

    server: str
    namespace: Relation


class Warehouse(Spelling):
    default_port: int | None = None

    unit: Unit = "seconds"
    metered = True
    """Whether work costs anything, so that a command asks before it scans."""
    has_cursors = False
    """Whether the adapter's `add_query` returns a DB-API cursor."""
    can_cancel = True
    rolls_back = False
    """Whether a node that is cancelled half way leaves its relation as it was."""

    default_schema = "public"
    names_may_skip_schema = False
    """Whether `database.table` is a name."""
    views_see_own_schema = False
    lists_schemas_by_sql = False
    """Whether the adapter's `list_schemas` takes a database as SQL, with its quotes."""
    one_database = False
    """Whether a connection reaches only its own database and `database_aliases`."""
    has_attached = False
    """Whether `reach` has attached a database, which no other connection then has."""
    local_files = False
    """Whether it runs in our process, on the file that is the profile's `path`."""
    has_indexes = False
    has_materialized_views = True
    unstorable_types: tuple[str, ...] = ()

    microbatch_check = (
        "{{ get_incremental_microbatch_sql({'target_relation': this, 'temp_relation': this, 'dest_columns': [],"
        " 'unique_key': config.get('unique_key'), 'incremental_predicates': []}) }}"
    )
    """Jinja that raises the adapter's own error when a microbatch model's config does not suit it."""
    creates_functions = True
    """Whether the adapter can build dbt's `function` nodes."""
    takes_as_argument: str | None = None
    """A condition that binds only if a function takes the `{value}` for the `{type}`, where bodies are selects."""
    plain_statements = False
    """Whether its `insert`, `update` and `delete` have Postgres's clauses, so that they fail if their selects do."""
    statement_verbs: frozenset[str] | None = None
    """Every word that can start a statement."""
    outside_transactions: str | None = None
    """A pattern for the statements that refuse to run in a transaction."""
    writable_views = True
    pads_inserts = False
    """Whether an `insert` that names no columns may leave out the last ones."""
    applies_grants = True

    relations_query: str | None = None
    """Schema, name and kind of all that the `{schemas}` of a `{database}` hold. Both are lower-case literals."""
    readers_query: str | None = None
    """Schema and name of each view, or table with a foreign key, and then those of the relation that it needs."""
    drop_schema = "drop schema {} cascade"

    def syntax_error(self, sql: str) -> str | None:
        """What the warehouse's parser says of a script, where it can be asked without running any of it."""
        return None

    def can_store(self, database: Database, given: str, column: str) -> bool | None:
        """Whether a column of one type takes values of another. `None` if that depends on them, or is not known."""
        return True if given == column else None

    def stored_table(self, database: Database, name: Sequence[str], written: str) -> Mapping[str, Any] | None:
        """The fields of a `StoredTable`, by a name's parts and its SQL; `None` if there is none. It must not scan."""
        raise QueryError(f"dbt-dex cannot list the constraints and privileges of `{name[-1]}` on {database.type}")

    def roles(self, database: Database) -> Collection[str] | None:
        """All who can be granted a privilege, where they can be listed."""
        return None

    def table_privileges(self, database: Database) -> Collection[str] | None:
        return None

    def seed_fault(self, database: Database, seed: SeedFile) -> SeedFault | None:
        """Why the adapter could not load a seed. Nothing may be written. Raises `QueryError` if it cannot be told."""
        if typed := [each.name for each in seed.columns if each.name in seed.declared and not is_any_text(each.type)]:
            raise QueryError(f"only loading it shows whether the values of `{typed[0]}` fit its `column_types`")
        return None

    def holding(self, tables: Mapping[str, str]) -> tuple[str, str] | None:
        """To keep selects in temporary tables of these names, on a read-only connection.

        SQL for `send_own` that makes them, if any is needed; and a query that fills them all at one moment.
        """
        return None

    def send_own(self, handle: Any, sql: str) -> None:
        """Make or drop temporary tables, on a connection that may otherwise only read."""
        handle.cursor().execute(sql)

    def stamps(self, database: Database, names: Sequence[str]) -> dict[str, str]:
        """For each relation that it can tell of, a text that changes whenever its rows do. It may scan.

        A view's starts with `view`, and changes with its definition.
        """
        return {}

    def files(self, profile: Profile) -> list[Path]:
        """The local files that hold all the data, if it is in files."""
        return []

    def reach(self, database: Database, other: Destination) -> str | None:
        """Make a database on another server readable from here, and return its name; `None` if that cannot be."""
        return None

    def describe(self, database: Database, sql: str) -> list[Column]:
        """The columns of a select, without scanning. `sql` must stay on its own lines, starting with the first."""
        return database.adapter_columns(f"select * from ({sql}\n) as dex_empty where 1 = 0 limit 0")

    def filter_wanted(self, error: str) -> tuple[str, str] | None:
        """If an error says that a table can be read only with a filter: its name in SQL, and the column."""
        return None

    def listed_columns(self, database: Database, relation: str) -> list[Column]:
        """Those of a view that cannot be described for want of a filter."""
        raise QueryError(f"{relation} cannot be read without a filter")

    def catalog(self, database: Database, relations: Collection[Relation]) -> dict[Relation, list[Column]] | None:
        """The columns of those relations that exist, in few queries; `None` to have dbt ask for each."""
        schemas: dict[str, set[str]] = {}
        for relation in relations:
            schemas.setdefault(relation.database or "", set()).add(relation.schema or "")
        found: dict[Relation, list[Column]] = {}
        for name, within in schemas.items():
            try:
                rows = self.column_rows(database, name, sorted(within))
            except Unreachable:
                raise
            except QueryError:
                return None  # Some roles may read a table and not the catalog.
            if rows is None:
                return None
            for schema, table, column, kind in rows:
                found.setdefault(Relation.of(name, schema, table), []).append(Column(str(column), kind))
        return found

    def column_rows(self, database: Database, name: str, schemas: list[str]) -> list[tuple[Any, ...]] | None:
        """Schema, relation, column and type, in column order, for some schemas of a database, named in lower case."""
        return None

    def row_counts(self, database: Database) -> dict[Relation, int]:
        """The rows of those tables for which free metadata knows them, at least roughly."""
        return {}

    def destination(self, profile: Profile) -> Destination | None:
        """Read only the keys that locate the target: its secrets may not be set on this machine."""
        host = next((profile[key] for key in ("host", "account", "server") if key in profile), "")
        server = endpoint(str(host), profile.get("port") or self.default_port)
        return Destination(server, Relation.of(profile.get("database"), profile.get("schema")))

    def same_server(self, database: Database, ours: str, theirs: str, place: Relation) -> bool:
        """Whether a place on two destinations' servers may be one and the same. `ours` is connected to."""
        return ours == theirs or same_endpoint(ours, theirs)

    def consequences(self, database: Database, write: Target) -> list[Target | str]:
        """What else a write changes, by the catalog, and the code that it sets off. Changed rows are followed on."""
        return []

    def routines(self, database: Database) -> list[tuple[tuple[str, ...], str]] | None:
        """The full name and the body of each stored function that may write; `None` where they cannot be read."""
        return None

    def storage_path(self, settings: Mapping[str, Any], name: Sequence[str | None], profile: Profile) -> str | None:
        """The file or folder that holds a node's data, if its config says. `name` is database, schema and alias."""
        root, parts = settings.get("location_root"), name if settings.get("include_full_name_in_path") else name[-1:]
        return "/".join([str(root), *filter(None, parts)]) if root else None

    def stored_views(self, database: Database, server: str) -> dict[Relation, str]:
        """The SQL of a server's views, where they can read files and can be seen without its credentials."""
        return {}

    def database_aliases(self, profile: Profile) -> dict[str, Destination]:
        """Databases that this target reaches on another server or under another name."""
        return {}

    def search_path(self, profile: Profile) -> list[str | None]:
        """The schemas in which an unqualified name may be found; `None` stands for any."""
        return [profile.get("schema"), None]

    def read_only_profile(self, profile: Profile) -> dict[str, Any]:
        """Profile keys to override when a read-only command connects."""
        return {}

    def is_cut(self, error: str) -> bool:
        """Whether an error is about the connection, and so says nothing of the statement."""
        without_names_values_or_sql = re.sub(r'(?s)"[^"\n]*"|\bLINE \d+:.*', "", error)
        return bool(_CUT.search(without_names_values_or_sql))

    def why_busy(self, error: str) -> str | None:
        """If a login failed only because another process holds the database: which, as a sentence."""
        return None

    def after_login(self, database: Database, handle: Any) -> None:
        """Prepare the driver's new connection."""

    def has_transactions(self, database: Database) -> bool:
        """Whether this target leaves them on, where the warehouse `rolls_back`."""
        return True

    def end_transaction(self, connection: Any) -> None:
        """Roll back whatever a connection has open, so that it holds no lock while it waits."""
        if connection.transaction_open:
            connection.handle.rollback()

    def set_for_next_statement(self, database: Database, handle: Any, setting: str) -> None:
        """Have a `set` statement take effect before the next statement on the driver's connection."""
        database.adapter.add_query(setting, auto_begin=False)

    def environment_with(self, database: Database, setting: str) -> dict[str, str]:
        """Variables with which another program's sessions start as after this `set`, where the driver reads any."""
        return {}

    def profile_beside_dbt_2(self, profile: Profile) -> dict[str, Any]:
        """What to lay over the profile, so that dbt 2 can use what dbt 1 has made."""
        return {}

    def before_read_only_statement(self, handle: Any) -> None:
        """Have the server itself refuse writes on the driver's connection, where it can."""

    @contextmanager
    def lone_read(self, handle: Any) -> Iterator[None]:
        """Around one of our own reads in a build, which needs no transaction."""
        yield

    def why_unwritable(self, database: Database, namespace: Relation) -> tuple[str, str] | None:
        """The reason that dbt could not build in a schema, with the statement that fixes it. It must not scan."""
        return None

    def estimate(self, database: Database, sql: str) -> Estimate | None:
        """What a select would cost, in `unit`, without running it."""
        size = self.dry_run(database, sql)
        return None if size is None else Estimate(size, "dry run")

    def dry_run(self, database: Database, sql: str) -> float | None:
        """The bytes that any statement would bill, where the unit is bytes."""
        return None

    def cap_bytes(self, connection: Any, most: float) -> None:
        """Have the server refuse this connection's next statement if it would bill more."""

    def bytes_billed(self, result: Any) -> float:
        """Read what a statement billed from what the adapter returned for it."""
        return 0

    def by_the_clock(self, database: Database) -> bool:
        """Whether statements that overlap cost no more than one."""
        return bool((macros().server_timeout(database.type) or {}).get("shared"))

    def billing(self, database: Database, spent: float) -> dict[str, Any]:
        """What was spent, in the terms of the warehouse's bill. `text` is shown to people."""
        return {}

    def cancel(self, database: Database, connection: Any) -> None:
        """Stop the statement that another thread is running."""
        with database.adapter.connection_named("dbt-dex-cancel"):
            database.adapter.connections.cancel(connection)
