"""Turns edits that replace a piece of a file into edits of the whole file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from dbt_dex.base.edits import Edit, with_line_feeds
from dbt_dex.base.findings import Finding
from dbt_dex.files.inputs import read_text
from dbt_dex.files.paths import why_unsafe
from dbt_dex.plans.person_only_edits import unsearchable


def as_whole_files(root: Path, edits: Sequence[Edit]) -> tuple[list[Edit], list[Finding]]:
    """Several replacements in one file are made in their order."""
    whole, refusals, replaced = [], [], dict[str, Edit]()
    for edit in edits:
        if (edit.old is None and edit.new is None) or why_unsafe(root, edit.path):
            whole.append(edit)
            continue
        if hidden := unsearchable(root, edit.path):
            refusals += hidden
            continue
        text = replaced[edit.path].content if edit.path in replaced else read_text(root, edit.path)
        text, old, new = (part and with_line_feeds(part) for part in (text, edit.old, edit.new))
        if not old or new is None or old == new or edit.content is not None or edit.op == "delete":
            fault = "A replacement needs `old` and a different `new`, and nothing else.", "Or give the whole `content`."
        elif text is None:
            fault = "There is no such file to replace text in.", "To create it, give its `content`."
        elif old not in text:
            fault = f"The file does not hold the `old` text {_start(old)}.", "Copy it exactly, with its indentation."
        elif text.find(old) != text.rfind(old):
            fault = f"The file holds the `old` text {_start(old)} more than once.", "Include more of its surroundings."
        else:
            replaced[edit.path] = replace(edit, content=text.replace(old, new), old=None, new=None)
            continue
        refusals.append(Finding("invalid_edit", "error", *fault, edit.path))
    return [*whole, *replaced.values()], refusals


def _start(text: str) -> str:
    return repr(text[:40]) + ("..." if len(text) > 40 else "")
