"""Works out which relations the names in a statement may mean, given what earlier statements set up."""

from dbt_dex.base.nodes import Relation
from dbt_dex.sql.effects import Effects, Name, Write
from dbt_dex.warehouses.description import Profile, Warehouse
from dbt_dex.warehouses.writes import Target


class NameResolver:
    def __init__(self, warehouse: Warehouse, profile: Profile) -> None:
        database = Relation.of(profile.get("database"), None).database
        self._databases = [database]
        self._namespaces = [Relation.of(database, schema) for schema in warehouse.search_path(profile)]
        self._warehouse = warehouse
        self.aliases = warehouse.database_aliases(profile)
        """Databases that are reached on another server or under another name."""
        self._temporary: set[tuple[str | None, Name]] = set()

    def targets(self, effects: Effects, node_id: str | None) -> tuple[list[Target], list[Target]]:
        """The writes to what lasts, and those to the node's temporary relations."""
        # A `use` may outlive its node on a pooled connection, so it widens the search for the whole run.
        for name in filter(None, effects.search_path):
            if name[0] not in self._databases:
                self._databases.append(name[0])
            self._namespaces += [place for place in self._schemas(name) if place not in self._namespaces]
            self._namespaces += [Relation(name[0], None)] if len(name) == 1 else []
        attached = [{"alias": alias, "path": path} for alias, path in effects.attached.items()]
        self.aliases.update(self._warehouse.database_aliases({"attach": attached}) if attached else {})
        lasting, temporary, dropped = list[Target](), list[Target](), set[Name]()
        for write in (write for write in effects.writes if write.name):
            key = (node_id, write.name)
            if write.temporary:
                self._temporary.add(key)
                dropped.discard(write.name)
            if len(write.name) == 1 and key in self._temporary and write.name not in dropped:
                temporary.append(_target(write, Relation(self._databases[0], None, write.name[0])))
                if write.verb == "drop":  # The name no longer hides a lasting table.
                    dropped.add(write.name)
            else:
                lasting += [_target(write, place) for place in self._places(write)]
        return lasting, temporary

    def relations(self, name: Name) -> list[Relation]:
        *qualifier, last = name
        namespaces = self._schemas(tuple(qualifier)) if qualifier else self._namespaces
        if len(qualifier) == 1 and self._warehouse.names_may_skip_schema:
            namespaces = [*namespaces, Relation(qualifier[0], "main")]
        return [Relation(place.database, place.schema, last) for place in namespaces]

    def _places(self, write: Write) -> list[Relation]:
        if write.level == "database":
            return [Relation(write.name[-1], None)]
        return self._schemas(write.name) if write.level == "schema" else self.relations(write.name)

    def _schemas(self, name: Name) -> list[Relation]:
        return [Relation(database, name[-1]) for database in (name[-2:-1] or self._databases)]


def _target(write: Write, place: Relation) -> Target:
    return Target(write.verb, write.level, place, write.kind, write.cascade)
