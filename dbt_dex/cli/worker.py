"""Arguments and help texts of the worker's commands."""

import click

from dbt_dex.report import Report


@click.group()
def worker() -> None:
    """See or stop the process that keeps dbt loaded.

    It starts by itself and leaves when idle. DBT_DEX_WORKER=0 keeps it off.
    """


@worker.command()
def status() -> Report:
    """Say whether a worker is running, and which project it holds.

    Example: dbt-dex worker status
    """
    from dbt_dex.commands import worker

    return worker.status()


@worker.command()
def stop() -> Report:
    """Stop your workers. Commands that are running go on.

    Example: dbt-dex worker stop
    """
    from dbt_dex.commands import worker

    return worker.stop()
