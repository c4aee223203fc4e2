"""DuckDB: a target is a file, which read-only commands never create or change."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbt_dex import Column, Destination, DexError, Finding, Relation, Target, Warehouse, hookimpl
from dbt_dex_plugins.warehouses.duckdb.seeds import scratch_database, seed_fault
from dbt_dex_plugins.warehouses.duckdb.stamps import stamps

if TYPE_CHECKING:
    from dbt_dex import Database, Invocation
    from dbt_dex.warehouses.seed_files import SeedFault, SeedFile


_NUMBER = re.compile(r"(U?(TINY|SMALL|BIG|HUGE)?INT(EGER)?|FLOAT|DOUBLE|DECIMAL\(.*\))$")
_WIDE = re.compile(r"(?i)u?hugeint|decimal\((19|[23]\d)\b.*")
_VIEWS = "select database_name, schema_name, view_name, sql from duckdb_views() where not internal"
# Tables go with a sequence, a type or a macro that they use, and nothing goes with a table or a view.
_DROPPED = """
with recursive objects(id, space, name, db) as (
    select table_oid, schema_name, table_name, database_name from duckdb_tables()
    union all select sequence_oid, schema_name, sequence_name, database_name from duckdb_sequences()
    union all select type_oid, schema_name, type_name, database_name from duckdb_types() where not internal
    union all select function_oid, schema_name, function_name, database_name from duckdb_functions() where not internal
), going(id) as (
    select id from objects where {0}
    union select refobjid from duckdb_dependencies(), going where objid = going.id
) select db, space, name from objects semi join going using (id)"""
_STORED_TABLE = """
select if(table_type = 'VIEW', 'view', 'table'),
    array(select lower(column_name) from duckdb_columns() where table_oid = t.table_oid and not is_nullable),
    array(select lower(column_name) from duckdb_columns() where table_oid = t.table_oid and not is_nullable
        and column_default is null),
    t.index_count > 0 or t.check_constraint_count > 0 or t.sql like '%GENERATED ALWAYS%'
from information_schema.tables i left join duckdb_tables() t
    on (t.database_name, t.schema_name, t.table_name) = (i.table_catalog, i.table_schema, i.table_name)
