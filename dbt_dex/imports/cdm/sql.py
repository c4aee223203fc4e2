"""The SQL of a star schema: a base model for each loaded table, then dimensions and facts made from those."""

import re
from collections.abc import Sequence
from textwrap import indent

from sqlglot import exp
from sqlglot.errors import SqlglotError

from dbt_dex.author.fixtures import has_time_zone
from dbt_dex.author.naming import file_name
from dbt_dex.author.sources import Readable
from dbt_dex.author.workbench import Workbench, call
from dbt_dex.base.errors import DexError
from dbt_dex.imports.cdm.feeds import PARENT, Feed
from dbt_dex.imports.cdm.star import HISTORY, Member, Star

KEY_MACRO = """\
{% macro cdm_key(parts, key_type='text') -%}
    {#- A surrogate key: a hash of SQL expressions, or null if one of them is null or empty. -#}
    {%- set text = 'Nullable(String)' if target.type == 'clickhouse' else dbt.type_string() -%}
    {%- set hashes = [] -%}
    {%- for part in parts -%}
        {%- do hashes.append(dbt.hash("nullif(cast(" ~ part ~ " as " ~ text ~ "), '')")) -%}
    {%- endfor -%}
    {%- set hash = hashes[0] if hashes | length == 1 else dbt.hash(dbt.concat(hashes)) -%}
    {%- set hex = 'substring(' ~ hash ~ ', 1, 15)' -%}
    {%- set as_bigint = {
        'bigquery': "cast('0x' || " ~ hex ~ " as int64)",
        'clickhouse': "reinterpretAsInt64(reverse(unhex('0' || " ~ hex ~ ")))",
        'databricks': "cast(conv(" ~ hex ~ ", 16, 10) as bigint)",
        'duckdb': "cast('0x' || " ~ hex ~ " as bigint)",
        'postgres': "cast(cast('x' || " ~ hex ~ " as bit(60)) as bigint)",
        'redshift': "strtol(" ~ hex ~ ", 16)",
        'snowflake': "to_number(" ~ hex ~ ", 'XXXXXXXXXXXXXXX')",
        'trino': "from_base(" ~ hex ~ ", 16)",
    } -%}
    {{- hash if key_type == 'text' else as_bigint[target.type] -}}
{%- endmacro %}
"""
_MEANT = {"decimal": "decimal(38, 9)", "numeric": "decimal(38, 9)", "float": "double", "datetime": "timestamp"}
_ROW_KEY = "row_key"


def ref(model: str) -> str:
    return f"{{{{ {call('ref', model)} }}}}"


def _select(items: Sequence[str], *clauses: str) -> str:
    return "\n".join(["select", indent(",\n".join(items), "    "), *filter(None, clauses)])


def _query(ctes: dict[str, str], last: str) -> str:
    listed = ",\n\n".join(f"{name} as (\n\n{indent(body, '    ')}\n\n)" for name, body in ctes.items())
    return f"with {listed}\n\n{last}\n" if ctes else f"{last}\n"


def _as(value: str, name: str) -> str:
    return value if value.rpartition(".")[2] == name and re.fullmatch(r'[\w."`]+', value) else f"{value} as {name}"


