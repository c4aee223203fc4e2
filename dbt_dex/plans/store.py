"""Plans as they are kept in `.dex/plans/`."""

import re
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal, Self, get_args

from dbt_dex.base.edits import Diff, FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.files import shapes, state
from dbt_dex.files.state import digest
from dbt_dex.settings.allowance import Allowance

Status = Literal["pending", "applied", "undone"]


def _is_intact(side: Any) -> bool:
    """So that apply writes only the text that was judged."""
    has_form = shapes.fits(side, {"digest": shapes.TEXT_OR_NONE, "text": shapes.TEXT_OR_NONE})
    return has_form and (side["text"] is None or digest(side["text"]) == side["digest"])


_SHAPE = {
    "intent": str,
    "files": [{"path": str, "kind": str, "before": _is_intact, "after": _is_intact}],
    "findings": [shapes.FINDING],
    "data": dict,
    "status": get_args(Status),
    "created_at": shapes.moment,
    "applied_at": (shapes.moment, None),
    "by_agent": (bool, None),
}


@dataclass(frozen=True)
class Version:
    """One side of a planned file. No digest means no file; a digest with no text means that it was too private."""

    digest: str | None
    text: str | None

    @classmethod
    def of(cls, text: str | None, private: bool = False) -> Self:
        return cls(digest(text), None if private else text)

    @property
    def withheld(self) -> bool:
        return self.digest is not None and self.text is None


@dataclass(frozen=True)
class PlannedFile:
    path: str
    kind: str
    before: Version
    after: Version

    def change(self) -> FileChange:
        return FileChange(self.path, self.kind, self.before.text, self.after.text)

    def diff(self) -> Diff:
        before, after = ("?" if side.withheld else side.text for side in (self.before, self.after))
        change = FileChange(self.path, self.kind, before, after)
        return change.diff(hide_before=self.before.withheld, hide_after=self.after.withheld)


@dataclass(frozen=True)
class Plan:
    intent: str
    files: list[PlannedFile]
    findings: list[Finding]
    data: dict[str, Any]
    id: str = field(default_factory=lambda: f"p{secrets.token_hex(4)}")
    status: Status = "pending"
    created_at: str = field(default_factory=state.now)
    applied_at: str | None = None
    by_agent: bool = field(default_factory=lambda: Allowance.current() is not None)
    """Whether it was judged by the stricter rules for agents."""

    @property
    def path(self) -> str:
        return f".dex/plans/{self.id}.json"

    @property
    def loosens_a_guard(self) -> bool:
        return any(finding.code == "guard_loosened" for finding in self.findings)

    def encode(self) -> bytes:
        return state.encode(state.sealed(asdict(self), "data"))

    def summary(self) -> dict[str, Any]:
        shown = {"intent": self.intent, "status": self.status, "created_at": self.created_at}
        return {"plan_id": self.id, **shown, "applied_at": self.applied_at, "paths": [file.path for file in self.files]}


class PlanStore:
    def __init__(self, root: Path) -> None:
        self.root, self._folder = root, root / ".dex" / "plans"

    def save(self, plan: Plan) -> None:
        state.state_dir(self.root, "plans")
        state.replace_file(self.root / plan.path, plan.encode())

    def get(self, plan_id: str) -> Plan:
        return self._read(self.file_of(plan_id))

    def file_of(self, plan_id: str) -> Path:
        file = self._folder / f"{plan_id}.json"
        if not (re.fullmatch(r"\w+", plan_id) and file.is_file()):
            hint = did_you_mean(plan_id, (path.stem for path in self._folder.glob("*.json")))
            raise DexError(f"There is no plan `{plan_id}`.", hint or "`dbt-dex transform plans` lists them.")
        return file

    def all(self) -> tuple[list[Plan], list[str]]:
        """Every plan, newest first, and why any could not be read."""
        plans, unreadable = [], []
        for file in self._folder.glob("*.json"):
            try:
                plans.append(self._read(file))
            except FileNotFoundError:
                continue  # Another command has just discarded it.
            except DexError as error:
                unreadable.append(str(error))
        return sorted(plans, key=lambda plan: plan.created_at, reverse=True), unreadable

    def latest(self, status: Status) -> Plan:
        plans, unreadable = self.all()
        if unreadable:  # It might be the latest, and then another plan would be taken in its place.
            raise DexError(unreadable[0], "Or name the plan by its id.")
        matching = [plan for plan in plans if plan.status == status]
        if not matching:
            raise DexError(f"There is no {status} plan.", "`dbt-dex transform plans` lists all plans.")
        return max(matching, key=lambda plan: plan.applied_at or plan.created_at)

    def _read(self, file: Path) -> Plan:
        fix = f"Run `dbt-dex transform discard {file.stem}`, and plan again if you still need it."
        try:
            record = state.load(file, _SHAPE, fix)
            files = [
                PlannedFile(entry["path"], entry["kind"], Version(**entry["before"]), Version(**entry["after"]))
                for entry in record["files"]
            ]
            findings = [Finding(**finding) for finding in record["findings"]]
            return Plan(**{"by_agent": False, **record, "id": file.stem, "files": files, "findings": findings})
        except (KeyError, TypeError, UnicodeError) as error:
            raise state.Damaged(file, fix) from error
