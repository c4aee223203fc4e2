"""Whether a worker may be used here, and where the one for this environment listens.

Every command passes through this module and the client, so they import as little as they can.
"""

import os
import stat
import sys
from zlib import adler32, crc32

from dbt_dex.base.switches import NO, speedups_off

_CI_VARIABLES = (
    *("CI", "GITHUB_ACTIONS", "GITLAB_CI", "TF_BUILD", "JENKINS_URL", "BUILDKITE", "TEAMCITY_VERSION"),
    *("CODEBUILD_BUILD_ID", "BITBUCKET_BUILD_NUMBER", "DBT_CLOUD_RUN_ID"),
)
# Python and the dynamic linker read these once, when a process starts.
READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "DYLD_", "OPENSSL_")
_LONGEST_FOLDER = 86  # With a socket's name, that is all that macOS takes.


def why_off() -> str | None:
    chosen = os.environ.get("DBT_DEX_WORKER", "").lower()
    if chosen in NO:
        return f"DBT_DEX_WORKER is {chosen}"
    if speedups_off():
        return "DBT_DEX_SPEEDUPS is off"
    if not hasattr(os, "fork"):
        return "this system cannot fork"
    if not idle_seconds():
        return "DBT_DEX_WORKER_IDLE_SECONDS is not a number of seconds above 0"
    ci = next((name for name in _CI_VARIABLES if os.environ.get(name, "").lower() not in ("", *NO)), None)
    return f"{ci} is set, so this is CI" if ci and not chosen else None


def idle_seconds() -> float:
    """How long a worker waits for a command; 0 if the setting makes no sense."""
    try:
        seconds = float(os.environ.get("DBT_DEX_WORKER_IDLE_SECONDS") or 15 * 60)
    except ValueError:
        return 0
    return min(seconds, 1e9) if seconds > 0 else 0


def folder() -> str:
    """The folder of this user's sockets. Raises `OSError` unless nobody else can enter it."""
    path = os.path.join(os.environ.get("XDG_RUNTIME_DIR") or "/tmp", f"dbt-dex-{os.geteuid()}")
    if not os.path.isabs(path) or len(os.fsencode(path)) > _LONGEST_FOLDER:
        raise OSError(f"{path} cannot hold a socket. Set XDG_RUNTIME_DIR to a short, absolute path")
    if not os.path.lexists(path):
        os.makedirs(path, 0o700, exist_ok=True)
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{path} is not a folder that only you can enter")
    return path


def socket_path() -> str:
    """The socket for this environment. Clients share a worker only if all that a fork inherits is equal."""
    import resource

    limits = [resource.getrlimit(value) for name, value in vars(resource).items() if name.startswith("RLIMIT_")]
    python = [sys.executable, sys.version, sys.path, os.path.dirname(__file__), sys.warnoptions, sys._xoptions]
    python += [sys.flags.optimize, sys.flags.ignore_environment, sys.flags.dont_write_bytecode, sys.flags.bytes_warning]
    started_with = sorted(item for item in os.environ.items() if item[0].startswith(READ_AT_START))
    identity = repr([python, started_with, limits, os.getegid(), os.getgroups(), os.nice(0), _sandbox()]).encode()
    return os.path.join(folder(), f"{crc32(identity):08x}{adler32(identity):08x}")


def _sandbox() -> list[object]:
    """A command in a container or a sandbox must not run outside it, nor the reverse."""
    if sys.platform != "linux":
        return []
    with open("/proc/self/status") as status:
        confined = [line for line in status if line.startswith(("Seccomp", "NoNewPrivs", "CapEff", "Cpus_allowed"))]
    if os.path.exists("/proc/self/cgroup"):
        # A service's limits and its end apply to all in its group. A scope is a terminal's tab, or a login.
        with open("/proc/self/cgroup") as groups:
            confined += [line for line in groups if not line.endswith(".scope\n")]
    return [*confined, *(os.readlink(f"/proc/self/ns/{name}") for name in ("mnt", "net", "pid", "user"))]
