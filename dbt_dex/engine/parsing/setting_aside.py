"""Finds what only dbt 2 understands, gives dbt 1 stand-ins for it, and marks the nodes that dbt 1 cannot speak for."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath

import yaml
from dbt import constants
from dbt.contracts.graph import unparsed

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node, Relation
from dbt_dex.engine.dbt2.own_jinja import why_only_dbt_2
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.parsing import code_stand_ins
from dbt_dex.engine.parsing.dbt_2_reading import Dbt2Reading, Resource
from dbt_dex.engine.parsing.yaml_stand_ins import ReducedYaml
from dbt_dex.files.inputs import load_yaml_mapping, read_leniently
from dbt_dex.files.layout import Layout
from dbt_dex.yaml.newer_scalars import load_as_dbt_2

_YAML = (".yml", ".yaml")
_HAVE_A_FILE = ("model", "snapshot", "seed", "test", "analysis")
_STORED = ("model", "snapshot", "seed", "source")
_NEWER_METRICS = "its metrics are in the newer form, which dbt-core reads from 1.12 on"


class Aside:
    """For one state of the project."""

    def __init__(self, theirs: Dbt2Reading) -> None:
        self._theirs, self._root = theirs, theirs.root
        self.overlay: dict[str, str | None] = {}
        """The stand-ins."""
        self._reasons: dict[str, str] = {}
        self._reduced: dict[str, ReducedYaml] = {}
        self._replaced: dict[str, Resource] = {}
        """By id, the nodes whose own file has a stand-in."""
        self._macros: dict[str, str] = {}
        """By id, the real code of the macros that have one."""
        self._vars: set[str] = set()
        self._failed_in: set[str | None] = set()

    def grow(self, project: ProjectGraph | None, faults: Sequence[Finding]) -> bool:
        """Given what dbt 1 made of the stand-ins so far, add more. Says whether there are any."""
        if not self._theirs.manifest:
            return False
        earlier = dict(self.overlay)
        faults = [fault for fault in faults if self._theirs.overrules(fault)]
        if not earlier:
            self._foresee(bool(faults))
        if self.overlay == earlier:
            for fault in {fault.path: fault for fault in faults}.values():
                self._answer(fault)
        for key, node in self._theirs.nodes.items() if project and self._theirs.ok else ():
            if project and key not in project.nodes and node["resource_type"] in _STORED:
                self._replace(self._theirs.path_of(node), f"only dbt 2 finds `{node['name']}` in it")
        return self.overlay != earlier

    def _foresee(self, failed: bool) -> None:
        """dbt 1 names one fault at a time, and each costs a parse."""
        if not hasattr(constants, "VARS_FILE_NAME") and self._mapping("vars.yml").get("vars"):
            given = load_as_dbt_2(read_leniently(self._root / "vars.yml"))["vars"]
            settings = self._mapping("dbt_project.yml") | {"vars": given}
            self.overlay["dbt_project.yml"] = yaml.safe_dump(settings, sort_keys=False)
            self._reasons["vars.yml"], self._vars = "dbt-core reads vars.yml only from 1.12 on", set(_names_in(given))
        for path, nodes in self._by_path.items():
            if nodes[0]["resource_type"] == "seed" and not path.endswith(".csv"):
                self._replace(path, "dbt 1 reads seeds only from CSV files")
            elif failed and (reason := why_only_dbt_2(str(nodes[0].get("raw_code")))):
                self._replace(path, reason)
        for path in self._yaml_files() if failed else ():
            reduced = self._reduction(path)
            if not hasattr(unparsed, "UnparsedMetricV2") and reduced.without_newer_metrics():
                self._use(path, reduced, _NEWER_METRICS)
            if reduced.without_empty_sections():
                self._use(path, reduced, "dbt 1 cannot load an empty section")

    def _answer(self, fault: Finding) -> None:
        said = fault.message.removeprefix("dbt cannot parse the project: ")
        # dbt 1 quotes a YAML entry whole, with any rows in it.
        said = re.sub(r"(?s) given in .*| \{'.*", "", said)
        path, reason = fault.path, f"dbt 1 cannot load what dbt 2 can ({said[:160].rstrip('.')})"
        if path in (None, "catalogs.yml") and (self._root / "catalogs.yml").is_file():
            self.overlay["catalogs.yml"] = None
            self._reasons["catalogs.yml"] = "dbt 1 cannot load the catalogs in it"
        elif not path or "/" not in path or path.endswith("/dbt_project.yml"):
            return  # Without the hooks of the whole run, the guard would not see them.
        elif path.endswith(_YAML):
            if (reduced := self._reduction(path)).without_cause_of(fault.message) or path not in self.overlay:
                self._use(path, reduced, reason)
        elif macros := [each for each in self._theirs.manifest["macros"].values() if self._is_in(each, path)]:
            self.overlay[path], lost = code_stand_ins.for_macros(macros)
            self._reasons[path], self._macros = reason, self._macros | lost
        else:
            self._replace(path, reason)
            self._replace_callers(fault.data.get("macro"), reason)

    def _replace_callers(self, macro: str | None, reason: str) -> None:
        """Of a macro that fails for the second time, since each further failure would cost a parse."""
        if macro and macro in self._failed_in:
            for path, nodes in self._by_path.items():
                if re.search(rf"\b{macro}\s*\(", str(nodes[0].get("raw_code"))):
                    self._replace(path, reason)
        self._failed_in.add(macro)

    def _replace(self, path: str, reason: str) -> None:
        if not (nodes := self._by_path.get(path)):
            return
        if nodes[0]["resource_type"] == "seed":
            self.overlay[str(PurePosixPath(path).with_suffix(".csv"))] = "only_dbt_2\n"
        else:
            self.overlay[path] = code_stand_ins.for_nodes(nodes)
        self._reasons.setdefault(path, reason)
        self._replaced |= {node["unique_id"]: node for node in nodes}

    def _use(self, path: str, reduced: ReducedYaml, reason: str) -> None:
        self._reduced[path], self.overlay[path] = reduced, reduced.text
        self._reasons.setdefault(path, reason)

    def _reduction(self, path: str) -> ReducedYaml:
        sources = [each for each in self._theirs.manifest["sources"].values() if self._is_in(each, path)]
        return self._reduced.get(path) or ReducedYaml(read_leniently(self._root / path), sources)

    def _is_in(self, resource: Resource, path: str) -> bool:
        return self._theirs.path_of(resource) == path

    def _mapping(self, name: str) -> dict[str, object]:
        return load_yaml_mapping(read_leniently(self._root / name), name)

    def _yaml_files(self) -> Iterator[str]:
        for folder in sorted(Layout.at(self._root).all_folders):
            for directory, _, names in os.walk(self._root / folder):
                inside = os.path.relpath(directory, self._root).replace(os.sep, "/")
                yield from (f"{inside}/{name}" for name in names if name.endswith(_YAML) and inside != ".")

    @cached_property
    def _by_path(self) -> dict[str, list[Resource]]:
        """The nodes that have a file of their own."""
        found = defaultdict[str, list[Resource]](list)
        for node in self._theirs.nodes.values():
            if node["resource_type"] in _HAVE_A_FILE and not (path := self._theirs.path_of(node)).endswith(_YAML):
                found[path] += [] if node.get("test_metadata") else [node]
        return {path: nodes for path, nodes in found.items() if nodes}

    def mark(self, project: ProjectGraph) -> None:
        """Make a project that was parsed with the stand-ins tell the truth about itself."""
        project.folder, project.set_aside = self._root, dict(self._reasons)
        project.as_dbt_2_has_it = self._theirs.shadow
        for key, code in self._macros.items():
            project.manifest.macros[key].macro_sql = code
        for key in self._replaced.keys() & project.nodes.keys():
            ours, theirs = project.nodes[key].dbt, self._replaced[key]
            code_stand_ins.restore(ours, theirs)
            suffix = PurePosixPath(theirs["original_file_path"]).suffix
            ours.original_file_path = str(PurePosixPath(ours.original_file_path).with_suffix(suffix))
        project.forget_nodes()
        suspects = dict(self._suspect_macros(project))
        for node in project.nodes.values():
            if found := self._cause(project, node, suspects):
                project.aside_nodes[node.id] = found[0]
                project.set_aside.setdefault(*found)
                self._give_parents(project, node)
        for path, reduced in self._reduced.items():
            words = set(re.findall(r"\w+", str(reduced.left_out)))
            for node in project.nodes.values():
                if node.bare_name in words or (reduced.lost_metrics and node.kind == "semantic_model"):
                    project.read_by_aside[node.id] = path
        for key, theirs in self._theirs.nodes.items():
            if key not in project.nodes and theirs["resource_type"] in ("function", *_STORED) and self._theirs.ok:
                project.set_aside.setdefault(self._theirs.path_of(theirs), f"only dbt 2 finds `{theirs['name']}` in it")
        if project.aside_nodes:
            project.forget_nodes()

    def _suspect_macros(self, project: ProjectGraph) -> Iterator[tuple[str, tuple[str, str]]]:
        for key, code in project.macro_calls.own.items():
            if (reason := why_only_dbt_2(code)) or key in self._macros:
                macro = project.macros[key]
                inside = "" if macro.package == project.name else f"{Layout.at(self._root).packages}/{macro.package}/"
                path = inside + macro.path
                yield key, (path, reason or self._reasons[path])
            elif self._reads_vars(code):
                yield key, ("vars.yml", self._reasons["vars.yml"])

    def _reads_vars(self, code: str) -> bool:
        return bool(self._vars and "var" in code and self._vars.intersection(re.findall(r"\w+", code)))

    def _cause(self, project: ProjectGraph, node: Node, macros: dict[str, tuple[str, str]]) -> tuple[str, str] | None:
        """The file that keeps dbt 1 from speaking for a node, and why."""
        if node.kind == "operation":
            return None
        path, described = project.path_of(node), project.path_of(node, in_yaml=True)
        if node.id in self._replaced:
            return path, self._reasons[path]
        reduced = self._reduced.get(described) if node.has_columns else None
        if reduced and (reduced.stripped is None or (node.source_name or node.bare_name) in reduced.stripped):
            return described, self._reasons[described]
        if reason := why_only_dbt_2(node.code):
            return path, reason
        if macros and (reached := project.macro_calls.reached(node.code) & macros.keys()):
            return macros[min(reached)]
        if self._reads_vars(f"{node.code} {node.test_arguments} {node.written_config}"):
            return "vars.yml", self._reasons["vars.yml"]
        if "catalogs.yml" in self._reasons and node.has_columns and node.config.get("catalog_name"):
            return "catalogs.yml", self._reasons["catalogs.yml"]
        differs = self._theirs.ok and node.kind in _STORED and _disagreement(node, self._theirs.nodes.get(node.id))
        return (path, differs) if differs else None

    def _give_parents(self, project: ProjectGraph, node: Node) -> None:
        node.dbt.created_at = time.time()  # So that it is compared with the other state's.
        if node.kind not in ("source", "seed") and (theirs := self._theirs.nodes.get(node.id)):
            parents = dict.fromkeys([*node.parents, *theirs["depends_on"].get("nodes", ())])
            node.dbt.depends_on.nodes = [key for key in parents if key in project.nodes]


def _disagreement(node: Node, theirs: Resource | None) -> str | None:
    if not theirs:
        return f"dbt 2 has no {node.label}, and dbt 1 has"
    name = theirs.get("identifier") if node.kind == "source" else theirs.get("alias")
    # The two have different names for a DuckDB in memory.
    database = "memory" if (node.place.database, theirs["database"]) == ("memory", "main") else theirs["database"]
    if node.relation and node.relation != (there := Relation.of(database, theirs["schema"], name)):
        return f"dbt 2 puts the {node.label} in {there}, and dbt 1 in {node.relation}"
    if node.kind == "model" and node.materialized != (kind := theirs["config"].get("materialized")):
        return f"dbt 2 materializes the {node.label} as `{kind}`, and dbt 1 as `{node.materialized}`"
    if node.kind in ("model", "snapshot") and (odd := set(node.parents) ^ set(theirs["depends_on"]["nodes"])):
        return f"dbt 1 and dbt 2 disagree on whether the {node.label} reads `{min(odd).split('.', 2)[-1]}`"
    return None


def _names_in(variables: object) -> Iterator[str]:
    """Of vars, also those that are given for one package."""
    for name, value in variables.items() if isinstance(variables, dict) else ():
        yield from (*re.findall(r"\w+", str(name))[-1:], *_names_in(value))
