"""The driver for dbt 2. dbt 1 parses the project too, since the guards and the hooks work on that."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from math import inf

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError, QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.scope import dbt_setting
from dbt_dex.base.swapping import swapped
from dbt_dex.engine.dbt2.asking import Answer, Question
from dbt_dex.engine.dbt2.events import Events
from dbt_dex.engine.drivers.folders import last_results, output_folder
from dbt_dex.engine.drivers.program import NeedsTheGate, selection
from dbt_dex.engine.drivers.program.console import mask_in_files
from dbt_dex.engine.drivers.program.foresight import Foresight, is_our_statement
from dbt_dex.engine.drivers.program.manifest import Manifest
from dbt_dex.engine.drivers.program.process import Process
from dbt_dex.engine.drivers.program.watching import Watcher
from dbt_dex.engine.gate import Refused
from dbt_dex.engine.parsing.parser import Parser, cannot_load
from dbt_dex.engine.production_tests import is_production
from dbt_dex.engine.project import Project
from dbt_dex.engine.runner import Run
from dbt_dex.engine.session import release_files
from dbt_dex.engine.throwaway import Only, disconnect, reconnect
from dbt_dex.settings.dbt_args import RUNNING_NO_CODE, SCANNING, split_values, take_flags, take_values, with_flags
from dbt_dex.settings.dbt_program import LIBRARY, VARIABLE

WATCHED = "DBT_DEX_WATCHED"
"""Tells the package's macros that the wrapper keeps the books, and the seconds at which to cap a statement."""
_FLAGS = ("defer", "state", "defer_state", "empty", "sample", "event_time_start", "event_time_end", "store_failures")
_BUILDING_ELSEWHERE = ("--x-alt-target", "--node-targets", "--with-sample", "--sampled")


