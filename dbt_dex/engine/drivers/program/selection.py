"""Which nodes dbt 2 will run. It is asked, since its selectors are its own."""

from collections.abc import Collection, Sequence
from typing import Any

from dbt_dex.engine.dbt2.asking import Question
from dbt_dex.engine.drivers.folders import by_dbt_2
from dbt_dex.engine.drivers.program import NeedsTheGate
from dbt_dex.engine.drivers.program.manifest import Entry, Manifest
from dbt_dex.engine.session import Session
from dbt_dex.settings.dbt_args import as_selector, take_flags

# What `parse` must be told too, and what only `ls` must.
PARSING = ("--packages-install-path",)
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
    selectors = list(map(_selector, entries))
    flags = ["--indirect-selection", "empty", "--select", *selectors]
    if len(wanted) != len(ids) or wanted != set(listing(session, [*args, *flags]).answer().listed):
        raise NeedsTheGate("dbt 2's selectors cannot name exactly these nodes")
    return wanted, flags


def _selector(entry: Entry) -> str:
    """dbt 2's `file:` does not find a node by the YAML that declares it."""
    path = None if entry["original_file_path"].endswith((".yml", ".yaml")) else entry["original_file_path"]
    return f"{as_selector(entry['fqn'], path)},resource_type:{entry['resource_type']}"


def left_to_retry(last: dict[str, Any], manifest: Manifest) -> set[str]:
    """What the last command did not finish."""
    if not by_dbt_2(last):
        raise NeedsTheGate("there are no results of dbt 2's to go on from")
    if (command := (last.get("args") or {}).get("which")) not in _KINDS:
        raise NeedsTheGate("the last results name no command that builds")
    left = {each["unique_id"] for each in last["results"] if each["status"] not in ("success", "pass")}
    return run_by(command, left, manifest)
