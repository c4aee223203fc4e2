"""Masks secrets in reports, including in the project's own text, since reports get shared."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from dbt_dex.base.edits import split_lines
from dbt_dex.base.report import Report
from dbt_dex.privacy import redact

# A throwaway password such as `test` or `dbt` must not break the ids and states that tie a report together.
_STRUCTURE = re.compile(r"\w{0,7}|(model|seed|snapshot|source|test|unit_test|metric|semantic_model|exposure)\.[\w.]+")
_UNSEEN = re.compile("[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def masked(report: Report) -> Report:
    """A copy with no secret of the environment, no password in a URL and no e-mail address."""
    mask = cache(redact)
    findings = [
        replace(found, message=mask(found.message), fix=found.fix and mask(found.fix), data=_within(found.data, mask))
        for found in report.findings
    ]
    return replace(
        report,
        data=_within(report.data, mask),
        findings=findings,
        diffs=[replace(diff, unified=_in_diff(diff.unified)) for diff in report.diffs],
        warnings=list(map(mask, report.warnings)),
        errors=list(map(mask, report.errors)),
        graph=report.graph and [_in_box(box, mask) for box in report.graph],
    )


def visible(line: str) -> str:
    """One line, with a stand-in for each character that controls a terminal or reorders text."""
    return _UNSEEN.sub("\ufffd", line)


def _within(value: Any, mask: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {key: _within(item, mask) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_within(item, mask) for item in value]
    return mask(value) if isinstance(value, str) and not _STRUCTURE.fullmatch(value) else value


def _in_box(box: dict[str, Any], mask: Callable[[str], str]) -> dict[str, Any]:
    return box | {key: mask(box[key]) for key in ("description", "untraced") if box.get(key)}


def _in_diff(unified: str) -> str:
    """Mask a diff without its `+` and `-` signs, which would join an address or split a multi-line secret."""
    lines = split_lines(unified)
    bodies = split_lines(redact("".join(line[1:] for line in lines)))
    if len(bodies) != len(lines):
        return "(withheld: it holds a secret)\n"
    return "".join(line[0] + body for line, body in zip(lines, bodies, strict=True))
