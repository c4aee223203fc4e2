"""Finds the tables that a node reads only with other settings, where a renamed column could meet another."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from dbt_dex.base.nodes import Node
from dbt_dex.lineage.mentions import Mention
from dbt_dex.refactor.draft import Draft, Place
from dbt_dex.refactor.jinja_flow import Expression, Flow, own_macros
from dbt_dex.refactor.readers import PASSES_ALL, Reads, called, described_paths, naming, note_read
from dbt_dex.sql.traces import Untraceable

_HAS_SETTINGS = re.compile(r"\b(var|env_var|target)\b")
_COMPUTED = re.compile(r"""\b(ref|source)\s*\((?!\s*['"][^'"]*['"]\s*(,\s*['"][^'"]*['"]\s*)?\))""")
_MATCHES_NAMES = re.compile(r"(?i)\b(natural|by\s+name|corresponding|union_relations|get_columns_in_relation)\b")
_ONE_EACH = "Write each `ref` out under an `if`, with a select of its own."


class OtherParents:
    def __init__(self, draft: Draft, holders: Sequence[Node], old: str, new: str) -> None:
        self._draft, self._project, self._old, self._new = draft, draft.project, old, new
        self._renamed, self._reads = {node.id for node in holders}, Reads(draft)
        self._nodes = {node.id: node for node in self._reads.nodes}
        self._naming = {name: naming(draft, name) for name in (old, new)}
        self._carriers = self._reads.with_disabled_carriers(self._renamed, self._naming[old])

    def note(self) -> None:
        names = re.compile("|".join(re.escape(self._nodes[key].bare_name) for key in self._carriers))
        for node in (*self._project.nodes.values(), *self._project.disabled):
            if not node.path.endswith(".sql") or node.kind == "operation":
                continue
            code = self._code(node)
            near = node.id in self._renamed or names.search(code) or self._renamed.intersection(node.parents)
            if (near or _COMPUTED.search(code)) and (_HAS_SETTINGS.search(code) or not self._is_on(node)):
                self._note_in(node, Flow(self._draft, node))

    def _note_in(self, node: Node, flow: Flow) -> None:
        reads = {
            (body.path, mention.start): ids
            for body in flow.bodies
            for mention, ids in self._reads.of(body.path).items()
            if ids and body.template.span[0] <= mention.start < body.template.span[1]
        }
        written = {key for ids in reads.values() for key in ids}
        for word, arguments in flow.arguments("ref", "source"):
            path = arguments.body.path
            if not _COMPUTED.match(arguments.body.template.text, word.start) or not flow.varies(arguments):
                continue
            behind = flow.values_behind(arguments)
            if word.text == "source" or any(flow.holds_a_setting(each) or _is_assembled(each) for each in behind):
                self._refuse_any_table(node, (path, word.start), self._fitting(word.text, arguments), written)
            else:
                reads |= dict(self._named(behind))
        parents = set(node.parents) if self._is_on(node) else set()
        inputs = parents.union(*reads.values())
        for place, ids in reads.items():
            # A disabled node is turned on through a place in its own file.
            gates = flow.gates(place) if self._is_on(node) else [place] if place[0] == flow.own.path else []
            if ids & parents:
                self._draft.ran.update([place, *gates[:1]])
            elif gates and (message := self._doubt(node, ids, inputs - ids)):
                note_read(self._draft, gates[0], message, gates[0][1], [node] if self._is_on(node) else [])

    def _doubt(self, node: Node, ids: set[str], others: set[str]) -> str | None:
        """Why a read that does not run now must be made to."""
        name, old, new = called(self._nodes[min(ids)]), self._old, self._new
        if not ids & self._carriers:
            meets = self._is_changed(node) and next((each for each in (old, new) if self._may_have(ids, each)), None)
            return f"With other settings this reads `{name}`, which may have a column `{meets}` too." if meets else None
        code = self._code(node)
        if self._naming[new].search(code):
            return f"This names `{new}`, in code that reads `{name}` but does not run now."
        others = others & self._nodes.keys()
        meets_another = self._may_have(others - self._carriers, old) or self._may_have(others, new)
        passed_on = PASSES_ALL.search(code) and (meets_another or self._is_named_below(node, old, new))
        # One that reads a renamed table already has had its branches made to run.
        named = self._naming[old].search(code) and self._is_on(node) and not others & self._renamed
        return (
            f"This may use `{old}`, in code that reads `{name}` but does not run now." if passed_on or named else None
        )

    def _refuse_any_table(self, node: Node, place: Place, fitting: list[Node], written: set[str]) -> None:
        """No list of values covers a name that a setting gives, so any table that could stand there counts."""
        if not self._is_on(node):
            if self._naming[self._old].search(self._code(node)) and any(n.id in self._renamed for n in fitting):
                message = f"This may use `{self._old}`, in code that a setting gives its table and does not run now."
                self._draft.note_not_run(place, message, place[1])
            return
        self._draft.ran.add(place)
        parents = [each for each in self._project.parents(node) if each in fitting]
        present = [each for each in parents if each.id not in written] or parents
        having = [each for each in present if self._draft.column_of(each, self._old)]
        if (present and not having) or not self._needs_the_name(node):
            return
        below = {each.id for each in self._project.downstream([node])}
        for now in [*having] if having else (None,):
            is_renamed, needed = bool(now and now.id in self._renamed), self._read_from(node, now)
            others = (n for n in fitting if n.id not in below and (n.id in self._carriers) != is_renamed)
            if other := next((n for n in others if all(self._may_have({n.id}, c) for c in needed)), None):
                fate = "keeps its name" if is_renamed else "is renamed"
                message = f"A setting names the table here. It could be `{other.name}`, where `{self._old}` {fate}."
                self._draft.refuse("branch_not_run", message, _ONE_EACH, *place, node)

    def _fitting(self, function: str, arguments: Expression) -> list[Node]:
        """The nodes that a computed call could mean, by the text that it always holds."""
        texts = ["", *(word.text for word in arguments.words), ""]
        fixed = [
            word.text[1:-1]
            for at, word in enumerate(arguments.words)
            if word.kind == "string"
            and "if" not in texts
            and texts[at] in ("", "~")
            and texts[at + 2] in ("", "~", ",")
        ]
        kind = (node for node in self._nodes.values() if (node.kind == "source") == (function == "source"))
        return [node for node in kind if all(text in node.id for text in fixed)]

    def _named(self, behind: Sequence[Expression]) -> Iterator[tuple[Place, set[str]]]:
        """The strings that may become a `ref`'s argument, with the nodes that they name."""
        for each in behind:
            for word in (word for word in each.values if word.kind == "string"):
                mention = Mention("ref", word.text[1:-1], "ref", word.start + 1, word.end - 1)
                if ids := self._reads.meant(each.body.path, mention):
                    yield (each.body.path, mention.start), ids

    def _read_from(self, node: Node, parent: Node | None) -> set[str]:
        """The columns that a table must have to stand in for a parent."""
        try:
            columns = [use.field.table_column for use in self._draft.tracer.traced(node).trace.uses]
        except Untraceable:
            columns = []
        return {self._old, *(column[1] for column in columns if column and parent and column[0] == parent.id)}

    def _needs_the_name(self, node: Node) -> bool:
        code = self._code(node)
        unwritten = _MATCHES_NAMES.search(code) or self._is_named_below(node, self._old)
        return bool(self._naming[self._old].search(code) or (PASSES_ALL.search(code) and unwritten))

    def _is_named_below(self, node: Node, *columns: str) -> bool:
        """In its own YAML, or in what reads it."""
        below = self._project.downstream([node]) if self._is_on(node) else [node]
        off = (n for n in self._project.disabled if any(each.bare_name in n.code for each in below if each.has_columns))
        readers = [each for each in (*below, *off) if each.id != node.id]
        described = any(self._project.path_of(each) in self._described for each in below)
        return described or any(self._naming[name].search(each.code) for each in readers for name in columns)

    def _may_have(self, ids: set[str], column: str) -> bool:
        def has(node: Node) -> bool:
            if self._is_on(node) and self._project.columns(node) is not None:
                return bool(self._draft.column_of(node, column))
            text = self._draft.read(self._project.path_of(node)) if node.kind == "seed" else node.code
            return bool(node.kind == "source" or PASSES_ALL.search(text) or self._naming_of(column).search(text))

        return any(has(self._nodes[key]) for key in ids)

    def _naming_of(self, column: str) -> re.Pattern[str]:
        if column not in self._naming:
            self._naming[column] = naming(self._draft, column)
        return self._naming[column]

    def _is_changed(self, node: Node) -> bool:
        edited = self._project.path_of(node) in self._draft.splices or self._naming[self._old].search(node.code)
        return node.id in self._renamed or bool(edited and self._renamed.intersection(node.parents))

    def _is_on(self, node: Node) -> bool:
        return node.id in self._project.nodes

    def _code(self, node: Node) -> str:
        return " ".join([node.code, *(macro.code for macro in own_macros(self._draft, node.code))])

    @cached_property
    def _described(self) -> set[str]:
        return described_paths(self._draft, self._reads.nodes, self._old)


def _is_assembled(each: Expression) -> bool:
    """Whether it makes a name from parts, or picks a version."""
    return any(word.text in ("~", "%", "format", "replace", "join", "v", "version") for word in each.values[1:])
