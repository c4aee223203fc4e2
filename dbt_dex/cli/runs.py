"""Arguments and help texts of runs and jobs."""

import click

from dbt_dex.cli.options import Options
from dbt_dex.report import Report

_force_refresh = click.option("--force-refresh", is_flag=True, help="Build the dependencies that are still fresh too.")


@click.group()
def runs() -> None:
    """See, wait for and cancel runs. Add --detach to a build to run it in the background."""


@runs.command("list")
@click.option("--model", metavar="NAME", help="Only runs that selected this model, seed or snapshot.")
@click.option("--status", metavar="STATUS", help="running, succeeded, failed, timeout or canceled.")
@click.option("--job", metavar="NAME", help="Only this job's runs.")
@click.option("--limit", type=int, metavar="N", default=20, show_default=True, help="The size of a page.")
@click.option("--offset", type=int, metavar="N", default=0, help="How many runs to pass over.")
@click.pass_obj
def runs_list(
    options: Options, model: str | None, status: str | None, job: str | None, limit: int, offset: int
) -> Report:
    """List this checkout's runs, newest first.

    Example: dbt-dex runs list --model orders --status failed
    """
    from dbt_dex.commands import runs

    return runs.list_runs(options.scope, model=model, status=status, job=job, limit=limit, offset=offset)


@runs.command("show")
@click.argument("run_id", metavar="[ID]", required=False)
@click.option("--wait", is_flag=True, help="Wait for its end, and exit with 1 unless it succeeded.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Wait no longer than this. The run goes on.")
@click.pass_obj
def runs_show(options: Options, run_id: str | None, wait: bool, timeout: float | None) -> Report:
    """Show one run. ID can be just its ending; without it, the latest run.

    Example: dbt-dex runs show 20260302-091500-4f3a2c1 --wait
    """
    from dbt_dex.commands import runs

    return runs.show(options.scope, run_id, wait=wait, timeout=timeout)


@runs.command("cancel")
@click.argument("run_id", metavar="[ID]", required=False)
@click.option("--model", metavar="NAME", help="In place of ID: the run that is building this model.")
@click.pass_obj
def runs_cancel(options: Options, run_id: str | None, model: str | None) -> Report:
    """Stop a run, and its statements in the warehouse.

    Example: dbt-dex runs cancel 20260302-091500-4f3a2c1
    """
    from dbt_dex.commands import runs

    return runs.cancel(options.scope, run_id, model=model)


@click.group()
def jobs() -> None:
    """Build tagged models on a schedule."""


@jobs.command("list")
@click.pass_obj
def jobs_list(options: Options) -> Report:
    """List the jobs, with their last and next runs.

    Example: dbt-dex jobs list
    """
    from dbt_dex.commands import jobs

    return jobs.list_jobs(options.scope)


@jobs.command("models")
@click.argument("name")
@_force_refresh
@click.pass_obj
def jobs_models(options: Options, name: str, force_refresh: bool) -> Report:
    """Show what a job would build and skip now, and why.

    Example: dbt-dex jobs models daily
    """
    from dbt_dex.commands import jobs

    return jobs.models(options.scope, name, force_refresh=force_refresh)


@jobs.command("run")
@click.argument("name", required=False)
@click.option("--due", is_flag=True, help="Run only what is active and due; without NAME, every such job.")
@_force_refresh
@click.option("--detach", is_flag=True, help="Return once it has started.")
@click.pass_obj
def jobs_run(options: Options, name: str | None, due: bool, force_refresh: bool, detach: bool) -> Report:
    """Build a job's models, after their dependencies that are not fresh.

    Example: dbt-dex jobs run daily
    """
    from dbt_dex.commands import jobs

    return jobs.run(options.scope, name, due=due, force_refresh=force_refresh, detach=detach)


@jobs.command("set-active")
@click.argument("active", metavar="true|false", type=bool)
@click.pass_obj
def jobs_set_active(options: Options, active: bool) -> Report:
    """Switch every schedule on or off, in .dex/config.yml.

    Example: dbt-dex jobs set-active false
    """
    from dbt_dex.commands import jobs

    return jobs.set_active(options.scope, active)


@jobs.command("export")
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option(
    "--format", type=click.Choice(["crontab", "github"]), default="crontab", show_default=True, help="What to print."
)
@click.pass_obj
def jobs_export(options: Options, names: tuple[str, ...], format: str) -> Report:
    """Print the jobs as crontab lines or a GitHub Actions workflow.

    For a production target they are plain dbt deployment commands.

    Example: dbt-dex jobs export --format github --target prod > .github/workflows/dbt.yml
    """
    from dbt_dex.commands import job_export

    return job_export.export(options.scope, format, names)


@click.command("drop-table")
@click.argument("model")
@click.option("--yes", is_flag=True, help="Drop it without asking; the same as --confirm.")
@click.pass_obj
def drop_table(options: Options, model: str, yes: bool) -> Report:
    """Drop a model's table or view in dev, and keep the model.

    Example: dbt-dex transform drop-table orders --yes
    """
    from dbt_dex.commands import drop_table

    return drop_table.drop_table(options.scope, model, yes=yes)


COMMANDS: list[click.Command] = [runs, jobs]
TRANSFORM_COMMANDS: list[click.Command] = [drop_table]
