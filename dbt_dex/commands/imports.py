"""`transform import`: models from a dlt canonical data model, or from Metabase's transforms."""

from pathlib import Path

from dbt_dex.commands import project_command
from dbt_dex.commands.authoring import authored
from dbt_dex.report import Report
from dbt_dex.scope import Scope


@project_command
def cdm(scope: Scope, folder: str, *, mapping: str | None = None) -> Report:
    from dbt_dex.author import cdm_files, cdm_import

    model = cdm_files.read(Path(folder).expanduser(), Path(mapping).expanduser() if mapping else None)
    intent = f"import the canonical data model {model.name}"
    return authored(scope, "transform import cdm", intent, lambda bench: cdm_import.write(bench, model))


@project_command
def metabase(scope: Scope, file: str, *, tags: str | None = None, skip_unsupported: bool = False) -> Report:
    from dbt_dex.author import metabase, metabase_files

    export = metabase_files.read(Path(file).expanduser(), Path(tags).expanduser() if tags else None)
    intent = f"import {Path(file).name} from Metabase"
    return authored(
        scope, "transform import metabase", intent, lambda bench: metabase.write(bench, export, skip_unsupported)
    )
