"""File edits: the requested `Edit`, the resulting `FileChange`, and its diff."""

import re
from dataclasses import dataclass
from difflib import unified_diff
from typing import Literal

from dbt_dex.base.alignment import matching_lines

BOM = "\ufeff"
Op = Literal["create", "update", "delete"]


@dataclass(frozen=True)
class Edit:
    """One entry of an edits payload. `kind` may be left out where the path settles it."""

    path: str
    content: str | None = None
    kind: str | None = None
    op: Literal["upsert", "delete"] = "upsert"
    old: str | None = None
    """In place of `content`: text that the file holds exactly once, to be replaced with `new`."""
    new: str | None = None


@dataclass(frozen=True)
class Diff:
    path: str
    op: Op
    unified: str


@dataclass(frozen=True)
class FileChange:
    """A file's exact text on both sides of a change; `None` where it does not exist."""

    path: str
    kind: str
    before: str | None
    after: str | None

    @property
    def op(self) -> Op:
        return "create" if self.before is None else "delete" if self.after is None else "update"

    def diff(self, *, hide_before: bool = False, hide_after: bool = False) -> Diff:
        hidden = ["(withheld: it may hold secrets or personal data)\n"]
        old = hidden if hide_before and self.before else split_lines(self.before or "")
        new = hidden if hide_after and self.after else split_lines(self.after or "")
        names = (
            "/dev/null" if self.before is None else f"a/{self.path}",
            "/dev/null" if self.after is None else f"b/{self.path}",
        )
        lines = hidden if old is new else unified_diff(old, new, *names)
        text = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
        return Diff(self.path, self.op, text)


def split_lines(text: str) -> list[str]:
    """Split at line feeds only; `str.splitlines` also splits at characters that editors and git do not."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def with_line_feeds(text: str) -> str:
    """A lone CR ends a line only in a text that has no other line ends."""
    return text.replace("\r\n", "\n") if "\n" in text else text.replace("\r", "\n")


def in_style_of(old: str, new: str) -> str:
    """Give `new` the byte-order mark and line ends of `old`, so that unchanged lines keep their bytes."""
    if "\r" in old and "\n" not in old:
        return in_style_of(with_line_feeds(old), with_line_feeds(new)).replace("\n", "\r")
    old_lines, new_lines = split_lines(old.removeprefix(BOM)), split_lines(new.removeprefix(BOM))
    if not new_lines:
        return ""
    old_bare, new_bare = ([re.sub(r"\r?\n\Z", "", line) for line in lines] for lines in (old_lines, new_lines))
    ending = "\r\n" if 2 * old.count("\r\n") > old.count("\n") else "\n"
    lines = [line + ending for line in new_bare]
    mixed = 0 < old.count("\r\n") < old.count("\n")
    for new_at, old_at in matching_lines(old_bare, new_bare).items() if mixed else ():
        if old_lines[old_at].endswith("\n"):
            lines[new_at] = old_lines[old_at]
    same_last_line = old_bare[-1:] == new_bare[-1:]
    if new_bare[-1] and not (old if same_last_line else new).endswith("\n"):
        lines[-1] = new_bare[-1]
    return (BOM if old.startswith(BOM) else "") + "".join(lines)
