"""Terminal output: colours and tables, with control characters in the text made harmless."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import click

from dbt_dex.base.amounts import show_amount
from dbt_dex.base.report import Report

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


def grid(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> list[str]:
    cells = ([styled("null" if cell is None else str(cell).replace("\n", " ")) for cell in row] for row in rows)
    return table([[styled(name, bold=True) for name in header], *cells])


def offered(report: Report, what: str) -> Iterator[str]:
    if offer := report.data.get("offer"):
        price = (
            "an unknown amount"
            if offer["estimate_quality"] == "unknown"
            else f"about {show_amount(offer['estimate'], offer['unit'])}"
        )
        yield styled(f"{what} would spend {price}. To go ahead, pass {offer['flags']}.", fg="yellow")


def verdict(report: Report, text: str) -> str:
    return styled(text, fg={"ok": "green", "error": "red"}.get(report.status, "yellow"), bold=True)


def labelled(*rows: tuple[str, Any]) -> list[str]:
    return table([[styled(f"{label}:", bold=True), styled(value)] for label, value in rows if value])
