"""Resolves the names in a semantic layer's files, once every file has been read."""

from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

from dbt_dex.semantic.expressions import Expression, Name
from dbt_dex.semantic.files import FileLayer
from dbt_dex.semantic.model import Dataset, Definition, Field, Metric, SemanticJoin
from dbt_dex.yaml.document import Entry

_MEMBERS = ("field", "metric")


@dataclass(eq=False)
class Draft:
    kind: str
    name: str
    scope: str
    path: str
    line: int
    entry: Entry
    says: dict[str, Any]
    expressions: list[Expression]
    owner: str | None = None
    """The dataset that it is written under, whose name goes in front of its own."""
    doubt: str | None = None
    rows: str | None = None
    node: str | None = None
    key: tuple[str, ...] = ()
    mentions: list[str] = field(default_factory=list)
    """Dotted names in a dataset's settings. Those that are members may not be removed unasked."""
    role: str | None = None
    """`None` for a field that shows another, and has its role."""
    type: str | None = None
    is_typed: bool = True
    """Whether a column of another type contradicts `type`."""
    is_key: bool = False
    between: tuple[str, str] = ("", "")
    cardinality: str | None = None

    @property
    def full_name(self) -> str:
        return f"{self.owner}.{self.name}" if self.owner else self.name


@dataclass
class _Found:
    uses: list[str] = field(default_factory=list)
    reads: list[tuple[str, str]] = field(default_factory=list)
    doubt: str | None = None


def link(layer: FileLayer, drafts: list[Draft]) -> None:
    first: dict[tuple[str, str, str], Draft] = {}
    for path, inside in groupby(drafts, lambda draft: draft.path):
        own: dict[tuple[str, str, str], Draft] = {}
        for draft in inside:
            key = (draft.scope, draft.kind, draft.full_name)
            if other := own.get(key) or first.get(key):
                where = f"{other.path}:{other.line}"
                layer.unread[path] = f"the {draft.kind} `{draft.full_name}` on line {draft.line} is also at {where}"
                layer.repeating.add(path)
                break
            own[key] = draft
        else:
            first |= own
    scopes: dict[str, list[Draft]] = {}
    for draft in first.values():
        scopes.setdefault(draft.scope, []).append(draft)
    taken = set[tuple[str, str]]()
    for scope, members in scopes.items():
        names = {(draft.kind, draft.name) for draft in members if not draft.owner}
        # Only a scope that repeats an earlier one's names has its own name put in front of them.
        _Scope(layer, members, f"{scope}/" if names & taken else "").link()
        taken |= names


