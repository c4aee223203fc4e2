"""A dbt project as dbt parsed it, in one state: on disk, or with a change laid over it."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path
from typing import Any, Protocol

from dbt.adapters.factory import FACTORY
from dbt.config.renderer import DbtProjectYamlRenderer

from dbt_dex.base.findings import Location
from dbt_dex.base.graphs import reachable
from dbt_dex.base.names import RELATIONS, Named, Names
from dbt_dex.base.nodes import Macro, Node, Relation
from dbt_dex.engine.macro_calls import MacroCalls
from dbt_dex.engine.session import Session
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.files.inputs import read_text
from dbt_dex.settings.policy import Policy
from dbt_dex.sql.positions import source_line
from dbt_dex.warehouses.description import Destination
from dbt_dex.yaml.positions import yaml_line

_COLLECTIONS = (
    "nodes",
    "sources",
    "unit_tests",
    "semantic_models",
    "metrics",
    "exposures",
    "saved_queries",
    "functions",
)


class Supplier(Protocol):
    def relation_of(self, node: Node) -> str | None: ...
    def moved_source(self, source: Node) -> str | None: ...
    def described(self, but: Collection[str] = ()) -> dict[str, Any]: ...


class ProjectGraph:
    """The part of `Project` that the binder, the gate and the other targets are built on."""

    def __init__(self, session: Session, database: DbtDatabase, dbt_config: Any, manifest: Any) -> None:
        self.session, self.database, self.dbt_config, self.manifest = session, database, dbt_config, manifest
        self.root = session.root
        self.name: str = dbt_config.project_name
        self.target: str = dbt_config.target_name
        self.profile_name: str = dbt_config.profile_name
        self.folder = Path(dbt_config.project_root)
        """Where this state's files are: `root`, or a copy with the change laid over it."""
        self.loaded_from = self.folder
        """The same, or a copy with the stand-ins for what is `set_aside`."""
        self.model_paths: list[str] = dbt_config.model_paths
        self.vars: dict[str, Any] = dbt_config.vars.to_dict()
        """As written, without `cli_vars`."""
        self.cli_vars: dict[str, Any] = dbt_config.cli_vars
        self.dispatch: list[dict[str, Any]] = dbt_config.dispatch
        self.as_dbt_2_has_it: Path | None = None
        """A copy that dbt 2 can parse without fetching packages. `None` where dbt 2 has not been asked."""
        self.set_aside: dict[str, str] = {}
        """By path, why dbt 1 was given a stand-in for a file, or for part of it. dbt 1 must not build from these."""
        self.aside_nodes: dict[str, str] = {}
        """By id, the nodes that dbt 1 cannot speak for, each with the path in `set_aside` that is the cause."""
        self.read_by_aside: dict[str, str] = {}
        """In the same way, the nodes that YAML which was set aside may test or read."""
        self.selected: list[Node] = []
        """What the command builds or tests, once that is known."""
        self.may_scan = True
        """Whether macros may run their queries while a node is compiled."""
        self.unbuilt: set[str] = set()
        """The nodes whose stored relation, if any, is known not to reflect this state."""
        self.outdated: set[str] = set()
        """Those below them, whose stored rows may not reflect it either."""
        self.supply: Supplier | None = None
        """Without one, a node's own relation serves for its rows, as it does for dbt."""
        self.held: dict[str, str] = {}
        """By node id, the tables that hold this state's rows for a measurement."""
        self.settled: set[str] = set()
        """The nodes that a change reaches and was shown to leave as they are."""
        self.only_read: set[Relation] = set()
        """Production's relations that stand in for nodes."""
        self.moved_from: dict[Relation, Node] = {}
        """Those nodes, by the relations that they have on this target."""
        self._same_server: dict[tuple[str, str, Relation], bool] = {}

    @cached_property
    def nodes(self) -> dict[str, Node]:
        resources = (item for name in _COLLECTIONS for item in getattr(self.manifest, name).values())
        return {item.unique_id: Node(item) for item in resources if getattr(item.config, "enabled", True)}

    @cached_property
    def sources(self) -> list[Node]:
        return [self.nodes[key] for key in self.manifest.sources if key in self.nodes]

    @cached_property
    def disabled(self) -> list[Node]:
        return [Node(item) for items in self.manifest.disabled.values() for item in items]

    @cached_property
    def macros(self) -> dict[str, Macro]:
        return {key: Macro.of(macro) for key, macro in self.manifest.macros.items()}

    @property
    def packages(self) -> set[str]:
        return set(self.dbt_config.dependencies or ())

    def flag(self, name: str) -> Any:
        """Of the dbt command that parsed it."""
        return getattr(self.dbt_config.args, name, None)

    @property
    def env_vars(self) -> dict[str, str]:
        """Those that dbt has read, outside profiles.yml."""
        return {**self.manifest.env_vars, **self.dbt_config.project_env_vars}

    @cached_property
    def names(self) -> Names:
        nodes = (Named(n.id, n.kind, n.name, self.path_of(n), n.owner_names) for n in self.nodes.values())
        return Names(self.name, nodes, [node.name for node in self.disabled])

    def node(self, name: str, kinds: Collection[str] = RELATIONS) -> Node:
        """The node that a person means by a name. Raises `DexError` if there is none, or several."""
        return self.nodes[self.names.one(name, kinds)]

    def has(self, kind: str) -> bool:
        return any(node.kind == kind for node in self.nodes.values())

    def path_of(self, node: Node, *, in_yaml: bool = False) -> str:
        """Its file from the project's root, in a package too."""
        path = node.yaml_path if in_yaml else node.path
        return path if node.package == self.name else f"{self.dbt_config.packages_install_path}/{node.package}/{path}"

    def why_aside(self, node: Node) -> str | None:
        path = self.aside_nodes.get(node.id)
        return path and f"{path} is set aside, as {self.set_aside[path]}"

    def parents(self, node: Node) -> list[Node]:
        return [self.nodes[key] for key in node.parents if key in self.nodes]

    def inputs(self, node: Node) -> list[Node]:
        """Its parents; for a source, the seed that loads it."""
        seed = self.seed_loading(node) if node.kind == "source" else None
        return [seed] if seed else self.parents(node)

    def named_by_hooks(self, node: Node) -> list[Node]:
        """The parents that its hooks may read or write. All that a hook of the whole run has is a hook."""
        hooks = node.code if node.kind == "operation" else " ".join(node.hooks)
        words = set(re.findall(r"\w+", hooks and self.macro_calls.with_own_macros(hooks)))
        return [parent for parent in self.parents(node) if parent.bare_name in words]

    @cached_property
    def opening_hooks(self) -> set[str]:
        """Each `on-run-start` hook, with the macros that it calls and the vars that it names."""
        hooks = (node for node in self.nodes.values() if node.kind == "operation" and "on-run-start" in node.dbt.tags)
        texts = (self.macro_calls.with_own_macros(node.code) for node in hooks)
        return {f"{text} {[value for name, value in self.vars.items() if name in text]}" for text in texts}

    def children(self, node: Node) -> list[Node]:
        return self._children.get(node.id, [])

    def downstream(self, nodes: Iterable[Node]) -> list[Node]:
        """The nodes and all that depends on them, parents first."""
        reached = {node.id: node for node in reachable(nodes, self.children)}
        graph = {key: [each.id for each in self.inputs(reached[key]) if each.id in reached] for key in sorted(reached)}
        return [reached[key] for key in TopologicalSorter(graph).static_order()]

    def seed_loading(self, source: Node) -> Node | None:
        """The seed that writes a source's table, if there is one."""
        return self._seeds.get(source.relation) if source.relation else None

    def seed_file(self, seed: Node) -> Path:
        return Path(self.folder if seed.package == self.name else seed.dbt.root_path, seed.path)

    def read(self, path: str) -> str:
        """A file of the root project in this state; empty when there is none."""
        return read_text(self.folder, path) or ""

    def locate(self, node: Node, *names: str, in_yaml: bool = False) -> Location:
        """The `path`, `line` and `node` of a finding about a node, or about names written under it."""
        path = self.path_of(node, in_yaml=in_yaml)
        if node.package != self.name:
            return Location(path, None, node.id)
        if path.endswith((".yml", ".yaml")):
            line = yaml_line(self.read(path), self._described_with(node), *filter(None, [node.tested_column]), *names)
        else:
            line = source_line(self.read(path), None, None, names[-1]) if names else None
        return Location(path, line, node.id)

    def _described_with(self, node: Node) -> Node:
        """The node whose YAML entry holds a generic test. dbt records that of a source only in the test's `model`."""
        tested = str(node.test_arguments.get("model"))
        source = next((each for each in self.parents(node) if each.kind == "source" and each.call in tested), node)
        return self.nodes.get(node.tested_node or "", source)

    def locate_in_sql(self, node: Node, sql: str, offset: int, name: str | None = None) -> Location:
        """As `locate`, for a place in a node's compiled SQL."""
        own = node.package == self.name and node.path.endswith(".sql")
        line = source_line(self.read(node.path), sql, sql.count("\n", 0, offset) + 1, name) if own else None
        return Location(self.locate(node).path, line, node.id)

    def name_in_sql(self, node: Node) -> tuple[str, ...]:
        """The name by which compiled SQL refers to a node."""
        if node.materialized == "ephemeral":
            return (self.database.adapter.Relation.add_ephemeral_prefix(node.dbt.identifier).lower(),)
        place = node.relation
        return tuple(part for part in (place.database, place.schema, place.name) if part) if place else ()

    @property
    def adapter_settings(self) -> dict[str, Any]:
        """What another dbt_project.yml needs, to use the warehouse in the same way."""
        flags = {key: value for key, value in self.dbt_config.flags.items() if not key.startswith(("warn_", "write_"))}
        return {"profile": self.profile_name, "quoting": dict(self.dbt_config.quoting), "flags": flags}

    def has_materialization(self, name: str) -> bool:
        return bool(self.materialization(name))

    def materialization(self, name: str) -> Macro | None:
        found = self.manifest.find_materialization_macro_by_name(self.name, name, self.database.type)
        return Macro.of(found) if found else None

    @cached_property
    def macro_calls(self) -> MacroCalls:
        return MacroCalls(self.macros, self.name, self.database.type)

    @cached_property
    def macro_names(self) -> set[str]:
        return {macro.name for macro in self.macros.values()}

    @cached_property
    def policy_vars(self) -> dict[str, Any]:
        """The `dex_*` vars as committed. `--vars` is left out, so that no flag can loosen a guard."""
        imposed = self.session.policy_vars
        return self._dex_vars(self.vars if imposed is None else imposed)

    def _dex_vars(self, committed: Mapping[str, Any]) -> dict[str, Any]:
        merged = {**committed, **(committed.get(self.name) or {})}
        renderer = DbtProjectYamlRenderer(self.dbt_config, {})

        def rendered(value: Any) -> Any:
            return [rendered(item) for item in value] if isinstance(value, list) else renderer.render_value(value)

        return {key: rendered(value) for key, value in merged.items() if key.startswith("dex_")}

    @cached_property
    def policy(self) -> Policy:
        return Policy.from_vars(self.policy_vars)

    @cached_property
    def own_policy(self) -> Policy:
        """The policy that this state's files set. In `ci` it is judged, and the base's is in force."""
        return Policy.from_vars(self._dex_vars(self.vars))

    def is_shared(self, ours: Destination, theirs: Destination) -> bool:
        """Whether they are one place, or one lies in the other. The servers come last: those may have to be asked."""
        database = Relation(ours.namespace.database or theirs.namespace.database, None)
        return ours.namespace.overlaps(theirs.namespace) and self.same_server(ours.server, theirs.server, database)

    def same_server(self, ours: str, theirs: str, place: Relation) -> bool:
        key = (ours, theirs, place)
        if key not in self._same_server:
            self._same_server[key] = self.database.warehouse.same_server(self.database, *key)
        return self._same_server[key]

    def forget_relations(self) -> None:
        """After nodes were given other relations."""
        vars(self).pop("_seeds", None)

    def forget_nodes(self) -> None:
        """After dbt's objects were given other code or parents."""
        for name in ("nodes", "sources", "macros", "macro_calls", "_children", "_seeds"):
            vars(self).pop(name, None)

    def activate(self) -> None:
        """Point dbt's globals at this state: the states of one command share an adapter and its connection."""
        adapter = FACTORY.adapters[self.database.type] = self.database.adapter
        adapter.config = self.dbt_config
        adapter.set_macro_resolver(self.manifest)

    @cached_property
    def _children(self) -> dict[str, list[Node]]:
        children: dict[str, list[Node]] = {}
        for node in self.nodes.values():
            for parent in self.inputs(node):
                children.setdefault(parent.id, []).append(node)
        return children

    @cached_property
    def _seeds(self) -> dict[Relation | None, Node]:
        return {node.relation: node for node in self.nodes.values() if node.kind == "seed"}
