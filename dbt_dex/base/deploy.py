"""What must happen in production when a change is merged. dbt-dex lists these steps, and never takes them there."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from dbt_dex.base.style import styled

Kind = Literal["alter", "update", "copy", "seed", "run", "full_refresh", "batches", "build", "drop"]
_SCRIPT_HEAD = """\
#!/bin/sh
# The deploy steps of a branch. Read them, merge, and run this once in the project, before the next scheduled job.
# Its arguments go to dbt, as in: sh deploy-steps.sh --target prod
set -eu
"""
_NEEDS_A_CLIENT = ': "${RUN_SQL:?Set RUN_SQL to a command that runs the SQL of its standard input in production.}"\n'


@dataclass(frozen=True)
class Step:
    kind: Kind
    command: str
    """SQL with production's names, or a shell line that calls dbt."""
    why: str
    nodes: Sequence[str]
    rehearsed: bool = False

    def described(self) -> dict[str, Any]:
        return asdict(self) | {"nodes": list(self.nodes), "language": "sql" if self.is_sql else "shell"}

    @property
    def is_sql(self) -> bool:
        return self.kind in ("alter", "update", "copy", "drop")


def as_lines(steps: Sequence[Mapping[str, Any]]) -> Iterator[str]:
    """For `data.deploy`."""
    yield from ["To deploy, in production and in this order:"] if steps else []
    for number, step in enumerate(steps, 1):
        yield styled(f"  {number}. {step['why']}")
        yield styled(f"     {step['command']}", bold=True)


def as_script(steps: Sequence[Mapping[str, Any]]) -> str:
    """What drops a table is left as a comment."""

    def comment(text: str) -> str:
        return "".join(f"# {line}\n" for line in text.splitlines())

    def code(step: Mapping[str, Any]) -> str:
        if step["language"] == "shell":
            return f'{step["command"]} "$@"\n'
        line = f"printf '%s\\n' {shlex.quote(step['command'] + ';')} | eval \"$RUN_SQL\"\n"
        return comment(line) if step["kind"] == "drop" else line

    runs_sql = any(step["language"] == "sql" and step["kind"] != "drop" for step in steps)
    body = "".join(f"\n{comment(step['why'])}{code(step)}" for step in steps)
    return _SCRIPT_HEAD + (_NEEDS_A_CLIENT if runs_sql else "") + body
