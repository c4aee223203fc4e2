"""Where a command writes its logs and its results."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dbt_dex.base.scope import dbt_setting
from dbt_dex.files.inputs import load_yaml_mapping, read_leniently
from dbt_dex.settings.dbt_args import take_values


def output_folder(args: Sequence[str], name: str, root: Path) -> Path:
    """`name` is `log` or `target`."""
    flag = f"--{name}-path"
    given = take_values(args, [flag])[0].get(flag) or dbt_setting(f"{name.upper()}_PATH")
    settings = load_yaml_mapping(read_leniently(root / "dbt_project.yml"), "dbt_project.yml")
    return root / str(given or settings.get(f"{name}-path") or ("logs" if name == "log" else name))


def last_results(args: Sequence[str], root: Path) -> dict[str, Any]:
    """What `retry` goes on from. Empty if there is nothing."""
    state = take_values(args, ["--state"])[0].get("--state") or dbt_setting("STATE")
    folder = root / state if state else output_folder(args, "target", root)
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / "run_results.json").read_bytes()))
    return {}


def by_dbt_2(results: dict[str, Any]) -> bool:
    return not str((results.get("metadata") or {}).get("dbt_version", "1.")).startswith("1.")