class Program:
    def __init__(self, only: Only | None = None) -> None:
        self._only = only
        self.project: Project | None = None

    def invoke(self, run: Run, args: list[str]) -> None:
        self._run, self._args = run, args
        try:
            if run.invocation.command in RUNNING_NO_CODE:
                self._run_unjudged()
            else:
                self._run_judged()
        except Refused:
            run.outcome.exit_code = 1
        except DexError as error:
            run.outcome.exit_code, run.outcome.error = 2, str(error)

    def before_statement(self) -> None:
        """Those of this process are our own."""

    def foresee(self, project: Project) -> list[Finding]:
        run, invocation = self._run, self._run.invocation
        if run.deferral and any(project.nodes[key].kind == "source" for key in run.deferral.places):
            raise NeedsTheGate("a source is read from production, and dbt 2 defers none")
        if project.database.warehouse.has_attached and run.deferral and run.deferral.places:
            raise NeedsTheGate("production's file is read, and dbt 2 would not attach it")
        inline = take_values(self._args, ["--inline"])[0].get("--inline")
        try:
            with swapped(project, "may_scan", False):
                return Foresight(invocation, project, self._manifest, self._selected).findings(inline)
        except QueryError as error:
            if not project.database.why_unreachable():
                raise NeedsTheGate("the catalog did not say what the run would reach") from None
            raise DexError(f"Nothing was run: {error}.", "Check the target with `dbt-dex doctor`.") from None

    def _run_unjudged(self) -> None:
        run = self._run
        events, flags = self._events()
        process = self._start(flags, {}, apart=False)
        code = process.follow(lambda text, _: run.redact(text, None), lambda: None)
        found = list(events.new("ListItemOutput", "LogMessage"))
        if run.invocation.command in ("list", "ls") and not code:
            run.outcome.data["listed"] = [event.get("content") for event in found if event.kind == "ListItemOutput"]
        errors = (run.redact(event.error, None) for event in found if event.error)
        self._conclude(code, next(errors, process.complaint))

    def _run_judged(self) -> None:
        run, session = self._run, self._run.session
        project = self.project = self._parsed_by_dbt_1()
        self._require_enforceable(project)
        # Named outright, the target is the same for both, however each would have chosen one.
        scope = replace(session.scope, profile=project.profile_name, target=project.target)
        named = [] if session.scope.profile else ["--profile", project.profile_name]
        named += [] if session.scope.target else ["--target", project.target]
        with swapped(session, "scope", scope):
            flags = [*named, *self._select(project)]
        self._manifest.adopt(self._selected)
        known = filter(None, map(self._manifest.known, self._selected))
        everything = "--inline" in {word.partition("=")[0] for word in self._args}
        run.admit(project, None if everything else [node.id for node in known])
        if run.deferral and run.deferral.places:
            self._manifest.write_state(state := session.new_folder(), run.deferral.places)
            if run.invocation.command == "retry":  # With a state, it looks for the last results there.
                (state / "run_results.json").write_text(json.dumps(last_results(self._args, session.root)))
            self._args = [word for word in self._args if word != "--no-defer"]
            flags += ["--defer", "--favor-state", "--state", str(state)]
        self._watch(project, flags)

    def _parsed_by_dbt_1(self) -> Project:
        run = self._run
        parser = Parser(run.session, run.invocation.command)
        parser.gate = run.gate
        parsed = parser.parse({})
        if not parsed.project:
            self._accepted(Question(run.session, ["parse"]).answer())
            fix = "Nothing can be guarded without that. Write it so that dbt 1 loads it too."
            raise cannot_load(replace(parsed.findings[0], fix=fix))
        given = {word.partition("=")[0] for word in split_values(self._args)[0]}
        parsed.project.command_flags = {
            name: f"--{name.replace('_', '-')}" in given
            or dbt_setting(name.upper()) not in (None, "false", "False", "0")
            for name in _FLAGS
        }
        return parsed.project

    def _require_enforceable(self, project: Project) -> None:
        command = self._run.invocation.command
        if command == "test" and is_production(project):
            raise NeedsTheGate("on production it must only read")
        if project.database.warehouse.unit == "bytes" and command in SCANNING:
            raise NeedsTheGate("dbt 2 takes no cap on bytes, so no budget would hold")
        if self._only and self._only.seeds_first:
            raise NeedsTheGate("a seed must load a source first, and dbt 2 would not wait for it")
        if flags := take_flags(self._args, _BUILDING_ELSEWHERE)[0]:
            raise DexError(f"With {flags[0]}, dbt 2 builds where its manifest does not say.", "Leave that flag out.")

    def _select(self, project: Project) -> list[str]:
        """Sets what is selected, and returns the flags that make it so."""
        session, command, args = self._run.session, self._run.invocation.command, self._args
        parsing = Question(session, ["parse", *take_flags(args, selection.PARSING)[0]])
        inline = "--inline" in {word.partition("=")[0] for word in args}
        listing = None if self._only or inline or command == "retry" else selection.listing(session, args)
        if not (written := self._accepted(parsing.answer()).manifest):
            raise NeedsTheGate("dbt 2 wrote no manifest")
        manifest = self._manifest = Manifest(written, project)
        self._selected: set[str] = set()
        if listing:
            answer = self._accepted(listing.answer())
            if not answer.heard:
                raise NeedsTheGate("this dbt 2 writes no events that dbt-dex can read")
            self._selected = selection.run_by(command, answer.listed, manifest)
        elif self._only:
            self._selected, flags = selection.exactly(session, args, self._only.ids, manifest)
            return flags
        elif command == "retry":
            self._selected = selection.left_to_retry(last_results(args, session.root), manifest)
        return []

    def _accepted(self, answer: Answer) -> Answer:
        cancelling.check()
        if not answer.ok:
            said = "\n".join(str(event.error) for event in answer.errors[:10]) or answer.printed.strip()[-2000:]
            raise DexError(f"dbt 2 cannot start: {self._run.redact(said, None)}")
        return answer

    def _watch(self, project: Project, flags: list[str]) -> None:
        run, meter = self._run, self._run.gate.spending.meter
        by_package = any(is_our_statement(macro) for macro in self._manifest.macros.values())
        variables = meter.cap_elsewhere(by_package=by_package)
        variables[WATCHED] = str(meter.seconds_for_one if meter.seconds_for_one < inf else 0)
        events, logging = self._events()
        watcher = Watcher(run, self._manifest, self._manifest.compiled_for(self._selected), events)
        if local := project.database.warehouse.local_files:
            disconnect(project)
            release_files()
        else:
            with suppress(Exception):  # An open transaction would hold its locks on what it has read.
                project.database.adapter.connections.release()
        try:
            process = self._start([*flags, *logging], variables, apart=True)
            code = process.follow(watcher.mask, lambda: watcher.look(process.stop))
        finally:
            error = watcher.close()
            logs, target = (output_folder(self._args, name, project.root) for name in ("log", "target"))
            files = [logs / "dbt.log", logs / "query_log.sql", target / "run_results.json"]
            mask_in_files(files, watcher.errors, watcher.failed_sql)
            if local:
                reconnect(project)
        self._conclude(code, error or process.complaint)

    def _events(self) -> tuple[Events, list[str]]:
        """Where dbt 2 will write them, and the flags for that. It takes only one such file."""
        theirs, args = take_values(self._args, ["--otel-file-name"])
        if theirs or dbt_setting("OTEL_FILE_NAME"):
            self._run.invocation.warnings.append(
                "dbt-dex reads dbt 2's events itself, so --otel-file-name has no effect."
            )
        self._args, file = args, self._run.session.new_folder() / "events.jsonl"
        return Events(file), ["--otel-file-name", str(file)]

    def _start(self, flags: Sequence[str], variables: dict[str, str], *, apart: bool) -> Process:
        program = self._run.session.dbt_2
        assert program
        cancelling.check()
        self._run.outcome.data["dbt"] = program.version
        return Process(program.path, with_flags(self._args, flags), variables, apart=apart)

    def _conclude(self, code: int, error: str | None) -> None:
        run = self._run
        run.outcome.exit_code = code if code in (0, 1) else 1 if run.gate.findings else 2
        failed = any(result.status in ("error", "fail") for result in run.invocation.results)
        if code and not (failed or run.gate.findings or run.cancellation.requested):
            run.outcome.exit_code = 2
            unknown = f"dbt 2 ended with code {code}; its output says why. With {VARIABLE}={LIBRARY}, dbt 1 runs it."
            run.outcome.error = " ".join((error or unknown).split())[:600]
