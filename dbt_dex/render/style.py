"""Terminal output: colour where it is wanted, and nobody's text taken for a control sequence."""

import os
import re
from collections.abc import Sequence
from typing import Any

import click

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def styled(text: object, **style: Any) -> str:
    plain = _CONTROL.sub("?", str(text).replace("\r", ""))
    return click.style(plain, **style) if style and not os.environ.get("NO_COLOR") else plain


def table(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(len(click.unstyle(cell)) for cell in column) for column in zip(*rows, strict=True)]
    padded = (
        [cell + " " * (width - len(click.unstyle(cell))) for cell, width in zip(row, widths, strict=True)]
        for row in rows
    )
    return ["  ".join(row).rstrip() for row in padded]
