"""The flags that every command shares."""

from dataclasses import dataclass

from dbt_dex.scope import Scope


@dataclass(frozen=True)
class Options:
    """The flags that every command takes, anywhere on the line. It is click's context object."""

    scope: Scope
    confirm: bool
    json: bool
