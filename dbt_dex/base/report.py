"""The one result type of every command, and its JSON envelope."""

from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any, Self

from dbt_dex.base.edits import Diff
from dbt_dex.base.findings import Finding, has_errors

if TYPE_CHECKING:
    from dbt_dex.plugin_host.manager import Plugins


@dataclass
class Report:
    data: dict[str, Any] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    diffs: list[Diff] = field(default_factory=list)
    cost: dict[str, Any] | None = None
    warnings: list[str] = field(default_factory=list)
    """Limits on the answer."""
    errors: list[str] = field(default_factory=list)
    """Why the command could not run."""
    needs_confirmation: bool = False
    dbt_exit_code: int = 0
    view: str = ""
    """Which text layout shows `data`."""
    graph: list[dict[str, Any]] | None = field(default=None, repr=False)
    """The nodes and columns that the HTML report draws. It is worked out only for reports, and is in no envelope."""
    plugins: "Plugins | None" = field(default=None, repr=False, compare=False)
    """For reports, the plugins that judged the change. In `ci` they are the base ref's, not the working tree's."""
    canceled: bool = False

    def cancel(self, note: str = "") -> Self:
        """Mark the report as canceled. Its findings are dropped, since the cancel may have caused them."""
        self.canceled, self.needs_confirmation, self.errors = True, False, [f"Canceled. {note}".strip()]
        self.findings = [finding for finding in self.findings if finding.code == "schema_left"]
        return self

    @property
    def exit_code(self) -> int:
        if self.errors:
            return 2
        if self.needs_confirmation and not has_errors(self.findings):
            return 3
        return self.dbt_exit_code or int(has_errors(self.findings))

    @property
    def status(self) -> str:
        return {0: "ok", 3: "needs_confirmation"}.get(self.exit_code, "error")

    @property
    def ok(self) -> bool:
        return self.exit_code == 0

    def envelope(self) -> dict[str, Any]:
        return {
            "status": self.status,
            "data": self.data,
            "findings": [asdict(finding) for finding in self.findings],
            "diffs": [asdict(diff) for diff in self.diffs],
            "cost": self.cost,
            "warnings": self.warnings,
            "errors": self.errors,
        }


def checks_in(report: Report) -> list[dict[str, str]]:
    """Each check of built rows, with its `check`, `node`, `subject`, `status` and `reason`."""
    by_name = report.data if report.view == "verify" else report.data.get("verification") or {}
    return [
        {"check": name, **record}
        for name, records in by_name.items()
        if isinstance(records, list)
        for record in records
        if isinstance(record, dict) and "status" in record
    ]
