"""`Finding`, the result of a check, and helpers for wording its message."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Literal, Self

from dbt_dex.base.errors import DexError

Severity = Literal["error", "warning", "info"]


@dataclass(frozen=True)
class Location(Mapping[str, Any]):
    """Where a finding belongs. It is a mapping so that `Finding(..., **location)` works."""

    path: str
    line: int | None
    node: str

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))


@dataclass(frozen=True)
class Finding:
    """One observation. An `error` refuses the plan or stops the run; the others never do."""

    code: str
    severity: Severity
    message: str
    fix: str | None = None
    path: str | None = None
    line: int | None = None
    node: str | None = None
    column: str | None = None
    data: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def unchecked(cls, check: str, subject: str, reason: str, **where: Any) -> Self:
        """A finding that says a check could not run, so that it is not mistaken for a pass."""
        message = f"{subject} was not checked: {reason}"
        return cls("unchecked", "warning", message, data={"check": check, "reason": reason}, **where)


CANCELED = Finding("canceled", "error", "The run was canceled.")


def has_errors(findings: Iterable[Finding]) -> bool:
    return any(finding.severity == "error" for finding in findings)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def place(path: str | None, line: int | None) -> str:
    return ":".join(str(part) for part in (path, line) if part)


def did_you_mean(name: str, candidates: Iterable[str]) -> str | None:
    """Suggest the nearest other name, or nothing when none is close."""
    spelled = {candidate.lower(): candidate for candidate in candidates if candidate != name}
    nearest = get_close_matches(name.lower(), spelled, n=1, cutoff=0.65)
    return f"Did you mean `{spelled[nearest[0]]}`?" if nearest else None


def require_choice(value: str, choices: Sequence[str], what: str) -> None:
    if value not in choices:
        raise DexError(
            f"`{value}` is not {what}.", did_you_mean(value, choices) or f"Use one of: {', '.join(choices)}."
        )
