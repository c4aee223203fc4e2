"""Scans tables for the few aggregates that a baseline keeps."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from dbt_dex.base.errors import QueryError
from dbt_dex.drift.baseline import Joined, TableState
from dbt_dex.engine.project import Project
from dbt_dex.explore import relationships
from dbt_dex.explore.catalog import Catalog, ExploredTable
from dbt_dex.explore.relationships import Link
from dbt_dex.files.dbt_package import aliased, repeated_keys
from dbt_dex.rows.declared import Key, keys_of, likely_key
from dbt_dex.rows.profiles import MOST_VALUES, NAMED_LIKE_A_KEY
from dbt_dex.sql.type_families import family

_LEAST_FOR_A_SCALE = 3  # The mean of fewer values comes too close to being one of them.
_MOST_ORPHANS_OF_A_GUESS = 0.05
Asked = dict[tuple[str, str], str]
"""For each kind of measurement and its column or key, an aggregate, or a select of one number."""


class Measurer:
    """With a baseline it repeats that one's measurements for some `axes`. Without one it chooses them."""

    def __init__(
        self,
        project: Project,
        tables: Mapping[str, ExploredTable],
        states: dict[str, TableState],
        baseline: Mapping[str, TableState] | None = None,
        axes: Collection[str] = ("volume", "grain", "semantic"),
    ) -> None:
        self._project, self._database, self._config = project, project.database, project.session.config
        self._tables, self._states, self._baseline, self._axes = tables, states, baseline, axes
        self.failures: dict[str, str] = {}

    def queries(self, keys: Collection[str]) -> list[str]:
        scans = [self._sql(key, asked) for key in keys if (asked := self._asked(key))]
        return scans + [relationships.verifying_sql(self._database, link) for _, _, link in self._links(keys)]

    def measure(self, keys: Collection[str]) -> None:
        self._database.on_threads(self._measure_table, [(key, self._asked(key)) for key in keys])
        links = [each for each in self._links(keys) if not self.failures.keys() & set(each[:2])]
        self._database.on_threads(self._measure_join, links)
        for state in self._states.values():
            state.joins.sort(key=lambda join: (join.column, join.to))

    def _measure_table(self, job: tuple[str, Asked]) -> None:
        try:
            self._record(job[0], self._scan(*job))
        except QueryError as error:
            self.failures[job[0]] = str(error).splitlines()[0]

    def _measure_join(self, job: tuple[str, str, Link]) -> None:
        try:
            self._record_join(*job)
        except QueryError as error:
            self.failures[job[0]] = f"its join on `{job[2].column}` failed: {str(error).splitlines()[0]}"

    def _asked(self, key: str) -> Asked:
        table, now, warehouse = self._tables[key], self._states[key], self._database.warehouse
        was = (self._baseline or {}).get(key)
        asked: Asked = {("rows", ""): "count(*)"} if "volume" in self._axes else {}
        for name, kind in now.columns.items():
            column, sort = self._database.quote(name), family(kind)
            if "volume" in self._axes:
                asked["filled", name] = f"count({column})"
            if "semantic" not in self._axes or NAMED_LIKE_A_KEY.search(name):
                continue
            if sort == "text" and self._baseline is None:
                asked["estimate", name] = warehouse.estimated_distinct.format(column)
            elif sort == "text" and was and name in was.domains:
                asked["domains", name] = f"count(distinct {column})"
            elif sort in ("number", "float") and (name in was.scales if was else self._has_scale(table, name, kind)):
                asked["scales", name] = f"avg(nullif(abs({warehouse.as_float(column)}), 0))"
        for each in self._keys(table, now, was) if "grain" in self._axes else ():
            asked["repeats", ",".join(each.columns)] = self._repeats(table, now, each)
        return asked

    def _has_scale(self, table: ExploredTable, name: str, kind: str) -> bool:
        return self._baseline is None and not self._config.is_personal(name, table.short_name, data_type=kind)

    def _keys(self, table: ExploredTable, now: TableState, was: TableState | None) -> list[Key]:
        names = {name.lower() for name in now.columns}
        keys = keys_of(self._project, table.node) if table.node else []
        guess = likely_key(table.short_name, names) if self._baseline is None and not keys else None
        others = [guess] if guess else [name for name, n in was.repeats.items() if not n] if was else []
        keys += [Key(tuple(name.split(","))) for name in others if all(",".join(k.columns) != name for k in keys)]
        return [key for key in keys if names >= set(key.columns)]

    def _repeats(self, table: ExploredTable, now: TableState, key: Key) -> str:
        spelled = {name.lower(): self._database.quote(name) for name in now.columns}
        columns = [spelled[name] for name in key.columns]
        if len(columns) == 1 and not key.where:
            return f"count({columns[0]}) - count(distinct {columns[0]})"
        return f"from {repeated_keys(table.sql, columns, key.condition(columns))}"

    def _sql(self, key: str, asked: Asked) -> str:
        listed = [f"{sql} as m{at}" for at, sql in enumerate(asked.values()) if not sql.startswith("from ")]
        selects = [f"select {', '.join(listed)} from {aliased(self._tables[key].sql)}"] if listed else []
        selects += [
            f"select count(*) as m{at} {sql}" for at, sql in enumerate(asked.values()) if sql.startswith("from ")
        ]
        joined = " cross join ".join(f"({select}) as dex_{at}" for at, select in enumerate(selects))
        return selects[0] if len(selects) == 1 else f"select * from {joined}"

    def _scan(self, key: str, asked: Asked) -> dict[tuple[str, str], Any]:
        return dict(zip(asked, self._database.scan(self._sql(key, asked))[0], strict=True)) if asked else {}

    def _record(self, key: str, found: dict[tuple[str, str], Any]) -> None:
        now, choosing = self._states[key], self._baseline is None

        def of(kind: str) -> dict[str, Any]:
            return {name: value for (sort, name), value in found.items() if sort == kind and value is not None}

        filled = of("filled")
        if "volume" in self._axes:
            now.rows = int(found["rows", ""])
            now.nulls = {name: now.rows - int(count) for name, count in filled.items() if count < now.rows}
        few = [name for name, estimate in of("estimate").items() if 0 < estimate <= 2 * MOST_VALUES]
        found |= self._scan(key, {("domains", name): f"count(distinct {self._database.quote(name)})" for name in few})
        now.domains = {
            name: int(count)
            for name, count in of("domains").items()
            if not choosing or (count <= MOST_VALUES and 1.5 * count <= filled[name])
        }
        now.scales = {
            name: round(math.log10(mean), 1) + 0.0
            for name, mean in of("scales").items()
            if 0 < mean < math.inf and (not choosing or filled[name] >= _LEAST_FOR_A_SCALE)
        }
        now.repeats, now.scanned = {name: int(count) for name, count in of("repeats").items()}, True

    def _links(self, keys: Collection[str]) -> Iterator[tuple[str, str, Link]]:
        if "grain" not in self._axes:
            return
        if self._baseline is None:
            yield from self._new_links()
            return
        for key in keys:
            for join in self._baseline[key].joins if key in self._baseline else ():
                parent = self._states.get(join.to)
                if parent and join.key in parent.columns and join.column in self._states[key].columns:
                    evidence = "declared" if join.declared else "inferred"
                    yield key, join.to, Link(self._tables[key], join.column, self._tables[join.to], join.key, evidence)

    def _new_links(self) -> Iterator[tuple[str, str, Link]]:
        """Those that tests declare, and between raw tables, where drift begins, those that names suggest."""
        keys = {table: key for key, table in self._tables.items() if table.node and key in self._states}
        raw = [table for table in keys if table.node and table.node.kind in ("source", "seed")]
        for link in relationships.links(Catalog(self._project), list(keys), inferring=raw):
            yield keys[link.child], keys[link.parent], link

    def _record_join(self, key: str, parent: str, link: Link) -> None:
        found = relationships.verify(self._database, link)
        del found["status"]
        join = Joined(column=link.column, to=parent, key=link.key, declared=link.evidence == "declared", **found)
        borne_out = join.orphans <= _MOST_ORPHANS_OF_A_GUESS * join.keyed_rows and join.cardinality.endswith("one")
        if join.declared or borne_out or self._baseline is not None:
            self._states[key].joins.append(join)
