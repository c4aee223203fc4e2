"""Which nodes a set of file edits changes, and which of those changes can matter."""

import re
from collections.abc import Callable, Iterable, Sequence
from functools import cache, cached_property
from typing import Any

from dbt_dex.base.edits import FileChange
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Node
from dbt_dex.engine.parsing.changes import called_by_hooks, edited_nodes, edited_properties, nodes_reading_changes
from dbt_dex.engine.project import Project
from dbt_dex.lineage.impact import differences
from dbt_dex.lineage.tracing import AS_IT_IS, INCREMENTAL, Tracer
from dbt_dex.plans.target_dependent_edits import code_differs, settings_differ
from dbt_dex.plans.target_dependent_jinja import Macros
from dbt_dex.sql.cosmetic_changes import renamed_words, same_python, same_sql, same_template
from dbt_dex.sql.traces import Untraceable

STORED = ("model", "seed", "snapshot")
BUILT = (*STORED, "function")
TESTS = ("test", "unit_test")
_DESCRIPTIVE = ("tags", "docs", "group", "access")
# The properties whose edits are judged by their content. An edit to any other is taken to matter.
_JUDGED = frozenset("raw_code checksum config columns meta access test_metadata".split())
_SOURCE_NOTES = (*_DESCRIPTIVE, "meta", "freshness", "loaded_at_field", "loaded_at_query")
_READS_PROPERTIES = re.compile(r"\b(model|config|graph)\s*[.\[]")


