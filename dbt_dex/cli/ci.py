"""Arguments and help texts of `ci`."""

import click

from dbt_dex.ci.verdict import LEVELS
from dbt_dex.cli.options import Options
from dbt_dex.report import Report


@click.command()
@click.option("--base", required=True, metavar="REF", help="The branch that this one will be merged into.")
@click.option("--state", metavar="DIR", help="Production's artifacts, to read unchanged models from its relations.")
@click.option(
    "--fail-on",
    type=click.Choice(LEVELS),
    default="error",
    show_default=True,
    help="What fails the review. Each level includes the ones before it.",
)
@click.pass_obj
def ci(options: Options, base: str, state: str | None, fail_on: str) -> Report:
    """Review a branch: validate it, build what it affects in a throwaway schema, and compare the rows.

    It keeps to the base's guards and budget, never asks, and drops the schemas that it made.

    Example: dbt-dex ci --base origin/main --report-dir review
    """
    from dbt_dex.commands import ci
    from dbt_dex.render.style import styled

    def progress(step: str) -> None:
        click.echo(styled(f"{step} ...", dim=True), err=True)

    return ci.ci(options.scope, base, state, fail_on, confirm=options.confirm, progress=progress)


COMMANDS: list[click.Command] = [ci]
