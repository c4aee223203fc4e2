"""The nodes whose column names are stored or promised, and the edits that stop a rename at one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.tracing import Tracer, column_names, snapshot_columns
from dbt_dex.refactor.column_sql import Edits, IsRenamed, RunRename
from dbt_dex.refactor.draft import Draft
from dbt_dex.refactor.sql_edits import identifier
from dbt_dex.sql.traces import Field
from dbt_dex.yaml import splices as yaml_edits
from dbt_dex.yaml.document import Document
from dbt_dex.yaml.positions import entries_of


def keeps_rows(node: Node) -> bool:
    return node.kind == "snapshot" or (node.kind == "model" and node.materialized == "incremental")


def has_contract(node: Node) -> bool:
    return node.kind == "model" and node.config["contract"]["enforced"] and node.materialized != "ephemeral"


def is_public(node: Node) -> bool:
    return node.kind == "model" and str(node.manifest_entry.get("access")) == "public"


@dataclass(frozen=True)
class Boundaries:
    through: bool = False
    new_versions: Collection[Node] = ()
    """Those that this plan adds. They have promised nothing yet."""

    def is_new(self, node: Node) -> bool:
        return any(node.id == each.id for each in self.new_versions)

    def why(self, node: Node) -> str:
        """Why a node keeps the old name; empty if it need not."""
        if self.through:
            succeeded = any((node.package, node.bare_name) == (n.package, n.bare_name) for n in self.new_versions)
            return "is promised by this version" if (succeeded or has_contract(node)) and not self.is_new(node) else ""
        reasons = {
            "is stored in its history": node.kind == "snapshot",
            "is stored in its incremental table": node.kind == "model" and keeps_rows(node),
            "is promised by its enforced contract": has_contract(node),
            "is open to other projects, as the model is public": is_public(node),
        }
        return " and ".join(reason for reason, holds in reasons.items() if holds)

    def require_open(self, node: Node, old: str) -> None:
        if why := self.why(node):
            fix = "Rename it in the latest version." if self.through else f"Pass --through to {_going_on(node)}."
            raise DexError(f"The column `{old}` of the {node.label} {why}.", fix)

    def stopped(self, draft: Draft, node: Node, old: str, new: str) -> Finding:
        message = f"The rename stops at the {node.label}, where `{new}` is `{old}` again: the name {self.why(node)}."
        fix = "Even --through leaves it as it is." if self.through else f"Pass --through to {_going_on(node)}."
        return Finding("rename_stopped", "info", message, fix, draft.project.path_of(node), node=node.id, column=old)


def _going_on(node: Node) -> str:
    if has_contract(node):
        return "rename it in a new version of the model" if node.is_latest else "rename it in a new latest version"
    return "rename it there too" + (", and get the steps that migrate the table" if keeps_rows(node) else "")


def keeping_name(
    renames: Sequence[RunRename], outputs: Sequence[Field | None], is_renamed: IsRenamed
) -> list[Edits] | None:
    """For each run of a node, the edits that read the new name and give the old one."""

    def at_output(*, in_stars: bool) -> list[Edits | None]:
        found: list[Edits | None] = []
        for rename, output in zip(renames, outputs, strict=True):
            plain = rename.following(is_renamed)
            follows = output and output in plain.renamed
            found.append(rename.keeping(output, is_renamed, in_stars=in_stars) if output and follows else plain)
        return found

    def usable(found: list[Edits | None]) -> list[Edits] | None:
        kept = [edits for edits in found if edits and not edits.stuck]
        return kept if len(kept) == len(renames) else None

    # An alias where the column is named leaves the stars after it alone, but only one place serves every run.
    named = usable(at_output(in_stars=False)) or []
    if len({frozenset(at for at, form in edits.splices.items() if form == "alias") for edits in named}) == 1:
        return named
    return usable(at_output(in_stars=True)) or usable([rename.keeping_throughout(is_renamed) for rename in renames])


def renaming_select_list(tracer: Tracer, node: Node, column: str, renaming: str) -> str:
    """All that a node selects, with `renaming`, such as `a as b`, in the place of one column."""
    if tracer.warehouse.star_rename:
        return f"* rename ({renaming})"
    names = (name for name in column_names(tracer.project, node) or () if name.lower() not in snapshot_columns(node))
    return ", ".join(renaming if name.lower() == column.lower() else identifier(tracer, name) for name in names)


def served_by(project: Project, node: Node) -> Node:
    """The snapshot in YAML for which alone an ephemeral model selects; for any other node, itself."""
    readers = [child for child in project.children(node) if child.has_columns] if not node.relation else []
    return readers[0] if len(readers) == 1 and readers[0].path.endswith((".yml", ".yaml")) else node


def add_relay(draft: Draft, snapshot: Node, old: str, new: str) -> str:
    """A snapshot's `relation` can only select `*`, so an ephemeral model gives the old name back. Returns its id.

    A block of SQL in the place of `relation` would do too, but dbt's partial parse fails on that edit.
    """
    project, name = draft.project, f"{snapshot.name}_input"
    while any(node.has_columns and node.bare_name == name for node in (*project.nodes.values(), *project.disabled)):
        name += "_kept"
    path, parent = project.path_of(snapshot), project.parents(snapshot)[0]
    relation = entries_of(Document(draft.read(path)).root, snapshot)[0]["relation"]
    if "enabled" in parent.inline_config:
        message = f"A model that keeps `{old}` for the {snapshot.label} would not be disabled with `{parent.name}`."
        fix = "Set `enabled` for its folder instead, or pass --through."
        draft.refuse("not_editable", message, fix, path, relation.span[0], snapshot)
    # Beside its parent it gets the settings of the same folder.
    is_beside = parent.kind == "model" and parent.package == project.name
    file = PurePosixPath(PurePosixPath(parent.path).parent if is_beside else draft.layout.folders["model"][0], name)
    stored = identifier(draft.tracer, draft.column_of(snapshot, old) or old)
    columns = renaming_select_list(draft.tracer, parent, old, f"{new} as {stored}")
    group = f", group={group!r}" if (group := snapshot.config.get("group")) else ""
    draft.create(
        f"{file}.sql",
        f"{{{{ config(materialized='ephemeral'{group}) }}}}\n\n-- Keeps the names that the snapshot stores.\n"
        f"select {columns}\nfrom {{{{ {relation.value.strip()} }}}}\n",
    )
    draft.edit_yaml(path, relation.span[0], lambda: yaml_edits.set_value(relation, f"ref('{name}')"), "alias")
    listed = "" if draft.tracer.warehouse.star_rename else " It lists its columns, so it will not pick up new ones."
    draft.notes.append(f"`relation` cannot hold an alias, so `{snapshot.name}` reads the ephemeral `{name}`.{listed}")
    return f"model.{project.name}.{name}"


def advise_on_stored(draft: Draft, node: Node, old: str, new: str) -> None:
    """For a node that takes the new name, while its table has the old one."""
    alter = f"alter table {node.relation_name} rename column {identifier(draft.tracer, old)} to {new}"
    if node.kind == "snapshot":
        message = f"The {node.label} keeps its history under `{old}`."
        draft.advise(node, message, f"Before its next run, in each environment: {alter}")
    elif node.materialized == "incremental":
        message = f"The stored table of the incremental {node.label} still has `{old}`."
        draft.advise(node, message, f"Before its next run, build it with --full-refresh, or: {alter}")
    elif node.kind == "seed":
        message = f"The stored table of the {node.label} still has `{old}`."
        draft.advise(node, message, f"Load it once with: dbt-dex seed --full-refresh --select {node.name}")
