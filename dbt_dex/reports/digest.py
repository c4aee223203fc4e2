"""The summary of a report that all output formats share."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from dbt_dex.base.amounts import show_amount
from dbt_dex.base.findings import Finding, place
from dbt_dex.base.report import Report, checks_in
from dbt_dex.reports.verdict import Verdict, verdict_of

CLASSES = {"breaking": "Breaking", "unknown": "Unknown", "data": "Changes data", "safe": "Safe"}
FAILED = ("error", "fail", "runtime error")
_EXPLAINED = ("ci", "review", "plan", "verify", "drift")


@dataclass
class Digest:
    report: Report
    """Already masked."""
    command: str
    root: Path | None
    closing: str
    """The lines with which the terminal's answer ends."""

    @cached_property
    def verdict(self) -> Verdict:
        return verdict_of(self.report)

    @property
    def title(self) -> str:
        return f"dbt-dex {self.command}".strip()

    @property
    def output(self) -> str:
        """The terminal's own words, for a command whose answer the other sections do not hold."""
        return "" if self.report.view in _EXPLAINED else self.closing

    @cached_property
    def folder(self) -> str:
        """The project's place in its repository: empty, or ending in a slash."""
        if not self.root:
            return ""
        workspace = os.environ.get("GITHUB_WORKSPACE")  # Without git, a checkout there has no .git.
        for top in (self.root, *self.root.parents):
            if (top / ".git").exists() or (workspace and top == Path(workspace).resolve()):
                return "".join(f"{part}/" for part in self.root.relative_to(top).parts)
        return ""

    @cached_property
    def findings(self) -> list[Finding]:
        return sorted(self.report.findings, key=lambda found: ("error", "warning", "info").index(found.severity))

    def place(self, finding: Finding) -> str:
        return place(self.folder + finding.path, finding.line) if finding.path else ""

    @cached_property
    def models(self) -> list[dict[str, Any]]:
        """How `ci` classes each changed model, the gravest first."""
        models = self.report.data.get("models", ()) if self.report.view == "ci" else ()
        return sorted(models, key=lambda model: list(CLASSES).index(model["class"]))

    @property
    def deploy(self) -> list[dict[str, Any]]:
        return list(self.report.data.get("deploy", ()))

    @cached_property
    def results(self) -> list[dict[str, Any]]:
        """What dbt ran, failures first."""
        nodes = self.report.data.get("nodes")
        ran = [n for n in nodes if isinstance(n, dict) and "status" in n] if isinstance(nodes, list) else []
        return sorted(ran, key=lambda result: result["status"] not in FAILED)

    @cached_property
    def checks(self) -> list[dict[str, str]]:
        order = {"contradicted": 0, "unchecked": 1, "satisfied": 2}
        return sorted(checks_in(self.report), key=lambda check: order.get(check["status"], 3))

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """Each model whose rows were compared or counted, or that has an edit to them. The most moved come first."""
        data = self.report.data
        found: dict[str, dict[str, Any]] = {
            key: {"rows_before": count["before"], "rows_after": count["after"]}
            for key, count in data.get("row_counts", {}).items()
        }
        found |= data.get("value_diff", {}) | ({data["model"]: data} if self.report.view == "diff" else {})
        edits, rows = data.get("row_attribution", {}), []
        for key in found | edits:
            seen, edited = found.get(key, {}), edits.get(key, {})
            row = {name: seen.get(name) for name in ("rows_before", "rows_after", "added", "removed", "changed")}
            row |= {"node": key, "name": name_of(key), "columns": list(seen.get("columns", {}).items())}
            row |= {"key": seen.get("key"), "edits": edited.get("changes", []), "reason": edited.get("reason")}
            row["interaction"] = edited.get("interaction")
            row["moved"] = row["rows_before"] != row["rows_after"] or any(map(row.get, ("added", "removed", "changed")))
            rows += [row] if seen or row["edits"] else []
        return sorted(rows, key=lambda row: (row["rows_before"] == row["rows_after"], not row["moved"]))

    @cached_property
    def unmeasured(self) -> list[tuple[str, list[str]]]:
        """Each reason why rows were not compared, with its models."""
        reasons: dict[str, list[str]] = {}
        for key, edited in self.report.data.get("row_attribution", {}).items():
            if edited["rows_after"] is None and key not in self.report.data.get("value_diff", {}):
                reasons.setdefault(edited["reason"] or "it does not build", []).append(name_of(key))
        return list(reasons.items())

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        values = self.report.data.get("metric_values", {})
        return [{"name": name, **value} for name, value in values.items() if value["changed"]]

    @cached_property
    def cost(self) -> list[tuple[str, str]]:
        cost, offer = self.report.cost or {}, self.report.data.get("offer")
        labels = {"spent": "Spent", "estimate": "Estimate", "budget": "Budget"}
        labels |= {"spent_today": "Spent today", "session_ceiling": "Daily limit"}
        if cost.get("estimate_quality") == "unknown":
            del labels["estimate"]
        facts = [(label, show_amount(cost[k], cost["unit"])) for k, label in labels.items() if cost.get(k) is not None]
        facts += [("Billing", cost["billing"]["text"])] if cost.get("billing") else []
        if offer:
            known = offer["estimate_quality"] != "unknown"
            price = f"about {show_amount(offer['estimate'], offer['unit'])}" if known else "an unknown amount"
            facts.append(("Not spent", f"{price}, for the checks that scan; they need {offer['flags']}"))
        return facts

    @cached_property
    def facts(self) -> list[tuple[str, str]]:
        """Labelled details that identify the run."""
        data = self.report.data
        named = {"intent": "Intent", "plan_id": "Plan", "base_ref": "Against", "base": "Base", "target": "Target"}
        facts = [(label, data[key]) for key, label in named.items() if data.get(key) and isinstance(data[key], str)]
        facts = [(label, text[:10] if label == "Base" and len(text) in (40, 64) else text) for label, text in facts]
        return [*facts, ("Project", self.folder)] if self.folder else facts


def name_of(node: str) -> str:
    """A node's name from its id, without the hash that ends a test's id."""
    name = node.split(".", 2)[-1]
    return name.partition(".")[0] if node.startswith("test.") else name
