"""Separates the problems that a branch introduced from those that its base has too."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.plans.change import Change
from dbt_dex.plans.states import already_broken
from dbt_dex.plugin_host.manager import Plugins

_NUMBER_OR_PLURAL = re.compile(r"(?<!\w)\d[\d,.]*|s\b")
_HARM = ("failures", "rows", "missing", "duplicate_keys", "null_keys", "entities", "unmatched", "extra_rows")
# These describe a change, or say that there is no answer.
_NO_FAULTS = ("unchecked", "already_broken", "rows_changed", "guard_loosened")


def is_fault(finding: Finding) -> bool:
    return finding.severity != "info" and finding.code not in _NO_FAULTS and bool(finding.node or finding.path)


def excused(findings: Iterable[Finding], on_base: Iterable[Finding]) -> list[Finding]:
    """A fault is the branch's unless the base has it too, and at least as badly."""
    known: dict[tuple[Any, ...], list[Finding]] = {}
    for finding in on_base:
        known.setdefault(_identity(finding), []).append(finding)

    def judged(finding: Finding) -> Finding:
        earlier = known.get(_identity(finding), []) if is_fault(finding) else []
        if any(not _worse(finding, old) for old in earlier):
            return already_broken(finding)
        if earlier and "failures" in earlier[0].data:
            return replace(finding, message=f"{finding.message} On the base it finds {earlier[0].data['failures']:,}.")
        return finding

    return [judged(finding) for finding in findings]


def _identity(finding: Finding) -> tuple[Any, ...]:
    wording = _NUMBER_OR_PLURAL.sub("", finding.message)
    return finding.code, finding.severity, finding.node or finding.path, finding.column, wording


def _worse(new: Finding, old: Finding) -> bool:
    counts = ((new.data.get(key), old.data.get(key)) for key in _HARM)
    return any(isinstance(now, int) and isinstance(was, int) and now > was for now, was in counts)


class ExcusingPlugins(Plugins):
    """Blames a branch only for what it made worse, where a plan is blamed for any fault in its files."""

    def findings(self, hook: str, **arguments: Any) -> list[Finding]:
        found = super().findings(hook, **arguments)
        if not has_errors(found):
            return found
        if hook == "dex_validate_files":
            files = [
                replace(file, before=None, after=file.before) for file in arguments["files"] if file.before is not None
            ]
            return excused(found, super().findings(hook, **arguments | {"files": files}))
        change = arguments["change"] if hook == "dex_validate" else None
        return excused(found, self._on_base(change, found)) if change and change.before else found

    def _on_base(self, change: Change, found: Sequence[Finding]) -> list[Finding]:
        assert change.before
        ids = {finding.node or "" for finding in found} & change.edited & change.before.nodes.keys()
        nodes = [change.before.nodes[key] for key in sorted(ids)]
        as_it_was = Change.none_to(change.before, nodes, ids)
        return super().findings("dex_validate", project=change.before, nodes=nodes, change=as_it_was) if ids else []
