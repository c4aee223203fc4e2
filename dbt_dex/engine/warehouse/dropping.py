"""Drops one node's relation through the adapter, and so through the gate."""

from typing import Any

from dbt_dex.base.nodes import Node
from dbt_dex.engine.warehouse.database import DbtDatabase


def stored_relation(database: DbtDatabase, node: Node) -> Any:
    """dbt's object for what the warehouse holds under the node's name, or `None`."""
    with database.querying():
        return database.adapter.get_relation(*node.place)


def drop(database: DbtDatabase, relation: Any) -> None:
    with database.querying():
        connections = database.adapter.connections
        connection = connections.get_thread_connection()
        if not connection.transaction_open:
            connections.begin()
        database.adapter.drop_relation(relation)
        if connection.transaction_open:
            connections.commit()
    database.forget_columns()
