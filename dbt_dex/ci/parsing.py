"""Parses the branch and its base once each: the first fully, and the second from the first's saved parse."""

from dbt_dex.base.edits import FileChange
from dbt_dex.base.findings import Finding
from dbt_dex.ci.branch import Branch
from dbt_dex.engine.parsing.overlay import Overlay
from dbt_dex.engine.parsing.parser import Parsed
from dbt_dex.engine.session import Session
from dbt_dex.files.inputs import read_text
from dbt_dex.plans.remembering_parser import RememberingParser
from dbt_dex.plans.states import States, parse_states


class BranchParser(RememberingParser):
    """Asked again for a state, it gives the same project, with its nodes wherever they have been moved since."""

    def __init__(self, session: Session, branch: Branch) -> None:
        super().__init__(session, "ci")
        self._packages = branch.base_packages(session.new_folder()) if branch.changes_packages else {}
        self.files = list(branch.files)
        if branch.changed_packages and not any(file.kind == "packages_yml" for file in self.files):
            # The same list names other code, and only a file in the change makes the two states differ.
            listed = read_text(branch.root, "packages.yml")
            self.files.append(FileChange("packages.yml", "packages_yml", listed, listed))
        self._base = {file.path: file.before for file in self.files}

    def states(self) -> States:
        self.parse({})
        return parse_states(self, self._base, {}, set(self._base))

    @property
    def notes(self) -> list[Finding]:
        """If the base's packages could not be installed, it was parsed with the branch's, which hides their change."""
        return [finding for finding in self.parse(self._base).findings if finding.data.get("check") == "packages"]

    def parse(self, overlay: Overlay) -> Parsed:
        if overlay.get("dbt_project.yml", "") is None:
            return Parsed(None)  # The branch starts the project.
        of_base = bool(overlay) and self._base.keys() <= overlay.keys()
        parsed = super().parse({**overlay, **self._packages} if of_base else overlay)
        self.gate.invocation.project = parsed.project or self.gate.invocation.project
        return parsed
