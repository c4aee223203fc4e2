import os
import sys
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36

path, (lock, told, tell) = sys.argv[1], map(int, sys.argv[2:])
os.chdir("/")  # It starts where its client did, since a relative PYTHONPATH counts from there.
if sys.platform == "linux":
    import ctypes

    # Each hand-over leaves an orphan, and a container's first process often collects none.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if os.fork():
        os.close(lock)
        with suppress(ChildProcessError):
            while True:
                os.wait()
        sys.exit()

from dbt_dex.worker.server import Server  # noqa: E402

Server(path, lock, told, tell).serve()
