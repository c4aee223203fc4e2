"""Finds the throwaway schemas that a `ci` left behind."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from dbt_dex.base.findings import some
from dbt_dex.base.nodes import Relation
from dbt_dex.engine.project import Project
from dbt_dex.engine.warehouse.inventory import Inventory
from dbt_dex.orphans.areas import Areas
from dbt_dex.orphans.leftover import Leftover
from dbt_dex.orphans.relations import UNPRINTABLE
from dbt_dex.runs import throwaways
from dbt_dex.warehouses.writes import Target

_LONGEST_RUN = timedelta(hours=24)


def ci_schemas(project: Project, areas: Areas, inventory: Inventory) -> Iterator[Leftover]:
    listing = inventory.listing(None)
    taken = {area.namespace for area in areas} | {source.namespace for source in areas.sources}
    for name in (name for name in listing.schemas if name.lower().startswith(throwaways.START)):
        place, prefix = Relation.of(listing.name, name), throwaways.prefix_of(name)
        if place in taken:
            continue
        if not prefix or UNPRINTABLE.search(name):
            kept: str | None = "`ci` gives no such name"
        elif project.policy.protects(place):
            kept = "`dex_protected_schemas` protects it"
        else:
            kept = _may_be_running(project, prefix) or _needed(project, areas, inventory, place, prefix)
        statement = project.database.warehouse.drop_schema.format(listing.schema_in_sql(name))
        yield Leftover(name, "schema", place, f"{statement};", areas.on_production, kept)


def _may_be_running(project: Project, prefix: str) -> str | None:
    running, database = throwaways.is_running(project.root, prefix), project.database
    if running is not None:
        return "its `ci` is still running" if running else None
    if database.warehouse.files(database.profile):
        return None  # Reviews take turns at a file, and it is our turn.
    if not (started := throwaways.started(prefix)):
        return "its `ci` may still be running elsewhere, and the name does not say when it started"
    if datetime.now(UTC) - started < _LONGEST_RUN:
        return f"its `ci` may still be running elsewhere, until {started + _LONGEST_RUN:%Y-%m-%d %H:%M} UTC"
    return None


def _needed(project: Project, areas: Areas, inventory: Inventory, place: Relation, prefix: str) -> str | None:
    """By what a cascade would take or break, outside that run's own schemas."""
    database = project.database
    taken = database.warehouse.consequences(database, Target("drop", "schema", place, cascade=True))
    reached = {each.relation for each in taken if isinstance(each, Target)}
    if database.warehouse.local_files:
        tables = inventory.within(None, [place.schema or ""])
        reached = reached.union(*(inventory.readers(tables, areas.servers) or {}).values())
    others = sorted(
        f"{each.schema}.{each.name}" for each in reached if throwaways.prefix_of(each.schema or "") != prefix
    )
    return f"it is needed by {some(others, 3)}" if others else None
