"""Runs `transform plan` and `review`, which check whether a change will build."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from dbt_dex.base.edits import Edit, FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.files.base_packages import BasePackages
from dbt_dex.files.git import changes_since
from dbt_dex.plans.payload import resolve
from dbt_dex.plans.privacy import is_private
from dbt_dex.plans.recheck import STAMP, stamp_around
from dbt_dex.plans.store import Plan, PlannedFile, PlanStore, Version

if TYPE_CHECKING:
    from dbt_dex.engine.parsing.parser import Parser
    from dbt_dex.plans.change import Change


def refused(findings: list[Finding]) -> Report:
    """For edits that did not get as far as being judged."""
    return Report({"plan_id": None, "verdict": "unknown"}, findings, view="plan")


def plan(scope: Scope, intent: str, edits: Sequence[Edit], *, confirm: bool = False) -> Report:
    if not edits:
        raise DexError("The payload holds no edits.", "Give at least one in `edits`.")
    files, refusals = resolve(scope.root(), edits)
    if refusals:
        return refused(refusals)

    from dbt_dex.engine.parsing.parser import Parser

    with Parser.opened(scope, "transform plan") as parser:
        return propose(parser, intent, files, confirm=confirm)


def propose(parser: Parser, intent: str, files: Sequence[FileChange], *, confirm: bool) -> Report:
    """Judge file changes and, unless they are refused, store them as a plan."""
    from dbt_dex.plans.pipeline import judge

    report = judge(parser, files) if files else Report(warnings=["The files already have this content."])
    return store(parser, intent, files, report, confirm=confirm)


def store(parser: Parser, intent: str, files: Sequence[FileChange], report: Report, *, confirm: bool) -> Report:
    from dbt_dex.plans.verdict import conclude

    session, plan_id = parser.session, None
    conclude(report, compared="compared" in report.data or not files)
    if not has_errors(report.findings):
        planned = [
            PlannedFile(
                file.path,
                file.kind,
                Version.of(file.before, is_private(file, file.before, session.plugins, session.config)),
                Version.of(file.after),
            )
            for file in files
        ]
        stored = Plan(intent, planned, report.findings, {**report.data, STAMP: stamp_around(session.scope, planned)})
        PlanStore(session.root).save(stored)
        plan_id, report.needs_confirmation = stored.id, stored.loosens_a_guard and not confirm
    _settle(parser, report)
    report.data, report.view = {"plan_id": plan_id, "intent": intent, **report.data}, "plan"
    return report


def review(scope: Scope, base: str | None = None, select: Sequence[str] = (), *, confirm: bool = False) -> Report:
    files, commit = changes_since(scope.root(), base)
    report, packages = Report({"verdict": "same"}), BasePackages(scope.root(), commit)
    if files or packages.edited:
        from dbt_dex.engine.selecting import selected
        from dbt_dex.engine.session import open_session
        from dbt_dex.plans.branch_parser import BranchParser
        from dbt_dex.plans.pipeline import judge

        def narrow(change: Change) -> None:
            change.only = selected(change.after, select) if select else None

        with open_session(scope) as session:
            parser = BranchParser(session, "review", files, packages)
            report = judge(parser, parser.files, written=True, once_valid=narrow)
            report.diffs = [diff for diff in report.diffs if diff.unified or any(f.path == diff.path for f in files)]
            _settle(parser, report)
    report.needs_confirmation |= not confirm and any(finding.code == "guard_loosened" for finding in report.findings)
    report.data, report.view = {"base": commit, **report.data}, "review"
    return report


def _settle(parser: Parser, report: Report) -> None:
    report.cost = parser.gate.settle()
    report.needs_confirmation |= any(finding.code == "cost_unconfirmed" for finding in report.findings)
