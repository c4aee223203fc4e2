"""Reruns the guards when a plan is applied: two plans that are harmless alone may loosen a guard together."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.scope import Scope
from dbt_dex.files.inputs import read_text
from dbt_dex.files.layout import CONFIG_PATH, ROOT_KINDS, Layout
from dbt_dex.lineage.cache import stamp
from dbt_dex.plans.person_only_edits import for_a_person
from dbt_dex.plans.store import Plan, PlannedFile
from dbt_dex.settings.allowance import Allowance

STAMP = "project_stamp"
_OF_THE_GUARDS = ("guard_loosened", "needs_person", "protected_path", "protected_schema", "source_write")


def stamp_around(scope: Scope, files: Sequence[PlannedFile]) -> str:
    """Changes when any other file that dbt reads is written, added or removed."""
    root = scope.root()
    return stamp(sorted({*map(str, _read_by_dbt(scope))} - {str(root / file.path) for file in files}))


def has_moved_on(scope: Scope, plan: Plan) -> bool:
    """Whether the project has changed since planning. With no stored stamp, only for an agent's plan."""
    return stamp_around(scope, plan.files) != plan.data[STAMP] if STAMP in plan.data else plan.by_agent


def recheck(scope: Scope, plan: Plan, files: Sequence[PlannedFile]) -> list[Finding]:
    """What the guards say of writing these files now, and did not say when they were planned."""
    root, for_agent = scope.root(), Allowance.current() is not None
    changes = [FileChange(file.path, file.kind, read_text(root, file.path), file.after.text) for file in files]
    changes = [change for change in changes if change.before != change.after]
    try:
        findings = _judge(scope, changes, as_an_agents=plan.by_agent and not for_agent) if changes else []
    except DexError as error:
        findings = [Finding.unchecked("parse", "The change", str(error))]
    known = {(finding.code, finding.message) for finding in plan.findings}
    new = [finding for finding in findings if (finding.code, finding.message) not in known]
    unloadable = (f for f in new if f.code in ("parse_failed", "cycle") or f.data.get("check") == "parse")
    if fault := next(unloadable, None) or next((f for f in new if f.code == "dangling_reference"), None):
        if for_agent:
            what = f"write a plan that no longer fits the project. {fault.message.rstrip('.')}"
            return [for_a_person(what, fault.path, "Plan again from the project as it is now.")]
        reason = f"the project has changed since it was made. {fault.message}"
        new = [*new, Finding.unchecked("guard", "What this plan does to the guards", reason)]
        return [finding for finding in new if finding.code in _OF_THE_GUARDS] + new[-1:]
    return [finding for finding in new if finding.code in _OF_THE_GUARDS]


def _judge(scope: Scope, changes: Sequence[FileChange], *, as_an_agents: bool) -> list[Finding]:
    from dbt_dex.engine.parsing.parser import Parser
    from dbt_dex.plans.loosenings import for_a_persons_consent
    from dbt_dex.plans.pipeline import judge

    with Parser.opened(replace(scope, measure=False), "transform apply") as parser:
        proof = for_a_persons_consent if as_an_agents else None
        return judge(parser, changes, proof=proof).findings


def _read_by_dbt(scope: Scope) -> Iterator[Path]:
    root = scope.root()
    layout = Layout.at(root)
    yield from (root / name for names in ROOT_KINDS.values() for name in names)
    yield from (root / CONFIG_PATH, root / layout.packages, scope.profiles() / "profiles.yml")
    for folder in layout.all_folders:
        for directory, _, names in os.walk(root / folder):
            yield from (Path(directory, name) for name in names)
