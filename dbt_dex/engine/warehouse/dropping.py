"""Drops a relation or a schema through the adapter, and so through the gate."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dbt_dex.base.nodes import Node
from dbt_dex.engine.warehouse.database import DbtDatabase


def stored_relation(database: DbtDatabase, node: Node) -> Any:
    """dbt's object for what the warehouse holds under the node's name, or `None`."""
    with database.querying():
        return database.adapter.get_relation(*node.place)


def drop(database: DbtDatabase, relation: Any) -> None:
    with _committed(database):
        database.adapter.drop_relation(relation)


def send(database: DbtDatabase, statement: str) -> None:
    """For a `drop` of our own wording: the adapters' would cascade."""
    with _committed(database):
        database.adapter.execute(statement)


@contextmanager
def _committed(database: DbtDatabase) -> Iterator[None]:
    with database.querying():
        connections = database.adapter.connections
        connection = connections.get_thread_connection()
        if not connection.transaction_open:
            connections.begin()
        yield
        if connection.transaction_open:
            connections.commit()
    database.forget_columns()
