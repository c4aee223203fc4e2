"""Arguments and help texts of the commands that author Ossie, SLayer and Cube layers."""

from __future__ import annotations

from typing import IO, TYPE_CHECKING

import click

from dbt_dex.cli.options import Options
from dbt_dex.report import Report

if TYPE_CHECKING:
    from dbt_dex.semantic.layer_edits import Mode

_MODES: dict[Mode, tuple[str, str]] = {
    "define": ("Plan new {} definitions. A name that exists is refused.", "add orders"),
    "update": ("Plan changes to {} definitions. A new name is refused.", "count refunds"),
    "plan": ("Plan new and changed {} definitions together.", "split revenue"),
}


def _command(title: str, mode: Mode) -> click.Command:
    summary, intent = _MODES[mode]
    example = f'dbt-dex semantic {title.lower()} {mode} "{intent}" --edits-file edits.json'

    @click.command(mode, help=f"{summary.format(title)}\n\nExample: {example}")
    @click.argument("intent")
    @click.option(
        "--edits-file",
        type=click.File("rb"),
        metavar="FILE",
        required=True,
        help="The JSON payload, or - for standard input.",
    )
    @click.pass_obj
    def command(options: Options, intent: str, edits_file: IO[bytes]) -> Report:
        from dbt_dex.commands.layer_formats import author
        from dbt_dex.errors import DexError
        from dbt_dex.plans.payload import MAX_PAYLOAD_BYTES, read_payload

        edits, declarations = read_payload(edits_file.read(MAX_PAYLOAD_BYTES + 1))
        if declarations:
            raise DexError("This command takes no `declarations`.", "Give them to `dbt-dex transform plan`.")
        return author(options.scope, title.lower(), mode, intent, edits)

    return command


GROUPS = [
    click.Group(title.lower(), [_command(title, mode) for mode in _MODES], help=f"Plan changes to {title}'s files.")
    for title in ("Ossie", "SLayer", "Cube")
]
