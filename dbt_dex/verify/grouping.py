"""Makes one finding of all that have one cause, and lists in it what follows from that cause."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

from dbt_dex.base.findings import Finding, counted, some
from dbt_dex.base.nodes import Node
from dbt_dex.files.state import digest

EffectKind = Literal["null_column", "no_rows", "no_match"]
Identity = tuple[str, str, str]
_NAMED = 3
_ALSO = {
    "column_missing": "That file is also out of date for {}.",
    "fully_null_column": "The same goes for {}.",
    "grain_broken": "It also repeats in {}.",
    "row_loss": "The same filter leaves nothing in {}.",
    "join_zero_overlap": "Other joins on the same keys match nothing either, in {}.",
}


def identity(finding: Finding) -> Identity:
    """What stays the same while rows and line numbers change: the node, the code and the subject."""
    # A message may quote a value, so only its digest can stand in for a subject.
    subject = finding.data.get("subject") or str(digest(re.sub(r"\d[\d,.]*|s\b", "", finding.message)))[:12]
    return finding.node or finding.path or "", finding.code, str(subject)


def with_effect(cause: Finding, node: Node, kind: EffectKind, name: str = "") -> Finding:
    effect = {"node": node.id, "model": node.name, "kind": kind, "name": name.lower()}
    return replace(cause, data=cause.data | {"effects": _effects([cause], effect)})


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Several checks can arrive at one cause, each with an effect of its own."""
    by_identity: dict[Identity, list[Finding]] = {}
    for finding in findings:
        by_identity.setdefault(identity(finding), []).append(finding)
    # A finding with no subject has only its wording to be told apart by.
    groups = (
        group
        for same in by_identity.values()
        for group in ([same] if "subject" in same[0].data else [[f] for at, f in enumerate(same) if f not in same[:at]])
    )
    return [_with_effects_of(group[0], group) for group in groups]


def folded(findings: Sequence[Finding]) -> list[Finding]:
    """Findings of one code that name the same `cause` go under the first of the most severe. Errors come first."""
    groups: dict[object, list[Finding]] = {}
    fanouts = {(finding.path, finding.line) for finding in findings if finding.code == "row_fanout"}
    for at, finding in enumerate(sorted(findings, key=lambda finding: finding.severity != "error")):
        if finding.code == "grain_broken" and finding.severity != "error" and (finding.path, finding.line) in fanouts:
            continue  # The join's finding says that the key repeats.
        cause = finding.data.get("cause")
        groups.setdefault((finding.code, str(cause)) if cause else at, []).append(finding)
    return [_worded(group) for group in groups.values()]


def _effects(findings: Iterable[Finding], *more: dict[str, str]) -> list[dict[str, str]]:
    every = (*(effect for finding in findings for effect in finding.data.get("effects", ())), *more)
    return list({(effect["node"], effect["kind"], effect["name"]): effect for effect in every}.values())


def _with_effects_of(finding: Finding, group: Sequence[Finding]) -> Finding:
    effects = _effects(group)
    return replace(finding, data=finding.data | {"effects": effects}) if effects else finding


def _worded(group: Sequence[Finding]) -> Finding:
    first, *others = group
    finding = _with_effects_of(first, group)
    sentences, data = [finding.message], dict(finding.data)
    if others:
        names = (each.column if each.code == "fully_null_column" and each.column else _name(each) for each in others)
        sentences.append(_ALSO.get(first.code, "It also shows in {}.").format(_listed(names)))
        data["same_cause"] = [_entry(each) for each in others]
    said = {(each.node, (each.column or "").lower()) for each in group if each.code == "fully_null_column"}
    if results := _results([e for e in data.get("effects", ()) if (e["node"], e["name"]) not in said]):
        sentences.append(f"As a result, {results}.")
    return replace(finding, message=" ".join(sentences), data=data)


def _results(effects: Sequence[dict[str, str]]) -> str:
    nulls, empty, joins = ([e for e in effects if e["kind"] == kind] for kind in ("null_column", "no_rows", "no_match"))
    parts = []
    if empty:
        parts.append(f"{_listed(effect['model'] for effect in empty)} {'have' if empty[1:] else 'has'} no rows")
    if joins:
        models = _listed(effect["model"] for effect in joins)
        parts.append(f"{counted(len(joins), 'later join')} in {models} {'match' if joins[1:] else 'matches'} nothing")
    if nulls:
        columns, models = (_listed(effect[part] for effect in nulls) for part in ("name", "model"))
        parts.append(f"{columns} {'are' if ',' in columns else 'is'} all null in {models}")
    return "; ".join(parts)


def _listed(names: Iterable[str]) -> str:
    return some([f"`{name}`" for name in dict.fromkeys(names)], _NAMED)


def _name(finding: Finding) -> str:
    return (finding.node or "").split(".", 2)[-1] or finding.path or ""


def _entry(finding: Finding) -> dict[str, Any]:
    fields = {name: getattr(finding, name) for name in ("node", "column", "path", "line", "severity", "message")}
    return fields | {"subject": identity(finding)[2]}
