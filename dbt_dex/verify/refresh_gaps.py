"""`maintain verify --incremental`: compares a built table with its full refresh, period by period."""

from collections.abc import Iterator, Sequence
from datetime import date, timedelta
from typing import Any, NamedTuple

from dbt_dex.base.errors import DexError, QueryError
from dbt_dex.base.findings import Finding, counted, some
from dbt_dex.base.nodes import Node
from dbt_dex.base.report import Report
from dbt_dex.engine.binding.compiler import first_day_redone
from dbt_dex.engine.project import Project
from dbt_dex.rows.attribution import reason_in
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.declared import unique_key_of
from dbt_dex.rows.increments import Increments, is_microbatch
from dbt_dex.rows.reading import objected
from dbt_dex.rows.tally import Tally
from dbt_dex.rows.versions import Version


class _Day(NamedTuple):
    day: date | None
    held: int
    missing: int
    extra: int
    other: int
    waiting: int

    @property
    def differing(self) -> int:
        return self.missing + self.extra + self.other


def compare_with_refresh(project: Project, objects: Sequence[str]) -> Report:
    nodes = [project.node(name) for name in objects] or [
        n for n in project.nodes.values() if n.materialized == "incremental"
    ]
    if other := next((node for node in nodes if node.materialized != "incremental"), None):
        raise DexError(f"The {other.label} is not incremental.", "Name incremental models, or none for all of them.")
    report, gaps = Report({"incremental": {}}), list[_RefreshGap]()
    for node in nodes:
        try:
            gaps.append(_RefreshGap(project, node))
        except QueryError as error:
            report.findings.append(_unchecked(project, node, error))
    if objection := gaps and project.authorize([sql for gap in gaps for sql in gap.sides.values()]):
        return objected(objection)
    for gap in gaps:
        try:
            found = report.data["incremental"][gap.node.id] = gap.measure()
            report.findings += _findings(project, gap.node, found)
        except QueryError as error:
            report.findings.append(_unchecked(project, gap.node, error))
    return report


class _RefreshGap:
    """The sides are f, the full refresh; t, the table; and i, what its next run would take in."""

    def __init__(self, project: Project, node: Node) -> None:
        self.node, self._database, self._origins = node, project.database, Origins(project)
        self._increments, version, binding = Increments(self._origins, node), Version(project, ()), project.bind(node)
        if not self._database.stored_columns(node):
            raise QueryError(self._database.why_unreachable() or "it is not built")
        if not binding.sql:
            raise QueryError(binding.unchecked or "its SQL does not bind")
        stand_ins, self._batched = project.binder.stand_ins, is_microbatch(node)
        whole = (
            project.binder.steps.render(node, stand_ins.inputs(node), batched=True) if self._batched else binding.sql
        )
        self.sides = {"f": version.reading(whole, node), "t": f"select * from {node.relation_name}"}
        self.sides |= {"i": version.reading(sql, node)} if (sql := self._increments.sql) else {}

    def measure(self) -> dict[str, Any]:
        node, time = self.node, self._increments.time
        stored = {column.name.lower() for column in self._database.stored_columns(node) or ()}
        lacking = [each.name for each in self._database.describe(self.sides["f"]) if each.name.lower() not in stored]
        ignore = self._increments.unstable | set(map(str.lower, lacking))
        tally = Tally(self._database, self.sides, self._increments.key, ignore, time)
        # A row that the next run will put right only waits for it.
        replaced = "f_i = 0 and null_key = 0" if tally.key and unique_key_of(node) else "1 = 0"
        waiting = f"i > 0 and (t + i = f or ({replaced}))" if "i" in self.sides else "1 = 0"
        size, off = "case when f > t then f else t end", f"f_t = 1 and not ({waiting})"
        cases = (f"{off} and t = 0", f"{off} and f = 0", f"{off} and f * t > 0", f"f_t = 1 and {waiting}")
        counts = ", ".join(f"sum(case when {each} then {size} else 0 end)" for each in cases)
        rows = tally.ask(f"first_at, sum(t), {counts}", "group by first_at order by first_at")
        days = [_Day(day if isinstance(day, date) else None, *(int(n or 0) for n in rest)) for day, *rest in rows]
        # dbt redoes the latest batches, and has yet to make those after the table's last.
        held = [each.day for each in days if each.day and each.held]
        newest = min(max(held), first_day_redone(node)) if self._batched and held else None
        closed = [each for each in days if not (newest and each.day and each.day >= newest)]
        wrong = {name: sum(getattr(each, name) for each in closed) for name in ("missing", "extra", "other")}
        return {
            "rows": sum(each.held for each in days),
            **wrong,
            "waiting": sum(each.differing + each.waiting for each in days) - sum(wrong.values()),
            "lacking": lacking,
            "time": time,
            "periods": _spans([each.day for each in closed if each.day and each.differing]),
        }


def _spans(days: Sequence[date]) -> list[list[str]]:
    spans: list[list[date]] = []
    for day in days:
        if spans and day - spans[-1][1] <= timedelta(days=1):
            spans[-1][1] = day
        else:
            spans.append([day, day])
    return [[str(first), str(last)] for first, last in spans]


def _findings(project: Project, node: Node, found: dict[str, Any]) -> Iterator[Finding]:
    where, fix = project.locate(node), f"Rebuild it: dbt-dex build --full-refresh --select {node.name}"
    if found["lacking"]:
        message = f"The table of the {node.label} lacks {some([f'`{name}`' for name in found['lacking']], 5)}."
        yield Finding("backfill_needed", "warning", message, fix, data={"columns": found["lacking"]}, **where)
    words = {
        "missing": "lacks {}",
        "other": "has other values or repeats in {}",
        "extra": "has {} that its inputs no longer give",
    }
    if told := [text.format(counted(found[name], "row")) for name, text in words.items() if found[name]]:
        periods = some([first if first == last else f"{first} to {last}" for first, last in found["periods"]], 6)
        message = f"Against a full refresh, the {node.label} {' and '.join(told)}."
        message += f" By `{found['time']}`, they are of {periods}." if periods else ""
        if found["missing"] or found["other"]:
            fix += " That would lose the rows which its inputs no longer give." if found["extra"] else ""
            yield Finding("incremental_diverges", "error", message, fix, data=found, **where)
        else:
            yield Finding("history_lost", "warning", f"{message} A full refresh would lose them.", data=found, **where)


def _unchecked(project: Project, node: Node, error: QueryError) -> Finding:
    return Finding.unchecked("incremental", f"The {node.label}", f"{reason_in(error)}.", **project.locate(node))
