"""Our own queries, sent through the project's dbt adapter."""

import contextvars
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property, partial
from typing import Any, TypeVar

from dbt_common.exceptions import DbtRuntimeError

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError, QueryError, Unreachable
from dbt_dex.base.findings import CANCELED
from dbt_dex.base.nodes import Column, Node, Relation
from dbt_dex.engine.patches import declared
from dbt_dex.engine.warehouse.masking import mask_errors
from dbt_dex.engine.warehouse.rewriting import Rewriting
from dbt_dex.engine.warehouse.traits import AdapterTraits
from dbt_dex.plugin_host.manager import Plugins
from dbt_dex.privacy import is_secret_name, redact
from dbt_dex.sql.queries import string_literal
from dbt_dex.warehouses.description import Warehouse

Item = TypeVar("Item")
_FEW = 8  # Describing this many tables is as quick as reading a remote catalog.
_WORTH_A_LOGIN = 3.0  # Seconds of work for each extra thread.


class DbtDatabase:
    def __init__(self, adapter: Any, plugins: Plugins) -> None:
        self.adapter = adapter
        self.type: str = adapter.type()
        self.warehouse: Warehouse = plugins.hook.dex_warehouse(adapter_type=self.type) or Warehouse()
        self.profile: Mapping[str, Any] = adapter.config.credentials.to_dict(omit_none=True)
        self.traits, self.rewriting = AdapterTraits(adapter), Rewriting(self.warehouse)
        self.thread = threading.local()
        """Tells the gate whose statement this thread is sending."""
        self.cancellation = cancelling.current()
        self.deadline: tuple[float, str] | None = None
        """When scans must have ended, by the monotonic clock, and what to say after that."""
        self.judged_as: str | None = None
        """What the gate reads in place of the next statement, which wraps it in SQL of our own."""
        self._unreachable: str | None = None
        self._answered = False
        self._described: dict[str, tuple[Column, ...] | None] = {}
        self._bound: dict[str, tuple[Column, ...]] = {}
        mask_errors(adapter, self.thread, self.redact)
        declared.ERROR_HANDLER.install(self._noting_cuts, adapter.connections)

    def rows(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a query of metadata, which no budget counts."""
        with self.querying():
            return [tuple(row) for row in self.adapter.execute(sql, fetch=True)[1].rows]

    def scan(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a query that reads rows. It is capped and counted; on a metered warehouse, authorize it first."""
        return self.rewriting.sending(sql, self._scan)

    def _scan(self, sql: str) -> list[tuple[Any, ...]]:
        self._require_time()
        try:
            with self.querying(metered=True):
                if self.warehouse.has_cursors:
                    # dbt's own result tables are slow to make, and turn text that looks like a number into one.
                    cursor = self.adapter.connections.add_query(sql, auto_begin=False)[1]
                    return [tuple(row) for row in cursor.fetchall()]
                return [tuple(row) for row in self.adapter.execute(sql, fetch=True)[1].rows]
        except QueryError:
            self._require_time()
            raise

    def on_threads(self, work: Callable[[Item], object], items: Sequence[Item]) -> None:
        """Do work that waits on the warehouse. More of the target's threads join once the rest looks slow."""
        pending, helpers, started = deque(items), list[Future[None]](), time.monotonic()

        def take() -> bool:
            try:
                item = pending.popleft()
            except IndexError:
                return False
            work(item)
            return True

        def assist() -> None:
            try:
                while take():
                    pass
            finally:
                self.adapter.connections.release()

        with ThreadPoolExecutor(self.adapter.config.threads) as pool:
            try:
                while take():
                    left = (time.monotonic() - started) * len(pending) / (len(items) - len(pending))
                    # On a free warehouse a login costs nothing.
                    worth = left / _WORTH_A_LOGIN if self.warehouse.metered else len(pending) / 4
                    for _ in range(len(helpers) + 1, int(min(self.adapter.config.threads, len(pending), worth))):
                        helpers.append(pool.submit(contextvars.copy_context().run, assist))
            finally:
                pending.clear()
        for helper in helpers:
            helper.result()

    def _require_time(self) -> None:
        if self.deadline and time.monotonic() >= self.deadline[0]:
            raise QueryError(self.deadline[1])

    def records(self, sql: str) -> list[dict[str, Any]]:
        """`rows` by column name, for `show` commands, whose column order is not fixed."""
        with self.querying():
            table = self.adapter.execute(sql, fetch=True)[1]
        return [dict(zip(map(str.lower, table.column_names), row, strict=True)) for row in table.rows]

    def cursor(self, sql: str) -> Any:
        """Run a query and return the driver's own cursor, on adapters that have one."""
        with self.querying():
            return self.adapter.connections.add_query(self.rewriting.sendable(sql), auto_begin=False)[1]

    def adapter_columns(self, sql: str) -> list[Column]:
        """The columns of a query as dbt sees them, which is how it enforces contracts. The query is run."""
        with self.querying():
            found = self.adapter.get_column_schema_from_query(self.rewriting.sendable(sql))
        return [Column(c.name, str(c.data_type if getattr(c, "mode", "") == "REPEATED" else c.dtype)) for c in found]

    def describe(self, sql: str) -> tuple[Column, ...]:
        """The columns of a select, as the warehouse binds it. Nothing is scanned."""
        if sql not in self._bound:
            # dbt's query comment would shift the line numbers in errors.
            with declared.QUERY_COMMENT.applied(lambda _: None, self.adapter.connections):
                self._bound[sql] = self._describe(sql)
        return self._bound[sql]

    def describe_stored(self, relation: str) -> tuple[Column, ...]:
        """Unlike `describe`, which changes the adapter for a moment, it is safe on threads."""
        try:
            return self._describe(f"select * from {relation}")
        except QueryError as error:
            if not (wanted := self.warehouse.filter_wanted(str(error))):
                raise
        # It is a view, which may pass a filter on to its table.
        columns = tuple(self.warehouse.listed_columns(self, relation))
        if any(column.name == wanted[1].strip("`") for column in columns):
            self.rewriting.filter(relation, wanted[1])
        return columns

    def _describe(self, sql: str) -> tuple[Column, ...]:
        return tuple(self.rewriting.sending(sql, partial(self.warehouse.describe, self)))

    def why_unfiltered(self, sql: str) -> str | None:
        """If a select reads a table without the filter that this requires: the warehouse's words."""
        try:
            self.warehouse.describe(self, self.rewriting.sendable(sql, filtering=False))
        except QueryError as error:
            return str(error) if self.warehouse.filter_wanted(str(error)) else None
        return None

    def stored_columns(self, node: Node) -> tuple[Column, ...] | None:
        """The columns that a node has in the warehouse now, or `None` when it cannot be read."""
        return self.columns_of(node.relation_name) if node.relation_name else None

    def columns_of(self, relation: str) -> tuple[Column, ...] | None:
        if relation not in self._described:
            try:
                self._described[relation] = self.describe_stored(relation)
            except QueryError:
                self._described[relation] = None
        return self._described[relation]

    def columns_of_all(
        self, tables: Mapping[str, Relation | None], *, as_listed: bool = False
    ) -> dict[str, Sequence[Column]]:
        """By their names in SQL, in few queries. The catalog may also list tables that this role cannot read.

        `as_listed` takes the catalog's word however few they are, so that types are always spelled alike.
        """
        asked = {name: place for name, place in tables.items() if place and (as_listed or name not in self._described)}
        listed = self.warehouse.catalog(self, set(asked.values())) if len(asked) > (0 if as_listed else _FEW) else None
        found = {} if listed is None else {name: listed.get(place, []) for name, place in asked.items()}
        rest = [name for name in tables if not (name in found if as_listed else found.get(name))]
        self.on_threads(self.columns_of, rest)
        read = {**found, **{name: self.columns_of(name) or () for name in rest}}
        return {name: read[name] for name in tables}

    def forget_columns(self) -> None:
        self._described.clear()
        self._bound.clear()

    def catalog(self, nodes: Collection[Node]) -> dict[str, list[Column]]:
        """The columns of the nodes that exist, by id, read afresh from the warehouse's metadata."""
        placed = {node.relation: node for node in nodes if node.relation}
        found = self.warehouse.catalog(self, placed) if placed else {}
        if found is None:
            found = {relation: self._columns_in(node) for relation, node in placed.items()}
        return {node.id: found[relation] for relation, node in placed.items() if found.get(relation)}

    def existing(self, relations: Mapping[str, Relation]) -> set[str]:
        """Those that the warehouse has, by their names in SQL. It is one query where there is a catalog."""
        listed = self.warehouse.catalog(self, set(relations.values())) if relations else {}
        return {
            name for name, each in relations.items() if (self.columns_of(name) if listed is None else each in listed)
        }

    def columns_by_relation(self, sql: str) -> dict[Relation, list[Column]]:
        """Group the rows of a catalog query: database, schema, relation, column and type, in column order."""
        found: dict[Relation, list[Column]] = {}
        for database, schema, name, column, kind in self.cursor(sql).fetchall():
            found.setdefault(Relation.of(database, schema, name), []).append(Column(column, kind))
        return found

    def quote(self, name: str) -> str:
        marks = self.adapter.quote("")  # Only some adapters double a mark in the name themselves.
        return f"{marks[0]}{name.replace(marks[-1], marks[-1] * 2)}{marks[-1]}"

    def identifier(self, name: str, is_reserved: Callable[[str], bool]) -> str:
        """A name as SQL, in quotes only where it needs them."""
        plain = r"[A-Z_][A-Z0-9_]*" if self.warehouse.folds_upper else r"[a-z_][a-z0-9_]*"
        return name if re.fullmatch(plain, name) and not is_reserved(name) else self.quote(name)

    def literal(self, text: str) -> str:
        return string_literal(text, self.warehouse.dialect)

    def redact(self, message: str, sql: str | None = None) -> str:
        return redact(message, self._secrets, sql)

    def why_unreachable(self) -> str | None:
        """Ask the warehouse a trivial question, to tell a lost connection from a bad query."""
        if self._unreachable is None:
            try:
                self.connect()
                with self.stoppable(), self.unmetered():
                    self.adapter.execute("select 1", fetch=True)
                self._answered = True
            except Exception as error:
                # After a failed login the adapter has no handle, and fails on that.
                failed = getattr(self.adapter.connections.get_if_exists(), "state", None) == "fail"
                self._give_up(getattr(self.thread, "failed_login", error) if failed else error)
        return self._unreachable

    @property
    def cut(self) -> str | None:
        """Why the connection was lost, if it was. A table that has seemed missing since then may well exist."""
        return self._unreachable if self._answered else None

    def require_reachable(self) -> None:
        """Once it is known not to be, each further login would only wait for its timeout."""
        if self._unreachable:
            raise Unreachable(self._unreachable)

    def require_unbroken(self) -> None:
        if self.cut:
            raise DexError(f"The command stopped half way: {self.cut}.", "Run it again.")

    def _give_up(self, error: Exception) -> None:
        cause = " ".join(self._text_of(error).split()).rstrip(".")
        self._unreachable = self._unreachable or f"the warehouse is out of reach ({cause})"

    def _noting_cuts(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        """For a macro's query on our connection. A driver that reconnects would answer the trivial question."""

        @contextmanager
        def noting(*args: Any, **kwargs: Any) -> Iterator[None]:
            try:
                with handler(*args, **kwargs):
                    yield
            except Exception as error:
                connection = self.adapter.connections.get_if_exists()
                if connection and connection.name == "dbt-dex" and self.warehouse.is_cut(str(error)):
                    self._give_up(error)
                raise

        return noting

    @contextmanager
    def unmetered(self, *, judged: bool = True) -> Iterator[None]:
        """For statements that scan nothing. Unless `judged`, they skip the guards too: a cancel, a dry run."""
        outer = vars(self.thread).copy()
        self.thread.free, self.thread.unjudged = True, not judged or outer.get("unjudged", False)
        try:
            yield
        finally:
            self.thread.free, self.thread.unjudged = outer.get("free", False), outer.get("unjudged", False)

    def handle(self) -> Any:
        """The driver's own connection, for this thread."""
        self.connect()
        return self.adapter.connections.get_thread_connection().handle

    def connect(self) -> None:
        """Give this thread a connection, which opens when first used."""
        connection = self.adapter.connections.get_if_exists()
        if connection is None or connection.state == "closed":
            self.adapter.acquire_connection("dbt-dex")

    @contextmanager
    def querying(self, *, metered: bool = False) -> Iterator[None]:
        """For calls into the adapter: connects, and raises only `QueryError`, or `KeyboardInterrupt` on a cancel."""
        self.require_reachable()
        try:
            self.connect()
            with self.stoppable(), self._own(), nullcontext() if metered else self.unmetered():
                yield
            self._answered = True
        except Exception as error:
            if self.warehouse.is_cut(str(error)):
                self._give_up(error)
            # Some drivers hold a failed transaction open, and refuse all else until it is rolled back.
            connection = self.adapter.connections.get_if_exists()
            if connection and connection.state == "open":
                with suppress(Exception):
                    connection.handle.rollback()
            reason = self.why_unreachable()
            raise (Unreachable(reason) if reason else QueryError(self._text_of(error, values=metered))) from error

    @contextmanager
    def stoppable(self) -> Iterator[None]:
        """Around whatever this thread sends. A cancel keeps it from starting, or stops it in the warehouse."""
        thread, cancellation = self.thread, self.cancellation
        if cancelling.shielded() or getattr(thread, "stoppable", False):
            yield
            return
        cancelling.check()
        if cancellation.requested:
            raise DbtRuntimeError(CANCELED.message)  # This thread is one of dbt's.
        connection, context = self.adapter.connections.get_if_exists(), contextvars.copy_context()
        try:
            thread.stoppable = True
            with cancellation.stopped_by(lambda: context.run(self.stop, connection)):
                yield
        except Exception:
            cancelling.check()
            raise
        finally:
            thread.stoppable = False

    def stop(self, connection: Any) -> None:
        """For a thread other than the statement's, with a copy of its context."""
        if self.warehouse.can_cancel and connection and connection.state == "open":
            with suppress(Exception, KeyboardInterrupt), self.unmetered(judged=False):
                self.warehouse.cancel(self, connection)

    @contextmanager
    def _own(self) -> Iterator[None]:
        outer, self.thread.own = getattr(self.thread, "own", False), True
        try:
            yield
        finally:
            self.thread.own = outer

    def _columns_in(self, node: Node) -> list[Column]:
        with self.querying():
            relation = self.adapter.get_relation(*node.place)
            columns = self.adapter.get_columns_in_relation(relation) if relation else []
            return [Column(column.name, column.data_type) for column in columns]

    def _text_of(self, error: Exception, *, values: bool = False) -> str:
        """A query that read rows can fail with one of their `values` in its message."""
        return self.redact(str(getattr(error, "msg", None) or error).strip(), "" if values else None)

    @cached_property
    def _secrets(self) -> list[str]:
        def within(value: Any, secret: bool) -> list[str]:
            if isinstance(value, Mapping):
                return [text for key, inner in value.items() for text in within(inner, is_secret_name(str(key)))]
            if isinstance(value, list):
                return [text for inner in value for text in within(inner, secret)]
            return [value] if secret and isinstance(value, str) else []

        return within(self.profile, False)
