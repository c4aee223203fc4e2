"""Where the `dbt-dex` process starts: it hands the command to the worker if it can, and otherwise runs it."""

import os
import signal
import sys

from dbt_dex.base import cancelling
from dbt_dex.worker.address import READ_AT_START, socket_path, why_off


def run() -> None:
    if not sys.flags.safe_path:
        del sys.path[0]  # The script's folder, or under `python -m` the project's. No module should come from either.
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # Otherwise the next file to be opened would take a closed stream's place.
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    args, code = sys.argv[1:], 2
    for number in cancelling.catchable():
        # For when the command has answered. A signal then only cuts Python's tidying short.
        signal.signal(number, lambda *_: os._exit(code))
    with cancelling.command():
        code = _run(args)
    sys.exit(code)


def _run(args: list[str]) -> int:
    if path := _worker_for(args):
        from dbt_dex.worker import client

        try:
            if (code := client.run(path, args)) is not None:
                return code
        except TimeoutError:
            from dbt_dex.worker.lifecycle import end

            end(path)
    return _run_here(args, path)


def _worker_for(args: list[str]) -> str | None:
    # Nobody waits for a schedule, and one that looks every minute would keep a worker for ever.
    if why_off() or ("--due" in args and "jobs" in args):
        return None
    try:
        return socket_path()
    except OSError:
        return None


def _run_here(args: list[str], worker: str | None) -> int:
    import atexit
    import gc

    from dbt_dex.cli.main import main
    from dbt_dex.settings.env_file import read_env_file

    given = set(os.environ)
    read_env_file(args)
    # The worker starts as we did, and imports dbt as we will, whatever the command changes afterwards.
    environment = {k: v for k, v in os.environ.items() if k in given or not k.startswith(READ_AT_START)}
    # What dbt allocates lives until we exit, and freeing it all object by object takes up to a second.
    atexit.register(gc.freeze)
    if not worker:
        return main(args)
    from dbt_dex.worker.starting import starting_a_worker

    with starting_a_worker(worker, environment):
        return main(args)
