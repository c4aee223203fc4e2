"""Which nodes dbt 2 will run. It is asked, since its selectors are its own."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path

from dbt_dex.engine.dbt2.asking import Question
from dbt_dex.engine.drivers.program import NeedsTheGate
from dbt_dex.engine.drivers.program.manifest import Manifest
from dbt_dex.engine.session import Session
from dbt_dex.settings.dbt_args import as_selector, take_flags

# What `parse` must be told too, and what only `ls` must.
PARSING = ("--packages-install-path", "--static-analysis")
_SELECTING = (
    *("--select", "-s", "--models", "--model", "-m", "--exclude", "--selector", "--indirect-selection", "--state"),
    *("--resource-type", "--resource-types", "--exclude-resource-type", "--exclude-resource-types"),
)
_BUILT = ("model", "seed", "snapshot")
_TESTS = ("test", "unit_test")
_KINDS = {
    "build": (*_BUILT, *_TESTS, "function"),
    "run": ("model",),
    "seed": ("seed",),
    "snapshot": ("snapshot",),
    "test": _TESTS,
    "clone": _BUILT,
    "source freshness": ("source",),
    "source snapshot-freshness": ("source",),
}
_COMPILED = (*_KINDS["build"], "analysis")


def listing(session: Session, args: Sequence[str]) -> Question:
    return Question(session, ["ls", *take_flags(args, (*_SELECTING, *PARSING))[0]])


def run_by(command: str, listed: Collection[str], manifest: Manifest) -> set[str]:
    kinds = _KINDS.get(command, _COMPILED)
    # `ls` leaves analyses out.
    unlisted = [key for key in manifest.entries if key.startswith("analysis.")]
    return {key for key in (*listed, *unlisted) if key in manifest.entries and key.partition(".")[0] in kinds}


def exactly(
    session: Session, args: Sequence[str], ids: Collection[str], manifest: Manifest
) -> tuple[set[str], list[str]]:
    """dbt 2's ids for these of dbt 1's nodes, and the flags that select them and no others."""
    wanted = {key for key in manifest.entries if (node := manifest.known(key)) and node.id in ids}
    entries = [manifest.entries[key] for key in sorted(wanted)]
    selectors = [
        f"{as_selector(each['fqn'], each['original_file_path'])},resource_type:{each['resource_type']}"
        for each in entries
    ]
    flags = ["--indirect-selection", "empty", "--select", *selectors]
    if len(wanted) != len(ids) or wanted != set(listing(session, [*args, *flags]).answer().listed):
        raise NeedsTheGate("dbt 2's selectors cannot name exactly these nodes")
    return wanted, flags


def left_to_retry(folder: Path, manifest: Manifest) -> set[str]:
    """What the last command did not finish."""
    try:
        last = json.loads((folder / "run_results.json").read_bytes())
        command, version = last["args"]["which"], last["metadata"]["dbt_version"]
        left = {each["unique_id"] for each in last["results"] if each["status"] not in ("success", "pass")}
    except (OSError, ValueError, KeyError, TypeError):
        raise NeedsTheGate("there are no results of dbt 2's to go on from") from None
    if version.startswith("1.") or command not in _KINDS:
        raise NeedsTheGate("it ran the command that is retried")
    return run_by(command, left, manifest)
