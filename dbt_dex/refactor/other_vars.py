"""Follows a rename into code that runs only with other vars, by parsing the project with them and drafting again."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.plans.change import Change
from dbt_dex.plans.pipeline import judge
from dbt_dex.plans.remembering_parser import RememberingParser
from dbt_dex.refactor.conditions import vars_that_run
from dbt_dex.refactor.draft import Draft, Place
from dbt_dex.refactor.proof import Intent, Proof

_MOST_PARSES = 8


class _ParserWithVars(RememberingParser):
    """It shares the first parser's connection, and leaves that one's saved parse alone."""

    def __init__(self, first: Parser, variables: Mapping[str, Any]) -> None:
        scope = replace(first.session.scope, vars=json.dumps(variables, default=str), measure=False, for_reports=False)
        super().__init__(replace(first.session, scope=scope), first.gate.invocation.command)
        self.gate, self._cache = first.gate, first.session.new_folder() / "parse.msgpack"


@dataclass
class WithVars:
    """The same refactoring, in the project as it is with some vars set differently."""

    variables: dict[str, Any]
    parser: Parser
    draft: Draft
    intent: Intent

    def faults(self, files: Sequence[FileChange]) -> Iterator[Finding]:
        proved: list[Change] = []

        def proof(change: Change) -> Iterator[Finding]:
            proved.append(change)
            return Proof(self.draft.tracer, self.intent, change).findings()

        errors = [each for each in judge(self.parser, files, proof=proof).findings if each.severity == "error"]
        if not errors and not proved:
            errors = [Finding("unproven", "error", "The project would not load.", "Make `dbt parse` pass first.")]
        return (_said_of(self.variables, finding) for finding in errors)


def follow_into_other_vars(parser: Parser, draft: Draft, redo: Callable[[Draft], Intent]) -> list[WithVars]:
    """Add to a draft the edits for the places that it saw not run, and refuse for those that no vars make run."""
    found: list[WithVars] = []
    pending: list[tuple[Place, Draft, dict[str, Any]]] = [(place, draft, {}) for place in draft.not_run]
    tried: dict[str, str | None] = {}
    left: dict[Place, Finding] = {}
    for place, seen_in, earlier in pending:
        if any(place in each.ran for each in (draft, *(other.draft for other in found))):
            continue
        finding = left.setdefault(place, _said_of(earlier, seen_in.not_run[place]))
        if not (more := vars_that_run(seen_in, *place)):
            continue
        if draft.refusals:  # They come first, and this place may well be fine.
            del left[place]
            continue
        if (flag := _flag(variables := earlier | more)) not in tried and len(tried) < _MOST_PARSES:
            try:
                found.append(other := _redone(parser, draft, variables, redo))
                pending += [(each, other.draft, variables) for each in other.draft.not_run]
                tried[flag] = None
            except DexError as error:
                tried[flag] = str(error)
        if reason := tried.get(flag):
            left[place] = replace(finding, message=f"{finding.message} With {flag}: {reason}")
    ran = draft.ran.union(*(other.draft.ran for other in found))
    draft.refusals += [finding for place, finding in left.items() if place not in ran]
    return found


def _redone(first: Parser, draft: Draft, variables: dict[str, Any], redo: Callable[[Draft], Intent]) -> WithVars:
    parser = _ParserWithVars(first, draft.project.cli_vars | variables)
    other = Draft(parser.loadable(dict(draft.given)), draft.given)
    intent = redo(other)
    for path, splices in other.splices.items():
        draft.splices[path] = splices | draft.splices.get(path, {})
    draft.created = other.created | draft.created
    draft.refusals += [_said_of(variables, finding) for finding in other.refusals]
    draft.suspects += [_said_of(variables, finding) for finding in other.suspects]
    draft.advice += [finding for finding in other.advice if finding not in draft.advice]
    draft.notes += [*other.notes, f"Code that runs only with {_flag(variables)} was compiled and proved that way."]
    return WithVars(variables, parser, other, intent)


def _flag(variables: Mapping[str, Any]) -> str:
    return f"--vars '{json.dumps(variables, sort_keys=True)}'"


def _said_of(variables: Mapping[str, Any], finding: Finding) -> Finding:
    return replace(finding, message=f"With {_flag(variables)}: {finding.message}") if variables else finding
