"""Runs `ci`: reviews a branch against its base, by building what it affects in schemas that are then dropped."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope, StrPath
from dbt_dex.ci.branch import Branch
from dbt_dex.ci.verdict import LEVELS, conclude
from dbt_dex.files import git
from dbt_dex.plans.person_only_edits import other_rules

# For these, GitHub checks out the base unless it is told otherwise.
_EVENTS_ON_THE_BASE = ("pull_request_target", "workflow_run", "issue_comment")


def ci(
    scope: Scope, base: str, state: StrPath | None, fail_on: str, *, confirm: bool, progress: Callable[[str], None]
) -> Report:
    if fail_on not in LEVELS:
        raise DexError(f"--fail-on takes one of: {', '.join(LEVELS)}.", did_you_mean(fail_on, LEVELS) or "")
    branch, notes = Branch.at(scope.root(), base), list[Finding]()
    _refuse_own_base(branch)
    if refusals := other_rules(branch.root, scope.profiles(), lambda path: branch.text(branch.tip, path)):
        return Report(findings=refusals)

    from dbt_dex.ci.review import Review
    from dbt_dex.ci.rules import config_changes, session_under_base
    from dbt_dex.engine.supply.production import State
    from dbt_dex.runs.recording import recording

    folder = Path(state).expanduser().absolute() if state else scope.production_state()
    production = State(folder) if folder else None
    # Nobody is there to ask: a committed ceiling is the confirmation, also for comparing and verifying rows.
    # So is a budget, which unlike --confirm agrees to nothing else.
    scope = scope.spending(scope.spend.budget)
    scope = replace(scope, spend=replace(scope.spend, ask=None), measure=scope.measure is not False)
    with (
        session_under_base(scope, branch, notes) as session,
        recording(session.root, ["ci", "--base", base], session.config.keep_runs, trigger="ci") as record,
    ):
        review = Review(session, branch, production, progress, record.follow)
        try:
            with cancelling.current().catching():
                if branch.files or branch.packages.edited:
                    review.run()
        except DexError as error:
            review.report.errors.append(str(error))
        report = review.report
        report.findings += [*config_changes(branch, session), *notes, *branch.unseen()]
        models = [model.described() for model in review.models]
        defaults: dict[str, Any] = {
            "models": models,
            "nodes": [],
            "schemas": [],
            "deferred": [],
            "reused": [],
            "production": None,
            "rehearsed": {},
            "deploy": [],
        }
        report.view, codes = "ci", {finding.code for finding in report.findings}
        report.data = {"base": branch.fork, "base_ref": base, "fail_on": fail_on} | defaults | report.data
        report.data["unchecked"] = sorted({f.data["check"] for f in report.findings if "check" in f.data})
        _conclude_about_data(report, edited=bool(branch.files or branch.packages.edited))
        agreed = confirm or fail_on == "never"
        to_agree = "guard_loosened" in codes or any(finding.data.get("cured") for finding in report.findings)
        report.needs_confirmation = "cost_unconfirmed" in codes or (to_agree and not agreed)
        conclude(report, review.models, fail_on)
        return record.conclude(report)


def _refuse_own_base(branch: Branch) -> None:
    event = os.environ.get("GITHUB_EVENT_NAME")
    if event in _EVENTS_ON_THE_BASE and git.tip_of(branch.root, "HEAD") == branch.fork:
        cause = (
            f"Under `{event}` the checkout is `{branch.ref}` itself, so a review would pass whatever the branch does."
        )
        raise DexError(cause, "Run the workflow on `pull_request`.")


def _conclude_about_data(report: Report, *, edited: bool) -> None:
    from dbt_dex.plans import verdict

    unknown = {model["node"]: model["reasons"][0] for model in report.data["models"] if model["class"] == "unknown"}
    report.data |= {"unknown": report.data.get("unknown", {}) | unknown, "tests_not_run": 0}
    verdict.conclude(report, compared="compared" in report.data or not edited)
