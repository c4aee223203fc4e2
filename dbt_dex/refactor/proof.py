"""Shows that a refactoring changes nothing but what it means to: the same graph, configs, columns, values and rows."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.lineage.entries import is_written_in_sql
from dbt_dex.lineage.mentions import COLUMN_CONFIGS
from dbt_dex.lineage.tracing import Traced, Tracer, Variant, column_names
from dbt_dex.plans.change import Change
from dbt_dex.refactor.names_as_text import checks_the_same
from dbt_dex.sql.templates import whole_word
from dbt_dex.sql.traces import InputTable, Untraceable


@dataclass
class Intent:
    """What a refactoring means to change. Nodes are named by the ids that they have before it."""

    old: str = ""
    """The name that goes, if one does."""
    new: str = ""
    """The name that comes, if one does."""
    holders: set[str] = field(default_factory=set)
    """The nodes in which the column is renamed, removed or added."""
    ids: dict[str, str] = field(default_factory=dict)
    """The new id of each renamed node."""
    variants: dict[str, set[Variant]] = field(default_factory=dict)
    """Nodes to compare besides those that change, with any branches that had to be made to run."""
    relays: dict[str, str] = field(default_factory=dict)
    """By the id of a new model, the snapshot that reads it in the place of its parent."""

    @property
    def renames(self) -> bool:
        return bool(self.old and self.new)

    @property
    def renames_column(self) -> bool:
        return self.renames and bool(self.holders)


class Proof:
    def __init__(self, before: Tracer, intent: Intent, change: Change) -> None:
        self._before, self._intent, self._change = before, intent, change
        self._old_ids = {new: old for old, new in intent.ids.items()}
        self._old_ids |= {relay: before.project.nodes[key].parents[0] for relay, key in intent.relays.items()}
        self.after = Tracer(change.after, self._table)

    def findings(self) -> Iterator[Finding]:
        intent, before, after = self._intent, self._before.project, self._change.after
        touched = {self._old_id(node.id) for node in self._change.affected} | intent.variants.keys()
        for key in sorted(touched & before.nodes.keys()):
            was, now = before.nodes[key], after.nodes.get(intent.ids.get(key, key))
            if now and (fault := self._fault(was, now)):
                yield self._unproven(was, fault)
        for relay, key in intent.relays.items():
            if not self._relays(after.nodes.get(relay), before.nodes[key]):
                yield self._unproven(before.nodes[key], "the new model before it would not give what it reads now")
        if intent.renames:
            yield from self._lost_nodes()

    def _relays(self, relay: Node | None, snapshot: Node) -> bool:
        """Whether it selects just what the snapshot did, so that it may be taken for the snapshot's parent."""
        if not relay:
            return False
        try:
            sides = self._before.traced(snapshot).trace, self.after.traced(relay).trace
        except Untraceable:
            return False
        old, new = ((side.result.rows, [(each.name.lower(), each.shape) for each in side.outputs]) for side in sides)
        return old == new

    def _old_id(self, key: str) -> str:
        return self._old_ids.get(key, key)

    def _table(self, node: Node) -> InputTable:
        intent, names = self._intent, column_names(self._change.after, node)
        if names and intent.renames and node.id in intent.holders:
            return InputTable(node.id, names, [intent.old if n.lower() == intent.new.lower() else n for n in names])
        return InputTable(self._old_id(node.id), names)

    def _expected(self, node: Node, name: str) -> str:
        """What a column is called afterwards, in lower case; empty when it is gone."""
        intent = self._intent
        return (intent.new if node.id in intent.holders and name.lower() == intent.old.lower() else name).lower()

    def _fault(self, was: Node, now: Node) -> str | None:
        before, after = self._before.project, self._change.after
        if is_written_in_sql(now) or now.kind == "test":
            if any(self._breaks(parent) for parent in after.parents(now)):
                return None  # It is reported there.
            if self._breaks(now):
                return "it would no longer compile or bind"
        if was.kind in ("test", "unit_test") and not is_written_in_sql(was):
            return self._query_fault(was, now, Variant()) if was.kind == "test" and self._differs(was, now) else None
        if {self._old_id(each.id) for each in after.inputs(now)} != {each.id for each in before.inputs(was)}:
            return "it would depend on other nodes than now"
        if was.kind == "source" and was.relation_name != now.relation_name:
            return "it would point at another table"
        if self._intent.renames and (fault := self._config_fault(was, now)):
            return fault
        if was.has_columns and (fault := self._column_fault(was, now)):
            return fault
        variants = (
            {*self._before.variants(was), *self._intent.variants.get(was.id, ())} if is_written_in_sql(was) else ()
        )
        return next(filter(None, (self._query_fault(was, now, variant) for variant in sorted(variants, key=str))), None)

    def _differs(self, was: Node, now: Node) -> bool:
        """A generic test with the same id has the same arguments. Its `where` can differ, or the columns it lists."""
        if was.config["where"] != now.config["where"]:
            return True
        before, after = self._before.project, self._change.after
        calls = before.macro_calls
        looks = self._intent.renames_column and (
            "get_columns_in_relation" in calls.with_own_macros(was.code) or calls.may_query(was.code)
        )
        return looks and before.bind(was).sql != after.bind(now).sql

    def _breaks(self, now: Node) -> bool:
        was = self._before.project.nodes.get(self._old_id(now.id))
        return bool(was and self._change.after.bind(now).problem and not self._before.project.bind(was).problem)

    def _config_fault(self, was: Node, now: Node) -> str | None:
        intent, word = self._intent, whole_word(self._intent.old)
        for key in sorted(was.config.keys() | now.config.keys()):
            old, new = (json.dumps(node.config.get(key), default=str) for node in (was, now))
            if word.sub(intent.new, old).lower() != word.sub(intent.new, new).lower() and not key.endswith("hook"):
                return f"its `{key}` config would change"
            if was.id in intent.holders and key in (*COLUMN_CONFIGS, "column_types") and _names(now.config[key], word):
                return f"its `{key}` config would still name `{intent.old}`, from a folder's settings or from Jinja"
        return None

    def _column_fault(self, was: Node, now: Node) -> str | None:
        old, new = self._before.project.bind(was).columns, self._change.after.bind(now)
        if old is None:
            return None
        if new.columns is None:
            return f"it could not be checked, as {new.problem.message if new.problem else new.unchecked}"
        expected = [(name, column.type) for column in old if (name := self._expected(was, column.name))]
        found = [
            (column.name.lower(), column.type) for column in new.columns if not self._is_added(column.name, expected)
        ]
        if found == expected:
            return None
        odd = next((name for name, kind in expected if (name, kind) not in found), None)
        return (
            f"it would not have the column `{odd}` with the type that it has now" if odd else "its columns would differ"
        )

    def _is_added(self, name: str, expected: list[tuple[str, str]]) -> bool:
        return not self._intent.old and name.lower() == self._intent.new.lower() and name.lower() not in dict(expected)

    def _query_fault(self, was: Node, now: Node, variant: Variant) -> str | None:
        try:
            old = self._before.traced(was, variant)
        except Untraceable:
            return (
                None if was.is_python or self._same_text(was, now, variant) else "its SQL changes and cannot be traced"
            )
        try:
            new = self.after.traced(now, variant)
        except Untraceable as error:
            return f"afterwards {error}"
        when = "in a branch that does not run now, " if variant.branches else ""
        if was.has_columns:
            old_shapes, new_shapes = (_shapes(*side) for side in ((self._before, old), (self.after, new)))
            for name, shape in old_shapes.items():
                if (expected := self._expected(was, name)) and new_shapes.get(expected) != shape:
                    return f"{when}its column `{name}` would not be computed as it is now"
        elif len(new.trace.unresolved) > len(old.trace.unresolved):
            return f"{when}it would name a column that is not there"
        same = old.trace.result.rows == new.trace.result.rows or self._differs_by_name_as_text(old, new)
        return None if same else f"{when}it could return other rows"

    def _differs_by_name_as_text(self, old: Traced, new: Traced) -> bool:
        intent, nodes = self._intent, self._before.project.nodes
        if old.node.kind != "test" or not intent.renames_column:
            return False
        tables = {nodes[key].place.name.lower() for key in intent.holders}
        return checks_the_same((self._before, old, intent.old), (self.after, new, intent.new), tables)

    def _same_text(self, was: Node, now: Node, variant: Variant) -> bool:
        def words(tracer: Tracer, node: Node) -> list[str] | None:
            try:
                sql = tracer.sql(node, variant)
            except Untraceable:
                return None
            if self._intent.ids:  # The names of relations, in which an ephemeral model's has a prefix.
                sql = re.sub(rf"(?i)(?<![^\W_]){re.escape(self._intent.new)}", self._intent.old, sql)
            return sql.lower().split()

        return words(self._before, was) == words(self.after, now)

    def _lost_nodes(self) -> Iterator[Finding]:
        """A generic test's id follows its arguments, so those are paired by what they select."""
        before, after = self._before.project, self._change.after
        gone = [node for key, node in before.nodes.items() if self._intent.ids.get(key, key) not in after.nodes]
        come = [node for key, node in after.nodes.items() if self._old_id(key) not in before.nodes]
        available = {node: self._signature(self.after, node) for node in come}
        unpaired = []
        for node in gone:
            signature = self._signature(self._before, node)
            if twin := next((other for other, theirs in available.items() if theirs == signature), None):
                del available[twin]
            else:
                unpaired.append(node)
        for node in unpaired:
            alike = (other for other in available if node.test_name and other.test_name == node.test_name)
            if twin := next((other for other in alike if not self._query_fault(node, other, Variant())), None):
                del available[twin]
            else:
                yield self._unproven(node, "it would be lost, or would check something else")

    def _signature(self, tracer: Tracer, node: Node) -> tuple[str, object]:
        try:
            return node.kind, tracer.traced(node).trace.result.rows if node.kind == "test" else None
        except Untraceable:
            intent, sql = self._intent, tracer.project.bind(node).sql or ""
            return node.kind, whole_word(intent.old).sub(intent.new, sql).lower() if intent.renames_column else None

    def _unproven(self, node: Node, fault: str) -> Finding:
        intent = self._intent
        message = f"This is not provably safe for the {node.label}: {fault}."
        fix = "Make that part explicit SQL and try again, or write the edits yourself for `dbt-dex transform plan`."
        where = self._before.project.locate(node, intent.old or intent.new)
        return Finding(
            "unproven", "error", message, fix, where.path, where.line or _first_tag(self._before, node), node.id
        )


def _first_tag(tracer: Tracer, node: Node) -> int:
    """Where a name that is not in a file most likely comes from: the first macro call."""
    template = tracer.template(node)
    calls = (
        p.start for p in template.pieces if p.kind == "output" and p.words[0].text not in ("config", "ref", "source")
    )
    return template.text.count("\n", 0, next(calls, 0)) + 1


def _names(value: object, word: re.Pattern[str]) -> bool:
    if isinstance(value, dict):
        keys = [key for key in value if key in ("field", "columns", "column")]
        return any(_names(value[key], word) for key in keys) if keys else any(map(word.fullmatch, value))
    return any(_names(item, word) for item in value) if isinstance(value, list) else bool(word.search(str(value or "")))


def _shapes(tracer: Tracer, run: Traced) -> dict[str, int]:
    if run.variant.branches and not run.trace.result.other:
        return {output.name.lower() or str(at): output.shape for at, output in enumerate(run.trace.outputs)}
    return {name.lower(): output.shape for name, output in tracer.outputs(run).items()}