class Writer:
    def __init__(self, bench: Workbench, key_type: str) -> None:
        self._bench, self._key_type = bench, key_type
        self._text = "{{ dbt.type_string() }}" if bench.warehouse.types_take_null else bench.text_type

    def name(self, column: str) -> str:
        return self._bench.identifier(self._bench.warehouse.folded(column))

    def contract_type(self, star: Star, column: str) -> str:
        """A DBML type as this warehouse spells it. A timestamp keeps its source's time zone, as in dlt."""
        written = self._key_type if column in (star.surrogate, *star.dimensions) else star.table.columns[column].type
        written = _MEANT.get(written.lower(), written.lower())
        sources = [m.feed.offered[name].type.lower() for m in star.members for name in m.origins.get(column, ())]
        if written == "timestamp" and any(map(has_time_zone, sources)):
            written = "timestamptz"
        try:
            parsed = exp.DataType.build(written, dialect="duckdb" if written != "timestamp" else None)
        except SqlglotError:
            raise DexError(
                f"`{star.name}.{column}` has the type `{written}`, which is not known.", "Use an SQL type."
            ) from None
        is_text = parsed.is_type(*exp.DataType.TEXT_TYPES) and self._bench.warehouse.types_take_null
        return "string" if is_text else self._bench.type_name(parsed)

    def cast(self, star: Star, column: str, value: str) -> str:
        kind = self.contract_type(star, column)
        return f"cast({value} as {self._text if kind == 'string' else kind})"

    def unknown(self) -> str:
        return "'unknown'" if self._key_type == "text" else "-1"

    def add_key(self, star: Star, member: Member) -> None:
        """Rows that share a natural key share the surrogate. A row without one is known by its source."""
        feed, own = member.feed, self._bench.database.literal(member.feed.label)
        options = [member.natural, [own, *(self._column(feed, feed.use(name)) for name in member.identity)]]
        if not feed.primary_key and "_dlt_id" in feed.columns and member.identity == feed.own_id():
            options.append([own, feed.use("_dlt_id")])
        keys = [self._key(parts) for parts in options if parts]
        feed.keys[star.key_column] = keys[0] if len(keys) == 1 else "coalesce(\n    {}\n)".format(",\n    ".join(keys))

    def _key(self, parts: Sequence[str]) -> str:
        plain = [part.replace("{{ '{' }}", "{") for part in parts]
        return f"{{{{ cdm_key({plain!r}{', ' + repr(self._key_type) if self._key_type != 'text' else ''}) }}}}"

    def _column(self, feed: Feed, name: str) -> str:
        return self._bench.identifier(feed.columns[name].name) if name in feed.columns else self.name(name)

    def _newest_first(self, feed: Feed) -> str:
        loads = [name for name in feed.offered if name.endswith("_dlt_load_id")][:1]
        ties = [name for name in (*feed.position(), "_dlt_id") if name in feed.offered]
        return ", ".join(f"{self._column(feed, feed.use(name))} desc" for name in dict.fromkeys([*loads, *ties]))

    def base(self, feed: Feed, source: Readable) -> str:
        """The current rows of a loaded table: an appended row replaces the one with its primary key."""
        ctes = {"source": f"select * from {source.jinja}"}
        ctes["source"] += "\nwhere _dlt_valid_to is null" if "_dlt_valid_to" in feed.columns else ""
        names = [name for name in feed.offered if name in feed.used]
        names += sorted(name for name in feed.used if name not in feed.offered and name not in feed.keys)
        reads, only = "source", ""
        if feed.parent:
            own = [f"source.{self._column(feed, name)}" for name in names if name in feed.columns]
            above = [
                f"parents.{self._column(feed.parent, name.removeprefix(PARENT))} as {self.name(name)}"
                for name in names
                if name not in feed.columns
            ]
            on = f"    on source._dlt_parent_id = parents.{feed.parent.use('_dlt_id')}"
            ctes[reads := "nested"] = _select(
                own + above, "from source", f"inner join {ref(feed.parent.model)} as parents", on
            )
        elif feed.primary_key and "_dlt_load_id" in feed.columns:
            key = ", ".join(self._column(feed, name) for name in feed.primary_key)
            rank = f"row_number() over (partition by {key} order by _dlt_load_id desc, _dlt_id) as dlt_recency"
            ctes[reads := "ranked"], only = _select(["*", rank], "from source"), "where dlt_recency = 1"
        items = [f"{sql} as {name}" for name, sql in feed.keys.items()] + [self._column(feed, name) for name in names]
        return _query(ctes, _select(items, f"from {reads}", only))

    def current(self, star: Star) -> str:
        """One row for each member or event. Keys of dimensions with history do not name a version yet."""
        ctes, values, clauses = self._merged(star)
        return _query(ctes, _select([_as(value, self.name(name)) for name, value in values.items()], *clauses))

    def final(self, star: Star) -> str:
        ctes, values, clauses = self._history(star) if star.keeps_history else self._merged(star)
        for column, dimension in star.dimensions.items():
            if dimension.keeps_history:
                versions = f"{column}_versions"
                ctes[versions], on = self._versions(dimension, values[star.as_of] if star.as_of else None, versions)
                join = f"left join {versions}\n    on {values[column]} = {versions}.member_key{on}"
                clauses.insert(len(clauses) - clauses[-1].startswith("where"), join)
                values[column] = f"{versions}.version_key"
            if dimension.has_unknown:
                filled = f"coalesce({values[column]}, {self.unknown()})"
                # On ClickHouse, a value that cannot be null has another type than the contract's.
                values[column] = filled if self._bench.warehouse.types_take_null else self.cast(star, column, filled)
        last = _select([_as(values[name], self.name(name)) for name in star.table.columns], *clauses)
        if star.has_unknown:
            keys = [star.surrogate, *(name for name, other in star.dimensions.items() if other.has_unknown)]
            current = {"is_current": "true"} if star.keeps_history else {}
            fill = {name: self.unknown() if name in keys else current.get(name, "null") for name in star.table.columns}
            row = _select([f"{self.cast(star, name, value)} as {self.name(name)}" for name, value in fill.items()])
            last += f"\n\nunion all\n\n-- For rows that have no match here, so that no foreign key is null.\n{row}"
        return _query(ctes, last)

    def _version_key(self, star: Star, prefix: str = "") -> str:
        return self.cast(star, str(star.surrogate), self._key([f"{prefix}dbt_scd_id"]))

    def _history(self, star: Star) -> tuple[dict[str, str], dict[str, str], list[str]]:
        values = {name: f"history.{self.name(name)}" for name in star.table.columns}
        values[str(star.surrogate)] = self._version_key(star, "history.")
        kept = ("history.dbt_valid_from", "history.dbt_valid_to", "history.dbt_valid_to is null")
        values |= {name: self.cast(star, name, sql) for name, sql in zip(HISTORY, kept, strict=True) if name in values}
        return {"history": f"select * from {ref(f'{star.name}_snapshot')}"}, values, ["from history"]

    def _versions(self, dimension: Star, moment: str | None, alias: str) -> tuple[str, str]:
        key, snapshot = self.name(str(dimension.surrogate)), f"from {ref(f'{dimension.name}_snapshot')}"
        items = [f"{key} as member_key", f"{self._version_key(dimension)} as version_key"]
        if not moment:
            return _select(items, snapshot, "where dbt_valid_to is null"), ""
        kind = self._bench.type_name(exp.DataType.build("timestamp"))
        items += [
            "-- The first version also stands for the time before it was recorded.\n"
            f"case\n    when row_number() over (partition by {key} order by dbt_valid_from) > 1\n"
            f"        then cast(dbt_valid_from as {kind})\nend as starts_at",
            f"cast(dbt_valid_to as {kind}) as ends_at",
        ]
        when = f"cast({moment} as {kind})"
        on = f"\n    and ({alias}.starts_at is null or {when} >= {alias}.starts_at or {moment} is null)"
        return _select(items, snapshot), f"{on}\n    and ({alias}.ends_at is null or {when} < {alias}.ends_at)"

    def _merged(self, star: Star) -> tuple[dict[str, str], dict[str, str], list[str]]:
        """The CTEs, the SQL of each column over them, and the clauses from `from` on."""
        key = star.surrogate or _ROW_KEY
        columns = [name for name in star.table.columns if name in (*star.attributes, *star.dimensions)]
        merges = not star.is_fact or (len(star.members) > 1 and bool(star.concept.natural_key))
        ctes: dict[str, str] = {}
        names = [file_name(member.feed.name) for member in star.members]
        if len(set(names)) < len(names):
            names = [file_name(member.feed.label) for member in star.members]
        names = [
            f"{name}_rows" if self._bench.is_reserved(name) or name in ("members", "unioned") else name
            for name in names
        ]
        having = {
            column: [n for n, m in zip(names, star.members, strict=True) if column in (*m.values, *m.links)]
            for column in columns
        }
        for name, member in zip(names, star.members, strict=True):
            own = [c for c in columns if not merges or name in having[c] or (not having[c] and name == names[0])]
            ctes[name] = self._member(star, member, own, ctes, ranked=merges)
        reads, clauses = names[0], [f"from {names[0]}", f"where {names[0]}.row_recency = 1"][: 1 + merges]
        if len(names) > 1 and not merges:
            ctes[reads := "unioned"] = "\nunion all\n".join(f"select * from {name}" for name in names)
            clauses = ["from unioned"]
        values = {name: f"{reads}.{self.name(name)}" for name in (key, *columns)}
        if len(names) > 1 and merges:
            union = f"\n{self._bench.warehouse.union}\n"
            ctes["members"] = union.join(f"select {key} from {name}" for name in names)
            clauses = ["from members"] + [
                f"left join {n}\n    on members.{key} = {n}.{key} and {n}.row_recency = 1" for n in names
            ]
            values[key] = f"members.{key}"
            for column in columns:
                found = [f"{name}.{self.name(column)}" for name in having[column] or names[:1]]
                values[column] = found[0] if len(found) == 1 else f"coalesce({', '.join(found)})"
        return ctes, values, clauses

    def _member(self, star: Star, member: Member, columns: list[str], ctes: dict[str, str], *, ranked: bool) -> str:
        key, joins = star.surrogate or _ROW_KEY, []
        items = [f"{self.cast(star, key, star.key_column) if star.surrogate else star.key_column} as {key}"]
        for column in columns:
            value, link = member.values.get(column, "null"), member.links.get(column)
            value = link.column if link else value
            if link and link.through:
                first = f"{file_name(link.through.label)}__{column}"
                listed = ["_dlt_parent_id as linked_from", f"{link.column} as linked_id"]
                ctes[first] = _select(listed, f"from {ref(link.through.model)}", "where _dlt_list_idx = 0")
                joins.append(f"left join {first}\n    on _dlt_id = {first}.linked_from")
                value = f"{first}.linked_id"
            if link and link.among:
                alias = self._lookup(star.dimensions[column], column, link.among, ctes)
                joins.append(f"left join {alias}\n    on cast({value} as {self._text}) = {alias}.lookup_value")
                value = f"{alias}.lookup_key"
            items.append(f"{self.cast(star, column, value)} as {self.name(column)}")
        if ranked:
            order = self._newest_first(member.feed)
            items.append(
                f"row_number() over (\n    partition by {star.key_column}\n    order by {order}\n) as row_recency"
            )
        return _select(items, f"from {ref(member.feed.model)}", *joins)

    def _lookup(self, dimension: Star, column: str, among: Sequence[tuple[Member, str]], ctes: dict[str, str]) -> str:
        """One row for each value, so that a join to it never multiplies rows."""
        selects = [
            f"select cast({sql} as {self._text}) as lookup_value, {dimension.key_column}\nfrom {ref(member.feed.model)}"
            for member, sql in among
        ]
        rows = indent("\nunion all\n".join(selects), "    ")
        body = (
            f"select lookup_value, min({dimension.key_column}) as lookup_key\nfrom (\n{rows}\n) as known\n"
            "where lookup_value <> ''\ngroup by lookup_value"
        )
        aliases = (f"{column}_lookup{f'_{number}' if number > 1 else ''}" for number in range(1, len(ctes) + 2))
        alias = next(alias for alias in aliases if ctes.get(alias, body) == body)
        ctes[alias] = body
        return alias
