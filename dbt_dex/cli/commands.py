"""Arguments and help texts. Each command imports its work when it runs, so that `--help` is instant."""

import sys
from collections.abc import Iterator, Sequence
from typing import IO

import click

from dbt_dex import __version__
from dbt_dex.cli import agents, author, ci, data, drift, layer_formats, refactor, runs
from dbt_dex.cli.completion import completion
from dbt_dex.cli.options import Options
from dbt_dex.cli.semantic import semantic
from dbt_dex.cli.worker import worker
from dbt_dex.findings import counted
from dbt_dex.report import Report
from dbt_dex.scope import Scope

SHARED_FLAGS = """\b
Flags for every command:
  --project-dir DIR  --profiles-dir DIR  --profile NAME  --target NAME  --vars YAML
  --json                    Print one JSON envelope and nothing else.
  --report-dir DIR          Also write the answer as HTML, Markdown, JUnit XML and JSON.
  --confirm                 Agree to what a command asks about.
  --budget AMOUNT           What it may spend on a metered warehouse, such as 2min or 5GB.
  --session-ceiling AMOUNT  What all commands may spend in a day; or --no-session-ceiling.
  --verify                  Check and compare rows on a metered warehouse too. Or --attribute-rows.
  --no-verify               Check and compare none, on DuckDB either. Or --no-attribute-rows."""
SEE_SHARED_FLAGS = "`dbt-dex --help` has the flags for every command, such as --target and --json."


def run_dbt(scope: Scope, args: Sequence[str]) -> Report:
    from dbt_dex.commands.run import dbt

    return dbt(scope, args)


@click.group(epilog=SHARED_FLAGS, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, message="dbt-dex %(version)s")
def cli() -> None:
    """Know what a dbt change will do before it is written, and keep dbt off production.

    \b
    Any dbt command also works, with all its flags, under guard:
      dbt-dex build --select orders+
      dbt-dex build --detach    # in the background
    """


@cli.command()
@click.argument("folder", metavar="[DIR]", required=False)
@click.pass_obj
def demo(options: Options, folder: str | None) -> Report:
    """Create a small project in a new folder and take a tour of it.

    Example: dbt-dex demo ~/bike-shop
    """
    from dbt_dex.commands import demo
    from dbt_dex.render.text import show_step

    return (
        demo.demo(folder)
        if options.json
        else demo.demo(folder, lambda step, report: show_step(step.title, step.command, report))
    )


@cli.command()
@click.option("--git", "url", metavar="URL", help="Install the dbt package from this repository.")
@click.option("--revision", metavar="REF", help="The tag or commit to install, with --git.")
@click.option("--skill", is_flag=True, help="Also add a skill file that teaches coding agents the loop.")
@click.pass_obj
def setup(options: Options, url: str | None, revision: str | None, skill: bool) -> Report:
    """Plan what protects this project under plain dbt too.

    Production jobs then need DBT_DEX_DEPLOY=<target name>, except in dbt Cloud.

    Example: dbt-dex setup
    """
    from dbt_dex.commands import setup

    return setup.setup(options.scope, url, revision, skill=skill)


@cli.command()
@click.pass_obj
def doctor(options: Options) -> Report:
    """Check dbt, the profile, the connection and the guards.

    Example: dbt-dex doctor --target dev
    """
    from dbt_dex.commands import doctor

    return doctor.doctor(options.scope)


@cli.command()
@click.pass_obj
def plugins(options: Options) -> Report:
    """List the plugins and their hooks.

    Example: dbt-dex plugins --json
    """
    from dbt_dex.commands import plugins

    return plugins.plugins(options.scope)


@cli.command()
@click.option("--base", metavar="REF", help="Judge all that the branch changed since it left REF.")
@click.pass_obj
def review(options: Options, base: str | None) -> Report:
    """Say whether your uncommitted edits, or your branch, will build.

    Example: dbt-dex review --base main
    """
    from dbt_dex.commands import plan

    return plan.review(options.scope, base, confirm=options.confirm)


@cli.group(epilog=SHARED_FLAGS)
def transform() -> None:
    """Plan, apply and build changes to the project."""


