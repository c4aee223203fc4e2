"""Keeps the rows of selects in temporary tables of our own session, so that each is computed once."""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from itertools import count

from dbt_dex.base.errors import QueryError, Unreachable
from dbt_dex.base.swapping import swapped
from dbt_dex.engine.warehouse.database import DbtDatabase


class Holder:
    def __init__(self, database: DbtDatabase) -> None:
        self._database, self._names, self._serial = database, list[str](), count()
        self._prefix = f"dex_held_{secrets.token_hex(4)}"  # A connection pooler hands a session on to others.

    def hold(self, selects: Sequence[str]) -> list[str] | None:
        """The tables' names, filled at one moment. `None` where there can be none; a failing select raises."""
        database = self._database
        tables = {f"{self._prefix}_{next(self._serial)}": select for select in selects}
        if not (steps := database.warehouse.holding(tables)):
            return None
        create, fill = steps
        database.adapter.connections.rollback_if_open()  # A macro's `statement` begins a transaction.
        try:
            if create:
                for select in selects:
                    database.describe(select)  # The guards see it before it is put into a statement of ours.
                with database.querying():
                    database.warehouse.send_own(database.handle(), create)
        except Unreachable:
            raise
        except QueryError:
            return None  # A replica, a role with no right to them, or a type that cannot be stored.
        self._names += tables
        # The guards judge the selects, which are all that a project wrote of this statement.
        with swapped(database, "judged_as", "\n;".join(selects)):
            database.scan(fill)
        return list(tables)

    def release(self) -> list[str]:
        """Drop the tables, and return their names."""
        database, names, self._names = self._database, self._names, []
        connection = database.adapter.connections.get_if_exists()
        if names and connection and connection.state == "open":
            with suppress(Exception):  # They end with the session anyway.
                drops = "; ".join(f"drop table if exists {name}" for name in names)
                database.warehouse.send_own(connection.handle, drops)
        return names
