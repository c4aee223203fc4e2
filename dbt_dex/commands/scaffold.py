"""`transform plan --scaffold`: staging models for raw tables, alone or on top of other edits."""

from collections.abc import Sequence

from dbt_dex.commands import project_command
from dbt_dex.edits import Edit
from dbt_dex.errors import DexError
from dbt_dex.report import Report
from dbt_dex.scope import Scope


@project_command
def scaffold(scope: Scope, intent: str, tables: Sequence[str], edits: Sequence[Edit] = ()) -> Report:
    raise DexError("--scaffold is not available yet.")
