"""Makes up a few rows for each input of a model, from its SQL alone, so that they meet in joins and try its conditions.

Rows come in stories. One story gives every input a row, and those rows share their join keys. The first passes every
filter; each later one turns one condition the other way, or leaves out one side of a join.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from dbt_dex.author.fixtures import Kind, Row, has_time_zone, kind_of
from dbt_dex.base.nodes import Column
from dbt_dex.sql.input_requirements import Cell, Condition, Demands

MOST_TURNS, MOST_GAPS = 8, 3
_OWN = object()
_FAMILIES = {"integer": "number", "number": "number", "date": "moment", "timestamp": "moment", "boolean": "boolean"}


@dataclass(frozen=True)
class Style:
    """SQL can ask for more than it shows, such as text that holds a number. So several styles are tried."""

    text_as: Kind | None = "text"
    """`None` leaves text null, unless a join or a condition reads it."""
    year: int = 2024
    copies: int = 1
    plain: bool = False
    """Whether to ignore the conditions."""
    spread: bool = True
    """Whether values that are compared with each other lie apart."""


STYLES = (
    Style(),
    Style(copies=3),
    Style(spread=False),
    Style(year=2099),
    Style("integer"),
    Style("date"),
    Style(None),
    Style("integer", plain=True),
    Style(None, 2015, plain=True),
)


@dataclass
class _Story:
    chosen: dict[Cell, Any] = field(default_factory=dict)
    missing: frozenset[str] = frozenset()


def guessed_demands(inputs: Mapping[str, Sequence[Column]]) -> Demands:
    """For SQL that cannot be analysed: every column is read, and those of one name meet."""
    cells = [(name, column.name.lower()) for name, columns in inputs.items() for column in columns]
    return Demands(read=set(cells), equal=[(a, b) for a in cells for b in cells if a < b and a[1] == b[1]])


class MadeUp:
    def __init__(self, inputs: Mapping[str, Sequence[Column]], demands: Demands, style: Style) -> None:
        self._demands, self._style = demands, style
        self._columns = {(name, column.name.lower()): column for name in inputs for column in inputs[name]}
        self._leader = {cell: cell for cell in self._columns}
        for one, other in demands.equal:
            if one in self._leader and other in self._leader and self._can_meet(one, other):
                first, second = sorted((self._leader[one], self._leader[other]))
                self._leader = {cell: first if led == second else led for cell, led in self._leader.items()}
        self._keys = {led for cell, led in self._leader.items() if cell != led}
        self._conditions = [each for each in demands.conditions if each.cell in self._columns and not style.plain]
        self._rank = dict.fromkeys(self._columns, 0)
        for _ in range(3 * style.spread):
            for less, more in demands.ordered:
                if less in self._rank and more in self._rank:
                    less, more = self._leader[less], self._leader[more]
                    self._rank[more] = max(self._rank[more], min(self._rank[less] + 1, 3))
        self.rows: dict[str, list[Row]] = {name: [] for name in inputs}
        for number, story in enumerate(self._stories(), 1):
            for name in self.rows.keys() - story.missing:
                self.rows[name] += [self._row(name, number, copy, story) for copy in range(self._copies(name, number))]

    def _can_meet(self, one: Cell, other: Cell) -> bool:
        """A compared value is made from more columns than it equals: a window's partition, or a `case`'s condition."""
        families = {_FAMILIES.get(kind_of(self._columns[cell].type)) for cell in (one, other)}
        return len(families - {None}) < 2

    def _stories(self) -> list[_Story]:
        passing: dict[Cell, Any] = {}
        for condition in self._conditions:
            if condition.filters and self._leader[condition.cell] not in passing:
                passing[self._leader[condition.cell]] = self._passing(condition.cell)
        turns: list[tuple[Cell, Any]] = []
        for condition in sorted(self._conditions, key=lambda condition: not condition.filters):
            led = self._leader[condition.cell]
            for value in self._near(condition):
                is_new = (led, value) not in turns and value != passing.get(led, _OWN)
                turns += [(led, value)] if is_new and not (value is None and led in self._keys) else []
        stories = [_Story(passing), *(_Story(passing | {cell: value}) for cell, value in turns if cell in passing)]
        stories = stories[: MOST_TURNS + 1]
        # Conditions that drop no rows can share stories.
        branches: list[_Story] = []
        for cell, value in ((cell, value) for cell, value in turns if cell not in passing):
            free = next((story for story in branches if cell not in story.chosen), None)
            if free:
                free.chosen[cell] = value
            elif len(branches) < MOST_TURNS:
                branches.append(_Story(passing | {cell: value}))
        gaps = [gap for gap in dict.fromkeys(self._demands.joined) if len(gap) < len(self.rows)][:MOST_GAPS]
        stories += branches + [_Story(passing, gap) for gap in gaps]
        return stories if len(stories) > 1 else [*stories, _Story(passing)]

    def _copies(self, name: str, story: int) -> int:
        """In the first story, an input that is aggregated gets a second row for the same group."""
        demands = self._demands
        if story > 1 or not any(cell[0] == name for cell in demands.summarized):
            return 1
        groups = [cell for cell in demands.grouped if cell[0] == name]
        return 1 if groups and demands.unique.issuperset(groups) else self._style.copies + 1

    def _is_shared(self, cell: Cell) -> bool:
        return (self._leader[cell] in self._keys or cell in self._demands.grouped) and cell not in self._demands.unique

    def _row(self, name: str, story: int, copy: int, given: _Story) -> Row:
        row: Row = {}
        for position, (cell, column) in enumerate(item for item in self._columns.items() if item[0][0] == name):
            led = self._leader[cell]
            if cell in self._demands.read or not position:
                value = given.chosen.get(led, _OWN)
                number = story if not copy or self._is_shared(cell) else 20 + copy
                value = self._own(led, number, 0 if led in self._keys else position) if value is _OWN else value
                if value is not None or led in given.chosen:
                    row[column.name] = str(value) if value is not None and kind_of(column.type) == "text" else value
        return row or {next(column.name for cell, column in self._columns.items() if cell[0] == name): None}

    def _kind(self, cell: Cell) -> Kind | None:
        """Columns that meet take the strictest of their kinds; text takes that of a cast."""
        cells = [other for other, led in self._leader.items() if led == self._leader[cell]]
        kinds = [kind_of(self._columns[other].type) for other in cells]
        kinds += [kind_of(self._demands.cast_to[other]) for other in cells if other in self._demands.cast_to]
        needed = len(cells) > 1 or any(condition.cell == cell for condition in self._conditions)
        return next((kind for kind in kinds if kind != "text"), self._style.text_as or ("text" if needed else None))

    def _own(self, cell: Cell, number: int, position: int) -> Any:
        """A value that no other story (set of joined rows) has."""
        column, kind, rank = self._columns[cell], self._kind(cell), self._rank[cell]
        name, sizes = re.sub(r"\W+", "_", cell[1]).strip("_"), [int(n) for n in re.findall(r"\d+", column.type)]
        moment = datetime(self._style.year, 1 + rank, 1, 9, 30) + timedelta(days=number - 1, hours=position % 8)
        moment = moment if self._style.spread else moment.replace(hour=0, minute=0)
        if kind == "text":
            text = f"user{number}@example.com" if name.endswith("email") else f"{name}_{number}"
            return text if not sizes or len(text) <= sizes[0] else str(number)[-sizes[0] :]
        if kind in ("integer", "number"):
            digits = (
                sizes[0] - sum(sizes[1:2])
                if "(" in column.type and sizes
                else 2
                if "tiny" in column.type.lower()
                else 9
            )
            is_id = self._leader[cell] in self._keys or re.search(r"(^|_)(id|key|sk)$", name)
            small = is_id or digits < 5 or re.search(r"year|month|day|hour|index|number|quantity|count|rate", name)
            whole = (number + 30 * rank if small else 100 * (number + 30 * rank) + 10 * position) % 10 ** max(digits, 0)
            return whole + 0.5 if kind == "number" and not is_id else whole
        labels = re.findall(r"'([^']*)'", column.type) or [None]
        values: dict[Kind | None, Any] = {
            "boolean": number % 2 == 1,
            "timestamp": f"{moment}+00:00" if has_time_zone(column.type) else str(moment),
            "date": str(moment.date()),
            "time": f"{number % 24:02}:30:00",
            "uuid": f"00000000-0000-4000-8000-{number:012}",
            "json": "{}",
            "enum": labels[(number - 1) % len(labels)],
        }
        return values.get(kind)

    def _near(self, condition: Condition) -> list[Any]:
        """Values on both sides of a condition, and on its edge."""
        kind, values = self._kind(condition.cell), list(condition.values[:4])
        if isinstance(values[0], bool):
            return [True, False] if kind == "boolean" else []
        if kind == "boolean" and values[0] is not None:
            return [True, False]
        if condition.operator in ("=", "<>"):
            return [*(value for value in values if self._fits(value, kind)), _OWN]
        return [
            value for step in (0, 1, -1) if self._fits(value := _moved(values[0], step), kind) and value is not None
        ]

    def _fits(self, value: Any, kind: Kind | None) -> bool:
        """A condition may be about something made from the column, such as its year."""
        if value is None or kind in ("text", "enum", None):
            return True
        if kind in ("integer", "number"):
            return bool(re.fullmatch(r"-?\d+(\.\d+)?", str(value)))
        return kind in ("date", "timestamp") and bool(re.match(r"\d{4}-\d\d-\d\d", str(value)))

    def _passing(self, cell: Cell) -> Any:
        led = self._leader[cell]
        filters = [each for each in self._conditions if each.filters and self._leader[each.cell] == led]
        options = [_OWN, *(value for condition in filters for value in self._near(condition))]
        own = self._own(led, 1, 0)
        return max(options, key=lambda value: sum(_holds(own if value is _OWN else value, each) for each in filters))


def _moved(value: Any, step: int) -> Any:
    if isinstance(value, int | float):
        return value + step
    with suppress(TypeError, ValueError, OverflowError):
        return str(datetime.fromisoformat(value) + timedelta(days=step))[: len(value)]
    return None if step else value


def _holds(value: Any, condition: Condition) -> bool:
    if condition.operator in ("=", "<>"):
        known = value is not None or None in condition.values
        return known and (str(value) in map(str, condition.values)) == (condition.operator == "=")
    edge = condition.values[0]
    if value is None or edge is None or isinstance(value, str) != isinstance(edge, str):
        return False
    return bool({"<": value < edge, "<=": value <= edge, ">": value > edge, ">=": value >= edge}[condition.operator])
