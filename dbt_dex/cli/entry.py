"""Where the `dbt-dex` process starts: it hands the command to the worker if it can, and otherwise runs it."""

import sys

from dbt_dex.worker.address import why_off


def run() -> None:
    if not sys.flags.safe_path:
        del sys.path[0]  # The script's folder, or under `python -m` the project's. No module should come from either.
    if off := why_off():
        code = None
    else:
        from dbt_dex.worker import client

        try:
            code = client.run(sys.argv[1:])
        except KeyboardInterrupt:
            print("error: Canceled.", file=sys.stderr)
            code = 2
    sys.exit(_run_here(start_worker=not off) if code is None else code)


def _run_here(*, start_worker: bool) -> int:
    import atexit
    import gc

    from dbt_dex.cli.main import main

    # What dbt allocates lives until we exit, and freeing it all object by object takes up to a second.
    atexit.register(gc.freeze)
    code = main(sys.argv[1:])
    if start_worker and (warm := sys.modules.get("dbt_dex.engine.warm")) and warm.NEEDS:
        from dbt_dex.worker.lifecycle import start

        start(warm.NEEDS)
    return code
