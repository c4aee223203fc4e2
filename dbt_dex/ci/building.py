"""Builds nodes into a review's throwaway schemas, on one budget, and drops the schemas whatever happens."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import gettempdir
from typing import Any

from filelock import FileLock

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, some
from dbt_dex.base.nodes import NodeResult, Relation
from dbt_dex.engine.cost.purse import Purse
from dbt_dex.engine.drivers.library import Library
from dbt_dex.engine.gate import Statement
from dbt_dex.engine.parsing.parser import for_either_dbt
from dbt_dex.engine.project import Invocation, Project
from dbt_dex.engine.runner import Run
from dbt_dex.engine.session import Session, release_files
from dbt_dex.engine.supply.production import Production
from dbt_dex.engine.throwaway import building_only, create_schema, drop_throwaways, pass_over
from dbt_dex.engine.unbuildable import buildable
from dbt_dex.plugin_host.manager import hookimpl

_OUTSIDE = "outside_review"


@dataclass
class Built:
    findings: list[Finding]
    results: list[NodeResult]
    data: dict[str, Any]
    warnings: list[str]
    stopped: bool
    """Whether it was refused, or ran out of budget."""

    @property
    def succeeded(self) -> set[str]:
        return {result.node.id for result in self.results if result.status == "success"}


class Builder:
    """Runs a review's builds. It is also registered as a plugin, for what must happen inside dbt's run."""

    def __init__(
        self, session: Session, production: Production, prefix: str, purse: Purse, follow: Callable[[Run | None], None]
    ) -> None:
        self._session, self._production, self._prefix = session, production, prefix
        self._purse, self._follow = purse, follow
        self._target_schema = prefix
        self._writer: Project | None = None
        """The project of the first run that was let start, whose connection may write."""
        self.schemas: list[str] = []
        self.left_behind: list[Finding] = []
        self.first: Callable[[Project], None] | None = None
        """Called with a build's connection, before any node runs."""
        session.plugins.add("ci", self)

    def build(self, project: Project, ids: Collection[str], target_schema: str, options: Sequence[str] = ()) -> Built:
        session, self._target_schema = self._session, target_schema
        args = ["build", "--no-defer", "--no-fail-fast", "--cache-selected-only", "--no-write-json", *options]
        invocation = Invocation("build", args, False, session.config, session.root)
        flags = [*session.scope.dbt_flags(), *session.location_flags(project.loaded_from)]
        flags += [*session.quiet_flags(), "--target-path", str(session.new_folder())]
        run = Run(session, invocation, Library())
        self._follow(run)
        ids, unbuilt = buildable(project, ids)
        with for_either_dbt(session), building_only(project, ids, target_schema):
            outcome = run.execute([*args, *flags])
        self._purse.add(outcome.cost)
        cancelling.check()
        if outcome.error:
            raise DexError(outcome.error)
        refused = {f.node for f in outcome.findings if f.code in ("protected_schema", "source_write", "protected_path")}
        findings = [*unbuilt, *(f for f in outcome.findings if f.code != _OUTSIDE)]
        findings += _left_out([f for f in outcome.findings if f.code == _OUTSIDE and f.node not in refused])
        return Built(findings, invocation.results, outcome.data, invocation.warnings, invocation.stopped)

    def clean_up(self) -> None:
        self._follow(None)
        if self._writer:
            self.schemas, self.left_behind = drop_throwaways(self._writer, self._prefix)

    @hookimpl
    def dex_validate(self, project: Project, change: object) -> None:
        if change is None:
            self._production.attach(project)

    @hookimpl
    def dex_start(self, invocation: Invocation) -> None:
        assert invocation.project
        self._writer = self._writer or invocation.project
        create_schema(invocation.project, self._target_schema)
        pass_over(invocation.project, _OUTSIDE)
        if self.first:
            self.first(invocation.project)

    @hookimpl
    def dex_before_statement(self, statement: Statement, invocation: Invocation) -> Iterator[Finding]:
        node, project = statement.node, invocation.project
        if not project:
            return
        where = project.locate(node) if node and statement.writes else {}
        for write in statement.writes:
            if not write.shown and write.relation.namespace in self._production.namespaces:
                origin = f"the {node.label}" if node else "`ci`"
                message = (
                    f"A statement of {origin} (`{write.verb}`) would change {write.relation}, where production builds."
                )
                fix = "Name the relation with `this` or `ref`, or the schema with `target.schema`."
                yield Finding("protected_schema", "error", message, fix, **where)
        if not invocation.read_only and (place := next(self._outside(statement, project), None)):
            yield Finding(_OUTSIDE, "error", place, **(project.locate(node) if node else {}))

    def _outside(self, statement: Statement, project: Project) -> Iterator[str]:
        """The writes that would outlive the review. An adapter's own housekeeping belongs to no node."""
        for write in statement.writes:
            place = write.relation
            ours = any((part or "").startswith(self._prefix) for part in (place.database, place.schema))
            scratch = "__dbt_" in (place.name or "")
            scratch |= write.shown or place.schema == "pg_temp"
            if (statement.node or write.verb == "drop") and not (ours or scratch or _is_writable(project, place)):
                yield str(place)
        yield from statement.files


def _is_writable(project: Project, place: Relation) -> bool:
    """By `dex_writable_sources`. A schema is, if it holds such a source."""
    sources = (source.relation for source in project.sources if source.relation and project.policy.may_write(source))
    return any(place in (source, source.namespace) for source in sources)


def _left_out(refusals: list[Finding]) -> Iterator[Finding]:
    """One finding for all, since a hook of the project runs on every model."""
    if refusals:
        first, places = refusals[0], sorted({finding.message for finding in refusals})
        reason = f"a review changes nothing outside its own schemas, so it left out what writes to {some(places, 5)}."
        yield Finding.unchecked("build", "A hook or a macro", reason, path=first.path, line=first.line, node=first.node)


@contextmanager
def turn_at_files(project: Project) -> Iterator[None]:
    """Wait for the lock on a file database, which allows only one writer at a time."""
    with ExitStack() as stack:
        if files := project.database.warehouse.files(project.database.profile):
            name = f"dbt-dex-ci-{sha256(bytes(files[0])).hexdigest()[:16]}.lock"
            stack.enter_context(FileLock(Path(gettempdir(), name), mode=0o666))
        stack.callback(release_files)
        yield


@contextmanager
def leaving_no_file(project: Project) -> Iterator[None]:
    """Remove a database file that the review created: it would be mistaken for the target's real one."""
    files = project.database.warehouse.files(project.database.profile)
    with ExitStack() as stack:
        if files and not files[0].exists():
            for file in files[:2]:  # The database and its log.
                stack.callback(file.unlink, missing_ok=True)
            stack.callback(release_files)
        yield
