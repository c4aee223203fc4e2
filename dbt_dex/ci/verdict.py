"""`--fail-on`: which outcomes fail a review. Each level includes the ones before it, but for `exposure`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.report import Report

if TYPE_CHECKING:
    from dbt_dex.ci.classification import ClassedModel

LEVELS = ("never", "error", "breaking", "exposure", "unknown", "data", "warning")
# After these there has been no review, or it has left something behind.
_ALWAYS = frozenset(
    "production_target plugin_failed dev_database_missing dev_target_unwritable config_mismatch invalid_limit"
    " too_many_nodes over_budget budget_spent not_compared schema_left".split()
)
_OF_FILES = ("files", "profile", "set_aside", "semantic_yaml", "dbt_2")


def conclude(report: Report, models: Sequence["ClassedModel"], level: str) -> None:
    if level == "never":
        report.findings = [
            replace(finding, severity="warning", data={**finding.data, "severity": "error"})
            if finding.severity == "error" and finding.code not in _ALWAYS
            else finding
            for finding in report.findings
        ]
    elif not has_errors(report.findings) and (causes := _causes(report, models, LEVELS[: LEVELS.index(level) + 1])):
        message = f"With --fail-on {level}, this fails for {', '.join(causes[:8])}{' and more' if causes[8:] else ''}."
        report.findings.append(Finding("fail_on", "error", message, data={"level": level}))
    report.findings.sort(key=lambda finding: ("error", "warning", "info").index(finding.severity))


def _causes(report: Report, models: Sequence["ClassedModel"], failing: tuple[str, ...]) -> list[str]:
    causes = [f"`{model.name}` ({model.kind})" for model in models if model.kind in failing]
    if failing[-1] == "exposure":
        causes += [f"the exposure `{exposure['name']}`" for exposure in report.data.get("exposures", ())]
    if "unknown" in failing:
        causes += [f"{f.path or 'the project'} (unknown)" for f in report.findings if f.data.get("check") in _OF_FILES]
        classed = {model.node for model in models}
        causes += [
            f"`{key.split('.', 2)[-1]}` (unknown)" for key in report.data.get("unknown", ()) if key not in classed
        ]
    if "warning" in failing:
        codes = {finding.code for finding in report.findings if finding.severity == "warning"}
        causes += [f"the warning `{code}`" for code in sorted(codes - {"already_broken", "cost_unconfirmed"})]
    return causes