@transform.command("plan")
@click.argument("intent")
@click.option("--edits-file", type=click.File("rb"), metavar="FILE", help="The JSON payload, or - for standard input.")
@click.option("--scaffold", "tables", metavar="TABLE", multiple=True, help="Add a staging model for this raw table.")
@click.pass_obj
def transform_plan(options: Options, intent: str, edits_file: IO[bytes] | None, tables: tuple[str, ...]) -> Report:
    """Check edits against dbt and the warehouse, and store them as a plan.

    No project file is written. The payload looks like this:

    \b
      {"edits": [{"path": "models/orders.sql", "content": "select ..."},
                 {"path": "models/old.sql", "op": "delete"}]}

    Example: dbt-dex transform plan "add net amount" --edits-file edits.json
    """
    from dbt_dex.commands import plan
    from dbt_dex.plans.payload import MAX_PAYLOAD_BYTES, read_payload

    if not (edits_file or tables):
        raise click.UsageError("Give --edits-file, --scaffold or both.")
    edits, declarations = read_payload(edits_file.read(MAX_PAYLOAD_BYTES + 1)) if edits_file else ([], [])
    if tables and declarations:
        raise click.UsageError("Declare models in a second plan, once the scaffold is applied.")
    if declarations:
        from dbt_dex.commands import declare

        return declare.plan(options.scope, intent, edits, declarations)
    if tables:
        from dbt_dex.commands.scaffold import scaffold

        return scaffold(options.scope, intent, tables, edits)
    if sys.stderr.isatty():
        click.echo(f"Checking {counted(len(edits), 'file')} with dbt and the warehouse ...", err=True)
    return plan.plan(options.scope, intent, edits, confirm=options.confirm)


@transform.command("apply")
@click.argument("plan_id", metavar="[ID]", required=False)
@click.pass_obj
def transform_apply(options: Options, plan_id: str | None) -> Report:
    """Write a plan's files, all or none. Without ID, the latest pending plan.

    Example: dbt-dex transform apply p1a2b3c4d
    """
    from dbt_dex.commands import apply

    return apply.apply(options.scope, plan_id, confirm=options.confirm)


@transform.command("undo")
@click.argument("plan_id", metavar="[ID]", required=False)
@click.pass_obj
def transform_undo(options: Options, plan_id: str | None) -> Report:
    """Put back the files of an applied plan. Without ID, the last one applied.

    Example: dbt-dex transform undo
    """
    from dbt_dex.commands import apply

    return apply.undo(options.scope, plan_id, confirm=options.confirm)


@transform.command("plans")
@click.pass_obj
def transform_plans(options: Options) -> Report:
    """List stored plans, newest first.

    Example: dbt-dex transform plans
    """
    from dbt_dex.commands import apply

    return apply.plans(options.scope)


@transform.command("show")
@click.argument("plan_id", metavar="ID")
@click.pass_obj
def transform_show(options: Options, plan_id: str) -> Report:
    """Show a stored plan's diffs and findings.

    Example: dbt-dex transform show p1a2b3c4d
    """
    from dbt_dex.commands import apply

    return apply.show(options.scope, plan_id)


@transform.command("discard")
@click.argument("plan_id", metavar="ID")
@click.pass_obj
def transform_discard(options: Options, plan_id: str) -> Report:
    """Forget a stored plan. The project's files stay as they are.

    Example: dbt-dex transform discard p1a2b3c4d
    """
    from dbt_dex.commands import apply

    return apply.discard(options.scope, plan_id)


@transform.command("macro")
@click.argument("name", required=False)
@click.pass_obj
def transform_macro(options: Options, name: str | None) -> Report:
    """List the macros that dbt-dex ships, or plan a copy of one for this project.

    Example: dbt-dex transform macro unpivot_json_object
    """
    from dbt_dex.commands import macro

    return macro.copy(options.scope, name) if name else macro.available()


# These two are here for their help texts: `main` hands them to dbt whole, so that click never touches dbt's flags.
transform.add_command(
    click.Command(
        "build",
        help="Run `dbt build` under guard, with any of its flags. --detach runs it in the background."
        "\n\nExample: dbt-dex transform build --select orders+",
    )
)
transform.add_command(
    click.Command("deps", help="Install the project's dbt packages.\n\nExample: dbt-dex transform deps")
)

for command in (*author.COMMANDS, *refactor.COMMANDS, *runs.TRANSFORM_COMMANDS):
    transform.add_command(command)
for command in drift.COMMANDS:
    data.maintain.add_command(command)
for command in (*agents.COMMANDS, *ci.COMMANDS, *data.COMMANDS, *runs.COMMANDS):
    cli.add_command(command)
for command in layer_formats.GROUPS:
    semantic.add_command(command)
cli.add_command(semantic)
cli.add_command(worker)
cli.add_command(completion)


def commands_in(group: click.Group, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], click.Command]]:
    """Every command and group below a group, with the words that name it."""
    for name, command in sorted(group.commands.items()):
        yield (*path, name), command
        if isinstance(command, click.Group):
            yield from commands_in(command, (*path, name))


for _, command in commands_in(cli):
    # Click would cut a summary off at the end of its line.
    command.short_help = command.get_short_help_str(limit=200)
    command.epilog = command.epilog or SEE_SHARED_FLAGS
