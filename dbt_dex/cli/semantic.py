"""Arguments and help texts of the semantic layer's commands."""

from collections.abc import Callable
from typing import IO, Any, Literal

import click

from dbt_dex.cli.data import explore
from dbt_dex.cli.options import Options
from dbt_dex.report import Report

Names = tuple[str, ...]


@click.group()
def semantic() -> None:
    """Plan changes to the semantic layer."""


def _authoring(function: Callable[..., Report]) -> click.Command:
    payload = "The JSON payload, as for `transform plan`, or - for standard input."
    for decorate in (
        click.pass_obj,
        click.option("--no-parse", is_flag=True, help="Check only the YAML's shape and names; skip dbt's parser."),
        click.option("--edits-file", type=click.File("rb"), metavar="FILE", required=True, help=payload),
        click.argument("intent"),
    ):
        function = decorate(function)
    return semantic.command()(function)


def _author(
    options: Options, mode: Literal["define", "update", "plan"], intent: str, edits_file: IO[bytes], no_parse: bool
) -> Report:
    from dbt_dex.commands import semantic
    from dbt_dex.plans.payload import MAX_PAYLOAD_BYTES, read_payload

    edits, declarations = read_payload(edits_file.read(MAX_PAYLOAD_BYTES + 1))
    if declarations:
        raise click.UsageError("Declarations go through `transform plan`.")
    return semantic.author(options.scope, mode, intent, edits, parse=not no_parse)


@_authoring
def define(options: Options, **given: Any) -> Report:
    """Plan new dbt semantic models and metrics. Names that exist may not change.

    A project without a time spine gets one in the same plan.

    Example: dbt-dex semantic define "add revenue" --edits-file edits.json
    """
    return _author(options, "define", **given)


@_authoring
def update(options: Options, **given: Any) -> Report:
    """Plan changes to dbt semantic models and metrics that exist, and show each value before and after.

    Example: dbt-dex semantic update "leave tax out of revenue" --edits-file edits.json
    """
    return _author(options, "update", **given)


@_authoring
def plan(options: Options, **given: Any) -> Report:
    """Plan new and changed dbt semantic models and metrics together.

    Example: dbt-dex semantic plan "split revenue by kind" --edits-file edits.json
    """
    return _author(options, "plan", **given)


@explore.group("semantic")
def explore_semantic() -> None:
    """List the semantic layer, and query its metrics."""


@explore_semantic.command("list")
@click.pass_obj
def listing(options: Options) -> Report:
    """List the datasets, fields, joins and metrics of every semantic layer in the project.

    Example: dbt-dex explore semantic list
    """
    from dbt_dex.commands import semantic

    return semantic.listing(options.scope)


@explore_semantic.command()
@click.argument("metrics", metavar="METRIC...", nargs=-1, required=True)
@click.option("--group-by", metavar="NAMES", multiple=True, help="Such as metric_time__month,customer__region.")
@click.option("--where", metavar="FILTER", multiple=True, help="Such as \"{{ Dimension('order__status') }} = 'paid'\".")
@click.option("--order-by", metavar="NAMES", multiple=True, help="Metrics or groups; -revenue sorts downwards.")
@click.option(
    "--limit", type=int, metavar="N", default=100, show_default=True, help="The most rows to return, up to 1,000."
)
@click.pass_obj
def query(options: Options, metrics: Names, group_by: Names, where: Names, order_by: Names, limit: int) -> Report:
    """Compute dbt metrics. MetricFlow writes the SQL, which runs under the rules of `explore query`.

    Example: dbt-dex explore semantic query revenue --group-by metric_time__month
    """
    from dbt_dex.commands import semantic

    return semantic.query(options.scope, metrics, group_by, where, order_by, limit)
