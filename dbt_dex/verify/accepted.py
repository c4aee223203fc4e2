"""`.dex/accepted.json`: the findings that a team has accepted, with how large each was. It holds no row values."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, some
from dbt_dex.files import state
from dbt_dex.files.inputs import load_json, read_file
from dbt_dex.files.shapes import fits
from dbt_dex.verify.grouping import Identity, identity

PATH = ".dex/accepted.json"
CLEARLY_MORE = 1.25
CLEARLY_MORE_POINTS = 0.05
_FIX = "If a merge left it so, take either side, or delete it. Then run `dbt-dex maintain verify --accept`."


def _is_count(value: Any) -> bool:
    return value is None or (type(value) is int and value >= 0)


_ENTRY = {
    **dict.fromkeys(("node", "code", "subject"), str),
    "severity": ("error", "warning", "info"),
    **dict.fromkeys(("affected", "out_of"), _is_count),
    "covers": ([str], None),
}


@dataclass(frozen=True)
class Extent:
    """How large a finding is."""

    severity: str
    affected: int = 0
    out_of: int = 0
    covers: frozenset[str] = frozenset()
    """The columns that it names, and its effects, each after the id of its node."""

    @classmethod
    def of(cls, finding: Finding) -> Self:
        data = finding.data
        covers = [f"{finding.node} {str(name).lower()}" for name in data.get("columns", ())]
        covers += [f"{each['node']} {each['name'] or each['kind']}" for each in data.get("effects", ())]
        affected, out_of = (data.get(key) or 0 if _is_count(data.get(key)) else 0 for key in ("affected", "out_of"))
        return cls(finding.severity, affected, out_of, frozenset(covers))

    def beyond(self, accepted: "Extent") -> str | None:
        """How it is clearly worse. A fault that grows with its table is not."""
        if self.severity == "error" != accepted.severity:
            return "it was a warning"
        if self.has_more_than(accepted):
            return f"it affected {accepted.affected:,}" + (f" of {accepted.out_of:,}" if accepted.out_of else "")
        if new := sorted(self.covers - accepted.covers):
            names = [f"`{each.split('.', 2)[-1].replace(' ', ': ', 1)}`" for each in new]
            return f"it did not reach {some(names, 3)}"
        return None

    def has_more_than(self, other: "Extent") -> bool:
        if self.affected <= other.affected:
            return False
        if not (self.out_of and other.out_of):
            return self.affected > other.affected * CLEARLY_MORE
        now, was = self.affected / self.out_of, other.affected / other.out_of
        return now > min(was * CLEARLY_MORE, was + CLEARLY_MORE_POINTS)


Accepted = dict[Identity, Extent]


def can_be_accepted(finding: Finding) -> bool:
    """What is wrong with rows or documentation can. Code that fails, and a check that did not run, cannot."""
    unbuilt = finding.code == "relation_missing" and not str(finding.node).startswith("source.")
    about_rows = finding.severity != "error" or "first_model" in finding.data
    return bool(finding.node) and finding.code != "unchecked" and about_rows and not unbuilt


def sift(findings: Iterable[Finding], accepted: Mapping[Identity, Extent]) -> tuple[list[Finding], list[Finding]]:
    """Those to report, and those that stay quiet."""
    reported, quiet = [], []
    for finding in findings:
        known = accepted.get(identity(finding)) if can_be_accepted(finding) else None
        if not known:
            reported.append(finding)
        elif worse := Extent.of(finding).beyond(known):
            reported.append(replace(finding, message=f"{finding.message} When this was accepted, {worse}."))
        else:
            quiet.append(finding)
    return reported, quiet


def renewed(old: Accepted, findings: Iterable[Finding], unjudged: Collection[str]) -> Accepted:
    """Today's findings, and what was accepted of the nodes that were not judged today."""
    new = {key: extent for key, extent in old.items() if key[0] in unjudged}
    for finding in filter(can_be_accepted, findings):
        key, extent = identity(finding), Extent.of(finding)
        if was := old.get(key):
            unseen = {each for each in was.covers if each.partition(" ")[0] in unjudged}
            # Figures that only drift would change the file at every run.
            figures = extent if extent.has_more_than(was) or was.has_more_than(extent) else was
            extent = replace(figures, severity=extent.severity, covers=extent.covers | unseen)
        new[key] = extent
    return new


def load(root: Path | None) -> Accepted:
    if not root or not (root / PATH).exists():
        return {}
    return parse(read_file(root / PATH, PATH))


def parse(content: bytes) -> Accepted:
    record = load_json(content, PATH, _FIX)
    if fits(record, {"format": int}) and record["format"] > state.FORMAT:
        raise DexError(f"{PATH} was written by a newer dbt-dex.", "Upgrade dbt-dex to read it.")
    if not fits(record, {"format": int, "findings": [_ENTRY]}):
        raise DexError(f"{PATH} is not a list of accepted findings.", _FIX)
    return {
        (each["node"], each["code"], each["subject"]): Extent(
            each["severity"], each.get("affected") or 0, each.get("out_of") or 0, frozenset(each.get("covers") or ())
        )
        for each in record["findings"]
    }


def save(root: Path, accepted: Accepted) -> None:
    entries = [
        {"node": node, "code": code, "subject": subject}
        | {name: value for name, value in (vars(extent) | {"covers": sorted(extent.covers)}).items() if value}
        for (node, code, subject), extent in sorted(accepted.items(), key=lambda item: item[0])
    ]
    state.keep_in_git(root, Path(PATH).name)
    state.replace_file(root / PATH, state.encode({"findings": entries}) + b"\n")
