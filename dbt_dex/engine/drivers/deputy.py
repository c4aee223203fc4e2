"""dbt 1 in place of the user's dbt 2. It runs nothing that it would take for something else."""

from collections.abc import Sequence

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.engine.drivers.folders import output_folder
from dbt_dex.engine.drivers.library import Library
from dbt_dex.engine.project import Project
from dbt_dex.engine.runner import Run
from dbt_dex.engine.throwaway import Only
from dbt_dex.engine.unbuildable import held_up
from dbt_dex.settings.dbt_args import with_flags


class Deputy(Library):
    def __init__(self, only: Only | None, parsed: Project, reason: str) -> None:
        """`parsed` knows what is set aside."""
        super().__init__(only)
        self._parsed, self._reason = parsed, reason

    def invoke(self, run: Run, args: list[str]) -> None:
        super().invoke(run, with_flags(args, self._flags_for_stand_ins(args)))

    def foresee(self, project: Project) -> list[Finding]:
        parsed, selected = self._parsed, {node.id for node in self._run.invocation.selected}
        if causes := [node for node in held_up(parsed, selected) if node.id in parsed.aside_nodes]:
            cause = f"dbt 1 would have to run this, since {self._reason}. But {parsed.why_aside(causes[0])}."
            raise DexError(cause, f"Leave out `{causes[0].name}` and what is compiled from it, with --exclude.")
        paths = sorted({parsed.read_by_aside[key] for key in selected & parsed.read_by_aside.keys()})
        subject = "What this file says of the selected nodes"
        return [Finding.unchecked("set_aside", subject, f"{parsed.set_aside[path]}.", path=path) for path in paths]

    def _flags_for_stand_ins(self, args: Sequence[str]) -> list[str]:
        """They lie in a copy of the project. What dbt writes still goes to the real one."""
        parsed, flags = self._parsed, list[str]()
        if parsed.loaded_from == parsed.folder:
            return flags
        for name in ("target", "log"):
            flags += [f"--{name}-path", str(output_folder(args, name, parsed.folder))]
        return [*flags, "--project-dir", str(parsed.loaded_from), "--no-partial-parse"]
