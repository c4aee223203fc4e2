"""Whether the table that a seed would replace is the seed's own. Only aggregates leave the warehouse."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from hashlib import sha256
from math import isclose
from typing import Any

from dbt_dex.base.edits import BOM
from dbt_dex.base.nodes import Column, Node
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.files.git import earlier_versions
from dbt_dex.files.inputs import read_leniently
from dbt_dex.files.state import load_cache, save_cache
from dbt_dex.sql.type_families import family

_LOADED = "seeds.json"
_MOST_ROWS = 5_000_000
_BLANK = ("", "null")
Summary = list[tuple[Any, ...]]


class SeedTables:
    def __init__(self, project: ProjectGraph) -> None:
        self._project, self._database = project, project.database
        self._verdicts: dict[str, bool] = {}

    def replaces_another(self, seed: Node) -> bool:
        """Whether it lands on a source's table that exists and holds rows which no version of the seed gave it."""
        if seed.id not in self._verdicts:
            columns = self._columns.get(seed.id)
            self._verdicts[seed.id] = bool(columns and not self._is_own(seed, columns))
        return self._verdicts[seed.id]

    def remember(self, seeds: Iterable[Node]) -> None:
        """Note what these have just loaded, since their files may be edited before they load again."""
        if loaded := [seed for seed in seeds if seed.id in self._in_doubt]:
            for key, columns in self._database.catalog(loaded).items():
                seed = self._in_doubt[key]
                count = self._count(seed)
                self._loaded[str(seed.relation)] = [count, _digest(columns, self._summary(seed, columns))]
            save_cache(self._project.root, _LOADED, self._loaded)

    def _is_own(self, seed: Node, columns: Sequence[Column]) -> bool:
        count, summary = self._count(seed), None
        if (known := self._loaded.get(str(seed.relation))) and known[0] == count:
            summary = self._summary(seed, columns)
            if known[1] == _digest(columns, summary):
                return True
        for header, *rows in filter(None, self._versions(seed)):
            # Rows may have been added to the file since. A table with none says nothing of whose it is.
            fits = 0 < count <= len(rows) or count == len(rows)
            if fits and [name.strip().lower() for name in header] == [column.name.lower() for column in columns]:
                summary = summary or self._summary(seed, columns)
                cells = ([row[at] for row in rows[:count] if at < len(row)] for at in range(len(columns)))
                if all(map(_agrees, columns, summary, cells)):
                    return True
        return False

    def _versions(self, seed: Node) -> Iterator[list[list[str]]]:
        def rows(content: str) -> list[list[str]]:
            text = io.StringIO(content.removeprefix(BOM), newline="")
            return list(filter(None, csv.reader(text, delimiter=seed.config["delimiter"])))

        yield rows(read_leniently(self._project.seed_file(seed)))
        if seed.package == self._project.name:
            if (on_disk := self._project.root / seed.path).is_file():  # A plan's text is not there yet.
                yield rows(read_leniently(on_disk))
            yield from (rows(old.decode(errors="replace")) for old in earlier_versions(self._project.root, seed.path))

    def _count(self, seed: Node) -> int:
        some = f"select 1 as one from {seed.relation_name} limit {_MOST_ROWS}"
        return int(self._database.rows(f"select count(*) from ({some}) as dex_rows")[0][0])

    def _summary(self, seed: Node, columns: Sequence[Column]) -> Summary:
        warehouse, measures = self._database.warehouse, []
        for column in columns:
            name = self._database.quote(column.name)
            if family(column.type) in ("number", "float"):
                number = warehouse.as_float(name)
                measures += [f"count({name})", f"sum({number})", f"min({number})", f"max({number})"]
            else:
                plain = f"trim({warehouse.as_text(name, column.type)})"
                text = f"case when lower({plain}) not in {_BLANK} then {plain} end"
                measures += [f"count({text})", f"sum(length({text}))", f"min({text})", f"max({text})"]
        listed = ", ".join(f"{measure} as m{at}" for at, measure in enumerate(measures))
        (row,) = self._database.rows(f"select {listed} from {seed.relation_name} as dex_table")
        return [row[at : at + 4] for at in range(0, len(row), 4)]

    @cached_property
    def _in_doubt(self) -> dict[str, Node]:
        """The seeds that land on a source outside this target's own schema."""
        project, home = self._project, str(self._project.database.profile["schema"])
        seeds = (project.seed_loading(source) for source in project.sources if not project.policy.may_write(source))
        return {
            seed.id: seed
            for seed in seeds
            if seed and seed.place.schema.lower() not in (home.lower(), f"{home}_{seed.config['schema']}".lower())
        }

    @cached_property
    def _columns(self) -> dict[str, list[Column]]:
        return self._database.catalog(self._in_doubt.values())

    @cached_property
    def _loaded(self) -> dict[str, Any]:
        return load_cache(self._project.root, _LOADED) or {}


def _digest(columns: Sequence[Column], summary: Summary) -> str:
    # A sum of floats differs in its last digits from one run to the next.
    steady = [
        [f"{float(value):.9g}" if at == 1 and value else str(value) for at, value in enumerate(measures)]
        for measures in summary
    ]
    return sha256(repr([columns, steady]).encode()).hexdigest()


def _agrees(column: Column, stored: tuple[Any, ...], cells: list[str]) -> bool:
    """Whether a column's count, sum, least and greatest value are those of a file's cells."""
    count, total, least, most = stored
    values = [text for cell in cells if (text := cell.strip()).lower() not in _BLANK]
    if int(count) != len(values) or not values:
        return int(count) == len(values)
    if family(column.type) == "text":
        # Some warehouses count bytes, and each has its own order of texts.
        lengths = (sum(map(len, values)), sum(len(text.encode()) for text in values))
        return int(total) in lengths and {str(least), str(most)} <= set(values)
    if family(column.type) not in ("number", "float"):
        return True  # A date or a flag is stored in another spelling.
    try:
        numbers = [float(text.replace(",", "").strip("$€£%")) for text in values]
    except ValueError:
        return False
    pairs = zip((total, least, most), (sum(numbers), min(numbers), max(numbers)), strict=True)
    return all(isclose(float(ours), theirs, rel_tol=1e-6, abs_tol=1e-9) for ours, theirs in pairs)
