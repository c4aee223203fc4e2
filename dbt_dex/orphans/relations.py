"""Sorts the tables and views that no node builds into orphans and those that are kept."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from dbt_dex.base.errors import QueryError, Unreachable
from dbt_dex.base.findings import some
from dbt_dex.base.nodes import Column, Relation
from dbt_dex.engine.project import Project
from dbt_dex.engine.targets.places import Home
from dbt_dex.engine.warehouse.inventory import Inventory, Stored
from dbt_dex.orphans.areas import Area, Areas
from dbt_dex.orphans.leftover import Leftover
from dbt_dex.orphans.mentions import Mentions

_ONE_RELATION = ("table", "view", "incremental", "ephemeral", "external", "seed", "snapshot", "test")
_OF_A_SNAPSHOT = re.compile(r"scd_id|valid_from|valid_to")
# Warehouses differ on what a backslash in a name means, and a terminal would not show the others as they are.
UNPRINTABLE = re.compile(r"[\\`\x00-\x1f\x7f-\x9f]")


class Relations:
    def __init__(self, project: Project, areas: Areas, inventory: Inventory) -> None:
        self._project, self._areas, self._inventory = project, areas, inventory
        self._mentions, self._longest = Mentions(project), project.database.traits.longest_name
        self._roaming = _by_name(areas.roaming, self._longest)
        self.notes: list[str] = []

    def leftovers(self) -> list[Leftover]:
        """In an order in which they can be dropped."""
        found = {table: each for area, tables in self._listed() for table, each in self._unbuilt(area, tables)}
        self._keep_snapshots({table: each for table, each in found.items() if not each.kept and table.kind == "table"})
        orphans = [table for table, each in found.items() if not each.kept]
        readers = self._inventory.readers(orphans, self._areas.servers) if orphans else {}
        if readers is None:
            self.notes.append("On this warehouse it is not known whether a view still reads an orphan.")
        ordered = _readers_first([found[table] for table in orphans], readers or {})
        return ordered + [each for each in found.values() if each.kept]

    def _listed(self) -> Iterator[tuple[Area, list[Stored]]]:
        for database in dict.fromkeys(area.database for area in self._areas):
            areas = {area.schema: area for area in self._areas if area.database == database}
            try:
                tables = self._inventory.within(database, areas)
            except QueryError as error:
                if isinstance(error, Unreachable) or not all(area.production for area in areas.values()):
                    raise
                self.notes.append(f"Production's schemas in `{database}` are not listed: {str(error).splitlines()[0]}")
                continue
            yield from ((area, [t for t in tables if t.schema.lower() == name]) for name, area in areas.items())

    def _unbuilt(self, area: Area, tables: list[Stored]) -> Iterator[tuple[Stored, Leftover]]:
        named, alike = _by_name(area.homes, self._longest), Counter(table.relation for table in tables)
        varying = [home for home in area.homes if home.other_names and home.node.kind != "test"]
        unusual = [home for home in area.homes if home.node.materialized not in _ONE_RELATION]
        for table in tables:
            name = table.name.lower()
            homes = named.get(name, []) + self._roaming.get(name, [])
            as_declared = replace(table, database=area.own_database or table.database)
            built = [home.place.name for home in named.get(name, ()) if home.built]
            if as_declared.relation in self._areas.sources or (name in area.deployed and not built):
                continue
            if built and (alike[table.relation] == 1 or table.name in built):
                continue
            reason: str | None
            if table.schema not in area.spellings and not self._project.database.warehouse.ignores_case:
                reason = "its schema differs from the project's in letter case"
            elif alike[table.relation] > 1:
                reason = "another name differs from its own only in letter case"
            else:
                reason = _of_a_node(name, homes, varying, unusual) or area.caution or _by_itself(table)
            reason = reason or self._mentions.why_needed(table.schema, table.name)
            statement = f"drop {table.kind} {self._sql_name(as_declared)};"
            yield (
                table,
                Leftover(self._shown(as_declared), table.kind, table.relation, statement, area.production, reason),
            )

    def _keep_snapshots(self, tables: Mapping[Stored, Leftover]) -> None:
        project = self._project
        snapshots = [node for node in (*project.nodes.values(), *project.disabled) if node.kind == "snapshot"]
        renamed = [node.config.get("snapshot_meta_column_names") or {} for node in snapshots]
        theirs = {str(names.get(key)).lower() for names in renamed for key in ("dbt_scd_id", "dbt_valid_to")} - {"none"}
        columns: Mapping[str, Sequence[Column]] = project.database.columns_of_all(
            {self._sql_name(table): table.relation for table in tables}, as_listed=True
        )
        for table, leftover in tables.items():
            names = {column.name.lower() for column in columns[self._sql_name(table)]}
            if not names:
                leftover.kept = "its columns cannot be read, so it may be a snapshot"
            elif names & theirs or any(map(_OF_A_SNAPSHOT.search, names)):
                leftover.kept = "it has a snapshot's columns, and history cannot be built again"

    def _sql_name(self, table: Stored) -> str:
        return self._inventory.listing(table.database).sql_name(table)

    def _shown(self, table: Stored) -> str:
        return str(table) if table.database == self._inventory.listing(None).name else f"{table.database}.{table}"


def _by_name(homes: Sequence[Home], longest: int | None) -> dict[str, list[Home]]:
    named: dict[str, list[Home]] = {}
    for home in homes:
        named.setdefault(home.place.name.lower()[:longest], []).append(home)
        if home.node.version is not None:
            pointer = home.node.config.get("latest_version_pointer")
            alias = pointer.get("alias") if isinstance(pointer, dict) else None
            for name in {home.node.bare_name.lower(), str(alias or home.node.bare_name).lower()}:
                named.setdefault(name, []).append(replace(home, built=False))
    return named


def _of_a_node(name: str, homes: Sequence[Home], varying: Sequence[Home], unusual: Sequence[Home]) -> str | None:
    if home := next(iter(homes), None):
        node = home.node
        if node.kind == "test":
            return "it holds a test's stored failures"
        if node.version is not None and name != home.place.name.lower():
            return f"it stands for the versioned model `{node.bare_name}`"
        return f"the {node.label} builds it when enabled, or with other vars"
    words = name.split("_")
    for home in varying:
        its = home.place.name.lower().split("_")
        if home.node.bare_name.lower() in name or words[0] == its[0] or words[-1] == its[-1]:
            return f"the {home.node.label} may get this name from other vars"
    # ClickHouse's materialized views and distributed tables are each made of several.
    whole = next((home.node for home in unusual if name.startswith(f"{home.place.name.lower()}_")), None)
    return f"it may be a part of the {whole.label}" if whole else None


def _by_itself(table: Stored) -> str | None:
    if "__dbt_" in table.name.lower():
        return "dbt may be using it in a build, or it is the backup of one that failed"
    if not table.is_of_dbts_kind:
        return f"dbt does not make a {table.kind}"
    return "its name cannot be printed safely" if UNPRINTABLE.search(str(table)) else None


def _readers_first(orphans: list[Leftover], readers: Mapping[Relation, set[Relation]]) -> list[Leftover]:
    """One that something else still needs is kept. So is one in dev that only an orphan of production's needs."""
    ordered: list[Leftover] = []
    gone: dict[bool, set[Relation]] = {False: set(), True: set()}

    def needing(each: Leftover) -> set[Relation]:
        return readers.get(each.relation, set()) - gone[each.production]

    while free := [each for each in orphans if each.relation not in gone[each.production] and not needing(each)]:
        ordered += free
        for each in free:
            gone[each.production].add(each.relation)
    for each in orphans:
        if names := sorted(f"{reader.schema}.{reader.name}" for reader in needing(each)):
            each.kept = f"it is needed by {some(names, 3)}"
    return ordered
