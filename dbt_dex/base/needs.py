"""What this process has needed of dbt, for a worker to load before the next command."""

from collections.abc import Callable

NEEDS: dict[str, str] = {}
LISTENERS: list[Callable[[], None]] = []


def note(**needs: object) -> None:
    """With none, that dbt itself is about to be loaded."""
    NEEDS.update({name: str(value) for name, value in needs.items()})
    for listener in LISTENERS:
        listener()
