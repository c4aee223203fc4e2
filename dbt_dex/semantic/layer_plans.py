"""`semantic ossie|slayer|cube define|update|plan`: plans that write another vendor's semantic layer."""

from collections.abc import Sequence

from dbt_dex.base.edits import Edit
from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.session import open_session
from dbt_dex.plans.payload import resolve
from dbt_dex.plans.planning import refused, store
from dbt_dex.plans.privacy import safe_diff
from dbt_dex.semantic.files import kind_of
from dbt_dex.semantic.layer_edits import LayerEdit, Mode


def author(scope: Scope, vendor: str, mode: Mode, intent: str, edits: Sequence[Edit]) -> Report:
    if not edits:
        raise DexError("The payload holds no edits.", "Give at least one in `edits`.")
    files, refusals = resolve(scope.root(), edits, kind_of(vendor))
    if refusals:
        return refused(refusals)
    if not files:
        return Report({"plan_id": None}, warnings=["The files already have this content."])
    with open_session(scope) as session:
        if vendor in session.config.disabled_plugins:
            raise DexError(f"The `{vendor}` plugin is disabled.", "Take it out of `disabled_plugins`.")
        parser = Parser(session, f"semantic {vendor} {mode}")
        parsed = parser.parse({})
        if not parsed.project:
            return refused(parsed.findings)
        edit = LayerEdit(parsed.project, vendor, files)
        if refusals := list(edit.misplaced()):
            return refused(refusals)
        findings = session.plugins.findings(
            "dex_validate_files", files=files, project=parsed.project, config=session.config
        )
        findings += edit.findings(mode)
        unchecked = sorted({finding.data["check"] for finding in findings if finding.code == "unchecked"})
        diffs = [safe_diff(file, session.plugins, session.config) for file in files]
        report = Report({"vendor": vendor, **edit.summary(), "unchecked": unchecked}, findings, diffs)
        report = store(parser, intent, files, report, confirm=scope.spend.confirm)
    report.view = "layer plan"
    return report
