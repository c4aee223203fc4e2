"""Checks that configs and YAML entries name materializations, columns and models that exist."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import yaml

from dbt_dex import Finding, Node, did_you_mean, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Change, Project

_COLUMN_KEYS = {
    "incremental": ("unique_key", "event_time", "merge_update_columns"),
    "snapshot": ("unique_key", "updated_at", "check_cols"),
}
_INDEXED = ("table", "incremental", "materialized_view", "seed", "snapshot")
_USUAL_THRESHOLDS = {"fail_calc": "count(*)", "warn_if": "!= 0", "error_if": "!= 0"}
_SECTIONS = {"models": "model", "seeds": "seed", "snapshots": "snapshot"}


@hookimpl
def dex_validate(project: Project, nodes: Sequence[Node], change: Change | None) -> Iterator[Finding]:
    models = [node for node in nodes if node.kind == "model" and node.materialized != "ephemeral"]
    unknown = {name for name in {node.materialized for node in models} if not _is_implemented(project, name or "")}
    yield from (_unknown_materialization(project, node) for node in models if node.materialized in unknown)
    if change is None:
        return
    for node in change.affected:
        if node.materialized in _COLUMN_KEYS and project.bind(node).columns:
            yield from _configured_columns(project, node)
        if node.kind == "snapshot" and node.config.get("dbt_valid_to_current") and project.bind(node).columns:
            yield from _valid_to_current(project, node)
        if node.materialized in _INDEXED and node.config.get("indexes") and project.database.warehouse.has_indexes:
            yield from _indexed_columns(project, node, change)
        if node.kind == "test":
            yield from _test_thresholds(project, node)
        elif node.materialized == "incremental":
            yield from _predicates(project, node)
        if node.kind in ("model", "snapshot") and node.relation and project.database.warehouse.unstorable_types:
            yield from _unstorable_columns(project, node)
    for node in nodes:
        if node.materialized == "incremental":
            yield from _unknown_strategy(project, node)
    yield from _unusable_names(project, [node for node in nodes if node.id in change.edited])
    yield from _orphan_entries(project, change)


def _is_implemented(project: Project, name: str) -> bool:
    # dbt has this one for every adapter, and fails on those that do not fill it in.
    if name == "materialized_view" and not project.database.warehouse.has_materialized_views:
        adapter = project.database.type
        own = re.compile(f"materialization_materialized_view_{adapter}|{adapter}__.*materialized_view")
        if not any(map(own.match, project.macro_names)):
            return False
    return project.has_materialization(name)


def _unknown_materialization(project: Project, node: Node) -> Finding:
    defined = (
        name.removeprefix("materialization_") for name in project.macro_names if name.startswith("materialization_")
    )
    name = node.materialized or ""
    fix = did_you_mean(name, {"ephemeral", *(name.rpartition("_")[0] for name in defined)})
    message = f"The {node.label} is materialized as `{name}`, which {project.database.type} does not have."
    return Finding("unknown_materialization", "error", message, fix, **project.locate(node, name))


def _unknown_strategy(project: Project, node: Node) -> Iterator[Finding]:
    strategy, traits = node.config.get("incremental_strategy"), project.database.traits
    valid, built_in = ["default", *traits.strategies], strategy in traits.dbt_strategies
    # An adapter that lists only dbt's default validates strategies in its own materialization.
    if not strategy or strategy in valid or valid == ["default", "append"]:
        return
    if built_in or f"get_incremental_{strategy.replace('+', '_')}_sql" not in project.macro_names:
        message = (
            f"The {node.label} uses the incremental strategy `{strategy}`, which {project.database.type} does not have."
        )
        fix = did_you_mean(strategy, valid) or f"Use one of: {', '.join(valid[1:])}."
        yield Finding("unknown_materialization", "error", message, fix, **project.locate(node, "incremental_strategy"))


def _configured_columns(project: Project, node: Node) -> Iterator[Finding]:
    for key in _COLUMN_KEYS[node.materialized or ""]:
        value: Any = node.config.get(key)
        if not value or (key, value) == ("check_cols", "all"):
            continue
        for expression in value if isinstance(value, list) else [value]:
            if problem := project.probe(node, str(expression)):
                message = f"The `{key}` of the {node.label} does not fit its columns: {problem.message}."
                in_yaml = key not in node.code and node.yaml_path != node.path
                where = project.locate(node, key, in_yaml=in_yaml)
                # Otherwise dbt reads it only for a microbatch child, which is bound by itself, or for --sample.
                unused = key == "event_time" and node.config.get("incremental_strategy") != "microbatch"
                yield Finding(
                    problem.code, "warning" if unused else "error", message, problem.fix, column=problem.name, **where
                )


def _valid_to_current(project: Project, node: Node) -> Iterator[Finding]:
    """dbt stores it in place of a null `updated_at`, and later compares the stored column with it."""
    config, key = node.config, "dbt_valid_to_current"
    valid_to = (config.get("snapshot_meta_column_names") or {}).get("dbt_valid_to") or "dbt_valid_to"
    moment = config.get("updated_at") or valid_to
    if project.probe(node, str(moment)):
        return  # That is a fault of `updated_at`.
    if problem := project.probe(node, f"coalesce(nullif({moment}, {moment}), {config[key]}) = {config[key]}"):
        message = f"The `{key}` of the {node.label} will not run: {problem.message.rstrip('.!')}."
        where = project.locate(node, key, in_yaml=key not in node.code and node.yaml_path != node.path)
        yield Finding(problem.code, "error", message, "Give it SQL such as cast('9999-12-31' as timestamp).", **where)


def _test_thresholds(project: Project, node: Node) -> Iterator[Finding]:
    changed = [key for key, usual in _USUAL_THRESHOLDS.items() if node.config.get(key, usual) != usual]
    sql = project.bind(node).sql if changed else None
    for key in changed if sql else ():
        expression = f"{node.config['fail_calc']} {'' if key == 'fail_calc' else node.config[key]}"
        select = f"select {expression} as dex_value from ({sql}\n) as dbt_internal_test"
        if problem := project.binder.probe_select(node, select):
            message = f"The `{key}` of the {node.label} will not run: {problem.message.rstrip('.!')}."
            yield Finding(problem.code, "error", message, problem.fix, column=problem.name, **project.locate(node, key))
            return


def _predicates(project: Project, node: Node) -> Iterator[Finding]:
    config, table = node.config, node.relation_name
    key = "predicates" if config.get("predicates") else "incremental_predicates"
    strategy = config.get("incremental_strategy") or "default"
    used = strategy in ("merge", "microbatch") or (
        strategy in ("default", "delete+insert") and config.get("unique_key")
    )
    if not (used and isinstance(config.get(key), list) and project.bind(node).columns):
        return
    stored = f"{table} as {config.get('target_alias') or 'DBT_INTERNAL_DEST'}"
    arriving = f"{table} as {config.get('source_alias') or 'DBT_INTERNAL_SOURCE'}"
    for predicate in config[key]:
        # Which of these names a predicate can see depends on the adapter and the strategy.
        froms = [f"{stored} cross join {arriving}", stored, table]
        froms = froms if "dbt_internal_" in str(predicate).lower() else froms[::-1]
        selects = (f"select 1 as dex_value from {tables} where {predicate}" for tables in froms)
        problems = [project.binder.probe_select(node, select) for select in selects]
        # BigQuery's `_partitiontime` and `_dbt_max_partition` exist only during the merge.
        if all(problems) and (problem := problems[0]) and not (problem.name or "").startswith("_"):
            message = (
                f"The `{key}` of the {node.label} will fail on an incremental run: {problem.message.rstrip('.!')}."
            )
            where = project.locate(node, key, in_yaml=key not in node.code and node.yaml_path != node.path)
            yield Finding(problem.code, "error", message, problem.fix, column=problem.name, **where)


def _unstorable_columns(project: Project, node: Node) -> Iterator[Finding]:
    for column in project.bind(node).columns or ():
        if column.type.removesuffix("[]") in project.database.warehouse.unstorable_types:
            warehouse = project.database.type.title()
            message = f"The {node.label} will not build: {warehouse} cannot store `{column.name}`, a {column.type}."
            fix = "Select its parts as columns, or cast it to a named type or to text."
            yield Finding("bind_failed", "error", message, fix, column=column.name, **project.locate(node, column.name))


def _indexed_columns(project: Project, node: Node, change: Change) -> Iterator[Finding]:
    if not project.bind(node).columns:
        return
    earlier = change.earlier(node)
    known = earlier.config.get("indexes") or [] if earlier else []
    expressions, unusual = [], False
    for index in (index for index in node.config["indexes"] if isinstance(index, dict)):
        keys = [str(key) for key in index.get("columns") or ()]
        names = [key for key in keys if re.fullmatch(r'\w+|"[^"]+"', key)]
        btree = str(index.get("type") or "btree").lower() == "btree"
        # A b-tree takes the types that can be sorted.
        expressions += [f"rank() over (order by {name})" if btree else name for name in names]
        unusual |= not (btree and keys and names == keys) and index not in known
    where = project.locate(node, "indexes")
    if expressions and (problem := project.probe(node, ", ".join(expressions))):
        message = f"The `indexes` of the {node.label} do not fit its columns: {problem.message}."
        yield Finding(problem.code, "error", message, problem.fix, column=problem.name, **where)
    elif unusual:
        reason = "it is no b-tree on plain columns, so only building it shows whether it works."
        finding = Finding.unchecked("binding", f"A new index of the {node.label}", reason, **where)
        finding.data["nodes"] = [node.id]
        yield finding


def _unusable_names(project: Project, edited: Sequence[Node]) -> Iterator[Finding]:
    built = [node for node in edited if node.kind in _SECTIONS.values() and node.relation]
    owners = [node for node in project.nodes.values() if node.kind in _SECTIONS.values()] if built else []
    shared = Counter(node.relation for node in owners)
    longest = project.database.traits.longest_name
    warehouse, profile = project.database.warehouse, project.database.profile
    closed = warehouse.one_database or warehouse.files(profile)
    databases = {str(profile.get("database")).lower(), *warehouse.database_aliases(profile)} if closed else set()
    for node in built:
        if shared[node.relation] > 1:
            other = next(each for each in owners if each.relation == node.relation and each is not node)
            message = f"The {node.label} and the {other.label} build names that differ only in letter case."
            yield Finding("name_taken", "error", message, "Give one of them another alias.", **project.locate(node))
        elif node.relation and databases and node.relation.database not in databases:
            message = (
                f"The {node.label} builds in the database `{node.place.database}`, which this target cannot reach."
            )
            yield Finding(
                "bind_failed", "error", message, "Correct its `database`.", **project.locate(node, "database")
            )
        elif longest and len(node.place.name) > longest:
            message = f"The name of the {node.label} is longer than the {longest} characters that the warehouse allows."
            yield Finding("bind_failed", "error", message, "Shorten it, or give it an alias.", **project.locate(node))


def _orphan_entries(project: Project, change: Change) -> Iterator[Finding]:
    """dbt only warns about an entry for a model that does not exist, and then silently skips its tests."""
    paths = {file.path for file in change.files if file.kind in ("schema_yml", "semantic_yml")}
    paths |= {node.yaml_path for node in change.removed if node.package == project.name and node.yaml_path != node.path}
    if not paths:
        return
    names = {node.bare_name for node in project.nodes.values() if node.has_columns} | {
        node.bare_name for node in project.disabled
    }
    for path in sorted(paths):
        document = yaml.compose(project.read(path), yaml.SafeLoader)
        for section, entries in document.value if isinstance(document, yaml.MappingNode) else ():
            for entry in entries.value if section.value in _SECTIONS and isinstance(entries, yaml.SequenceNode) else ():
                name = next((value for key, value in entry.value if key.value == "name"), None)
                if name and name.value not in names and "{{" not in name.value:
                    message = f"There is no {_SECTIONS[section.value]} `{name.value}`, so dbt skips this entry's tests."
                    fix = did_you_mean(name.value, names) or "Remove the entry."
                    yield Finding("orphan_entry", "warning", message, fix, path, name.start_mark.line + 1)
