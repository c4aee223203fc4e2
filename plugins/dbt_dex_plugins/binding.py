"""Has the warehouse bind every changed node, with its hooks and grants, and all that could break with it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from dbt_dex import Column, Finding, Node, counted, did_you_mean, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Change, Project
    from dbt_dex.engine.binding.hooks import Obstacle
    from dbt_dex.engine.binding.results import Problem

_BOUND = ("model", "seed", "snapshot", "test", "analysis", "function")
_GRANTED = ("model", "seed", "snapshot")


@hookimpl
def dex_validate(project: Project, change: Change | None) -> Iterator[Finding]:
    if change is None:
        return
    unchecked: dict[tuple[str, str], list[Node]] = {}
    for node in _to_bind(project, change):
        if node.kind not in _BOUND:
            continue
        binding = project.bind(node)
        if binding.problem:
            yield _finding(project, change, node, binding.problem)
        elif binding.unchecked and (missing := _newly_missing_source(project, change, node)):
            yield missing
        elif binding.unchecked:
            check = "functions" if node.kind == "function" else "binding"
            unchecked.setdefault((check, binding.unchecked), []).append(node)
        elif node.kind == "function":
            yield from _irreplaceable(project, change, node)
        elif node.materialized == "incremental":
            yield from _microbatch(project, node)
        if node.kind == "test" and node.id in change.edited and not node.parents:
            message = f"The {node.label} names no ref() or source(), so it tests nothing in the project."
            yield Finding("test_reads_nothing", "warning", message, "Select from a model.", **project.locate(node))
    for (check, reason), nodes in unchecked.items():
        others = f", with {len(nodes) - 1} other nodes," if len(nodes) > 1 else ""
        finding = Finding.unchecked(
            check, f"The SQL of the {nodes[0].label}{others}", f"{reason}.", **project.locate(nodes[0])
        )
        finding.data["nodes"] = [node.id for node in nodes]
        yield finding
    for function in project.binder.steps.calls.taken_on_trust:
        if function not in change.changed:
            reason = "it is not built here, so the types of its arguments were not tried."
            yield Finding.unchecked("functions", f"A call of the {function.label}", reason, **project.locate(function))
    yield from _run_only_by_dbt(project, change)
    yield from _once_each(change, _hooks(project, change, {node.id for node in change.changed}))
    if project.database.warehouse.applies_grants:
        yield from _once_each(change, _grants(project, change, change.changed))


def _once_each(change: Change, findings: Iterable[Finding]) -> Iterator[Finding]:
    """One edited line of `dbt_project.yml` may break every model in a folder."""
    alike: dict[object, list[Finding]] = {}
    for at, finding in enumerate(findings):
        node = change.after.nodes[finding.node or ""]
        was = change.earlier(node)
        reset = was and any(was.config.get(key) != node.config.get(key) for key in ("pre-hook", "post-hook", "grants"))
        cause = (finding.path, finding.line, finding.message.replace(node.label, ""))
        alike.setdefault(cause if reset and finding.severity == "error" else at, []).append(finding)
    for first, *others in alike.values():
        if others:
            fix = f"{first.fix or ''} The same goes for {counted(len(others), 'other node')}.".lstrip()
            first = replace(first, fix=fix, data={"nodes": [each.node for each in (first, *others)]})
        yield first


def _to_bind(project: Project, change: Change) -> list[Node]:
    """A node can also break its readers with its columns unchanged: by its signature, or by its `event_time`."""
    nodes = {node.id: node for node in change.affected}
    for node in change.changed:
        earlier = change.earlier(node)
        if node.kind == "function":
            nodes |= {child.id: child for child in project.children(node)}
        elif node.has_columns and earlier and earlier.config.get("event_time") != node.config.get("event_time"):
            readers = project.children(node)
            nodes |= {each.id: each for each in readers if each.config.get("incremental_strategy") == "microbatch"}
    return list(nodes.values())


def _irreplaceable(project: Project, change: Change, function: Node) -> Iterator[Finding]:
    """dbt runs `create or replace`, which cannot change these of a function that takes the same types."""
    earlier = change.earlier(function)
    if not (change.before and earlier and earlier.relation == function.relation) or function.hooks:
        return
    old, new = (node.manifest_entry.get("arguments") or [] for node in (earlier, function))
    if [each["data_type"].lower() for each in old] != [each["data_type"].lower() for each in new]:
        return
    was, now = change.before.bind(earlier).columns, project.bind(function).columns
    pairs = list(zip(old, new, strict=True))
    differences = {
        "its return type": was and now and was[0].type.partition("(")[0] != now[0].type.partition("(")[0],
        "the name of an argument": any(a["name"].lower() != b["name"].lower() for a, b in pairs),
        "a default": any(a.get("default_value") is not None and b.get("default_value") is None for a, b in pairs),
    }
    if what := next((what for what, differs in differences.items() if differs), None):
        message = f"The {function.label} changes {what}, so its next build will fail wherever it exists already."
        fix, data = "Drop the stored function first, or give it a new name.", {"change": "retyped", "function": True}
        yield Finding("incremental_schema_change", "warning", message, fix, data=data, **project.locate(function))


def _run_only_by_dbt(project: Project, change: Change) -> Iterator[Finding]:
    paths = {file.path for file in change.files}
    macros = project.macros.values()
    edited = {
        key: macro for key, macro in project.macros.items() if macro.package == project.name and macro.path in paths
    }
    built_in = {
        macro.name for macro in macros if macro.package == "dbt" and re.search("materializations|relations", macro.path)
    }
    earlier = change.before.macros if change.before else {}
    for key, macro in edited.items():
        overrides = {macro.name, macro.name.partition("__")[2]} & built_in or macro.name.startswith("materialization_")
        if overrides and (key not in earlier or earlier[key].code != macro.code):
            reason = "dbt runs it only while it builds a relation. Build one model with it."
            yield Finding.unchecked("binding", f"The macro `{macro.name}`", reason, path=macro.path)


def _finding(project: Project, change: Change, node: Node, problem: Problem) -> Finding:
    message, fix = problem.message, problem.fix
    column = problem.name if problem.code.endswith("_column") else None
    if column and (loss := change.loss_of(column, project.parents(node))):
        filtered = column.lower() == str(loss.config.get("event_time")).lower() and "`event_time`" in message
        reads = "dbt filters each batch by" if filtered else "it reads"
        message = f"{reads} `{column}`, which this change removes from `{loss.name}`"
        kept = (column.name for column in project.columns(loss) or ())
        fix = " ".join(filter(None, [did_you_mean(column, kept), "Update it in the same change, or keep the column."]))
    if problem.code == "unknown_macro" and project.ships_macro(problem.name or ""):
        installed = "dbt_dex" in project.packages
        fix = f"Call it as `dbt_dex.{problem.name}`, or copy" if installed else "dbt-dex ships it. Copy"
        fix += f" it into the project: dbt-dex transform macro {problem.name}"
    where = replace(project.locate(node), line=problem.line) if problem.line else project.locate(node)
    # dbt sends neither of these to the warehouse, so the build itself would pass.
    never_run = node.materialized == "ephemeral" and not project.children(node)
    harmless = never_run or (node.kind == "analysis" and node.id not in change.edited)
    verb = "build" if node.has_columns or node.kind == "function" else "run"
    sentence = f"The {node.label} will not {verb}: {message.rstrip('.!')}."
    return Finding(problem.code, "warning" if harmless else "error", sentence, fix, column=column, **where)


def _newly_missing_source(project: Project, change: Change, node: Node) -> Finding | None:
    """A source that dev simply lacks is no fault of a change; one that the change starts to read is."""
    earlier = change.earlier(node)
    if project.database.why_unreachable() or not change.before:
        return None
    for source in project.parents(node):
        newly_read = not earlier or source.id not in earlier.parents or source.id in change.edited
        if source.kind == "source" and source.relation and newly_read and project.columns(source) is None:
            message = f"The {node.label} reads the {source.label}, but {source.relation} is not in the warehouse."
            fix = "Correct the source's schema and identifier, or load the table first."
            return Finding("source_missing", "error", message, fix, **project.locate(node, source.bare_name))
    return None


def _microbatch(project: Project, node: Node) -> Iterator[Finding]:
    if problem := project.binder.batches.config_problem(node):
        message = f"The {node.label} will fail on any batch after its first: {problem.message.rstrip('.!')}."
        yield Finding(
            problem.code, "error", message, problem.fix, **_setting(project, node, problem.name, "microbatch")
        )


def _hooks(project: Project, change: Change, changed: set[str]) -> Iterator[Finding]:
    unchecked: dict[tuple[str, str], list[Node]] = {}
    for node in (node for node in change.affected if node.kind == "operation" or node.hooks):
        if node.id in changed and (problem := project.hooks.refusal(node)):
            message = f"A hook of the {node.label} will not run: {problem.message.rstrip('.')}."
            yield Finding(problem.code, "error", message, problem.fix, **_setting(project, node, problem.name, "hook"))
            continue
        if node.has_columns and project.bind(node).problem:
            continue
        had = change.columns_before(node) if node.has_columns else None
        is_new = bool(change.before and not change.earlier(node) and node.has_columns)
        for each in project.hooks.obstacles(node, had, is_new=is_new):
            if problem := each.problem:
                owner = "" if node.kind == "operation" else f" of the {node.label}"
                hook = f"An `{each.hook.kind}` hook" if node.kind == "operation" else f"A {each.hook.kind}"
                message = f"{hook}{owner} will fail: {problem.message.rstrip('.!')}."
                column = problem.name if problem.code.endswith("_column") else None
                where = _setting(project, node, each.hook.code.strip().partition("\n")[0], problem.name, "hook")
                yield Finding(problem.code, "error", message, problem.fix, column=column, **where)
            elif _is_touched(project, change, node, each):
                unchecked.setdefault((each.hook.kind, each.unchecked or ""), []).append(node)
    for (kind, reason), nodes in unchecked.items():
        subject = f"An `{kind}` hook" if kind.startswith("on-run") else f"A {kind} of {_some_nodes(nodes)}"
        yield _unchecked("hooks", subject, reason, nodes, _setting(project, nodes[0], kind, kind.replace("-", "_")))


def _is_touched(project: Project, change: Change, node: Node, obstacle: Obstacle) -> bool:
    """Whether the change adds or edits a hook, or takes a column that it names. Any other has been run before."""
    earlier = change.earlier(node)
    if not change.before:
        return node.id in change.edited
    # An on-run hook's id is its position in a list.
    peers = [each for each in change.before.nodes.values() if each.kind == node.kind == "operation"]
    known = (change.before.hooks.fingerprints(each).values() for each in peers or filter(None, [earlier]))
    if not any(project.hooks.fingerprints(node)[obstacle.hook] in prints for prints in known):
        return True
    if earlier and earlier.materialized != node.materialized:
        return True
    words = set(re.findall(r"\w+", (obstacle.sql or obstacle.hook.code).lower()))
    relations = (each for each in (node, *project.parents(node)) if each.has_columns and each in change.affected)
    differences = (Column.changes(change.columns_before(each) or (), project.columns(each) or ()) for each in relations)
    return any(column.name.lower() in words for found in differences for column in (*found.removed, *found.retyped))


def _grants(project: Project, change: Change, nodes: Sequence[Node]) -> Iterator[Finding]:
    unchecked: dict[str, list[Node]] = {}
    built = [node for node in nodes if node.kind in _GRANTED and node.relation and node.config.get("grants")]
    known = (
        {pair for node in change.before.nodes.values() for pair in _granted(node)} if built and change.before else ()
    )
    for node in built:
        for privilege, grantee in _granted(node):
            found = project.grants.check(privilege, grantee)
            if found and (problem := found.problem):
                message = f"The `grants` of the {node.label} will fail: {problem.message}."
                where = _setting(project, node, problem.name, "grants")
                yield Finding(problem.code, "error", message, problem.fix, **where)
                break
            if found and (privilege, grantee) not in known:
                unchecked.setdefault(found.unchecked or "", []).append(node)
    for reason, each in unchecked.items():
        yield _unchecked(
            "grants", f"A new grant on {_some_nodes(each)}", reason, each, _setting(project, each[0], "grants")
        )


def _granted(node: Node) -> list[tuple[str, str]]:
    grants = (node.config.get("grants") if node.kind in _GRANTED else None) or {}
    listed = {str(key).lstrip("+"): given if isinstance(given, list) else [given] for key, given in grants.items()}
    return [(privilege, str(grantee)) for privilege, grantees in listed.items() for grantee in grantees if grantee]


def _some_nodes(nodes: Sequence[Node]) -> str:
    others = len(set(nodes)) - 1
    return f"the {nodes[0].label}" + (f", and of {counted(others, 'other node')}," if others else "")


def _unchecked(check: str, subject: str, reason: str, nodes: Sequence[Node], where: Mapping[str, Any]) -> Finding:
    finding = Finding.unchecked(check, subject, f"{reason}.", **where)
    finding.data["nodes"] = sorted({node.id for node in nodes})
    return finding


def _setting(project: Project, node: Node, *texts: str | None) -> Mapping[str, Any]:
    """Where the first of these texts stands, among the files that can configure a node."""
    own = [] if node.kind == "seed" else [node.path.removeprefix("./")]
    paths = [*own, node.yaml_path] if node.package == project.name else []
    for text in filter(None, texts):
        for path in (path for path in [*paths, "dbt_project.yml"] if not path.endswith(".csv")):
            content = project.read(path)
            if (at := content.find(text)) >= 0:
                return {"path": path, "line": content.count("\n", 0, at) + 1, "node": node.id}
    return project.locate(node)
