"""What dbt-dex needs to know about a warehouse. The defaults serve any dbt adapter; a plugin states what differs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dbt_dex.nodes import Column, Relation

if TYPE_CHECKING:
    from dbt_dex.engine.database import Database

Profile = Mapping[str, Any]
"""One target of profiles.yml, rendered, with the adapter's aliases resolved (`dbname` is `database`)."""


@dataclass(frozen=True)
class Destination:
    """Where a target builds by default."""

    server: str
    namespace: Relation


class Warehouse:
    dialect: str | None = None
    """sqlglot's name for the dialect."""
    exact_types = False
    """Whether `describe` gives type names that `cast` accepts. If not, a parent's SQL stands in for its columns."""

    def describe(self, database: Database, sql: str) -> list[Column]:
        """The columns of a select, without scanning. `sql` must stay on its own lines, starting with the first."""
        return database.adapter_columns(f"select * from ({sql}\n) as dex_empty where 1 = 0 limit 0")

    def catalog(self, database: Database, relations: Collection[Relation]) -> dict[Relation, list[Column]] | None:
        """The columns of those relations that exist, in one query; `None` to have dbt ask for each."""
        return None

    def destination(self, profile: Profile) -> Destination | None:
        """Read only the keys that locate the target: its secrets may not be set on this machine."""
        host = next((str(profile[key]) for key in ("host", "account", "server") if key in profile), "").lower()
        host = "localhost" if host in ("127.0.0.1", "::1") else host
        server = f"{host}:{profile.get('port') or ''}"
        return Destination(server, Relation.of(profile.get("database"), profile.get("schema")))

    def database_aliases(self, profile: Profile) -> dict[str, Destination]:
        """Databases that this target reaches on another server or under another name."""
        return {}

    def search_path(self, profile: Profile) -> list[str | None]:
        """The schemas in which an unqualified name may be found; `None` stands for any."""
        return [profile.get("schema"), None]

    def read_only_profile(self, profile: Profile) -> dict[str, Any]:
        """Profile keys to override when a read-only command connects."""
        return {}

    def before_read_only_statement(self, handle: Any) -> None:
        """Have the server itself refuse writes on the driver's connection, where it can."""
