"""The result types of reading a script's effects."""

from dataclasses import dataclass, field
from typing import Literal

Name = tuple[str, ...]
Level = Literal["relation", "schema", "database", "file"]


@dataclass(frozen=True)
class Write:
    verb: str
    name: Name = ()
    """The parts as written, in lower case. Empty for a file, and for a write that changes no place: `analyze`."""
    level: Level = "relation"
    temporary: bool = False
    kind: str = ""
    """What a `drop` removes, where that is no table or view: `function`, `type`, `index`, `extension` and so on."""
    cascade: bool = False
    """Whether what depends on it goes too."""
    path: str = ""
    """At the level `file`: the file, folder or storage URL, as written."""


@dataclass
class Effects:
    writes: list[Write] = field(default_factory=list)
    opaque: list[str] = field(default_factory=list)
    """The keywords of statements and functions whose effect cannot be read."""
    search_path: list[Name] = field(default_factory=list)
    """Databases and schemas that later unqualified names may resolve to."""
    attached: dict[str, str] = field(default_factory=dict)
    """Database files by their alias, which is empty where none is given."""
    views: list[tuple[Name, Name]] = field(default_factory=list)
    """Each view that the script defines, with each name that it selects from."""
    renames: list[tuple[Name, Name]] = field(default_factory=list)
    """The old and the new name of each relation that is renamed, moved or swapped."""
    verbs: list[str] = field(default_factory=list)
    """The first word of each statement."""

    @property
    def read_only(self) -> bool:
        # After `commit`, the rest of a script would run outside a read-only transaction.
        escapes = any(verb in ("commit", "end", "rollback", "abort") for verb in self.verbs[:-1])
        return not (self.writes or self.opaque or escapes)
