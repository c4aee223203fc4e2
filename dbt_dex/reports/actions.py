"""GitHub Actions' annotations and step summary."""

import os
from pathlib import Path

from dbt_dex.base.errors import DexError
from dbt_dex.reports.console import defused
from dbt_dex.reports.digest import Digest
from dbt_dex.reports.markdown import comment
from dbt_dex.reports.masking import visible

MOST_OF_A_LEVEL = 10
"""GitHub shows no more than this for one step."""
_SUMMARY_BYTES = 1_000_000
_LEVELS = {"error": "error", "warning": "warning", "info": "notice"}


def annotations(digest: Digest) -> list[str]:
    levels: dict[str, list[str]] = {level: [] for level in _LEVELS.values()}
    levels["error"] += [_command("error", error, title=digest.title) for error in digest.report.errors]
    for finding in digest.findings:
        if finding.path or finding.severity != "info":
            level, message = _LEVELS[finding.severity], "\n".join(filter(None, (finding.message, finding.fix)))
            place = {"file": digest.folder + finding.path, "line": finding.line} if finding.path else {}
            levels[level].append(_command(level, message, **place, title=f"dbt-dex {finding.code}"))
    for level, lines in levels.items():
        if len(lines) > MOST_OF_A_LEVEL:
            more = f"{len(lines) - MOST_OF_A_LEVEL + 1:,} more are in the step summary."
            lines[MOST_OF_A_LEVEL - 1 :] = [_command(level, more, title=digest.title)]
    return [line for lines in levels.values() for line in lines]


def add_step_summary(digest: Digest) -> None:
    """A step's commands share one file, and GitHub drops the whole of one that is too large."""
    if not (name := os.environ.get("GITHUB_STEP_SUMMARY")):
        return
    try:
        with Path(name).open("ab") as file:
            if (room := _SUMMARY_BYTES - file.tell()) > 5000:
                file.write(f"\n{comment(digest, room)}".encode())
    except OSError as error:
        raise DexError(
            f"The step summary cannot be written: {error.strerror}.", "Check GITHUB_STEP_SUMMARY."
        ) from error


def _command(level: str, message: str, **properties: object) -> str:
    told = ",".join(
        f"{name}={_escaped(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
        if value
    )
    return f"::{level} {told}::{_escaped(message)}"


def _escaped(text: str) -> str:
    lines = defused(text).replace("\r\n", "\n").replace("%", "%25").split("\n")
    return "%0A".join(map(visible, lines))
