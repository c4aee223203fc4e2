"""`semantic define`, `update` and `plan` for dbt's own layer, and `explore semantic`."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

from dbt_dex.base.edits import Edit, FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, did_you_mean, has_errors
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.project import Project
from dbt_dex.explore import exploring as explore
from dbt_dex.files.inputs import load_yaml_mapping
from dbt_dex.files.layout import Layout
from dbt_dex.plans.payload import resolve
from dbt_dex.plans.pipeline import judge
from dbt_dex.plans.planning import refused, store
from dbt_dex.plans.privacy import safe_diff
from dbt_dex.rows.reading import on_project
from dbt_dex.semantic.dbt_edits import Mode, SemanticEdits
from dbt_dex.semantic.layers import layers_of
from dbt_dex.semantic.time_spine import time_spine_files


def author(scope: Scope, mode: Mode, intent: str, edits: Sequence[Edit], *, parse: bool = True) -> Report:
    root = scope.root()
    edits = [replace(edit, kind="semantic_yml") if _is_yaml(edit.path) and not edit.kind else edit for edit in edits]
    files, refusals = resolve(root, edits)
    refusals += [fault for file in files if (fault := _yaml_fault(file))]
    if refusals:
        return refused(refusals)

    # A payload that changes no file still names what it is about.
    texts = {file.path: file.after for file in files} or {edit.path: edit.content for edit in edits}
    edited = SemanticEdits(root, texts)
    if not (edited.given or edited.removed):
        raise DexError("The edits hold no semantic model, metric or saved query.", "Use `dbt-dex transform plan`.")
    findings = list(edited.findings(mode))
    if has_errors(findings):
        return refused(findings)
    if not files:
        return Report({"plan_id": None}, warnings=["The files already have this content."])
    if edited.after.of("semantic model") and not edited.after.has_time_spine:
        spine = time_spine_files(Layout.at(root).folders["model"][0])
        message = "The project has no time spine, which dbt requires, so the plan adds one for the years 2000 to 2039."
        fix = "To use a calendar of your own instead, give its model a `time_spine:` entry in the same edits."
        files, findings = (
            [*files, *spine],
            [*findings, Finding("time_spine_added", "info", message, fix, spine[0].path)],
        )
    with Parser.opened(scope, f"semantic {mode}") as parser:
        report = _judged(parser, files, edited) if parse else _unparsed(parser, files, edited)
        report.findings += findings
        report.data |= edited.summary()
        report = store(parser, intent, files, report, confirm=scope.spend.confirm)
        report.cost, report.view = parser.gate.settle(), "semantic plan"
    return report


def _is_yaml(path: str) -> bool:
    return path.endswith((".yml", ".yaml")) and "/" in path.replace("\\", "/").removeprefix("./")


def _yaml_fault(file: FileChange) -> Finding | None:
    """Names cannot be read from broken YAML, and would all look removed."""
    try:
        if _is_yaml(file.path) and file.after:
            load_yaml_mapping(file.after, file.path)
    except DexError as error:
        return Finding("parse_failed", "error", str(error), None, file.path)
    return None


def _judged(parser: Parser, files: Sequence[FileChange], edited: SemanticEdits) -> Report:
    report = judge(parser, files)
    # dbt stops at the first fault, and says neither its line nor what would mend it.
    others = [finding for finding in report.findings if finding.code != "parse_failed"]
    if others != report.findings and (faults := [*edited.misshapen(), *edited.after.unresolved()]):
        report.findings = faults + others
    return report


def _unparsed(parser: Parser, files: Sequence[FileChange], edited: SemanticEdits) -> Report:
    plugins, config = parser.session.plugins, parser.session.config
    findings = plugins.findings("dex_validate_files", files=files, project=None, config=config)
    findings += [*edited.misshapen(), *edited.after.unresolved()]
    findings.append(Finding.unchecked("parse", "Whether it builds", "--no-parse skips dbt and the warehouse."))
    return Report({"unchecked": ["parse"]}, findings, [safe_diff(file, plugins, config) for file in files])


def listing(scope: Scope) -> Report:
    def work(project: Project) -> Report:
        report = Report({"layers": []})
        for layer in layers_of(project):
            kinds: dict[str, list[Any]] = {"datasets": [], "fields": [], "joins": [], "metrics": []}
            for each in layer.definitions:
                kinds[f"{each.id.partition(':')[0]}s"].append(asdict(each))
            report.data["layers"].append({"vendor": layer.vendor, "format": layer.format, **kinds})
            report.findings += [
                Finding.unchecked("semantic", f"This {layer.vendor} file", f"{reason.rstrip('.')}.", path=path)
                for path, reason in layer.unread.items()
            ]
        return report

    return on_project(scope, "explore semantic list", "semantic list", work)


def query(
    scope: Scope,
    metrics: Sequence[str],
    group_by: Sequence[str],
    where: Sequence[str],
    order_by: Sequence[str],
    limit: int,
) -> Report:
    if not 0 < limit <= explore.MOST_ROWS:
        raise DexError(
            f"--limit takes a number from 1 to {explore.MOST_ROWS:,}.", "Group by less, or filter, for more."
        )

    def work(project: Project) -> Report:
        from dbt_dex.engine.metricflow import MetricFlow, Unanswerable

        names, filters = _split(metrics), [sql for sql in where if sql.strip()]
        _require_metrics(project, names)
        try:
            sql = MetricFlow(project).sql(names, _split(group_by), filters, _split(order_by) or _split(group_by))
        except Unanswerable as error:
            raise DexError(f"`{', '.join(names)}` cannot be queried like this: {error}") from error
        report = explore.run_query(project, sql, limit)
        report.data |= {"sql": sql} if report.data else {}
        return report

    return on_project(scope, "explore semantic query", "query", work, reads="rows")


def _split(given: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(name.strip() for names in given for name in names.split(",") if name.strip()))


def _require_metrics(project: Project, names: Sequence[str]) -> None:
    known = [node.name for node in project.nodes.values() if node.kind == "metric"]
    for name in (name for name in names or [""] if name.lower() not in known):
        hint = did_you_mean(name, known) or "`dbt-dex explore semantic list` shows them; only dbt's can be queried."
        raise DexError(f"dbt's semantic layer has no metric `{name}`.", hint)
