"""The other products, each in an environment of its own, so that benchmarks can run them beside dbt-dex."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import BIN, ROOT
from tests.support.plain import offline_environment

# From 1.12, dbt asks for a parser whose build downloads a binary, and runs without it.
OVERRIDE = 'dbt-core-experimental-parser; sys_platform == "never"\n'
# With no network, neither can download or report anything.
OFFLINE = ("unshare", "--net", *(["--map-current-user"] if os.geteuid() else []))


def peer() -> Path:
    """The nearest other product."""
    return _installed("peer", "exmergo-dex-core[duckdb]==1.16.2") / "dex"


def sqlmesh() -> tuple[str | Path, ...]:
    program = _installed("sqlmesh", "sqlmesh==0.236.4", "dbt-core==1.11.*", "dbt-duckdb") / "sqlmesh"
    return *OFFLINE, "env", "SQLMESH__DISABLE_ANONYMIZED_ANALYTICS=true", program


def dbt_2(scratch: Path) -> tuple[str | Path, ...]:
    subprocess.run(["make", "--quiet", ".venv-dbt-2/.installed"], cwd=ROOT, check=True)
    home, drivers = ROOT / ".venv-dbt-2", scratch / "drivers"
    drivers.mkdir()
    variables = (f"{name}={value}" for name, value in offline_environment(home, drivers).items())
    return *OFFLINE, "env", *variables, home / "bin" / "dbt"


def _installed(name: str, *requirements: str) -> Path:
    """The folder of its commands. It is installed on first use."""
    home, wanted = ROOT / f".venv-{name}", " ".join(requirements)
    installed = home / ".installed"
    if not installed.exists() or installed.read_text() != wanted:
        subprocess.run([BIN / "uv", "venv", "--quiet", "--clear", "--python", sys.executable, home], check=True)
        (home / "overrides.txt").write_text(OVERRIDE)
        options = ["--quiet", "--compile-bytecode", "--python", home, "--override", home / "overrides.txt"]
        subprocess.run([BIN / "uv", "pip", "install", *options, *requirements], check=True)
        installed.write_text(wanted)
    return home / "bin"
