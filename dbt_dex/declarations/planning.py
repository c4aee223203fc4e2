"""`transform plan` with declarations: they become more edits of the same plan."""

from collections.abc import Mapping, Sequence
from typing import Any

from dbt_dex.base.edits import Edit, FileChange
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.files.inputs import read_text
from dbt_dex.plans.payload import parse_declarations, resolve
from dbt_dex.plans.planning import propose, refused


def plan_declarations(
    scope: Scope, intent: str, edits: Sequence[Edit], declarations: Sequence[Mapping[str, Any]]
) -> Report:
    declared = parse_declarations(declarations)
    files, refusals = resolve(scope.root(), edits)
    if refusals:
        return refused(refusals)

    from dbt_dex.declarations.splicing import spliced
    from dbt_dex.engine.parsing.parser import Parser

    with Parser.opened(scope, "transform plan") as parser:
        parsed = parser.parse({file.path: file.after for file in files})
        if not parsed.project:
            return refused(parsed.findings)
        texts, refusals = spliced(parsed.project, declared)
        if refusals:
            return refused(refusals)
        written = [
            FileChange(
                path, "macro_sql" if path.endswith(".sql") else "schema_yml", read_text(parser.session.root, path), text
            )
            for path, text in texts.items()
        ]
        files = [file for file in files if file.path not in texts] + [
            file for file in written if file.before != file.after
        ]
        return propose(parser, intent, files, confirm=scope.spend.confirm)
