"""Whether the table that a hook's statement works on takes it: by its kind, its constraints and its privileges."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from dbt_dex.base.errors import QueryError
from dbt_dex.base.nodes import Column, Node, Relation
from dbt_dex.engine.binding.binder import Binder
from dbt_dex.engine.binding.hook_scope import CHANGING_ROWS, Scope, refuse
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.sql.needs import Assignment, Needs
from dbt_dex.sql.tokens import tokenize

_WRITING = (*CHANGING_ROWS, "truncate")
_FOR_ITS_OWNER = ("create", "drop", "alter", "comment")
_TABLES = ("table", "incremental", "seed", "snapshot")
_SIZED_TEXT = re.compile(r"(?i)(?:n?varchar|character varying|character|n?char)\s*\((\d+)\)|character")


@dataclass(frozen=True)
class StoredTable:
    """What may keep a statement from changing a table."""

    kind: str
    """`table`, `view`, or the name of another kind."""
    not_null: Collection[str] = ()
    """Its columns that take no null, in lower case."""
    required: Collection[str] = ()
    """Those of them that have no default."""
    has_rules: bool = False
    """Whether anything else may refuse a row: a key, a check, a trigger, a policy, a generated column."""
    has_dependents: bool = False
    denied: Collection[str] = ()
    """Those of `insert`, `update`, `delete` and `truncate` that this target may not run on it."""
    owned: bool = True


class HookTargets:
    """Each check raises `Stop` where the statement must fail, and yields the reasons why it may."""

    def __init__(self, project: ProjectGraph, binder: Binder) -> None:
        self._project, self._binder = project, binder
        self._database, self._warehouse = project.database, project.database.warehouse
        self._stored: dict[str, StoredTable | None] = {}

    def doubts(self, needs: Needs, scope: Scope) -> Iterator[str]:
        if not needs.table:
            return
        name = needs.table[-1]
        if needs.verb == "create" and (needs.creates or not needs.kind):
            yield from self._creating(needs, scope)
        elif needs.verb == "drop" and self._node(needs, scope):
            yield f"it drops `{name}`, which dbt builds"
        elif needs.kind or needs.verb in (*_WRITING, "alter", "comment", "grant", "revoke"):
            try:
                table = self._table(needs, scope)
            except QueryError as error:
                yield str(error)
                return
            if table and scope.may_have_changed(name) and (table.denied or not table.owned or table.kind != "table"):
                yield f"an earlier hook may change what can be done with `{name}`"
            elif table:
                yield from self._of_its_kind(needs, scope, table)
                yield from self._permitted(needs, table)

    def storing(
        self, needs: Needs, scope: Scope, assignment: Assignment, stored: Sequence[tuple[Column, Column, str | None]]
    ) -> Iterator[str]:
        """For each column that gets a value: the column, the value, and its SQL if it is a literal."""
        for column, value, literal in stored:
            yield from self._within_length(column, value, literal, certain=assignment.has_rows)
        try:
            table = self._table(needs, scope)
        except QueryError:
            return  # `doubts` has said so.
        if not table:
            return
        nulls = {column.name.lower() for column, _, literal in stored if (literal or "").lower() == "null"}
        left_out = set(table.required) - {column.name.lower() for column, _, _ in stored}
        for name in sorted(nulls.intersection(table.not_null) | (left_out if needs.verb == "insert" else set())):
            message = f"it gives no value to `{name}`, which takes no null"
            settled = not (table.has_rules or scope.may_have_changed(needs.table[-1]))
            if assignment.has_rows and name in table.required and settled:
                refuse(message, "Give it one.", name)
            yield message

    def defining(self, needs: Needs, scope: Scope, columns: Sequence[Column]) -> Iterator[str]:
        """For a statement that makes a table or a view with these columns."""
        names, name = [column.name.lower() for column in columns], needs.table[-1]
        if repeated := next((each for each in names if names.count(each) > 1), None):
            yield f"it gives `{name}` two columns named `{repeated}`"
        if odd := next((each for each in columns if each.type in self._warehouse.unstorable_types), None):
            yield f"a table cannot store `{odd.name}`, a {odd.type}"
        stays = needs.keeps or (needs.kind == "view" and self._warehouse.dialect == "postgres")
        old = self._database.columns_of(needs.written) if stays and name not in scope.dropped else None
        if old and tuple(old) != tuple(columns if needs.keeps else columns[: len(old)]):
            yield f"`{name}` exists already, with other columns"

    def _within_length(self, column: Column, value: Column, literal: str | None, *, certain: bool) -> Iterator[str]:
        sized, given = _SIZED_TEXT.fullmatch(column.type), _SIZED_TEXT.fullmatch(value.type)
        if not sized or (literal or "").lower() == "null":
            return
        most = int(sized[1] or 1)
        if literal and literal.startswith("'"):
            if len(tokenize(literal, self._warehouse.dialect, jinja=False)[0].text.rstrip(" ")) <= most:
                return
            if certain and sized[1] and self._warehouse.plain_statements:
                refuse(f"its text is too long for `{column.name}`, whose type is {column.type}", None, column.name)
        elif given and given[1] and int(given[1]) <= most:
            return
        yield f"only running it shows whether its values fit `{column.name}`, whose type is {column.type}"

    def _of_its_kind(self, needs: Needs, scope: Scope, table: StoredTable) -> Iterator[str]:
        name, kind, writes = needs.table[-1], table.kind, needs.verb in CHANGING_ROWS
        wanted = "table" if writes else needs.kind
        if kind == wanted or not wanted or (kind == "materialized view" and needs.verb == "create"):
            return
        certain = kind in ("table", "view") or (kind == "materialized view" and self._warehouse.plain_statements)
        if certain and not (writes and kind == "view" and self._warehouse.writable_views):
            fix = "Make it a table." if wanted == "table" and self._node(needs, scope) else None
            refuse(f"its `{needs.verb}` needs a {wanted}, and `{name}` is a {kind}", fix)
        yield f"only running it shows whether the {kind} `{name}` takes its `{needs.verb}`"

    def _permitted(self, needs: Needs, table: StoredTable) -> Iterator[str]:
        name, verb = needs.table[-1], needs.verb
        if verb in table.denied and not table.owned:
            refuse(f"this target's role may not run `{verb}` on `{name}`", f"Have its owner grant `{verb}`.", name)
        if verb in table.denied or (not table.owned and verb in (*_FOR_ITS_OWNER, "grant", "revoke")):
            yield f"this target's role may lack the privilege to run `{verb}` on `{name}`"
        if table.has_rules and verb in _WRITING:
            yield f"only running it shows whether the keys, checks or triggers of `{name}` allow its `{verb}`"
        if table.has_dependents and verb == "drop" and not needs.sql.lower().endswith("cascade"):
            yield f"other objects depend on `{name}`, and it drops that without `cascade`"

    def _creating(self, needs: Needs, scope: Scope) -> Iterator[str]:
        name = needs.table[-1]
        if needs.creates and self._node(needs, scope) and not needs.keeps:
            yield f"it creates `{name}`, which dbt builds"
        if needs.temporary or needs.unknown or not self._warehouse.plain_statements:
            return
        # Postgres asks for the right to create a schema even where `if not exists` finds one.
        schema = (self._warehouse.default_schema, *needs.table)[-2] if needs.creates else "dex_any_new_schema"
        place = Relation.of(self._database.profile.get("database"), schema)
        if self._warehouse.why_unwritable(self._database, place):
            yield f"this target's role may lack the privilege to create `{name}`"
        old = self._in_catalog(needs) if needs.creates and name not in scope.dropped else None
        if old and not needs.keeps and (old.kind != needs.kind or not old.owned):
            yield f"`{name}` exists already, as a {old.kind} that it may be unable to replace"

    def _node(self, needs: Needs, scope: Scope) -> Node | None:
        named = self._binder.macro_reads.node_at(needs.table) if needs.table[1:] else None
        return scope.inputs.get(needs.table) or (named if named and named.kind != "source" else None)

    def _table(self, needs: Needs, scope: Scope) -> StoredTable | None:
        """As the statement will find it. Raises `QueryError` if that cannot be told."""
        if node := self._node(needs, scope):
            kind = "table" if node.materialized in _TABLES else str(node.materialized).replace("_", " ")
            unique = any(each.get("unique") for each in node.config.get("indexes") or () if isinstance(each, dict))
            # A contract's constraints and a unique index refuse rows, but never their removal.
            ruled = unique or (node.constraints and node.config["contract"]["enforced"])
            return StoredTable(kind, has_rules=bool(ruled) and needs.verb in ("insert", "update"))
        made, dropped = scope.made.get(needs.table), needs.table[-1] in scope.dropped
        stored = None if dropped or (made and not made.keeps) else self._in_catalog(needs)
        if made and not stored:
            return StoredTable(made.kind, made.not_null, made.not_null, has_rules=bool(made.unknown))
        return stored

    def _in_catalog(self, needs: Needs) -> StoredTable | None:
        if needs.written not in self._stored:
            found = self._warehouse.stored_table(self._database, needs.table, needs.written)
            self._stored[needs.written] = StoredTable(**found) if found else None
        return self._stored[needs.written]
