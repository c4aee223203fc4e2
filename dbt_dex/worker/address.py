"""Whether a worker may be used here, and where the one for this environment listens.

Every command passes through this module and the client, so they import as little as they can.
"""

import os
import stat
import sys
from zlib import adler32, crc32

_CI_VARIABLES = (
    *("CI", "GITHUB_ACTIONS", "GITLAB_CI", "TF_BUILD", "JENKINS_URL", "BUILDKITE", "TEAMCITY_VERSION"),
    *("CODEBUILD_BUILD_ID", "BITBUCKET_BUILD_NUMBER", "DBT_CLOUD_RUN_ID"),
)
_NO = ("0", "false", "no", "off")
# Python and the dynamic linker read these once, when a process starts.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "DYLD_", "OPENSSL_")


def why_off() -> str | None:
    chosen = os.environ.get("DBT_DEX_WORKER", "").lower()
    if chosen in _NO:
        return f"DBT_DEX_WORKER is {chosen}"
    if not hasattr(os, "fork"):
        return "this system cannot fork"
    ci = next((name for name in _CI_VARIABLES if os.environ.get(name, "").lower() not in ("", *_NO)), None)
    return f"{ci} is set, so this is CI" if ci and not chosen else None


def folder() -> str:
    """The folder of this user's sockets. Raises `OSError` unless nobody else can enter it."""
    path = os.path.join(os.environ.get("XDG_RUNTIME_DIR") or "/tmp", f"dbt-dex-{os.geteuid()}")
    if not os.path.lexists(path):
        os.makedirs(path, 0o700, exist_ok=True)
    found = os.lstat(path)
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid() or found.st_mode & 0o077:
        raise PermissionError(f"{path} is not a folder that only you can enter")
    return path


def socket_path() -> str:
    """Processes share a worker only if they agree in all that a child could not take over from its client."""
    import resource

    limits = [resource.getrlimit(value) for name, value in vars(resource).items() if name.startswith("RLIMIT_")]
    python = [sys.executable, sys.version, sys.path, os.path.dirname(__file__)]
    started_with = sorted(item for item in os.environ.items() if item[0].startswith(_READ_AT_START))
    identity = repr([python, started_with, limits, os.getegid(), os.getgroups(), os.nice(0), _sandbox()]).encode()
    return os.path.join(folder(), f"{crc32(identity):08x}{adler32(identity):08x}")


def _sandbox() -> list[object]:
    """A command in a container or a sandbox must not run outside it, nor the reverse."""
    if sys.platform != "linux":
        return []
    with open("/proc/self/status") as status:
        confined = [line for line in status if line.startswith(("Seccomp", "NoNewPrivs", "CapEff"))]
    return [*confined, *(os.readlink(f"/proc/self/ns/{name}") for name in ("mnt", "net", "pid", "user"))]
