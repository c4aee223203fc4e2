"""Keeps dbt off production, out of protected schemas and away from sources."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import yaml

from dbt_dex import Finding, Node, Policy, Relation, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Change, Invocation, Project, Statement

_DEPLOY = "Deploy with plain dbt: dbt-dex never builds on production, and no flag changes that."


class Boundaries:
    """The places in the warehouse that a project's dev builds must leave alone."""

    def __init__(self, project: Project) -> None:
        self.project, self.policy = project, project.policy
        database = project.database
        self.home = database.warehouse.destination(database.profile)
        self.aliases = project.gate.names.aliases
        self.production = [target for target in project.production_targets() if target.destination]

    def refuse_target(self) -> Finding | None:
        reason = self.policy.why_production(self.project.target)
        if not reason and self.home:
            twin = next((target for target in self.production if target.destination == self.home), None)
            reason = f"it builds in {self.home.namespace}, as the target `{twin.name}` does" if twin else None
        if not reason:
            return None
        message = f"The target `{self.project.target}` is production: {reason}."
        return Finding("production_target", "error", message, f"Choose a dev target with --target. {_DEPLOY}")

    def refuse_node(self, node: Node) -> Finding | None:
        if node.kind == "source" or not node.relation:
            return None
        finding = self.refuse_write(f"The {node.label} would be built as", node.relation, node)
        return finding and replace(finding, **self.project.locate(node))

    def refuse_write(self, subject: str, place: Relation, node: Node | None, destroys: bool = True) -> Finding | None:
        """`place` may be a whole schema or database; only a write that `destroys` it reaches the sources inside."""
        server, place = self._unaliased(place)
        sources = self._sources_named.get(place.name, []) if place.name else self.project.sources * destroys
        sources = [
            source for source in sources if source.relation and _overlap(place, self._unaliased(source.relation)[1])
        ]
        loading = bool(node and node.kind == "seed" and node.relation and place.name == node.relation.name)
        if self._protected(place):
            message = f"{subject} {place}, which `dex_protected_schemas` protects."
            return Finding("protected_schema", "error", message, f"Give dev builds a schema of their own. {_DEPLOY}")
        for target in self.production:
            if target.destination and target.destination.server == server:
                # Where every target's seeds load the same sources, that schema is shared on purpose.
                shared = (loading and sources) or (place.name is None and not destroys)
                owned = {target.destination.namespace} if shared else self._namespaces[target.name]
                if any(_inside(place, namespace) for namespace in owned):
                    message = f"{subject} {place}, where the production target `{target.name}` builds."
                    fix = "Make the schema depend on the target, in the node's config or in `generate_schema_name`."
                    return Finding("protected_schema", "error", message, fix)
        for source in [] if loading else sources:
            if not self.policy.may_write(source):
                message = f"{subject} {place}, which {'is' if place.name else 'holds'} the {source.label}."
                fix = f"If the project loads it on purpose, add `{source.name}` to the var `dex_writable_sources`."
                return Finding("source_write", "error", message, fix)
        return None

    def _protected(self, place: Relation) -> bool:
        if place.schema or place.name:
            return bool(place.schema) and self.policy.protects(place)
        schemas = (pattern.rpartition(".")[2] for pattern in self.policy.protected_schemas)
        return any(self.policy.protects(Relation(place.database, schema)) for schema in schemas)

    def _unaliased(self, place: Relation) -> tuple[str | None, Relation]:
        if alias := self.aliases.get(place.database or ""):
            return alias.server, replace(place, database=alias.namespace.database)
        return self.home.server if self.home else None, place

    @cached_property
    def _sources_named(self) -> dict[str | None, list[Node]]:
        named: dict[str | None, list[Node]] = {}
        for source in self.project.sources:
            named.setdefault(source.relation.name if source.relation else None, []).append(source)
        return named

    @cached_property
    def _namespaces(self) -> dict[str, set[Relation]]:
        return {target.name: self.project.namespaces_under(target) for target in self.production}


def _overlap(written: Relation, other: Relation) -> bool:
    pairs = zip((written.database, written.schema), (other.database, other.schema), strict=True)
    return all(ours is None or theirs is None or ours == theirs for ours, theirs in pairs)


