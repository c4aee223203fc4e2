"""The commands that plan models from what another tool describes."""

from __future__ import annotations

from pathlib import Path

import click

from dbt_dex.base.report import Report
from dbt_dex.base.scope import Amount, Scope, StrPath
from dbt_dex.command import GROUPS, Offer, command

GROUPS["transform import"] = "Plan models from what another tool describes."


@command("transform import cdm", tool=Offer("plans", "folder mapping"))
@click.argument("folder", metavar="DIR")
@click.option("--mapping", metavar="FILE", help="Answers about sources and columns; DIR/mapping.yml by default.")
def cdm(scope: Scope, folder: StrPath, *, mapping: StrPath | None = None, budget: Amount = None) -> Report:
    """Plan a star schema from a dlt canonical data model: taxonomy.json and DBML files.

    Example: dbt-dex transform import cdm .schema/person_interactions
    """
    from dbt_dex.author.authoring import authored
    from dbt_dex.imports.cdm import files, writing

    model = files.read(Path(folder).expanduser(), Path(mapping).expanduser() if mapping else None)
    intent = f"import the canonical data model {model.name}"
    return authored(scope.spending(budget), "transform import cdm", intent, lambda bench: writing.write(bench, model))


@command("transform import metabase", tool=Offer("plans", "file tags skip_unsupported"))
@click.argument("file")
@click.option("--tags", metavar="FILE", help="Metabase's list of transform tags, to name the tag ids.")
@click.option("--skip-unsupported", is_flag=True, help="Import the rest when some transforms are refused.")
def metabase(
    scope: Scope, file: StrPath, *, tags: StrPath | None = None, skip_unsupported: bool = False, confirm: bool = False
) -> Report:
    """Plan table models from Metabase's native SQL transforms.

    FILE holds one transform or a list, as JSON or YAML. It may be a folder of such files.

    Example: dbt-dex transform import metabase transforms.json
    """
    from dbt_dex.author.authoring import authored
    from dbt_dex.imports import metabase, metabase_files

    export = metabase_files.read(Path(file).expanduser(), Path(tags).expanduser() if tags else None)
    scope, intent = scope.confirming(confirm), f"import {Path(file).name} from Metabase"
    return authored(
        scope, "transform import metabase", intent, lambda bench: metabase.write(bench, export, skip_unsupported)
    )
