"""Finds changes that weaken a guard without editing its settings, such as removing a source or a PII flag."""

from collections.abc import Iterator, Sequence

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node, Relation
from dbt_dex.engine.binding.personal import said_to_be_personal
from dbt_dex.engine.project import Project
from dbt_dex.plans.change import Change
from dbt_dex.plans.person_only_edits import for_a_person
from dbt_dex.privacy import is_personal
from dbt_dex.rows.column_origins import Origins

Place = Relation | str
"""A relation; or else the file that a source reads, or the id of an ephemeral model."""


def declared_flags(project: Project) -> set[tuple[Place, str]]:
    """The columns that only their `meta` marks as personal."""
    return {
        (_place(node), name)
        for node in project.nodes.values()
        for name in said_to_be_personal(node)
        if not is_personal(name)
    }


def for_a_persons_consent(change: Change) -> Iterator[Finding]:
    """Warnings for a person who applies an agent's plan: what an agent may not do needs `--confirm`."""
    if change.before:
        for finding in (*of_flags(change.before, change.after, change.changed), *of_writes(change)):
            refused = finding.message.removeprefix("An agent may not ").rstrip(".")
            yield _loosened(f"it would {refused}") if finding.code == "needs_person" else finding


def of_flags(before: Project, after: Project, changed: Sequence[Node]) -> Iterator[Finding]:
    """Findings for personal-data flags that a change clears. A flag belongs to the table, not to a node."""
    old, new = Origins(before), Origins(after)
    was, now = _by_place(before), _by_place(after)
    flagged = declared_flags(before)
    cleared = set[tuple[Node, str]]()
    for place, column in sorted(flagged, key=str):
        holders = [node for node in now.get(place, ()) if column in _columns(after, node)]
        cleared |= {(node, column) for node in holders if not new.is_personal(node, column)}
        if not holders:
            yield _loosened(f"`{place}.{column}` stays in the warehouse, and is no longer flagged as personal")
    for node in changed:
        if node.kind == "source":
            stored_as = node.relation.name if node.relation and node.id not in before.nodes else None
            cleared |= {
                (node, column)
                for column in _columns(after, node)
                if not new.is_personal(node, column)
                if any(old.is_personal(other, column) for other in was.get(_place(node), ()))
                or (stored_as and after.session.config.is_personal(column, stored_as))
            }
    for node in after.downstream(changed) if after.session.config.pii_overrides else ():
        earlier = before.nodes.get(node.id)
        for column in _columns(after, node) if node.kind in ("model", "snapshot") else ():
            if after.session.config.clears(node.bare_name, column):
                known = _personal_inputs(old, earlier, column) if earlier else set()
                cleared |= {(node, column)} if _personal_inputs(new, node, column) - known else set()
    for node, column in sorted(cleared, key=str):
        yield for_a_person(f"clear the personal-data flag of `{node.name}.{column}`", node.yaml_path)


def of_writes(change: Change) -> Iterator[Finding]:
    """Findings for sources and production schemas that a change takes out of the guard's protection."""
    before, after = change.before, change.after
    assert before
    kept = {source.relation for source in after.sources}
    for source in before.sources:
        if source.relation and source.relation not in kept:
            yield _loosened(f"{source.relation} is no longer a source, so builds could write to it")
    was = _by_place(before)
    for seed in (node for node in change.changed if node.kind == "seed"):
        if {node.kind for node in was.get(_place(seed), ())} == {"source"}:
            yield _loosened(f"the {seed.label} would replace the source table {seed.relation}")
    for target in before.production_targets():
        for schema in sorted(before.namespaces_under(target) - after.namespaces_under(target), key=str):
            yield _loosened(f"{schema} is no longer known as a schema of the production target `{target.name}`")


def _loosened(how: str) -> Finding:
    fix = "A person should agree to this, with --confirm."
    return Finding("guard_loosened", "warning", f"This change loosens a guard: {how}.", fix)


def _place(node: Node) -> Place:
    return node.relation or node.relation_name or node.id


def _by_place(project: Project) -> dict[Place, list[Node]]:
    found: dict[Place, list[Node]] = {}
    for node in project.nodes.values():
        if node.has_columns:
            found.setdefault(_place(node), []).append(node)
    return found


def _columns(project: Project, node: Node) -> list[str]:
    bound = project.columns(node)
    return [name.lower() for name in ([column.name for column in bound] if bound else node.declared_columns)]


def _personal_inputs(origins: Origins, node: Node, column: str) -> set[str]:
    """What `pii_overrides` vouches for when it clears this column."""
    if column not in _columns(origins.project, node):
        return set()
    traced = origins.field(node, column)
    inputs = origins.made_from(node, column)
    found = {
        f"{parent.id}.{name}" for parent, name, how in inputs if how != "counted" and origins.is_personal(parent, name)
    }
    return found if traced and not traced.unknown else found | {node.code}
