"""Parses the files on disk and their base once each, the base with the packages that it had."""

from collections.abc import Sequence

from dbt_dex.base.edits import FileChange
from dbt_dex.engine.parsing.overlay import Overlay
from dbt_dex.engine.parsing.parser import Parsed
from dbt_dex.engine.session import Session
from dbt_dex.files.base_packages import BasePackages
from dbt_dex.files.inputs import read_text
from dbt_dex.plans.remembering_parser import RememberingParser
from dbt_dex.plans.states import States, parse_states


class BranchParser(RememberingParser):
    """Asked again for a state, it gives the same project, with its nodes wherever they have been moved since."""

    def __init__(self, session: Session, command: str, files: Sequence[FileChange], packages: BasePackages) -> None:
        super().__init__(session, command)
        self.files, relisted = list(files), any(file.kind == "packages_yml" for file in files)
        self._packages = packages.overlay(session.new_folder()) if relisted or packages.edited else {}
        if packages.edited and not relisted:
            # The same list names other code, and only a file in the change makes the two states differ.
            listed = read_text(session.root, "packages.yml")
            self.files.append(FileChange("packages.yml", "packages_yml", listed, listed))
        self.base = {file.path: file.before for file in self.files}
        """The overlay that gives the base."""

    def states(self) -> States:
        return parse_states(self, self.base, {}, set(self.base))

    def parse(self, overlay: Overlay) -> Parsed:
        if overlay.get("dbt_project.yml", "") is None:
            return Parsed(None)  # The branch starts the project.
        of_base = bool(overlay) and self.base.keys() <= overlay.keys()
        parsed = super().parse({**overlay, **self._packages} if of_base else overlay)
        self.gate.invocation.project = parsed.project or self.gate.invocation.project
        return parsed