where lower(i.table_name) = {0} and {1} in (
    lower(table_catalog || '.' || table_schema),
    if(table_catalog = current_database(), lower(table_schema), null),
    if(table_schema = 'main', lower(table_catalog), null),
    if(table_catalog = current_database() and table_schema = current_schema(), '', null))"""


def _file(path: Any) -> Path | None:
    """`None` for a database in memory or at a URL such as `md:analytics`."""
    text = str(path or ":memory:")
    return None if ":" in text[2:] or text.startswith(":") else Path(text).expanduser().resolve()


def _name_of(file: Path) -> str:
    return file.name.lstrip(".").partition(".")[0]


def _location(path: Any, schema: Any = None) -> Destination:
    file = _file(path)
    scheme, _, name = str(path).partition("?")[0].partition(":")
    server = str(file or ("md" if scheme == "motherduck" else scheme))
    return Destination(
        server, Relation.of(_name_of(file) if file else name or ("my_db" if server == "md" else ""), schema)
    )


class DuckDB(Warehouse):
    dialect = "duckdb"
    uncollated = '({0} collate "binary")'
    epoch_seconds = "epoch({0})"
    row_hash = "hash({0})"
    summed_hash = "sum(hash({0}))"
    estimated_distinct = "approx_count_distinct({0})"
    exact_types = True
    has_cursors = True
    metered = False
    rolls_back = True
    star_rename = True
    star_exclude = "exclude"
    star_exclude_qualified = True
    unicode_names = True
    default_schema = "main"
    names_may_skip_schema = True
    views_see_own_schema = True
    local_files = True
    has_materialized_views = False
    json_elements = (
        "cross join unnest(cast({json} as json[])) as elements (element)",
        "elements.element ->> '$'",
        "elements.element ->> '$.{field}'",
    )
    as_json = ("cast(nullif({}, '') as json)", "cast({} as json)")
    creates_functions = False
    plain_statements = True
    writable_views = False
    applies_grants = False
    ignores_case = True
    relations_query = (
        "select table_schema, table_name, if(table_type = 'VIEW', 'view', 'table')"
        " from system.information_schema.tables"
        " where lower(table_catalog) = {database} and lower(table_schema) in ({schemas})"
    )

    def exact_text(self, expression: str, type_name: str) -> str:
        text = super().exact_text(expression, type_name)
        tagged = "UNION(" in type_name or "VARIANT" in type_name  # Their text leaves out which type a value has.
        return f"({text} || cast(to_json({expression}) as varchar))" if tagged else text

    def hashable(self, expression: str, type_name: str) -> str:
        """It folds the halves of a 128-bit number together, so that 0 and -1 hash alike."""
        return f"cast({expression} as varchar)" if _WIDE.fullmatch(type_name) else expression

    def holding(self, tables: Mapping[str, str]) -> tuple[str, str]:
        filling = "".join(f"create temporary table {name} as ({select}\n); " for name, select in tables.items())
        return "", f"begin; {filling}commit"

    def ways_to_copy(self, database: Database, source: str, target: str) -> list[list[str]]:
        """With its constraints, unless they or a default reach another object."""
        named = "lower(concat_ws('.', database_name, schema_name, table_name))"
        query = (
            f"select sql from duckdb_tables() where {named} = {database.literal(source.replace(chr(34), '').lower())}"
        )
        written = (
            re.fullmatch(r'(?s)CREATE TABLE (?:"[^"]*"|[^"(])+(\(.*)', sql)
            for (sql,) in database.cursor(query).fetchall()
        )
        usable = (found[1] for found in written if found and not re.search(r"FOREIGN KEY|nextval", found[1]))
        ways = [[f"create table {target} {each}", f"insert into {target} select * from {source}"] for each in usable]
        return ways + super().ways_to_copy(database, source, target)

    def stamps(self, database: Database, names: Sequence[str]) -> dict[str, str]:
        return stamps(self, database, names)

    def syntax_error(self, sql: str) -> str | None:
        import duckdb

        try:
            with scratch_database() as scratch:
                scratch.extract_statements(sql)
        except duckdb.ParserException as error:
            return str(error)
        except duckdb.Error:
            pass  # It looks up a pragma while it parses.
        return None

    def can_store(self, database: Database, given: str, column: str) -> bool | None:
        """It tries any cast, and fails only on the first value that has none."""
        if given == column or column == "VARCHAR" or all(map(_NUMBER.match, (given, column))):
            return True
        times = [name.startswith(("DATE", "TIMESTAMP")) for name in (given, column)]
        numbers = [bool(_NUMBER.match(name)) for name in (given, column)]
        return all(times) if any(times) and (all(times) or any(numbers)) else None

    def stored_table(self, database: Database, name: Sequence[str], written: str) -> dict[str, Any] | None:
        query = _STORED_TABLE.format(database.literal(name[-1]), database.literal(".".join(name[:-1])))
        rows = database.cursor(query).fetchall()
        return dict(zip(("kind", "not_null", "required", "has_rules"), rows[0], strict=True)) if rows else None

    def seed_fault(self, database: Database, seed: SeedFile) -> SeedFault | None:
        return seed_fault(database, seed)

    def describe(self, database: Database, sql: str) -> list[Column]:
        return [Column(name, kind) for name, kind, *_ in database.cursor(f"describe ({sql}\n)").fetchall()]

    def catalog(self, database: Database, relations: Collection[Relation]) -> dict[Relation, list[Column]]:
        names = ", ".join(database.literal(name or "") for name in {relation.name for relation in relations})
        return database.columns_by_relation(
            "select database_name, schema_name, table_name, column_name, data_type from duckdb_columns()"
            f" where lower(table_name) in ({names}) order by column_index"
        )

    def destination(self, profile: Mapping[str, Any]) -> Destination | None:
        path, schema = profile.get("path") or ":memory:", profile.get("schema") or "main"
        attached = self.database_aliases(profile).get(str(profile.get("database")).lower())
        if attached:
            return Destination(attached.server, Relation.of(attached.namespace.database, schema))
        return None if path == ":memory:" else _location(path, schema)

    def same_server(self, database: Database, ours: str, theirs: str, place: Relation) -> bool:
        with suppress(OSError):  # A hard link, or another letter case where the file system ignores it.
            return Path(ours).samefile(theirs)
        return ours == theirs

    def consequences(self, database: Database, write: Target) -> list[Target | str]:
        import duckdb

        def matching(schema_column: str, name_column: str) -> str:
            wanted = {schema_column: write.relation.schema, name_column: write.relation.name}
            given = (f"lower({column}) = {database.literal(name)}" for column, name in wanted.items() if name)
            return " and ".join(given) or "false"

        if write.cascade and (write.kind or write.level == "schema"):
            dropped = database.cursor(_DROPPED.format(matching("space", "name"))).fetchall()
            return [Target("alter", "relation", Relation.of(*name)) for name in dropped]
        if write.changes_rows and int(duckdb.__version__.partition(".")[0]) >= 2:
            triggers = database.cursor(
                f"select sql from duckdb_triggers() where {matching('schema_name', 'table_name')}"
            )
            return [re.split(" FOR EACH (?:ROW|STATEMENT) ", sql, maxsplit=1)[-1] for (sql,) in triggers.fetchall()]
        return []

    def storage_path(
        self, settings: Mapping[str, Any], name: Sequence[str | None], profile: Mapping[str, Any]
    ) -> str | None:
        if settings.get("materialized") != "external":
            return None
        options = {str(key).lower(): value for key, value in (settings.get("options") or {}).items()}
        kind = settings.get("format") or options.get("format") or "parquet"
        default = f"{profile.get('external_root') or '.'}/{name[-1]}{'' if options.get('partition_by') else f'.{kind}'}"
        return str(settings.get("location") or default)

    def stored_views(self, database: Database, server: str) -> dict[Relation, str]:
        import duckdb

        opened = database.cursor("select database_name, path from duckdb_databases() where path is not null").fetchall()
        if names := [name for name, path in opened if self.same_server(database, path, server, Relation(None, None))]:
            views = database.cursor(f"{_VIEWS} and database_name = {database.literal(names[0])}").fetchall()
        else:
            try:
                with duckdb.connect(server, read_only=True) if Path(server).is_file() else duckdb.connect() as other:
                    views = other.execute(_VIEWS).fetchall()
            except duckdb.Error:
                return {}  # Another process is writing it. The project's configs still say much the same.
        return {Relation.of(*name): sql for *name, sql in views}

    def database_aliases(self, profile: Mapping[str, Any]) -> dict[str, Destination]:
        attached = [(entry.get("alias"), _location(entry["path"])) for entry in profile.get("attach") or ()]
        return {str(alias or place.namespace.database).lower(): place for alias, place in attached}

    def files(self, profile: Mapping[str, Any]) -> list[Path]:
        found = [
            _file(path) for path in (profile.get("path"), *(entry["path"] for entry in profile.get("attach") or ()))
        ]
        return [Path(f"{file}{suffix}") for file in found for suffix in ("", ".wal")] if all(found) else []

    def reach(self, database: Database, other: Destination) -> str | None:
        if not Path(other.server).is_file():
            raise DexError(f"{other.server} does not exist.", "Build that target first.")
        # Its views name their own database, so it keeps its name unless that is taken.
        name = _name_of(Path(other.server))
        name = "dex_other" if name.lower() == str(database.profile.get("database")).lower() else name
        with database.unmetered(judged=False):
            database.rows(
                f"attach if not exists {database.literal(other.server)} as {database.quote(name)} (read_only)"
            )
        self.has_attached = True
        return name

    def search_path(self, profile: Mapping[str, Any]) -> list[str | None]:
        settings = profile.get("settings") or {}
        return ["main", *str(settings.get("search_path") or settings.get("schema") or "main").split(",")]

    def read_only_profile(self, profile: Mapping[str, Any]) -> dict[str, Any]:
        file = _file(profile.get("path"))
        if file and not file.exists():
            return {"path": ":memory:"}
        # Attachments and dbt-duckdb's plugins may need to write as they connect; there the gate alone holds.
        if file and not (profile.get("attach") or profile.get("plugins")):
            return {"config_options": {**(profile.get("config_options") or {}), "access_mode": "READ_ONLY"}}
        return {}

    def profile_beside_dbt_2(self, profile: Mapping[str, Any]) -> dict[str, Any]:
        """Its driver may be older than our DuckDB, whose own format it could then not open."""
        options = {"storage_compatibility_version": "v1.0.0", **(profile.get("config_options") or {})}
        return {"config_options": options} if _file(profile.get("path")) else {}

    def is_cut(self, error: str) -> bool:
        return False  # It runs in this process. Such an error is about a file that one query reads.

    def why_busy(self, error: str) -> str | None:
        locked = re.search(r'(?s)Could not set lock on file "(.+?)"|Cannot open file "(.+?)".*another process', error)
        holder = re.search(r"(?:is held in|already open in)\s+(.+?\(PID \d+\))", error)
        return locked and f"{locked[1] or locked[2]} is locked by {holder[1] if holder else 'another process'}."

    def has_transactions(self, database: Database) -> bool:
        return not database.profile.get("disable_transactions")

    def cancel(self, database: Database, connection: Any) -> None:
        database.adapter.connections.cancel(connection)


@hookimpl
def dex_warehouse(adapter_type: str) -> Warehouse | None:
    return DuckDB() if adapter_type == "duckdb" else None


@hookimpl
def dex_preflight(invocation: Invocation) -> list[Finding]:
    """dbt would create a missing file, and then fail on every source with a catalog error."""
    project = invocation.project
    if not project or project.database.type != "duckdb":
        return []
    file = _file(project.database.profile.get("path"))
    if not file or file.exists():
        return []
    expected = [
        source
        for source in project.sources
        if source.relation and source.relation.database == _name_of(file).lower()
        if not (project.seed_loading(source) or project.policy.may_write(source))
    ]
    if not expected or invocation.command in ("seed", "run-operation"):
        invocation.warnings.append(f"{file} did not exist, so it starts as an empty database.")
        return []
    message = f"{file} does not exist. dbt would create it empty, without the {expected[0].label} or any other."
    fix = f"Copy the database that holds the sources to that path, or point the target `{project.target}` at it."
    return [Finding("dev_database_missing", "error", message, fix, "profiles.yml")]
