"""What each run may spend and did spend, by UTC day.

A run reserves its budget before it starts and settles when it ends. So runs at the same time cannot promise themselves
the same money, and a run that crashes keeps its whole reservation: the warehouse may have gone on without it.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from dbt_dex.base.amounts import Unit
from dbt_dex.files import shapes, state

_SHAPE = {"entries": {str: {"day": str, "unit": ("seconds", "bytes"), "amount": shapes.amount}}}
_IF_DAMAGED = "Delete that file and run the command again. What was spent earlier today is then no longer counted."


def today() -> str:
    return datetime.now(UTC).date().isoformat()


class Ledger:
    def __init__(self, root: Path, unit: Unit) -> None:
        self._root, self._unit = root, unit
        self._path = root / ".dex" / "spend.json"
        self._entry = secrets.token_hex(6)

    def used_today(self) -> float:
        """Spent or reserved, by every run."""
        return self._total(self._read())

    def reserve(self, wanted: float | None, daily_ceiling: float | None) -> float | None:
        """Take what is wanted, or what the day has left if that is less. `None` is no limit."""
        with self._editing() as entries:
            left = None if daily_ceiling is None else max(daily_ceiling - self._total(entries), 0)
            granted = min((amount for amount in (wanted, left) if amount is not None), default=None)
            entries[self._entry] = {"day": today(), "unit": self._unit, "amount": granted or 0, "settled": False}
        return granted

    def settle(self, spent: float) -> None:
        # On a full disk the reservation stands, and the run's answer is not lost over it.
        with suppress(OSError), self._editing() as entries:
            entries[self._entry] = {"day": today(), "unit": self._unit, "amount": spent, "settled": True}

    def _total(self, entries: dict[str, Any]) -> float:
        return float(sum(entry["amount"] for entry in entries.values() if entry["unit"] == self._unit))

    def _read(self) -> dict[str, Any]:
        entries = state.load(self._path, _SHAPE, _IF_DAMAGED)["entries"] if self._path.exists() else {}
        return {key: entry for key, entry in entries.items() if entry["day"] >= today()}

    @contextmanager
    def _editing(self) -> Iterator[dict[str, Any]]:
        with state.lock(self._root, "spend"):
            entries = self._read()
            yield entries
            state.save(self._path, {"entries": entries})
