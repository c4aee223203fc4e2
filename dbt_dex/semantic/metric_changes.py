"""What a change does to dbt's metrics: whether their queries bind, and their values before and after."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import isclose
from typing import Any

from dbt_dex.base.errors import QueryError, Unreachable
from dbt_dex.base.findings import Finding, Location, some
from dbt_dex.engine.metricflow import INSTALL, Unanswerable, why_no_metricflow
from dbt_dex.plans.change import Change
from dbt_dex.rows.profiles import plain
from dbt_dex.rows.scanning import Scanning
from dbt_dex.semantic.metric_queries import MetricQueries
from dbt_dex.semantic.model import Definition, Metric

MOST_METRICS = 25
_SEMANTIC = ("semantic_model", "metric")


@dataclass(frozen=True)
class MetricValue:
    new: bool
    period: str | None
    """The latest period that differs, if that is what `before` and `after` are of."""
    changed: bool
    periods: int
    periods_changed: int
    withheld: bool
    before: Any
    after: Any

    def described(self) -> dict[str, Any]:
        optional = ("periods", "periods_changed", "withheld")
        return {name: value for name, value in asdict(self).items() if value or name not in optional}


class MetricChanges:
    def __init__(self, change: Change) -> None:
        self._change, self._project = change, change.after
        self._nodes = {node.name: node for node in change.after.nodes.values() if node.kind == "metric"}

    def unbound(self) -> Iterator[Finding]:
        """Bind the whole query of each metric that is new or means something else, which checks its filters too."""
        names = self._redefined
        if names and (reason := why_no_metricflow(self._project)):
            # The expressions of a plain metric are all bound without it.
            if unsure := [name for name in names if {"filter", "expr"} & set(self._metric(name).says)]:
                yield self._unchecked("The query", unsure, f"{reason}.")
            return
        for name in names:
            tables = self._new.tables(name)
            if any(self._project.bind(table).problem for table in tables):
                continue
            if unknown := [table for table in tables if self._project.columns(table) is None]:
                yield self._unchecked("The query", [name], f"{self._project.bind(unknown[0]).unchecked}.")
                continue
            try:
                self._project.database.describe(self._new.by_period(name))
            except Unreachable as error:
                yield self._unchecked("The query", [name], f"{error}.")
            except (Unanswerable, QueryError) as error:
                # Those that are made from it would only say the same.
                if not any(self._fails(key) for key in self._metric(name).uses if key.startswith("metric:")):
                    message = f"The metric `{name}` cannot be queried: {_first_line(error)}"
                    yield Finding("semantic_broken", "error", message, **self._place(name))

    def values(self, data: dict[str, Any], only: Sequence[str] | None = None) -> list[Finding]:
        # Where rows were compared, it is known which metrics read something that moved.
        measured = only or self._change.rows.metrics_moved
        moved = self._change.impact.metrics if measured is None else measured
        moving = [name for name, node in self._nodes.items() if node.id in moved]
        names = list(dict.fromkeys([*(() if only else self._redefined), *sorted(moving)]))
        if not names or not self._change.before:
            return []
        scanning, findings = Scanning(self._project, "--verify"), list[Finding]()
        reason = scanning.why_not or why_no_metricflow(self._project)
        if reason or not scanning.authorize(lambda: self._queries(names[:MOST_METRICS])):
            findings += [replace(scanning.objection, severity="warning")] if scanning.objection else []
            return findings + self._unmeasured(self._redefined, reason or scanning.why_not)
        failed: dict[str, list[str]] = {}
        with scanning.limited():
            for name in (name for name in names[:MOST_METRICS] if not self._fails(f"metric:{name}")):
                try:
                    value = self._compare(name)
                    data.setdefault("metric_values", {})[name] = value.described()
                    findings += self._finding(name, value)
                except QueryError as error:
                    told = "its query failed" if self._withheld(name) else _first_line(error)
                    failed.setdefault(told.rstrip("."), []).append(name)
        findings += [self._unchecked("The value", group, f"{told}.") for told, group in failed.items()]
        return findings + self._unmeasured(names[MOST_METRICS:], f"only the first {MOST_METRICS} metrics are measured")

    @cached_property
    def _redefined(self) -> list[str]:
        change = self._change
        if not change.before:
            return [node.name for node in change.changed if node.kind == "metric"]
        in_yaml = any(file.path.endswith((".yml", ".yaml")) for file in change.files)
        if not (in_yaml or any(node.kind in _SEMANTIC for node in change.changed)):
            return []
        old, new = ({key: each.says for key, each in side.definitions.items()} for side in (self._old, self._new))
        differing = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
        reached = [each for side in (self._old, self._new) for each in side.layer.dependents(differing)]
        return sorted({each.name for each in reached if isinstance(each, Metric) and each.id in new})

    @cached_property
    def _reached(self) -> set[str]:
        return {node.id for node in self._project.downstream(self._change.changed)}

    @cached_property
    def _old(self) -> MetricQueries:
        assert self._change.before
        return MetricQueries(self._change.before, self._reached)

    @cached_property
    def _new(self) -> MetricQueries:
        return MetricQueries(self._project, self._reached)

    def _metric(self, name: str) -> Definition:
        return self._new.definitions[f"metric:{name}"]

    def _place(self, name: str) -> Location:
        return Location(self._metric(name).path, self._metric(name).line, self._nodes[name].id)

    def _fails(self, key: str, side: MetricQueries | None = None) -> bool:
        side = side or self._new
        with suppress(Unanswerable, QueryError):
            return not side.project.database.describe(side.by_period(key.partition(":")[2]))
        return True

    def _sides(self, name: str) -> list[MetricQueries]:
        """A metric's queries before and after; only after if it is new, or could not be queried before."""
        key = f"metric:{name}"
        return (
            [self._old, self._new] if key in self._old.definitions and not self._fails(key, self._old) else [self._new]
        )

    def _queries(self, names: Sequence[str]) -> list[str]:
        asked = [(name, side) for name in names if not self._fails(f"metric:{name}") for side in self._sides(name)]
        return [sql for name, side in asked for sql in (side.total(name), side.by_period(name)) if sql]

    def _withheld(self, name: str) -> bool:
        return any(side.shows_personal(name) for side in self._sides(name))

    def _compare(self, name: str) -> MetricValue:
        """By total; by period where there is none, or where it could hide that values move between periods."""
        sides, scan = self._sides(name), self._project.database.scan
        totals = [sql for side in sides if (sql := side.total(name))]
        values = [next((plain(row[-1]) for row in scan(sql)), None) for sql in totals]
        changed, period, counts = len(values) < 2 or not _same(*values), None, (0, 0)
        # By period, a running total joins every row to every later day, which takes minutes.
        running = self._metric(name).says["type"] == "cumulative"
        if len(totals) < len(sides) or not (changed or running):
            series = [{_period(row[0]): plain(row[-1]) for row in scan(side.by_period(name))} for side in sides]
            old, new = [{}, *series][-2:]
            periods = sorted(old.keys() | new.keys())
            differing = [each for each in periods if not _same(old.get(each), new.get(each))]
            if changed := bool(differing):
                period, counts = differing[-1], (len(periods), len(differing))
                values = [old.get(period), new.get(period)]
        if withheld := self._withheld(name):
            period, values = None, []
        before, after = [None, None, *values][-2:]
        return MetricValue(len(sides) == 1, period, changed, *counts, withheld, before, after)

    def _finding(self, name: str, value: MetricValue) -> list[Finding]:
        before, after = _shown(value.before, value.after)
        if value.withheld:
            told = f"{'has a value' if value.new else 'changes'}, which is not shown: it is made from personal data"
        elif value.new:
            told = f"will be {after}" + (f" for {value.period}, its latest period" if value.period else "")
        elif value.period:
            told = f"changes in {value.periods_changed:,} of {value.periods:,} periods."
            told += f" The latest, {value.period}, goes from {before} to {after}"
        else:
            told = f"goes from {before} to {after}{_percent(value.before, value.after)}"
        code, message = "metric_added" if value.new else "metric_changed", f"The metric `{name}` {told}."
        finding = Finding(code, "info", message, data=value.described(), **self._place(name))
        return [finding] if value.new or value.changed else []

    def _unmeasured(self, names: Collection[str], reason: str | None) -> list[Finding]:
        if not (known := [name for name in names if f"metric:{name}" in self._old.definitions]):
            return []
        message = f"The value of {_listed(known)} may change. It was not measured, because {reason}."
        fix = INSTALL if "not installed" in message else None
        return [Finding("metric_unmeasured", "info", message, fix, data={"metrics": known}, **self._place(known[0]))]

    def _unchecked(self, what: str, names: Sequence[str], reason: str) -> Finding:
        fix = INSTALL if "not installed" in reason else None
        return Finding.unchecked("metrics", f"{what} of {_listed(names)}", reason, fix=fix, **self._place(names[0]))


def _listed(names: Sequence[str]) -> str:
    return some([f"`{name}`" for name in names], 1)


def _first_line(error: Exception) -> str:
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return next((line for line in lines if not line.endswith(" Error")), str(error))


def _period(moment: Any) -> str:
    return str(moment).removesuffix("+00:00").removesuffix(" 00:00:00")


def _same(old: Any, new: Any) -> bool:
    """A sum of floats differs in its last digits from one run to the next."""
    if isinstance(old, float) or isinstance(new, float):
        with suppress(TypeError):
            return isclose(old, new, rel_tol=1e-9)
    return bool(old == new)


def _shown(*values: Any) -> list[str]:
    """Rounded, unless that would hide the difference."""
    rounded = [round(value, 4) if isinstance(value, float) else value for value in values]
    return [
        f"{value:,}".removesuffix(".0") if isinstance(value, int | float) else "null" if value is None else str(value)
        for value in (rounded if len(set(rounded)) == len(values) else values)
    ]


def _percent(old: Any, new: Any) -> str:
    numbers = isinstance(old, int | float) and isinstance(new, int | float)
    return f" ({(new - old) / abs(old):+.1%})" if numbers and old else ""
