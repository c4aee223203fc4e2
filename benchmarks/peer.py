"""The nearest other product, in an environment of its own, so that benchmarks can run it beside dbt-dex."""

import subprocess
import sys
from pathlib import Path

from benchmarks.harness import BIN, ROOT

REQUIREMENT = "exmergo-dex-core[duckdb]==1.16.2"
HOME = ROOT / ".venv-peer"
# Its dbt asks for a parser whose build downloads a binary, and runs without it.
OVERRIDE = 'dbt-core-experimental-parser; sys_platform == "never"\n'


def peer() -> Path:
    """The peer's command, installed on first use."""
    installed = HOME / ".installed"
    if not installed.exists() or installed.read_text() != REQUIREMENT:
        subprocess.run([BIN / "uv", "venv", "--quiet", "--clear", "--python", sys.executable, HOME], check=True)
        (HOME / "overrides.txt").write_text(OVERRIDE)
        options = ["--quiet", "--compile-bytecode", "--python", HOME, "--override", HOME / "overrides.txt"]
        subprocess.run([BIN / "uv", "pip", "install", *options, REQUIREMENT], check=True)
        installed.write_text(REQUIREMENT)
    return HOME / "bin" / "dex"
