"""Takes a column's rename past what is stored or promised: with new model versions, and with deploy steps."""

from collections.abc import Sequence

from dbt_dex.base.deploy import Step
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.engine.supply.moving import name_at
from dbt_dex.engine.supply.production import Production, State
from dbt_dex.lineage.tracing import column_names
from dbt_dex.plans.migrations import Migrations
from dbt_dex.plans.remembering_parser import RememberingParser
from dbt_dex.refactor.boundaries import Boundaries, has_contract, is_public, keeps_rows
from dbt_dex.refactor.column import renamable, rename_column
from dbt_dex.refactor.draft import Draft
from dbt_dex.refactor.other_vars import WithVars
from dbt_dex.refactor.proof import Intent
from dbt_dex.refactor.versions import NewVersion


class RenameThrough:
    """Each contract that stops the rename gets a new version, and the rename is drafted again on that project."""

    def __init__(self, parser: RememberingParser, draft: Draft, name: str, new: str) -> None:
        self._parser, self._first, self.draft = parser, draft.project, draft
        self._origin, self._old, self._new = renamable(draft, name, new)
        self._versions: list[NewVersion] = []
        self.intent = Intent(self._old, self._new)
        self.others: list[WithVars] = []

    def run(self) -> None:
        origin, stops = self._origin.id, [self._origin]
        while True:
            due = [node for node in stops if has_contract(node) and node.is_latest]
            if due and not self._add_versions(due):
                return
            origin = next((each.id for each in self._versions if each.node.id == origin), origin)
            nodes = self.draft.project.nodes
            boundaries = Boundaries(through=True, new_versions=[nodes[each.id] for each in self._versions])
            self.intent, self.others = rename_column(
                self._parser, self.draft, nodes[origin], self._old, self._new, boundaries
            )
            stopped = {finding.node for finding in self.draft.advice if finding.code == "rename_stopped"}
            stops = [node for key, node in nodes.items() if key in stopped and has_contract(node) and node.is_latest]
            if not stops:
                self._advise()
                return

    def steps(self, after: Project) -> list[Step]:
        """Each table by production's name, and each column in the letter case that the warehouse gives it."""
        project, steps = self._first, list[Step]()
        stored = [node for key, node in project.nodes.items() if key in self.intent.holders and keeps_rows(node)]
        if not stored:
            return []
        state = project.session.scope.production_state()
        home = Production(project, State(state) if state else None).homes(project)
        for node in sorted(stored, key=lambda node: node.id):
            place = None if project.policy.why_production(project.target) else home(node)
            old, new = _spelled(project, node, self._old), _spelled(after, after.nodes.get(node.id, node), self._new)
            table = name_at(project, node, place or node.place)
            steps += [step(table) for step in Migrations(project, node).renaming(old, new)]
        return steps

    def _add_versions(self, nodes: Sequence[Node]) -> bool:
        self.draft.start_over()
        added = [NewVersion(self.draft, node, self._old) for node in nodes]
        for version in added:
            version.add()
        given = {file.path: file.after for file in self.draft.changes()}
        if self.draft.refusals:
            return False
        self.draft = Draft(self._parser.loadable(given), given)
        for version in added:
            version.require_copy_in(self.draft.project)
        self._versions += added
        return True

    def _advise(self) -> None:
        draft, nodes = self.draft, self.draft.project.nodes
        for version in self._versions:
            was, now = version.node, nodes[version.id]
            message = (
                f"The contract of the {was.label} promises `{self._old}`, so `{self._new}` comes in the new latest "
                f"version, `{now.name}`. The version before it keeps the old name and its relation."
            )
            fix = "Move its readers outside the project over, and then give the old version a `deprecation_date`."
            draft.advice.append(Finding("version_added", "info", message, fix, now.yaml_path, node=now.id))
            if keeps_rows(now):
                message = f"The incremental {now.label} starts with a full build, without the old version's rows."
                draft.advise(now, message, "If its inputs no longer give them all, copy them over after that build.")
        for node in (nodes[key] for key in sorted(self.intent.holders)):
            if is_public(node) and not has_contract(node):
                message = f"The {node.label} is public, so other projects may read `{self._old}`, which it loses."
                fix = "Tell its readers first, or enforce a contract on it, which gets it a new version."
                path = draft.project.path_of(node)
                draft.advice.append(Finding("public_column_renamed", "warning", message, fix, path, node=node.id))


def _spelled(project: Project, node: Node, column: str) -> str:
    return next((name for name in column_names(project, node) or () if name.lower() == column.lower()), column)
