"""The commands that run dbt, and those of runs and jobs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import click

from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.command import ABOUT_DEPLOYMENT, COVERED, GROUPS, Offer, command

GROUPS["runs"] = "See, wait for and cancel runs. Add --detach to a build to run it in the background."
GROUPS["jobs"] = "Build tagged models on a schedule."
_force_refresh = click.option("--force-refresh", is_flag=True, help="Build the dependencies that are still fresh too.")


def _statuses(*_: object) -> dict[str, str]:
    from dbt_dex.runs.history import STATUSES

    return dict.fromkeys(STATUSES, "")


def _latest_runs(scope: Scope, _: Sequence[str]) -> dict[str, str]:
    from dbt_dex.runs.history import History

    return dict.fromkeys(sorted(History(scope.root()).ids(), reverse=True)[:20], "")


@command("", tool=COVERED, reads_project=False, takes_dbts_flags=True)
def dbt(scope: Scope, *args: str) -> Report:
    """Run any dbt command under guard: `dex.dbt("run", "--select", "orders", "--confirm", "--budget", "60")`."""
    from dbt_dex.runs import passthrough

    return passthrough.dbt(scope, args)


@command(
    "transform build",
    tool=Offer(
        "destructive",
        "select exclude changed dry_run full_refresh verify detach",
        summary="Run `dbt build` on the dev target, and report how columns and rows changed.",
        flags=("--quiet",),
    ),
    reads_project=False,
    takes_dbts_flags=True,
)
def build(scope: Scope, *args: str) -> Report:
    """Run `dbt build` under guard, with any of its flags. --detach runs it in the background.

    --changed builds only what the branch needs, since it left the trunk or --base REF. --dry-run lists that.

    Example: dbt-dex transform build --select orders+
    """
    from dbt_dex.runs import passthrough

    return passthrough.dbt(replace(scope, spend=replace(scope.spend, ceiling_confirms=False)), ["build", *args])


@command("transform deps", tool=Offer("destructive"), reads_project=False, takes_dbts_flags=True)
def deps(scope: Scope, *args: str) -> Report:
    """Install the project's dbt packages.

    Example: dbt-dex transform deps
    """
    return dbt(scope, "deps", *args)


@command("transform drop-table", tool=Offer("destructive", "model", flags=("--yes",)))
@click.argument("model")
@click.option("--yes", is_flag=True, help="Drop it without asking; the same as --confirm.")
def drop_table(scope: Scope, model: str, *, yes: bool = False) -> Report:
    """Drop a model's table or view in dev, and keep the model.

    Example: dbt-dex transform drop-table orders --yes
    """
    from dbt_dex.runs import drop_table

    return drop_table.drop_table(scope, model, yes=yes)


@command(
    "runs list", tool=Offer("reads", "model status limit offset"), reads_project=False, completes={"status": _statuses}
)
@click.option("--model", metavar="NAME", help="Only runs that selected this model, seed or snapshot.")
@click.option("--status", metavar="STATUS", help="running, succeeded, failed, timeout or canceled.")
@click.option("--job", metavar="NAME", help="Only this job's runs.")
@click.option("--limit", type=int, metavar="N", default=20, show_default=True, help="The size of a page.")
@click.option("--offset", type=int, metavar="N", default=0, help="How many runs to pass over.")
def runs_list(
    scope: Scope,
    *,
    model: str | None = None,
    status: str | None = None,
    job: str | None = None,
    limit: int = 20,
    offset: int = 0,
) -> Report:
    """List this checkout's runs, newest first.

    Example: dbt-dex runs list --model orders --status failed
    """
    from dbt_dex.runs import inspecting

    return inspecting.list_runs(scope, model, status, job, limit, offset)


@command(
    "runs show",
    tool=Offer(
        "reads", "run_id wait timeout", {"wait": "Wait for its end."}, "Show one run; without run_id, the latest."
    ),
    reads_project=False,
    completes={"run_id": _latest_runs},
)
@click.argument("run_id", metavar="[ID]", required=False)
@click.option("--wait", is_flag=True, help="Wait for its end, and exit with 1 unless it succeeded.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Wait no longer than this. The run goes on.")
def runs_show(scope: Scope, run_id: str | None = None, *, wait: bool = False, timeout: float | None = None) -> Report:
    """Show one run. ID can be just its ending; without it, the latest run.

    Example: dbt-dex runs show 20260302-091500-4f3a2c1 --wait
    """
    from dbt_dex.runs import inspecting

    return inspecting.show(scope, run_id, wait=wait, timeout=timeout)


@command(
    "runs cancel",
    tool=Offer("destructive", "run_id", required=("run_id",)),
    reads_project=False,
    completes={"run_id": _latest_runs},
)
@click.argument("run_id", metavar="[ID]", required=False)
@click.option("--model", metavar="NAME", help="In place of ID: the run that is building this model.")
def runs_cancel(scope: Scope, run_id: str | None = None, *, model: str | None = None) -> Report:
    """Stop a run, and its statements in the warehouse.

    Example: dbt-dex runs cancel 20260302-091500-4f3a2c1
    """
    from dbt_dex.runs import inspecting

    return inspecting.cancel(scope, run_id, model=model)


@command("jobs list", tool=Offer("reads"))
def jobs_list(scope: Scope) -> Report:
    """List the jobs, with their last and next runs.

    Example: dbt-dex jobs list
    """
    from dbt_dex.runs import jobs

    return jobs.list_jobs(scope)


@command("jobs models", tool=Offer("reads", "name"))
@click.argument("name")
@_force_refresh
def jobs_models(scope: Scope, name: str, *, force_refresh: bool = False) -> Report:
    """Show what a job would build and skip now, and why.

    Example: dbt-dex jobs models daily
    """
    from dbt_dex.runs import jobs

    return jobs.models(scope, name, force_refresh=force_refresh)


@command("jobs run", tool=Offer("destructive", "name force_refresh detach", required=("name",)))
@click.argument("name", required=False)
@click.option("--due", is_flag=True, help="Run only what is active and due; without NAME, every such job.")
@_force_refresh
@click.option("--detach", is_flag=True, help="Return once it has started.")
def jobs_run(
    scope: Scope, name: str | None = None, *, due: bool = False, force_refresh: bool = False, detach: bool = False
) -> Report:
    """Build a job's models, after their dependencies that are not fresh.

    Example: dbt-dex jobs run daily
    """
    from dbt_dex.runs import jobs

    return jobs.run(scope, name, due=due, force_refresh=force_refresh, detach=detach)


@command("jobs set-active", tool=ABOUT_DEPLOYMENT, completes={"active": ("true", "false")})
@click.argument("active", metavar="true|false", type=bool)
def jobs_set_active(scope: Scope, active: bool) -> Report:
    """Switch every schedule on or off, in .dex/config.yml.

    Example: dbt-dex jobs set-active false
    """
    from dbt_dex.runs import jobs

    return jobs.set_active(scope, active)


@command("jobs export", tool=ABOUT_DEPLOYMENT)
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option(
    "--format", type=click.Choice(["crontab", "github"]), default="crontab", show_default=True, help="What to print."
)
def jobs_export(scope: Scope, *names: str, format: str = "crontab") -> Report:
    """Print the jobs as crontab lines or a GitHub Actions workflow.

    For a production target they are plain dbt deployment commands.

    Example: dbt-dex jobs export --format github --target prod > .github/workflows/dbt.yml
    """
    from dbt_dex.runs import job_export

    return job_export.export(scope, format, names)