def _inside(written: Relation, namespace: Relation) -> bool:
    """A table whose schema is unknown is not taken for production's: every scratch table would be."""
    return (written.schema is not None or written.name is None) and _overlap(written, namespace)


def _boundaries(invocation: Invocation) -> Boundaries:
    assert invocation.project
    cached: Boundaries | None = invocation.state.get("guard")
    if cached is None or cached.project is not invocation.project:
        cached = invocation.state["guard"] = Boundaries(invocation.project)
    return cached


@hookimpl
def dex_before_invoke(invocation: Invocation) -> list[Finding]:
    boundaries = _boundaries(invocation) if not invocation.read_only else None
    if boundaries and (refusal := boundaries.refuse_target()):
        return [refusal]
    if invocation.project and (invalid := list(_invalid_limits(invocation.project.policy))):
        return invalid
    if not boundaries:
        return []
    if count := boundaries.policy.too_many(invocation.selected):
        message = f"{count:,} nodes are selected, and `dex_max_nodes` is {boundaries.policy.limits['max_nodes']:,.0f}."
        return [Finding("too_many_nodes", "error", message, "Narrow --select.")]
    return list(filter(None, map(boundaries.refuse_node, invocation.selected)))


@hookimpl
def dex_before_statement(statement: Statement, invocation: Invocation) -> list[Finding]:
    node, project = statement.node, invocation.project
    where = project.locate(node) if node and project and (statement.writes or statement.opaque) else {}
    origin = f"the {node.label}" if node else f"`{invocation.command}`"
    for write in statement.writes:
        subject = f"A statement of {origin} (`{write.verb}`) would change"
        destroys = write.verb not in ("create", "grant", "revoke", "comment")
        if finding := _boundaries(invocation).refuse_write(subject, write.relation, node, destroys):
            return [replace(finding, **where)]
    if statement.opaque and not invocation.read_only:
        reason = "its effect cannot be read, so only the warehouse's grants limit it"
        return [Finding.unchecked("guard", f"What {origin} runs ({statement.opaque[0]})", reason, **where)]
    return []


@hookimpl
def dex_validate(project: Project, nodes: Sequence[Node], change: Change | None) -> Iterator[Finding]:
    if change is None:
        return
    boundaries = Boundaries(project)
    yield from _invalid_limits(project.own_policy)
    # Planning on production is allowed, and there every node is in production.
    if not boundaries.refuse_target():
        yield from filter(None, map(boundaries.refuse_node, nodes))
    for loosening, path in _loosenings(project, change):
        fix = "A person should agree to this, with --confirm."
        yield Finding("guard_loosened", "warning", f"This change loosens a guard: {loosening}.", fix, path)


def _invalid_limits(policy: Policy) -> Iterator[Finding]:
    for name in policy.invalid:
        yield Finding(
            "invalid_limit",
            "error",
            f"`{name}` must be a number above 0.",
            "For no cap, remove the var.",
            "dbt_project.yml",
        )


def _loosenings(project: Project, change: Change) -> Iterator[tuple[str, str]]:
    earlier = change.before.own_policy if change.before else Policy()
    yield from ((loosening, "dbt_project.yml") for loosening in project.own_policy.loosened_since(earlier))
    if change.before and "dbt_dex" in change.before.dbt_config.dependencies:
        if "dbt_dex" not in project.dbt_config.dependencies:
            yield "the dbt_dex package is removed", "packages.yml"
        elif "guard_connection" in change.before.read("dbt_project.yml") and "guard_connection" not in project.read(
            "dbt_project.yml"
        ):
            yield "the guard is taken out of `query-comment`", "dbt_project.yml"
    for file in change.files:
        if file.kind == "profiles_yml" and file.before:
            try:
                old, new = (
                    project.production_targets(yaml.safe_load(text or "{}")) for text in (file.before, file.after)
                )
            except yaml.YAMLError:
                continue  # The earlier file was unreadable, so it protected nothing.
            for target in old:
                if target.destination not in [kept.destination for kept in new]:
                    yield f"the production target `{target.name}` is removed, renamed or moved", file.path
