"""Ties a model's change in rows to the edits that cause it, by making each of them alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dbt_dex.base.errors import QueryError
from dbt_dex.base.nodes import Node
from dbt_dex.rows.comparison import Difference
from dbt_dex.rows.versions import Version
from dbt_dex.sql.row_changes import RowChange

MOST_EDITS = 12  # Each costs a run of the whole model.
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


class Edits:
    """Those of one model."""

    def __init__(self, old: Version, new: Version, node: Node, edits: Sequence[RowChange]) -> None:
        self._old, self._new, self._node, self._edits = old, new, node, edits

    def attribute(self, found: Difference | None, why_unmeasured: str | None) -> Attribution:
        if found and len(self._edits) <= MOST_EDITS:
            return Attribution(found, [self._measure(edit, found) for edit in self._edits], why_unmeasured)
        reason = f"it has over {MOST_EDITS} such edits" if found else why_unmeasured or "the model does not build"
        lines = [self._line(edit) if at < MOST_EDITS else None for at, edit in enumerate(self._edits)]
        effects = [EditEffect(edit, line, reason=reason) for edit, line in zip(self._edits, lines, strict=True)]
        return Attribution(found, effects, why_unmeasured)

    def _measure(self, edit: RowChange, found: Difference) -> EditEffect:
        database, line = self._new.project.database, self._line(edit)
        # An edit that does not bind alone, such as dropping a join that is still selected from, is undone alone.
        for alone in (True, False):
            query = self._variant(edit, alone=alone)
            try:
                database.describe(query)
            except QueryError:
                continue
            try:
                rows = int(database.scan(f"select count(*) from ({query}) as dex_variant")[0][0])
            except QueryError as error:
                return EditEffect(edit, line, reason=reason_in(error))
            delta = rows - found.rows_before if alone else found.rows_after - rows
            return EditEffect(edit, line, delta, "before" if alone else "after")
        return EditEffect(edit, line, reason="it only binds together with the other changes")

    def _line(self, edit: RowChange) -> int | None:
        project = self._new.project
        return project.locate_in_sql(self._node, project.bind(self._node).sql or "", edit.offset).line

    def _variant(self, edit: RowChange, *, alone: bool) -> str:
        ours, theirs = (self._old, self._new) if alone else (self._new, self._old)
        sql = theirs.borrowing(edit.alone if alone else edit.without, theirs.project.nodes[self._node.id], ours)
        return ours.reading(sql, ours.project.nodes[self._node.id])


def describe_change(change: RowChange) -> str:
    before, after = change.before, change.after
    if before and after and change.kind == "join":
        (was, on, condition), (now, _, same) = before.partition(" on "), after.partition(" on ")
        if condition == same and len(condition) > _LONGEST_CONDITION:
            before, after = f"{was}{on}...", f"{now}{on}..."
    if before and after:
        return f"`{after}`, which was `{before}`"
    return f"adding `{after}`" if after else f"removing `{before}`"


def reason_in(error: QueryError) -> str:
    return str(error).splitlines()[0].rstrip(".!")
