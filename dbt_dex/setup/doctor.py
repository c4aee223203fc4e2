"""Runs `doctor`: checks the installation and the project, and lists what the guards protect."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, counted, some
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.files.journal import recover

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project
    from dbt_dex.setup.deep import Deep


class _Checks:
    def __init__(self) -> None:
        self.report = Report({"checks": []}, view="doctor")

    def add(self, check: str, detail: str, findings: list[Finding] | None = None) -> None:
        severities = {finding.severity for finding in findings or ()}
        status = "failed" if "error" in severities else "warning" if "warning" in severities else "ok"
        self.report.data["checks"].append({"check": check, "status": status, "detail": detail})
        self.report.findings += findings or []

    def fail(self, check: str, message: str, fix: str | None = None) -> None:
        self.add(check, "see below", [Finding("setup_problem", "error", message, fix, data={"check": check})])


def doctor(scope: Scope, progress: Callable[[str], None], *, deep: bool) -> Report:
    with TemporaryDirectory(prefix="dbt-dex-trial-", ignore_cleanup_errors=True) if deep else nullcontext() as folder:
        report, trial = _examine(scope, Path(folder).resolve() if folder else None)
        if trial:
            with cancelling.current().catching():
                trial.run(report, progress)
        elif deep:
            report.warnings.append("Nothing was tried in the warehouse. Mend what failed first.")
        return report


def _examine(scope: Scope, folder: Path | None) -> tuple[Report, Deep | None]:
    checks, stage = _Checks(), "dbt"
    try:
        from dbt_dex.engine import dbt_version
        from dbt_dex.engine.parsing import packages
        from dbt_dex.engine.parsing.parser import Parser
        from dbt_dex.engine.session import open_session

        checks.add("dbt", f"dbt-core {dbt_version()}")
        stage = "project"
        checks.report.warnings += recover(scope.root())
        with open_session(scope) as session:
            stage = "dbt"
            if program := session.dbt_2:
                checks.report.data["checks"][0]["detail"] += " checks changes, and runs what cannot be foreseen"
                checks.add("dbt 2", f"{program.version} runs dbt's commands: {program.path}, from {program.named_by}")
            checks.add("project", str(session.root))
            checks.add("plugins", f"{sum(plugin.enabled for plugin in session.plugins.listing)} loaded")
            stage = "packages" if packages.missing(session.root) else "profile"
            parsed = Parser(session, "doctor").parse({})
            if not parsed.project:
                checks.add("parse", "dbt cannot load the project", parsed.findings)
                return checks.report, None
            _check_project(checks, parsed.project, [f for f in parsed.findings if f.data.get("dbt") == 2])
            if folder and checks.report.ok:
                from dbt_dex.setup.deep import Deep

                return checks.report, Deep(parsed.project, folder)
    except DexError as error:
        checks.fail(stage, str(error))
    return checks.report, None


def _check_project(checks: _Checks, project: Project, refused_by_dbt_2: list[Finding]) -> None:
    from dbt_dex.engine.project import Invocation

    session, database = project.session, project.database
    checks.add("profile", f"target `{project.target}` ({database.type}), from {session.profiles_dir / 'profiles.yml'}")
    loaded = counted(sum(node.kind == "model" for node in project.nodes.values()), "model")
    aside = [
        Finding.unchecked("set_aside", "A change here", f"{reason}.", path=path)
        for path, reason in sorted(project.set_aside.items())
    ]
    loaded += f"; only dbt 2 understands {counted(len(aside), 'file')}" if aside else ""
    checks.add("parse", "dbt 2 cannot load the project" if refused_by_dbt_2 else loaded, refused_by_dbt_2 or aside)
    if reason := database.why_unreachable():
        checks.fail("connection", f"{reason[0].upper()}{reason[1:]}.", "Check the target in profiles.yml.")
    else:
        checks.add("connection", "the warehouse answers")

    # The guards are asked about a build of everything, which is never started.
    rehearsal = Invocation("build", [], False, session.config, session.root, project, list(project.nodes.values()))
    findings = session.plugins.findings("dex_before_invoke", invocation=rehearsal)
    findings = [finding for finding in findings if finding.code != "too_many_nodes"]
    if not findings and not reason:
        findings = session.plugins.findings("dex_preflight", invocation=rehearsal)
    refused = any(finding.severity == "error" for finding in findings)
    production = project.production_targets()
    for target in production:
        if target.unknown:
            reason = f"{target.unknown}. Only its name is refused; add its schemas to `dex_protected_schemas`."
            findings.append(Finding.unchecked("guard", f"Where the production target `{target.name}` builds", reason))
    schemas = {target.name: sorted(map(str, project.namespaces_under(target))) for target in production}
    protected = [f"{name} ({some(places, 6)})" for name, places in schemas.items() if places]
    protected += project.policy.protected_schemas
    protected += [counted(len(project.sources), "source table")] if project.sources else []
    verdict = f"a build on `{project.target}` would {'be refused' if refused else 'run'}"
    checks.add("guards", f"{verdict}; protected: {', '.join(protected) or 'nothing'}", findings)

    installed = "dbt_dex" in project.packages
    checks.add(
        "package",
        "guards plain dbt too" if installed else "not installed, so plain dbt is not guarded; see `dbt-dex setup`",
    )
