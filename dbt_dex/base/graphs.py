"""Walks a graph."""

from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def reachable(start: Iterable[Item], step: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """The start and all that repeated steps lead to, nearest first."""
    found = list(dict.fromkeys(start))
    seen = set(found)
    for item in found:
        for other in step(item):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found
