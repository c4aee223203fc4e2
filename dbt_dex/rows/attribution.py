"""What a change does to the rows: each model's net change, the edits that cause it, and the values that move."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding, some
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.impact import reading_by_position
from dbt_dex.lineage.metrics import metric_inputs
from dbt_dex.rows.comparison import Comparison, Difference
from dbt_dex.rows.scanning import Scanning
from dbt_dex.rows.unmatched_filters import miss_finding, misses
from dbt_dex.rows.versions import Version, comparison
from dbt_dex.sql.blocks import Outline
from dbt_dex.sql.row_changes import RowChange, row_changes
from dbt_dex.sql.tokens import Unreadable

MOST_MODELS = 25
_LONGEST_CONDITION = 30


@dataclass(frozen=True)
class EditEffect:
    edit: RowChange
    line: int | None
    delta: int | None = None
    against: str | None = None
    """The version in which the edit was made, or undone, alone."""
    reason: str | None = None
    """Why there is no `delta`."""

    def described(self) -> dict[str, Any]:
        edit, attributed = self.edit, self.delta is not None
        told = {"kind": edit.kind, "in": edit.where, "before": edit.before, "after": edit.after, "line": self.line}
        how = {"against": self.against} if attributed else {"reason": self.reason}
        return {**told, "attributed": attributed, "delta": self.delta, **how}


@dataclass(frozen=True)
class Attribution:
    difference: Difference | None
    edits: list[EditEffect]
    why_unmeasured: str | None

    @property
    def interaction(self) -> int | None:
        """The part of the net change that no single edit explains."""
        deltas = [edit.delta for edit in self.edits if edit.delta is not None]
        return self.difference.delta - sum(deltas) if self.difference and 0 < len(deltas) == len(self.edits) else None

    def described(self) -> dict[str, Any]:
        counts = {name: getattr(self.difference, name, None) for name in ("rows_before", "rows_after", "delta")}
        changes = [edit.described() for edit in self.edits]
        return {**counts, "changes": changes, "interaction": self.interaction, "reason": self.why_unmeasured}


@dataclass(frozen=True)
class MeasuredRows:
    differences: dict[str, Difference] = field(default_factory=dict)
    attributions: dict[str, Attribution] = field(default_factory=dict)
    metrics_moved: list[str] | None = None
    """`None` when no rows were compared."""
    findings: list[Finding] = field(default_factory=list)

    def add_to(self, data: dict[str, Any]) -> None:
        for key, difference in self.differences.items():
            data.setdefault("value_diff", {})[key] = asdict(difference)
        for key, attribution in self.attributions.items():
            data.setdefault("row_attribution", {})[key] = attribution.described()
        if self.metrics_moved is not None:
            data["metrics_moved"] = self.metrics_moved


@dataclass
class _Model:
    node: Node
    edits: list[RowChange] = field(default_factory=list)
    outline: Outline | None = None
    rewritten: bool = False
    """Whether its own compiled SQL differs."""
    difference: Difference | None = None
    why_unmeasured: str | None = None


class RowEffects:
    def __init__(self, before: Project, after: Project, changed: Sequence[Node]) -> None:
        self._project, self._reached = after, after.downstream(changed)
        own = {node.id for node in changed}
        self._changed = [node for node in self._reached if node.id in own]
        ids = {node.id for node in self._reached}
        self.old, self.new = Version(before, ids, one_moment=True), Version(after, ids, one_moment=True)
        self._comparisons: dict[str, Comparison] = {}
        self._differences: dict[str, Difference] = {}
        self._attributions: dict[str, Attribution] = {}
        self._metrics_moved: list[str] | None = None

    def measure(self) -> MeasuredRows:
        models = {node.id: self._read(node) for node in self._changed if node.kind in ("model", "seed")}
        own = [model for model in models.values() if model.rewritten]
        scanning, findings = Scanning(self._project, "--attribute-rows"), []
        if own and scanning.authorize(lambda: self._queries(own)):
            with scanning.limited():
                findings = list(self._measure(models))
        else:
            for model in own:
                model.why_unmeasured = scanning.why_not
                self._record(model)
        # Rows never refuse a plan, and neither does the price of counting them.
        findings = [replace(scanning.objection, severity="warning")] if scanning.objection else findings
        return MeasuredRows(self._differences, self._attributions, self._metrics_moved, findings)

    def compare(self, node: Node) -> Comparison | None:
        was = self.old.project.nodes.get(node.id)
        if was and node.id not in self._comparisons and (old := self.old.side(was)) and (new := self.new.side(node)):
            self._comparisons[node.id] = comparison(self.new, node, old, new, self.old.origins.reading_the_clock(was))
        return self._comparisons.get(node.id)

    def _read(self, node: Node) -> _Model:
        was, dialect = self.old.project.nodes.get(node.id), self._project.database.warehouse.dialect
        old, new = self.old.project.bind(was).sql if was else None, self._project.bind(node).sql
        if node.kind == "seed" or not new:
            return _Model(node, rewritten=bool(was and new))
        try:
            earlier, outline = Outline(old or "", dialect), Outline(new, dialect)
        except Unreadable:
            return _Model(node, rewritten=old != new)
        rewritten = earlier.words((0, len(earlier.sql))) != outline.words((0, len(new)))
        return _Model(node, row_changes(earlier, outline) if old and rewritten else [], outline, rewritten)

    def _queries(self, own: Sequence[_Model]) -> list[str]:
        below = [node for node in self._project.downstream(model.node for model in own) if node.kind == "model"]
        compared = [found for node in below[:MOST_MODELS] if (found := self.compare(node))]
        edits = [self._variant(model.node, edit, alone=True) for model in own for edit in model.edits]
        return [*(sql for found in compared for sql in found.queries()), *edits]

    def _measure(self, models: dict[str, _Model]) -> Iterator[Finding]:
        moved: dict[str, set[str] | None] = {}  # The columns that moved; `None` where rows did, or nothing is known.
        unmeasured, count = [], 0
        by_position = {node.id for node in reading_by_position(self.old.project, self._project, self._changed)}
        for node in (node for node in self._reached if node.has_columns and node.kind != "snapshot"):
            model = models.get(node.id) or _Model(node)
            if node.kind == "source":
                seed = self._project.seed_loading(node)
                moved |= {node.id: moved[seed.id]} if seed and seed.id in moved else {}
            if node.kind == "source" or not (model.rewritten or node.id in by_position or self._follows(node, moved)):
                continue
            count += 1
            if count <= MOST_MODELS:
                yield from self._literals(model)
                self._compare(model)
            else:
                model.why_unmeasured = f"only the first {MOST_MODELS} models are measured; `dbt-dex diff` takes any"
            if node.id not in self.old.project.nodes:
                moved[node.id] = None
                continue
            attribution, found = self._record(model), model.difference
            if found is None:
                moved[node.id] = None
                unmeasured += [model] if model.why_unmeasured else []
            elif found.moved:
                rows_moved = found.delta or (found.key and (found.added or found.removed))
                moved[node.id] = None if rows_moved or not found.columns else set(map(str.lower, found.columns))
                yield from findings_for(self._project, node, found, attribution)
        self._metrics_moved = self._metrics(moved, {model.node.id for model in unmeasured})
        for reason in dict.fromkeys(model.why_unmeasured for model in unmeasured):
            nodes = [model.node for model in unmeasured if model.why_unmeasured == reason]
            subject = "What happens to the rows of " + some([f"`{node.name}`" for node in nodes], 1)
            yield Finding.unchecked("rows", subject, f"{reason}.", **self._project.locate(nodes[0]))

    def _follows(self, node: Node, moved: dict[str, set[str] | None]) -> bool:
        """Whether a node reads anything that moved."""
        parents = [moved[key] for key in node.parents if key in moved]
        if not parents or None in parents:
            return bool(parents)
        read = self.new.origins.columns_read(node)
        return read is None or any(column.lower() in (moved.get(key) or ()) for key, column in read)

    def _compare(self, model: _Model) -> None:
        try:
            found = self.compare(model.node)
            model.difference = found.run() if found else None
        except QueryError as error:
            model.why_unmeasured = _reason(error)

    def _literals(self, model: _Model) -> Iterator[Finding]:
        outline, node = model.outline, model.node
        if not outline:
            return
        terms = [edit.filter for edit in model.edits if edit.filter]
        if node.id not in self.old.project.nodes:
            terms = [(block, term) for block in outline.blocks for term in block.filters["where"]]
        for block, term in terms:
            found = misses(self.new.origins, node, outline, block, term, lambda sql: self.new.reading(sql, node))
            yield from (miss_finding(self._project, node, outline.sql, miss) for miss in found)

    def _record(self, model: _Model) -> Attribution | None:
        found, node = model.difference, model.node
        if found:
            self._differences[node.id] = found
        if model.rewritten and node.id in self.old.project.nodes:
            edits = [self._attribute(model, edit) for edit in model.edits]
            self._attributions[node.id] = Attribution(found, edits, model.why_unmeasured)
        return self._attributions.get(node.id)

    def _attribute(self, model: _Model, edit: RowChange) -> EditEffect:
        node, found, sql = model.node, model.difference, model.outline.sql if model.outline else ""
        line = self._project.locate_in_sql(node, sql, edit.offset).line
        reason = model.why_unmeasured or "the model does not build"
        # An edit that does not bind alone, such as dropping a join that is still selected from, is undone alone.
        for alone in (True, False) if found else ():
            query = self._variant(node, edit, alone=alone)
            try:
                self._project.database.describe(query)
            except QueryError:
                reason = "it only binds together with the other changes"
                continue
            try:
                rows = int(self._project.database.scan(f"select count(*) from ({query}) as dex_variant")[0][0])
            except QueryError as error:
                reason = _reason(error)
                break
            assert found
            delta = rows - found.rows_before if alone else found.rows_after - rows
            return EditEffect(edit, line, delta, "before" if alone else "after")
        return EditEffect(edit, line, reason=reason)

    def _variant(self, node: Node, edit: RowChange, *, alone: bool) -> str:
        ours, theirs = (self.old, self.new) if alone else (self.new, self.old)
        sql = theirs.borrowing(edit.alone if alone else edit.without, theirs.project.nodes[node.id], ours)
        return ours.reading(sql, ours.project.nodes[node.id])

    def _metrics(self, moved: dict[str, set[str] | None], unknown: set[str]) -> list[str]:
        moving: set[str] = set()
        for metric in (node for node in self._reached if node.kind == "metric"):
            for parent, column in metric_inputs(self._project, metric):
                columns = moved.get(parent.id, set()) if parent.id not in unknown else set()
                if parent.id in moving or columns is None or column.lower() in columns:
                    moving.add(metric.id)
        return sorted(moving)


def findings_for(project: Project, node: Node, found: Difference, why: Attribution | None = None) -> Iterator[Finding]:
    if found.delta or ((found.added or found.removed) and (found.key or not found.columns)):
        causes = [each for each in why.edits if each.delta] if why else []
        message = f"The {node.label} goes from {found.rows_before:,} to {found.rows_after:,} rows ({found.delta:+,})"
        message += f": {found.added:,} added, {found.removed:,} removed." if found.added and found.removed else "."
        message += "".join(f" {cause.delta:+,} from {describe_change(cause.edit)}." for cause in causes)
        if why and why.interaction:
            message += f" {why.interaction:+,} from their interplay, or from upstream."
        line = max(causes, key=lambda cause: abs(cause.delta or 0)).line if causes else None
        data = {name: getattr(found, name) for name in ("delta", "rows_before", "rows_after", "added", "removed")}
        where = replace(project.locate(node), line=line)
        yield Finding("rows_changed", "warning" if why else "info", message, data=data, **where)
    for column, count in found.columns.items():
        message = f"In the {node.label}, `{column}` changes in {count:,} of {found.rows_after:,} rows."
        yield Finding(
            "values_changed", "info", message, column=column, data={"changed": count}, **project.locate(node, column)
        )


def describe_change(change: RowChange) -> str:
    before, after = change.before, change.after
    if before and after and change.kind == "join":
        (was, on, condition), (now, _, same) = before.partition(" on "), after.partition(" on ")
        if condition == same and len(condition) > _LONGEST_CONDITION:
            before, after = f"{was}{on}...", f"{now}{on}..."
    if before and after:
        return f"`{after}`, which was `{before}`"
    return f"adding `{after}`" if after else f"removing `{before}`"


def _reason(error: QueryError) -> str:
    return str(error).splitlines()[0].rstrip(".!")
