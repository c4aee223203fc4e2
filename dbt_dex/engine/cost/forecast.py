"""Adds estimates up: what to tell a person, how far to trust it, and how much of it is certain."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from dbt_dex.base.amounts import Estimate, Unit, show_amount
from dbt_dex.engine.cost.estimates import Part
from dbt_dex.engine.cost.history import History
from dbt_dex.engine.cost.meter import can_stop
from dbt_dex.engine.graph import ProjectGraph

# A planner multiplies its guesses, and can give days for a query of seconds. Beyond this, it needs runs to back it.
_CREDIBLE_SECONDS = 600.0
_SOURCES = {"dry run": "by dry run", "history": "from earlier runs", "explain": "from EXPLAIN", "guess": "guessed"}


@dataclass(frozen=True)
class Forecast:
    unit: Unit
    amount: float | None
    """`None` if a figure in it is not credible."""
    quality: str
    basis: str
    exact: float
    """The part that is certain, which alone may refuse work."""
    unstoppable: float
    """The part that neither a cap nor a cancel would stop."""
    explained: dict[str, float]
    """EXPLAIN's own figures, by node id or query, to learn from."""

    @property
    def told(self) -> str:
        if self.amount is None:
            return f"an unknown amount ({self.basis})"
        about = f"about {show_amount(self.amount, self.unit)} ({self.quality}: {self.basis})"
        return "an unknown amount" if self.quality == "unknown" else about

    def described(self) -> dict[str, Any]:
        amount = None if self.amount is None else round(self.amount, 3)
        return {"estimate": amount, "estimate_quality": self.quality, "estimate_basis": self.basis}


def forecast(project: ProjectGraph, estimates: Sequence[Estimate]) -> Forecast:
    database, history = project.database, History(project)
    unit, stops = database.warehouse.unit, can_stop(database)
    threads = project.dbt_config.threads if database.warehouse.by_the_clock(database) else 1
    given = [Part.of(estimate) for estimate in estimates]
    parts = [_calibrated(part, history) for part in given]

    def total(some: Sequence[Part]) -> float:
        return max([sum(part.amount for part in some) / threads, *(part.amount for part in some)])

    quality, basis = _quality_of(
        parts, sum(was.planned and not now.planned for was, now in zip(given, parts, strict=True))
    )
    wild = sum(part.planned and part.amount > _CREDIBLE_SECONDS for part in parts if unit == "seconds")
    if wild:
        quality, basis = "unknown", f"EXPLAIN rates {wild} of {len(parts)} as heavy, with no like run to go by"
    return Forecast(
        unit,
        None if wild else total(parts),
        quality,
        basis,
        exact=total([part for part in parts if part.exact]),
        unstoppable=total([part for part in parts if not (stops and part.capped)]),
        explained={part.subject: part.amount for part in given if part.subject},
    )


def _calibrated(part: Part, history: History) -> Part:
    seconds = history.calibrated(part.amount) if part.planned else None
    return part if seconds is None else replace(part, amount=seconds, planned=False)


def _quality_of(parts: Sequence[Part], calibrated: int) -> tuple[str, str]:
    """One word for how far to trust the total, and the evidence behind it."""
    methods = Counter(part.method for part in parts)
    if not methods.keys() - {"guess"}:
        return "unknown", "nothing to go by"
    basis = ", ".join(f"{count} {_SOURCES[method]}" for method, count in methods.most_common())
    basis += f"; {calibrated} calibrated by earlier runs" if calibrated else ""
    return "good" if all(part.exact or part.method == "history" for part in parts) else "rough", basis
