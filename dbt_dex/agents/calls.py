"""Runs a tool's command line in another process, as the person who started the server set it up."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Self

import anyio

from dbt_dex.agents.tools import Call
from dbt_dex.base.amounts import parse_amount
from dbt_dex.base.errors import DexError
from dbt_dex.base.scope import Scope
from dbt_dex.settings.allowance import Allowance
from dbt_dex.settings.dbt_args import split_values

SECONDS_TO_STOP = 15


@dataclass(frozen=True)
class Host:
    root: Path
    flags: list[str]
    allowance: Allowance

    @classmethod
    def of(cls, scope: Scope, folders: Sequence[str] = (), unchecked: bool = False) -> Self:
        if not entry_points(group="dbt_dex", name="agents"):
            raise DexError("The built-in `agents` plugin is not installed.", "Reinstall dbt-dex.")
        root, spend = scope.root(), scope.spend
        _require_amount(spend.budget, "--budget")
        _require_amount(spend.session_ceiling, "--session-ceiling")
        flags = [f"--project-dir={root}", f"--profiles-dir={scope.profiles()}", *scope.dbt_flags()]
        flags += [f"--session-ceiling={spend.session_ceiling}"] if spend.session_ceiling else []
        flags += [] if scope.measure is None else ["--verify" if scope.measure else "--no-verify"]
        readable = [folder if "://" in folder else str(Path(folder).expanduser().resolve()) for folder in folders]
        return cls(root, flags, Allowance(spend.budget, readable, unchecked))

    def locate(self, path: str) -> Path:
        real = (self.root / path).resolve()
        if not any(real.is_relative_to(folder) for folder in (str(self.root), *self.allowance.folders)):
            fix = "Copy it into the project, or ask a person to start `dbt-dex mcp` with --allow-dir."
            raise DexError(f"{path} is outside the project.", fix)
        return real

    def command_line(self, call: Call) -> list[str]:
        # The person's flags come last among the flags, so that they win.
        words, values = split_values(call.words)
        return [*words, *self.flags, "--json", *values]

    async def run(self, call: Call) -> dict[str, Any]:
        code, output = await run_command(self.command_line(call), call.stdin, self.allowance.environment())
        try:
            return dict(json.loads(output))
        except ValueError:
            fix = "Run it in a terminal to see why."
            raise DexError(f"The command ended with code {code} and no answer.", fix) from None


async def run_command(words: Sequence[str], stdin: str, environment: dict[str, str]) -> tuple[int, bytes]:
    """dbt's own log goes to our standard error, never to the agent: it can quote rows."""
    with TemporaryFile() as given, TemporaryFile() as output:
        given.write(stdin.encode())
        given.seek(0)
        # With -P, nothing in the project's folder can be imported in place of a library.
        command = [sys.executable, "-P", "-m", "dbt_dex", *words]
        process = await anyio.open_process(
            command, stdin=given, stdout=output, stderr=None, env={**os.environ, **environment}
        )
        try:
            code = await process.wait()
        finally:
            for stop in (process.terminate, process.kill):
                if process.returncode is None:
                    with suppress(ProcessLookupError), anyio.move_on_after(SECONDS_TO_STOP, shield=True):
                        stop()
                        await process.wait()
        output.seek(0)
        return code, output.read()


def _require_amount(given: float | str | None, flag: str) -> None:
    """The warehouse's unit is not known yet, but a typing error should not wait for the agent's first build."""
    if given is not None:
        parse_amount(given, "bytes" if str(given).strip().lower().endswith("b") else "seconds", flag)
