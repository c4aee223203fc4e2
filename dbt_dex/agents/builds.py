"""Keeps personal data out of the Jinja and the column names of a build that an agent runs."""

import re

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.engine.gate import Statement
from dbt_dex.engine.project import Project
from dbt_dex.engine.rendering import named_by_values
from dbt_dex.plans.person_only_edits import for_a_person

_COUNTING_FAILURES = re.compile(
    r"\s*select\s+count\(\*\) as failures,\s+count\(\*\)[\s\d<>=!]+as should_warn,\s+count\(\*\)[\s\d<>=!]+"
    r"as should_error\s+from \([^;]*\) dbt_internal_test\s*"
)
_FIX = "Count the column instead, or ask a person to build this node or to list the column in `pii_overrides`."


class BuildWatch:
    """Binding is not safe once dbt's threads run, so all the lineage that may be needed is worked out beforehand."""

    def __init__(self, project: Project, selected: list[Node]) -> None:
        self._project = project
        vars(project).pop("binder", None)  # The estimate's bindings were made without running macros' queries.
        self._reads = project.binder.macro_reads
        running = [*selected, *(node for node in project.nodes.values() if node.kind == "operation")]
        for node in running:
            running += [p for p in project.parents(node) if p.materialized == "ephemeral" and p not in running]
        read = {each.id: each for node in running for each in (node, *project.parents(node)) if each.has_columns}
        named = named_by_values(project, read.values())
        self._withheld = {node.id: named[key] for node in running for key in (node.id, *node.parents) if key in named}
        asking = [node for node in running if self._reads.may_ask(node)]
        self._followed = {each.id for node in asking for each in (node, *project.parents(node)) if each.has_columns}
        for node in map(read.__getitem__, sorted(self._followed)):
            for column in project.columns(node) or ():
                project.binder.exposure.origin(node, column.name)

    def objection(self, statement: Statement) -> Finding | None:
        node, project = statement.node, self._project
        if not node or getattr(project.database.thread, "own", False):
            return None
        origin, sql = self._withheld.get(node.id), str(statement.sql)
        # An agent cannot edit a package, and packages' hooks keep tables of their own.
        if not origin and node.package == project.name and not _COUNTING_FAILURES.fullmatch(sql):
            try:
                origin = self._reads.personal_in(sql, self._followed, must_exist=True)
            except QueryError as error:
                message = f"A query of the {node.label} reads a table that cannot be read: {str(error).splitlines()[0]}"
                return Finding("node_failed", "error", message, node=node.id)
        if not origin:
            return None
        what = f"run the {node.label}, whose Jinja or column names would get the values of `{origin}`"
        return for_a_person(f"{what}, which may be personal data", node.path, _FIX)
