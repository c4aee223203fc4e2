"""`transform plan --scaffold`: staging models for raw tables, alone or on top of other edits."""

from collections.abc import Sequence

from dbt_dex.commands import project_command
from dbt_dex.commands.authoring import authored
from dbt_dex.edits import Edit
from dbt_dex.plans.payload import resolve
from dbt_dex.report import Report
from dbt_dex.scope import Scope


@project_command
def scaffold(scope: Scope, intent: str, tables: Sequence[str], edits: Sequence[Edit] = ()) -> Report:
    from dbt_dex.author import staging

    files, refusals = resolve(scope.root(), edits)
    if refusals:
        return Report({"plan_id": None}, refusals, view="plan")
    return authored(
        scope, "transform plan --scaffold", intent, lambda bench: {"scaffolded": staging.scaffold(bench, tables, files)}
    )
