"""What Postgres and the warehouses made from it have in common."""

import re
from typing import Any

from dbt_dex.base.errors import Unreachable
from dbt_dex.base.nodes import Relation
from dbt_dex.warehouses.database import Database
from dbt_dex.warehouses.description import Profile, Warehouse


class PostgresFamily(Warehouse):
    rolls_back = True
    has_cursors = True
    epoch_seconds = "extract(epoch from {0})"
    autocommit_skips_transactions = False
    """The default of the adapter's flag."""

    def has_transactions(self, database: Database) -> bool:
        flag = f"{database.type}_skip_autocommit_transaction_statements"
        skips = database.adapter.config.flags.get(flag, self.autocommit_skips_transactions)
        return not (database.profile.get("autocommit") and skips)

    def end_transaction(self, connection: Any) -> None:
        connection.handle.rollback()  # The driver begins transactions of its own, which dbt does not know of.

    def search_path(self, profile: Profile) -> list[str | None]:
        path = str(profile.get("search_path") or "").replace("$user", str(profile.get("role") or profile.get("user")))
        configured = [schema.strip() for schema in path.split(",") if schema.strip()]
        # A role's own search path cannot be seen from the profile.
        return [*configured] or [profile.get("user"), "public", None]

    def why_unwritable(self, database: Database, namespace: Relation) -> tuple[str, str] | None:
        name, home = namespace.schema or "", str(database.profile["database"])
        if namespace.database != Relation.of(home, None).database:
            return None  # Redshift can build in another database, whose privileges cannot be seen from here.
        try:
            found = database.rows(
                "select nspname, has_schema_privilege(nspname, 'create') and has_schema_privilege(nspname, 'usage')"
                f" from pg_namespace where lower(nspname) = {database.literal(name)}"
            )
        except Unreachable as error:
            if not (missing := re.search(r'database "(.+?)" does not exist', str(error))):
                raise
            owner = database.quote(database.profile.get("user") or "")
            return f"the database {home} does not exist", f"create database {database.quote(missing[1])} owner {owner};"
        if found[0][1] if found else database.rows("select has_database_privilege(current_database(), 'create')")[0][0]:
            return None
        user = database.quote(database.rows("select current_user")[0][0])
        if found:
            return (
                f"{user} may not create in it",
                f"grant usage, create on schema {database.quote(found[0][0])} to {user};",
            )
        return (
            f"it does not exist, and {user} may not create it",
            f"create schema {database.quote(name)} authorization {user};",
        )