class NodeChanges:
    def __init__(
        self,
        before: Project | None,
        after: Project,
        files: Sequence[FileChange],
        moved_elsewhere: Callable[[Iterable[Node]], set[str]] | None = None,
    ) -> None:
        """`moved_elsewhere` tells which nodes get another relation in production."""
        self.before, self.after = before, after
        self.files, self._paths = files, {file.path for file in files}
        self.starts_project = any(file.path == "dbt_project.yml" and file.before is None for file in files)
        earlier = before.nodes if before else {}
        edited = edited_nodes(before, after) if before else set(after.nodes)
        self.through_names = nodes_reading_changes(before, after) if before else set()
        # dbt does not hash the content of a large seed.
        edited |= {key for key, node in after.nodes.items() if node.kind == "seed" and node.path in self._paths}
        self.edited = edited
        self.moved = {key for key in edited & earlier.keys() if _address(earlier[key]) != _address(after.nodes[key])}
        if moved_elsewhere:
            renaming = any(".generate_" in key and key.endswith("_name") for key in self._edited_macros)
            self.moved |= moved_elsewhere(map(after.nodes.__getitem__, after.nodes if renaming else edited))
        kept = [(earlier[key], after.nodes[key]) for key in sorted(edited & earlier.keys())]
        self.rerouted = {
            child.id for key in self.moved if key.startswith("source.") for child in after.children(after.nodes[key])
        }
        """The readers of a source that names another table now."""
        self.rematerialized = self._with_changed_materialization()
        self.recontracted = {new.id for old, new in kept if new.kind == "model" and _contract(old) != _contract(new)}
        sources = [new for old, new in kept if new.kind == "source" and _loading(old) != _loading(new)]
        self.reloaded = {child.id for source in sources for child in after.children(source) if child.has_columns}
        """The readers of a source with other settings, which their SQL need not show."""
        reset = [after.nodes[key] for key in settings_differ(before, after, files)] if before else []
        self._reset = {
            each.id for node in reset for each in (after.children(node) if node.kind == "source" else [node])
        }
        functions = (
            after.nodes[key] for key in (edited | self.through_names) & earlier.keys() if key.startswith("function.")
        )
        rewritten = [node for node in functions if not self._is_cosmetic(node)]
        callers = reachable(rewritten, lambda node: after.children(node) if node.kind == "function" else [])
        self.calling = {node.id for node in callers} | (called_by_hooks(before, after) if before else set())
        """The callers of an edited function."""
        self._certain = (
            self.moved | self.rerouted | self.rematerialized | self.recontracted | self._reset | self.calling
        ) | self.reloaded
        ids = edited | self.through_names | self._certain
        self.changed = [after.nodes[key] for key in sorted(ids)]
        gone = [node for key, node in earlier.items() if key not in after.nodes]
        taken = {node.relation: node.id for node in self.changed if node.kind in BUILT and node.id not in earlier}
        self.removed = [node for node in gone if not node.relation or node.relation not in taken]
        self.successors = {taken[node.relation] for node in gone if node.relation and node.relation in taken}
        """The new nodes that build the relation of a removed one."""

    @cached_property
    def significant(self) -> list[Node]:
        """The changed nodes, but for those that dbt would build exactly as before."""
        return [node for node in self.changed if node.id in self._certain or not self._is_cosmetic(node)]

    def settings_changed(self, node: Node) -> list[str]:
        was = self.before.nodes.get(node.id) if self.before else None
        old, new = (was.config if was else {}), node.config
        return sorted(key for key in {*old, *new} if old.get(key) != new.get(key) and key not in _DESCRIPTIVE)

    def same_code(self, node: Node) -> bool:
        """Whether its file, and the macros and vars that it uses, can give no other SQL on any run."""
        was = self.before.nodes.get(node.id) if self.before else None
        if not was or (node.id in self.through_names and not self._only_macro_comments):
            return False
        return same_python(was.code, node.code) if node.is_python else same_template(was.code, node.code, self._dialect)

    def only_settings(self, node: Node) -> bool:
        """Whether it has the same code and reads the same tables."""
        was = self.before.nodes.get(node.id) if self.before else None
        same_inputs = was and sorted(was.parents) == sorted(node.parents) and node.id not in self.rerouted
        return bool(same_inputs) and node.kind != "seed" and self.same_code(node)

    def same_compiled(self, node: Node) -> bool:
        was = self.before.nodes.get(node.id) if self.before else None
        old = self.before.bind(was).sql if self.before and was else None
        new = self.after.bind(node).sql if old else None
        return bool(old and new and same_sql(old, new, self._dialect))

    def differs_elsewhere(self, node: Node) -> bool:
        """Whether the edit may do something else under production's target or environment."""
        assert self.before
        return node.id in self._reset or code_differs(*self._macros, self.before.nodes[node.id], node)

    def other_hooks(self, node: Node) -> bool:
        """Whether its hooks use an edited macro, var or property."""
        old, new = self._macros
        code = " ".join([*node.hooks, node.config.get("sql_header") or ""])
        reached = new.reached(code)
        whole = " ".join([code, *(new.code[key] for key in reached)])
        if not reached.isdisjoint(self._edited_macros) or old.vars_in(whole) != new.vars_in(whole):
            return True
        assert self.before
        reads = _READS_PROPERTIES.search(new.with_own_macros(code))
        described = (each.manifest_entry for each in (self.before.nodes[node.id], node)) if reads else ()
        return len({str([entry.get("columns"), entry.get("meta")]) for entry in described}) > 1

    def other_increments(self, node: Node) -> bool:
        """Whether an incremental run may differ in a way that comparing two full refreshes does not show."""
        assert self.before
        was, tracers = self.before.nodes[node.id], self.tracers
        try:
            old, new = (tracer.sql(each, INCREMENTAL) for tracer, each in zip(tracers, (was, node), strict=True))
            if renamed_words(old, new, self._dialect) == set():
                return False
            columns, rows = differences(tracers, was, node, [INCREMENTAL])
            runs = [
                [t.outputs(t.traced(each, v)) for v in (AS_IT_IS, INCREMENTAL)]
                for t, each in zip(tracers, (was, node), strict=True)
            ]
        except Untraceable:
            return True
        columns |= runs[1][0].keys() - runs[0][0].keys()
        # A column that is made from one row, in the same way on both kinds of run, was compared.
        both = [(whole[name], part[name]) for whole, part in runs for name in columns if name in whole and name in part]
        by_row = all(o.how in ("copied", "derived") for _, part in both for o in part.origins)
        return rows or not by_row or any(whole.shape != part.shape or part.unknown for whole, part in both)

    def computes_otherwise(self, node: Node) -> bool:
        """Whether only its rows can show that it gives the same data."""
        assert self.before
        try:
            return any(differences(self.tracers, self.before.nodes[node.id], node))
        except Untraceable:
            return True

    def branches_on_the_target(self, node: Node) -> bool:
        return self._macros[1].branches_on_the_target(node.code)

    @cached_property
    def tracers(self) -> tuple[Tracer, Tracer]:
        return Tracer(self.before or self.after), Tracer(self.after)

    def _is_cosmetic(self, node: Node) -> bool:
        was = self.before.nodes.get(node.id) if self.before else None
        if not was or node.kind == "unit_test" or sorted(was.parents) != sorted(node.parents):
            return False
        if node.kind == "source":
            return True
        if self.settings_changed(node) or edited_properties(was, node) - _JUDGED or self.other_hooks(node):
            return False
        if node.kind == "seed":
            return node.path not in self._paths and was.checksum == node.checksum
        if was.test_arguments != node.test_arguments:
            return False
        if self.same_code(node):
            # Spacing in a macro or a `set` block may end up inside a string.
            assembled = node.kind == "model" and ("endset" in node.code or node.id in self.through_names)
            return not (assembled and self.after.bind(node).sql) or self.same_compiled(node)
        # Users of a macro or a var are found by their words, so some are not touched at all.
        if node.materialized == "incremental" or was.code != node.code:
            return False
        return self.same_compiled(node) and not self.differs_elsewhere(node)

    @property
    def _dialect(self) -> str | None:
        return self.after.database.warehouse.dialect

    @cached_property
    def _macros(self) -> tuple[Macros, Macros]:
        return Macros(self.before or self.after), Macros(self.after)

    @cached_property
    def _edited_macros(self) -> list[str]:
        old, new = (macros.code for macros in self._macros)
        differing = (key for key in {*old, *new} if old.get(key) != new.get(key))
        return [key for key in differing if not same_template(old.get(key, ""), new.get(key, ""), self._dialect)]

    @cached_property
    def _only_macro_comments(self) -> bool:
        assert self.before
        old, new = (repr((state.vars, state.dispatch)) for state in (self.before, self.after))
        return old == new and not self._edited_macros

    def _with_changed_materialization(self) -> set[str]:
        """Also through an override of one of dbt's own macros, such as `create_table_as`."""

        @cache
        def edited(materialized: str | None, strategy: str | None) -> bool:
            reached = (macros.materializing(materialized, strategy) for macros in self._macros)
            return any(not each.isdisjoint(self._edited_macros) for each in reached)

        built = (node for node in self.after.nodes.values() if node.kind in BUILT) if self._edited_macros else ()
        return {n.id for n in built if edited(n.materialized, n.config.get("incremental_strategy"))}


def _address(node: Node) -> Any:
    if node.kind != "source":
        return node.relation if node.has_columns else None
    return node.relation_name


def _loading(source: Node) -> Any:
    """An adapter's plugin reads all of a source's meta."""
    settings = source.source_settings if "plugin" in source.source_settings else source.config
    return source.manifest_entry.get("external"), {k: v for k, v in settings.items() if k not in _SOURCE_NOTES}


def _contract(node: Node) -> Any:
    if node.config["contract"]["enforced"]:
        return list(node.declared_columns.items()), node.constraints
    return [], [each for each in node.constraints if "column" not in each]