class _Scope:
    def __init__(self, layer: FileLayer, drafts: list[Draft], prefix: str) -> None:
        self._layer, self._drafts, self._prefix = layer, drafts, prefix
        # Names in SQL have no case.
        self._named = {(draft.kind, draft.full_name.lower()): draft for draft in drafts}
        self._joins = {draft.between: draft for draft in reversed(drafts) if draft.kind == "join"}
        joins = (draft for draft in drafts if draft.kind == "join")
        self._far_ends = {(near, join.name): far for join in joins for near, far in (join.between, join.between[::-1])}
        self._keys: dict[str | None, list[Draft]] = {}
        for draft in (draft for draft in drafts if draft.is_key):
            self._keys.setdefault(draft.owner, []).append(draft)

    def link(self) -> None:
        for draft in self._drafts:
            found = _Found(doubt=draft.doubt)
            found.uses += [self._id("dataset", name) for name in (draft.owner, *draft.between) if name]
            for expression in draft.expressions:
                found.doubt = found.doubt or (None if expression.is_read else "its SQL could not be read")
                for name in expression.names:
                    self._look_up(draft, name, found)
            definition = self._define(draft, found)
            self._layer.definitions.append(definition)
            self._layer.entries[definition.id] = draft.entry
            if found.reads:
                self._layer.reads[definition.id] = [(self._prefix + dataset, column) for dataset, column in found.reads]
            if found.doubt:
                self._layer.doubts[definition.id] = found.doubt

    def _define(self, draft: Draft, found: _Found) -> Definition:
        own, prefix = self._id(draft.kind, draft.full_name), self._prefix
        if draft.kind == "dataset":
            self._hold(draft, found)
        uses = tuple(dict.fromkeys(key for key in found.uses if key != own))
        common: dict[str, Any] = {"path": draft.path, "line": draft.line, "says": draft.says, "uses": uses}
        common["name"] = prefix + draft.full_name
        if draft.kind == "dataset":
            columns = [self._column(key, Name((key.name,), "member")) for key in self._keys.get(draft.name, ())]
            key = draft.key or (tuple(column[1] for column in columns if column) if all(columns) else ())
            return Dataset(**common, rows=draft.rows, node=draft.node, key=key)
        if draft.kind == "join":
            left, right = (prefix + name for name in draft.between)
            return SemanticJoin(**common, left=left, right=right, on=self._on(draft), cardinality=draft.cardinality)
        if draft.kind == "metric":
            return Metric(**common)
        read = tuple(dict.fromkeys(column for dataset, column in found.reads if dataset == draft.owner))
        if draft.is_typed and len(read) == 1 and self._is_plain(draft, read[0]):
            self._layer.typed.add(own)
        is_read = all(expression.is_read for expression in draft.expressions)
        shown = None if draft.role else self._member(*draft.expressions[0].names[0].path)
        dataset, role = f"{prefix}{draft.owner}", (shown or draft).role or "dimension"
        return Field(**common, dataset=dataset, role=role, type=draft.type, columns=read if is_read else None)

    def _is_plain(self, draft: Draft, column: str) -> bool:
        value = draft.expressions[0]
        return value.is_plain and self._column(draft, value.names[0]) == (draft.owner, column)

    def _hold(self, dataset: Draft, found: _Found) -> None:
        """A dataset contains its fields but does not depend on them, or losing one would break them all."""
        named = _Found()
        for mention in dataset.mentions:
            self._look_up(dataset, Name(tuple(mention.split(".")), "member"), named)
        keys = [self._id("field", key.full_name) for key in self._keys.get(dataset.name, ())]
        self._layer.holds[self._id("dataset", dataset.name)] = {*found.uses, *named.uses, *keys}
        if dataset.rows:
            found.uses.clear()

    def _id(self, kind: str, name: str) -> str:
        known = self._named.get((kind, name.lower()))
        return f"{kind}:{self._prefix}{known.full_name if known else name}"

    def _walk(self, draft: Draft, path: tuple[str, ...]) -> tuple[list[str], tuple[str, ...]]:
        """The datasets that a dotted name passes through, from the draft's own, and what is left of the name."""
        home = draft.name if draft.kind == "dataset" else draft.owner
        walked = [home] if home else []
        while len(path) > 1:
            # A step is a dataset, several joined by `__`, or a join's name from either of its ends.
            steps = [path[0]] if ("dataset", path[0].lower()) in self._named else path[0].split("__")
            known = [self._named.get(("dataset", step.lower())) for step in steps]
            if all(known):
                walked += [each.name for each in known if each]
            elif walked and (far := self._far_ends.get((walked[-1], path[0]))):
                walked.append(far)
            else:
                break
            path = path[1:]
        return walked, path

    def _member(self, dataset: str, name: str) -> Draft | None:
        return next(filter(None, (self._named.get((kind, f"{dataset}.{name}".lower())) for kind in _MEMBERS)), None)

    def _look_up(self, draft: Draft, name: Name, found: _Found) -> None:
        if name.means == "dataset":
            found.uses += [self._id("dataset", step) for step in name.path]
            found.uses += [key for left, right in pairwise(name.path) for key in self._joins_between(left, right)]
            return
        walked, (first, *rest) = self._walk(draft, name.path)
        if not walked and not rest and not (walked := self._homes(first, found)):
            return
        crossed = [self._joins.get(step) for step in pairwise(walked) if draft.kind != "join"]
        found.uses += [self._id("join", join.full_name) for join in crossed if join]
        member = self._member(walked[-1], first) if walked and name.means != "column" else None
        if member and (member is not draft or name.means == "member"):
            found.uses.append(self._id(member.kind, member.full_name))
        elif not walked or (name.means == "member" and (rest or ("dataset", first.lower()) in self._named)):
            found.uses.append(self._id("dataset", first))
        elif name.means == "member" and (far := self._far_ends.get((walked[-1], first))):
            found.uses.append(self._id("dataset", far))
        elif name.means == "member":
            found.uses.append(self._id("field", f"{walked[-1]}.{first}"))
        elif rest:
            found.doubt = f"`{first}` is not a dataset"
        else:
            found.uses.append(self._id("dataset", walked[-1]))
            found.reads.append((walked[-1], first))

    def _joins_between(self, left: str, right: str) -> list[str]:
        """The joins on the shortest path between two datasets, or else the missing join."""
        ways: dict[str, list[str]] = {left: []}
        for at in (queue := [left]):
            for (start, end), join in self._joins.items():
                if start == at and end not in ways:
                    ways[end] = [*ways[at], self._id("join", join.full_name)]
                    queue.append(end)
        return ways.get(right, [self._id("join", f"{left}.{right}")])

    def _homes(self, name: str, found: _Found) -> list[str]:
        """The dataset of a bare name in a metric that is written under none."""
        datasets = [draft.name for draft in self._drafts if draft.kind == "dataset"]
        homes = [dataset for dataset in datasets if self._member(dataset, name)]
        if not homes and ("metric", name.lower()) in self._named:
            found.uses.append(self._id("metric", name))
        elif len(homes or datasets) == 1:
            return homes or datasets
        else:
            found.doubt = f"it does not say which dataset has `{name}`"
        return []

    def _column(self, draft: Draft, name: Name) -> tuple[str, str] | None:
        """The dataset and the column that a name is, through any fields that only rename one."""
        for _ in self._drafts:
            walked, path = self._walk(draft, name.path)
            if not walked or len(path) > 1:
                break
            member = self._member(walked[-1], path[0]) if name.means != "column" else None
            if not member or (member is draft and name.means != "member"):
                return None if name.means == "member" else (walked[-1], path[0])
            if len(member.expressions) != 1 or not member.expressions[0].is_plain:
                break
            draft, name = member, member.expressions[0].names[0]
        return None

    def _on(self, join: Draft) -> tuple[tuple[str, str], ...] | None:
        if not all(expression.pairs for expression in join.expressions):
            return None
        on, between = [], [name.lower() for name in join.between]
        for pair in (pair for expression in join.expressions for pair in expression.pairs or ()):
            left, right = (self._column(join, name) for name in pair)
            if left and right and left[0].lower() != between[0]:
                left, right = right, left
            if not (left and right and [left[0].lower(), right[0].lower()] == between):
                return None
            on.append((left[1], right[1]))
        return tuple(on) or None
