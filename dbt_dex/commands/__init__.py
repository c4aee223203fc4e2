"""One function a command: plain arguments in, a `Report` out. The CLI and the Python API are fronts on these."""

from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec

from dbt_dex import cancelling
from dbt_dex.errors import DexError, is_disk_full
from dbt_dex.report import Report
from dbt_dex.scope import Scope

Arguments = ParamSpec("Arguments")


def cancelable(work: Callable[[], Report]) -> Report:
    """Whatever became of a cancel inside, it is the answer. A program that calls the API then gets the signal too."""
    with cancelling.command(hand_on=True) as cancellation:
        report = Report()
        with cancellation.catching():
            report = work()
    if cancellation.requested and not report.canceled:
        return Report(cost=report.cost).cancel(cancellation.note)
    return report


def reporting(function: Callable[Arguments, Report]) -> Callable[Arguments, Report]:
    """Return what keeps a command from running as a report, like any other answer."""

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Report:
        def work() -> Report:
            cancelling.check()
            return function(*args, **kwargs)

        try:
            return cancelable(work)
        except DexError as error:
            return Report(errors=[str(error)])
        except OSError as error:
            place = f": {error.filename}" if error.filename else ""
            fix = " Free some disk space and run the command again." if is_disk_full(error) else ""
            return Report(errors=[f"{error.strerror or error}{place}.{fix}"])

    return run


def project_command(
    function: Callable[Concatenate[Scope, Arguments], Report],
) -> Callable[Concatenate[Scope, Arguments], Report]:
    """A command that reads the project's files, so that it must never see a plan half written."""

    @reporting
    @wraps(function)
    def run(scope: Scope, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Report:
        from dbt_dex.plans.journal import recover

        notes = recover(scope.root())
        report = reporting(function)(scope, *args, **kwargs)
        report.warnings[:0] = notes
        return report

    return run
