"""Which node a name on the command line means. It needs no dbt, so the lineage index can ask it too."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean

REFABLE = ("model", "seed", "snapshot")
RELATIONS = (*REFABLE, "source")


class Named(NamedTuple):
    id: str
    kind: str
    name: str
    path: str
    owners: list[str]
    """As `Node.owner_names`."""


def spelled_like(name: str, known: Iterable[str]) -> str:
    """For a name that is no node's, such as a whole source's: an exact match, or else one in another letter case."""
    alike = [each for each in known if each.lower() == name.lower()]
    return name if name in alike or not alike else alike[0]


def package_of(path: str, packages: str) -> str:
    """The installed package that a file belongs to; empty for the project's own."""
    return path.removeprefix(f"{packages}/").partition("/")[0] if path.startswith(f"{packages}/") else ""


class Names:
    """Takes a name, `name.v2`, `source.table`, a unique id or the path of a node's own file, in any letter case."""

    def __init__(self, project: str, nodes: Iterable[Named], disabled: Collection[str]) -> None:
        self._project, self._nodes, self._disabled = project, {node.id: node for node in nodes}, disabled
        self._spelled: dict[str, list[Named]] = {}
        for node in self._nodes.values():
            own_file = [node.path] if node.kind in RELATIONS and not node.path.endswith((".yml", ".yaml")) else []
            for spelling in {each.lower() for each in (node.id, *node.owners, *own_file)}:
                self._spelled.setdefault(spelling, []).append(node)

    def find(self, name: str, kinds: Collection[str] = RELATIONS) -> list[str]:
        """The ids of all that it may mean. An exact match hides others, and the root project's hide a package's."""
        name = name.replace("\\", "/").removeprefix("./")
        found = [node for node in self._spelled.get(name.lower(), ()) if node.kind in kinds]
        found = [node for node in found if name in (node.id, node.path, *node.owners)] or found
        found = [node for node in found if node.id.split(".")[1] == self._project] or found
        return [node.id for node in found]

    def called(self, kind: str, name: str, package: str = "", version: str = "", caller: str = "") -> list[str]:
        """The ids that a `ref` or a `source` may mean, in a file of the package `caller`.

        There are several when the version is computed, or where a flag of dbt's decides between two packages.
        """
        kinds = ("source",) if kind == "source" else REFABLE

        def spelled(owner: str) -> list[str]:
            return [n.id for n in self._spelled.get(owner.lower(), ()) if n.kind in kinds and owner in n.owners]

        found = (spelled(f"{name}.v{version}") or spelled(f"{name}.*")) if version else spelled(name)
        nearest = [key for key in found if key.split(".")[1] in ([package] if package else [self._project, caller])]
        return nearest if nearest or package else found

    def one(self, name: str, kinds: Collection[str] = RELATIONS) -> str:
        found = self.find(name, kinds)
        found = sorted([key for key in found if self._nodes[key].kind in RELATIONS] or found)
        if len(found) > 1:
            raise DexError(f"`{name}` could be {' or '.join(found)}.", "Give one of these ids.")
        if found:
            return found[0]
        other = next((self._nodes[key] for key in self.find(name)), None)
        known = (node.name for node in self._nodes.values() if node.kind in kinds)
        hint = f"There is a {other.kind} `{other.name}`." if other else did_you_mean(name, known)
        if name.lower() in map(str.lower, self._disabled):
            raise DexError(f"`{name}` is disabled.", hint or "")
        if len(kinds) == 1:
            raise DexError(f"There is no {next(iter(kinds))} `{name}`.", hint or "")
        raise DexError(f"`{name}` is not in this project.", hint or "Name a model, a seed, a snapshot or source.table.")
