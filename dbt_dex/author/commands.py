"""The commands that write new models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import IO

import click

from dbt_dex.base.edits import Edit
from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Amount, Scope
from dbt_dex.command import COVERED, Offer, command

IF_EXISTS = ("overwrite", "edit")


def _text(_: click.Context, __: click.Parameter, file: IO[bytes] | None) -> str | None:
    from dbt_dex.files.inputs import decode, read_stream

    return decode(read_stream(file, file.name), file.name) if file else None


@command(
    "transform new",
    tool=Offer("plans", "name layer sql bridge key if_exists description", {"sql": "The select."}),
    completes={"if_exists": IF_EXISTS},
)
@click.argument("name")
@click.option("--layer", metavar="LAYER", help="Such as silver or gold; staging or marts.")
@click.option(
    "--sql", type=click.File("rb"), callback=_text, metavar="FILE", help="The select, or - for standard input."
)
@click.option("--bridge", metavar="TABLE.COLUMN", help="Make a bridge from a JSON array; for objects, add [].FIELD.")
@click.option("--key", metavar="A,B", help="The primary key, or `none`.")
@click.option("--if-exists", metavar="HOW", help="overwrite, or edit to keep its place and its YAML entry.")
@click.option("--description", metavar="TEXT", help="For the model's YAML entry.")
@click.option("--build", is_flag=True, help="Also apply the plan, build the model and run its tests.")
def new(
    scope: Scope,
    name: str,
    *,
    layer: str | None = None,
    sql: str | None = None,
    bridge: str | None = None,
    key: str | None = None,
    if_exists: str | None = None,
    description: str | None = None,
    build: bool = False,
    budget: Amount = None,
) -> Report:
    """Plan a model in a layer, with its sources declared and its keys tested.

    Tables that the SQL names directly become ref() and source().

    Example: dbt-dex transform new silver_deals --layer silver --sql deals.sql --build
    """
    if (sql is None) == (bridge is None):
        raise DexError("A new model needs its SQL.", "Give either --sql FILE or --bridge TABLE.COLUMN.")
    if if_exists not in (None, *IF_EXISTS, "rename"):
        raise DexError(f"`{if_exists}` is no answer for --if-exists.", f"Choose {', '.join(IF_EXISTS)}, rename.")
    from dbt_dex.author.creating import plan_model
    from dbt_dex.author.new_model import Request

    return plan_model(
        scope.spending(budget), Request(name, layer, sql, bridge, key, if_exists, description), then_build=build
    )


@command("", tool=COVERED)
def scaffold(
    scope: Scope, *tables: str, intent: str = "stage raw tables", edits: Sequence[Edit] = (), budget: Amount = None
) -> Report:
    """`transform plan --scaffold`: staging models for raw tables, alone or on top of other edits."""
    from dbt_dex.author.authoring import plan_scaffold

    return plan_scaffold(scope.spending(budget), intent, tables, edits)
