"""Gives an attribute another value for a while."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def swapped(owner: Any, name: str, value: Any) -> Iterator[None]:
    getattr(owner, name)  # A name that is not there is a mistake, and setting it would do nothing.
    # Past any `__setattr__`, since some of dbt's objects are frozen.
    base: Any = type if isinstance(owner, type) else object
    own, original = name in vars(owner), vars(owner).get(name)
    base.__setattr__(owner, name, value)
    try:
        yield
    finally:
        if own:
            base.__setattr__(owner, name, original)
        else:
            base.__delattr__(owner, name)
