"""Parses the project before and after a change, working around files that were already broken."""

from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from dbt_dex.base.findings import Finding
from dbt_dex.engine.parsing.overlay import Overlay
from dbt_dex.engine.parsing.parser import Parsed, Parser
from dbt_dex.engine.project import Project

_MOST_ROUNDS = 12


@dataclass
class States:
    before: Project | None
    after: Project | None
    findings: list[Finding]


def parse_states(parser: Parser, before: Overlay, after: Overlay, edited: set[str]) -> States:
    """dbt loads all of a project or none of it, so files that it could not load before the change are set aside."""
    first = earlier = parser.parse(before)
    aside: dict[str, None] = {}
    for _ in range(_MOST_ROUNDS):
        blamed = {finding.path for finding in earlier.findings if finding.path and "/" in finding.path}
        if earlier.project or not blamed - aside.keys():
            break
        aside |= dict.fromkeys(blamed)
        earlier = parser.parse({**before, **aside})
    if not earlier.project:
        aside = {}

    later = parser.parse(after) if {*before, *after} - {"profiles.yml"} else earlier if aside else first
    elsewhere = {path: None for path in aside if path not in edited}
    # Then the base was parsed with the packages on disk, which hides their change.
    notes = [finding for finding in first.findings if finding.data.get("check") == "packages"]
    if not later.project and elsewhere:
        later = parser.parse({**after, **elsewhere})
        notes += [already_broken(finding) for finding in first.findings if finding.path in elsewhere]
    return States(
        earlier.project, later.project, notes + _new_findings(later, [first, earlier], edited, set(elsewhere))
    )


def already_broken(finding: Finding) -> Finding:
    message = f"Broken before this change too: {finding.message}"
    return replace(finding, code="already_broken", severity="warning", message=message, data={"code": finding.code})


def _new_findings(later: Parsed, earlier: list[Parsed], edited: set[str], aside: set[str]) -> list[Finding]:
    known = {(finding.path, finding.message) for parsed in earlier for finding in parsed.findings}
    unloadable = {PurePosixPath(path).stem for path in aside}
    lost_sources = any(path.endswith((".yml", ".yaml")) for path in aside)
    findings = []
    for finding in later.findings:
        name = finding.data.get("name", "")
        old = (finding.path, finding.message) in known
        if finding.data.get("check") in ("dbt_2", "parse"):
            findings.append(finding)
        elif old and later.project and finding.data.get("dbt") == 2:
            # It may have stopped there, short of a new fault.
            reason = f"it could not before this change either. {finding.message}"
            subject = "Whether dbt 2 loads the change"
            findings.append(Finding.unchecked("dbt_2", subject, reason, path=finding.path, line=finding.line))
        elif old and later.project:
            continue
        elif name in unloadable or (lost_sources and "." in name) or (old and finding.path not in edited):
            reason = f"dbt could not load the project before this change either. {finding.message}"
            findings.append(Finding.unchecked("parse", "The change", reason, path=finding.path, line=finding.line))
        else:
            findings.append(finding)
    return findings
