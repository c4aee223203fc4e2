"""Amounts of warehouse work, in seconds or bytes, as people write and read them."""

import re
from dataclasses import dataclass
from typing import Literal

from dbt_dex.base.errors import DexError

Unit = Literal["seconds", "bytes"]

_SUFFIXES: dict[Unit, dict[str, float]] = {
    "seconds": {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600},
    "bytes": {"b": 1}
    | {f"{prefix}b": 1000.0**power for power, prefix in enumerate("kmgt", 1)}
    | {f"{prefix}ib": 1024.0**power for power, prefix in enumerate("kmgt", 1)},
}
_EXAMPLES = {"seconds": "90, 90s or 15min", "bytes": "5000000000 or 5GB"}


@dataclass(frozen=True)
class Estimate:
    amount: float
    method: Literal["dry run", "history", "explain", "guess"]


def parse_amount(given: object, unit: Unit, name: str) -> float:
    """Only a positive, finite amount is accepted, so that no mistake can mean "no limit"."""
    found = re.fullmatch(r"(\d+\.?\d*(?:e[+-]?\d+)?|\.\d+) ?([a-z]*)", str(given).strip().lower().replace("_", ""))
    amount = float(found[1]) * {"": 1, **_SUFFIXES[unit]}.get(found[2], 0) if found else 0
    if not 0 < amount < 1e30:
        raise DexError(
            f"{name} must be an amount above 0, and this warehouse counts in {unit}.", f"Write {_EXAMPLES[unit]}."
        )
    return amount


def show_amount(amount: float, unit: Unit) -> str:
    if unit == "seconds":
        return f"{amount:,.{0 if amount >= 100 else 1 if amount >= 1 else 2}f} s"
    power = max((power for power in range(5) if amount >= 1000**power), default=0)
    return f"{amount / 1000**power:,.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
