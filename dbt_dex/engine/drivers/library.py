"""Runs a command on the dbt 1 in this process, where each statement passes the gate before it is sent."""

from collections.abc import Iterable
from contextlib import chdir, nullcontext, suppress
from pathlib import Path
from traceback import walk_tb
from typing import Any

from dbt import selected_resources
from dbt.adapters.factory import FACTORY
from dbt.cli.exceptions import DbtUsageException
from dbt.cli.main import dbtRunner

from dbt_dex.base import needs
from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.nodes import Node, NodeResult
from dbt_dex.engine.dbt_errors import dbt_message, parse_error
from dbt_dex.engine.gate import Refused
from dbt_dex.engine.parsing.parser import SAVED_PARSE, cannot_load
from dbt_dex.engine.patches import declared
from dbt_dex.engine.patches.shortcuts import walking_once
from dbt_dex.engine.production_tests import read_only_on_production
from dbt_dex.engine.project import Project
from dbt_dex.engine.runner import Run
from dbt_dex.engine.throwaway import Only, selecting_only


class Library:
    def __init__(self, only: Only | None = None) -> None:
        self._selecting = selecting_only(only) if only else nullcontext()

    def invoke(self, run: Run, args: list[str]) -> None:
        self._run, outcome, session = run, run.outcome, run.session
        with chdir(Path.cwd()), walking_once(), read_only_on_production(session, run.invocation), self._selecting:
            result = dbtRunner(callbacks=[self._on_event]).invoke(args)
        if (database := run.gate.database) and (folder := getattr(database.adapter.config, "project_target_path", "")):
            needs.note(project=session.root, adapter=database.type, dbt_parse=Path(folder, SAVED_PARSE).absolute())
        error = result.exception
        if error and "dbt-dex refused" in str(error):
            # The package's guard can stop dbt while it parses. Ours then says the same thing as a finding.
            with suppress(Refused):
                self._admit(guards_only=True)
        outcome.exit_code = 0 if result.success else 2 if error else 1
        if isinstance(error, KeyboardInterrupt):
            run.cancellation.request()
        elif isinstance(error, Refused) or (error and has_errors(run.gate.findings + outcome.findings)):
            outcome.exit_code = 1
        elif error and _while_parsing(error):
            outcome.error = run.redact(str(cannot_load(parse_error(error, session.root, []))), None)
        elif error:
            usage = " Try `dbt-dex --help`." if isinstance(error, DbtUsageException) else ""
            outcome.error = run.redact(dbt_message(error), "" if run.started else None) + usage
        if isinstance(result.result, list):
            outcome.data["listed"] = result.result
        # Hooks and macros have no event of their own that carries a result.
        run.invocation.results = self._results(getattr(result.result, "results", None)) or run.invocation.results

    def before_statement(self) -> None:
        """So that no statement can come before the guards."""
        self._admit()

    def foresee(self, project: Project) -> list[Finding]:
        return []

    def _on_event(self, event: Any) -> None:
        run = self._run
        if not run.executing:
            return  # dbt keeps its callbacks, and what follows may be on another connection.
        for adapter in list(FACTORY.adapters.values()):
            run.gate.install(adapter)
        name = event.info.name
        # These are the points at which an exception ends the command cleanly, before any schema is made.
        if name in ("ConcurrencyLine", "NothingToDo"):
            self._admit(selected_resources.SELECTED_RESOURCES if name == "ConcurrencyLine" else ())
        elif name == "FoundStats" and self._which() == "run-operation":
            self._admit()
        elif name == "EndRunResult" and run.deferral:
            run.deferral.end()  # dbt writes its manifest next.
        elif name == "NodeFinished" and (project := run.invocation.project):
            node, result = project.nodes.get(event.data.node_info.unique_id), event.data.run_result
            if node:
                message = run.redact(result.message, node.code)
                run.invocation.results.append(NodeResult(node, result.status, message, None, result.execution_time))

    def _which(self) -> str:
        database = self._run.gate.database
        return str(database.adapter.config.args.which) if database else ""

    def _admit(self, selected: Iterable[str] | None = None, *, guards_only: bool = False) -> None:
        run = self._run
        database = run.gate.database
        manifest = database.adapter.get_macro_resolver() if database else None
        if database and hasattr(manifest, "nodes") and not run.started:
            project = Project(run.session, run.gate, database.adapter.config, manifest)
            run.admit(project, selected, guards_only=guards_only)

    def _results(self, results: Any) -> list[NodeResult]:
        converted = []
        for result in results if isinstance(results, list) else ():
            if resource := getattr(result, "node", None):
                sql = f"{getattr(resource, 'compiled_code', None) or ''} {getattr(resource, 'relation_name', '')}"
                message = self._run.redact(result.message or "", sql)
                failures = getattr(result, "failures", None)
                converted.append(
                    NodeResult(Node(resource), str(result.status), message, failures, result.execution_time)
                )
        return converted


def _while_parsing(error: BaseException) -> bool:
    return any(frame.f_code.co_name == "get_full_manifest" for frame, _ in walk_tb(error.__traceback__))


def run_without_project(args: list[str]) -> tuple[int, str | None]:
    """For `init` and help texts, which send nothing to a warehouse but a connection test."""
    with chdir(Path.cwd()), declared.PROGRAM_NAME.applied(lambda _: "dbt-dex"):  # For usage lines.
        result = dbtRunner().invoke(args)
    return int(not result.success), dbt_message(result.exception) if result.exception else None
