"""Why a changed node may give other data, although no comparison has shown that it does."""

import re
from collections.abc import Iterator

from dbt_dex.base.findings import some
from dbt_dex.base.nodes import Node
from dbt_dex.engine.parsing.changes import SETS_THE_SESSION
from dbt_dex.engine.project import Project
from dbt_dex.plans.node_changes import NodeChanges
from dbt_dex.plans.set_aside import doubts_aside
from dbt_dex.rows.effects import MeasuredRows

# These settings are known to leave a relation's rows alone, or their effect is judged on its own. Any other may decide
# what a later run keeps or writes, which one build from nothing cannot show.
_HARMLESS = frozenset(
    "enabled materialized database schema alias quoting contract grants persist_docs meta labels indexes cluster_by"
    " sort sort_type dist unlogged transient backup bind secure copy_grants query_tag snowflake_warehouse"
    " databricks_compute automatic_clustering liquid_clustered_by on_configuration_change column_types delimiter"
    " quote_columns freshness concurrent_batches static_analysis".split()
)
_HARMLESS_IF_REBUILT = ("partition_by", "unique_key", "on_schema_change", "incremental_strategy")
_LEAVES_ROWS = re.compile(r"(?is)\s*(analy[sz]e|vacuum|grant|revoke|comment|create\s+(unique\s+)?index)\b[^;]*;?\s*")
_REBUILT = ("view", "table", "ephemeral")


def doubts(changes: NodeChanges, node: Node, rows: MeasuredRows) -> Iterator[str]:
    """For a model, a seed or a snapshot whose change is significant."""
    was = changes.before.nodes.get(node.id) if changes.before else None
    yield from doubts_aside(changes, node)
    if node.id in changes.successors:
        yield "It takes over the relation of a removed node, and their rows were not compared."
    if not was:
        if not (changes.before or changes.starts_project):
            yield "dbt cannot load the base, to compare with."
        return
    yield from (over_time := list(_over_time(changes, was, node)))
    if not over_time and node.materialized == "incremental" and changes.other_increments(node):
        yield "What it does on an incremental run changes, and no comparison shows every later run."
    if changes.differs_elsewhere(node):
        yield "What is edited depends on the target or the environment, so production may get something else."
    if node.id in changes.calling:
        yield "A function or a setting that it runs with changes, and its rows were not compared."
    if node.id in changes.reloaded:
        yield "A source that it reads has other settings."
    if node.kind == "snapshot":
        return
    if reason := rows.unknown.get(node.id):
        yield f"Its rows were not shown to stay the same: {reason}."
    elif node.id in rows.differences and node.id not in rows.moved and node.kind == "model":
        yield from _other_conditions(changes, node)
    elif not (node.id in rows.differences or node.id in rows.same_code or _same_select(changes, node)):
        unbound = "it is Python" if node.is_python else "one of its two versions does not bind"
        both = changes.before and changes.before.bind(was).sql and changes.after.bind(node).sql
        yield "Its rows were not compared." if both else f"Its rows were not compared: {unbound}."


def beyond_its_select(changes: NodeChanges, node: Node) -> bool:
    """Whether a build of a changed node may give other rows, although its select gives the same."""
    assert changes.before
    indirect = changes.calling | changes.reloaded | changes.recontracted
    settings = any(_over_time(changes, changes.before.nodes[node.id], node))
    return settings or node.id in indirect or not gives_its_select(changes.after, node)


def gives_its_select(project: Project, node: Node) -> bool:
    """Whether a build from nothing stores just the rows of the node's select."""
    plain = node.kind == "seed" or node.materialized in (*_REBUILT, "incremental")
    hooks = all(_LEAVES_ROWS.fullmatch(hook) for hook in node.hooks)
    return plain and hooks and not _sets_the_session(project, node)


def _sets_the_session(project: Project, node: Node) -> bool:
    first = [node.config.get("sql_header") or "", *(hook["sql"] for hook in node.config.get("pre-hook") or ())]
    return bool(SETS_THE_SESSION.search(project.macro_calls.with_own_macros(" ; ".join(first))))


def _other_conditions(changes: NodeChanges, node: Node) -> Iterator[str]:
    """Equal rows here show nothing of a production that runs other SQL, or runs it under other settings."""
    if changes.branches_on_the_target(node) and changes.computes_otherwise(node):
        yield "Its SQL depends on the target or the environment, and only this one's was compared."
    elif _sets_the_session(changes.after, node) and changes.computes_otherwise(node):
        yield "A header or a hook changes the session's settings, and it was compared without them."


def _same_select(changes: NodeChanges, node: Node) -> bool:
    """Its Jinja may read its settings, so the code alone is enough only where it cannot be compiled."""
    if node.kind == "seed":
        return False
    return changes.same_compiled(node) if changes.after.bind(node).sql else changes.only_settings(node)


def _over_time(changes: NodeChanges, was: Node, node: Node) -> Iterator[str]:
    rebuilt = {was.materialized, node.materialized} <= {*_REBUILT}
    harmless = _HARMLESS.union(_HARMLESS_IF_REBUILT if rebuilt else ())
    if node.kind == "snapshot":
        yield "A snapshot's rows are its history, which its code cannot give."
    elif was.materialized != node.materialized and not rebuilt:
        change = f"It goes from `{was.materialized}` to `{node.materialized}`"
        yield f"{change}, which changes what is kept from one run to the next."
    elif settings := [f"`{name}`" for name in changes.settings_changed(node) if name not in harmless]:
        yield f"It changes {some(settings)}, whose effect shows only in production's runs."
    elif changes.other_hooks(node):
        yield "A macro, a var or a property that its hooks use changes."
    elif node.id in changes.rematerialized:
        yield "A macro that materializes it changes."
