"""Renames a column in the project's macros that spell it out, where every caller needs the same edit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from dbt_dex.base.findings import some
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Macro, Node
from dbt_dex.engine.binding.trial_macros import macro_replaced
from dbt_dex.lineage.tracing import Traced
from dbt_dex.refactor.column_jinja import PROBE, candidates, note_gates, probe, refuse_double_use, spans_at
from dbt_dex.refactor.draft import Draft, Place
from dbt_dex.refactor.jinja_flow import Flow, called_as, macro_span, macro_template
from dbt_dex.sql.splices import Span, Splice
from dbt_dex.sql.templates import Piece, Template, whole_word

_CALLS = ("macro_call", "dispatch", "generic_test")
_AS_ARGUMENT = "Pass the column to it as an argument."


@dataclass(frozen=True, eq=False)
class _Spelling:
    key: str
    macro: Macro
    template: Template
    span: Span
    in_branch: bool

    @property
    def place(self) -> Place:
        return self.macro.path, self.span[0]


class MacroRename:
    def __init__(self, draft: Draft, old: str, new: str) -> None:
        self._draft, self._project, self._old, self._new = draft, draft.project, old, new
        self._needed_by: dict[_Spelling, dict[str, Node]] = {}
        self._guessed: set[_Spelling] = set()
        self._variants_for: dict[_Spelling, Node] = {}

    def spellings(self, code: str) -> list[_Spelling]:
        """Where the macros that some code calls hold the name."""
        reached = self._project.macro_calls.reached(code) if self._spellings else ()
        return [each for each in self._spellings if each.key in reached]

    def follow(self, run: Traced, generated: set[Span]) -> None:
        """`generated` must change, and no string of the model makes it. A macro that lists columns needs no edit."""
        draft, node = self._draft, run.node
        for spelling in self.spellings(node.code):
            macro, template, span = spelling.macro, spelling.template, spelling.span
            if self._has_siblings(macro):
                self._variants_for.setdefault(spelling, node)
            elif not generated and not Flow(draft, node).gates(spelling.place):
                continue
            code = template.text[template.span[0] : span[0]] + PROBE + template.text[span[1] : template.span[1]]
            with macro_replaced(self._project, spelling.key, code):
                changed = probe(draft, run, run.template, template.text[slice(*span)])
            hit = spans_at(generated, changed)
            note_gates(draft, node, spelling.place, self._old, ran=changed != [], macro=macro.name)
            if changed and hit and len(hit) < len(changed):
                refuse_double_use(draft, self._old, macro.path, span[0], node)
            elif hit or (generated and changed is None):
                self._needed_by.setdefault(spelling, {})[self._project.path_of(node)] = node
                self._guessed |= set() if hit else {spelling}

    def settle(self) -> None:
        """Make the edits, once every model has said what it needs."""
        draft = self._draft
        for spelling, nodes in self._needed_by.items():
            macro = spelling.macro
            if others := sorted(self._callers(spelling.key) - nodes.keys()):
                reason = f"and {some(others, 1)} may need it as it is"
            elif self._is_unrun_elsewhere(spelling):
                reason = "and again in a branch or an adapter's variant that cannot be made to run"
            else:
                draft.edit(macro.path, Splice(*spelling.span, self._new), "macro")
                continue
            for node in nodes.values():
                message = f"The macro `{macro.name}` spells out `{self._old}` for the {node.label}, {reason}."
                refuse = draft.suspect if spelling in self._guessed else draft.refuse
                refuse("not_editable", message, _AS_ARGUMENT, *spelling.place, node)

        needed = {called_as(each.macro) for each in self._needed_by}
        for spelling, node in self._variants_for.items():
            if spelling.place not in draft.ran and called_as(spelling.macro) not in needed:
                message = f"The macro `{spelling.macro.name}` names `{self._old}`, and may run with another adapter."
                draft.note_not_run(spelling.place, message, spelling.span[0], node)

    def _has_siblings(self, macro: Macro) -> bool:
        """Whether it is one of several adapters' variants."""
        variants = [each for each in self._own.values() if "__" in each.name and called_as(each) == called_as(macro)]
        return macro in variants and len(variants) > 1

    def _is_unrun_elsewhere(self, edited: _Spelling) -> bool:
        kin = (each for each in self._spellings if called_as(each.macro) == called_as(edited.macro))
        optional = (each.place for each in kin if each.in_branch or each.key != edited.key)
        return any(place not in self._draft.ran and place not in self._draft.not_run for place in optional)

    def _callers(self, start: str) -> set[str]:
        """The files that call a macro, through other macros too. One that nothing calls stands for its own file."""
        files: set[str] = set()

        def calling(key: str) -> list[str]:
            name, path = called_as(self._own[key]), self._own[key].path
            calls = [(at, m.start) for at, m in self._draft.mentions(name) if m.name == name and m.form in _CALLS]
            within = {call: self._macro_at(*call) for call in calls}
            files.update([call[0] for call in calls if not within[call]] if calls else [path])
            return list(filter(None, within.values()))

        reachable([start], calling)
        return files

    def _macro_at(self, path: str, offset: int) -> str | None:
        spans = ((key, macro_span(self._draft, macro)) for key, macro in self._own.items() if macro.path == path)
        return next((key for key, (start, end) in spans if start <= offset < end), None)

    @cached_property
    def _own(self) -> dict[str, Macro]:
        return {key: macro for key, macro in self._project.macros.items() if macro.package == self._project.name}

    @cached_property
    def _spellings(self) -> list[_Spelling]:
        word = whole_word(self._old)
        return [each for key, macro in self._own.items() if word.search(macro.code) for each in self._in(key, macro)]

    def _in(self, key: str, macro: Macro) -> Iterator[_Spelling]:
        template = macro_template(self._draft, macro)
        for piece, span in candidates(template, self._old):
            if _is_code(template, piece, span):
                yield _Spelling(key, macro, template, span, bool(piece.branches))


def _is_code(template: Template, piece: Piece, span: Span) -> bool:
    """Whether a name in a macro may be a column: it is no key of a mapping, and in no SQL comment or string."""
    if piece.kind != "text":
        looked_up = re.search(r"""(attribute\s*=\s*|\w\[|\.get\()['"]\Z""", template.text[piece.start : span[0]])
        return not looked_up and not re.match(r"""['"]\s*:""", template.text[span[1] :])
    line = template.text[max(template.text.rfind("\n", 0, span[0]) + 1, piece.start) : span[0]]
    return "--" not in line and line.count("'") % 2 == 0
