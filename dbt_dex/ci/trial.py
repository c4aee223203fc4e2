"""Builds and tests what a branch affects, and then the base's version of whatever showed a fault."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.nodes import Node
from dbt_dex.base.report import Report
from dbt_dex.ci.blame import excused, is_fault
from dbt_dex.ci.building import Builder, Built
from dbt_dex.ci.placement import Placement
from dbt_dex.ci.selection import Selection, upstream
from dbt_dex.engine.project import Project
from dbt_dex.plans.node_changes import BUILT, TESTS
from dbt_dex.plans.states import already_broken
from dbt_dex.runs.recording import node_entry

_SHOWN_BY_A_BUILD = ("binding", "hooks", "grants", "seeds", "functions")


class Trial:
    def __init__(
        self, selection: Selection, builder: Builder, placements: Sequence[Placement], wanted: list[Node], prefix: str
    ) -> None:
        """Asks the warehouse all that it needs to know of production, while the read-only connection is open."""
        self._selection, self._builder, self._prefix = selection, builder, prefix
        self._affected = {node.id for node in wanted}
        self._nodes = placements[0].complete(wanted) if wanted else []
        self._supporting = {node.id for node in self._nodes} - self._affected
        """What the branch leaves alone, and is built only because production cannot give it."""
        self._built: Built | None = None
        self._base = placements[1] if selection.before else None
        theirs = [node for key, node in self._base.project.nodes.items() if key in self._affected] if self._base else []
        needed = self._base.complete(theirs) if self._base and wanted else []
        self.base_nodes = [node for node in needed if node.id not in self._supporting]
        """What the base's version of it takes, beyond what the two share."""

    @property
    def building(self) -> set[str]:
        return {node.id for node in self._nodes}

    @property
    def changed(self) -> list[Node]:
        """What it builds and tests for the branch's sake, parents first."""
        project = self._selection.after
        return [node for node in project.downstream(self._nodes) if node.id in self._affected]

    @property
    def passed(self) -> set[str]:
        results = self._built.results if self._built and not self._built.stopped else ()
        return {result.node.id for result in results if result.status in ("success", "pass", "warn")}

    def build(self, progress: Callable[[str], None]) -> set[str]:
        """Returns the ids of the nodes that were built."""
        tests = sum(node.kind in TESTS for node in self._nodes)
        progress(f"Building {len(self._nodes) - tests:,} and testing {tests:,}, in {self._prefix}")
        self._built = self._builder.build(self._selection.after, self.building, self._prefix)
        return self._built.succeeded

    def conclude(self, report: Report, progress: Callable[[str], None]) -> set[str]:
        """Adds what the build found to the report, and returns the ids of the nodes that were built."""
        if not (built := self._built):
            return set()
        ran = {result.node.id for result in built.results if result.status in ("success", "pass", "warn", "fail")}
        report.data["nodes"] = [node_entry(result) for result in built.results]
        report.data |= {key: built.data[key] for key in ("verification",) if key in built.data}
        report.warnings += [note for note in built.warnings if "starts as an empty database" not in note]
        # The build's price stands for that of the comparison, and what has run needs no more binding.
        earlier = [f for f in report.findings if f.code != "cost_unconfirmed" and not _answered(f, ran)]
        if self._selection.rematerialized & {result.node.id for result in built.results}:
            earlier = [f for f in earlier if "only while it builds" not in f.data.get("reason", "")]
        found = list(self._about_the_change(built.findings))
        report.findings = earlier + found
        if self._base and not built.stopped and (faulty := self._faulty(self._base.project, found)):
            progress("Checking whether the base has the same problems")
            judged = excused(found, self._on_base(self._base, faulty, ran & self._supporting, report))
            # An old error is worth a word. An old warning would be repeated on every pull request.
            found = [
                now for was, now in zip(found, judged, strict=True) if was.severity == "error" or now.code == was.code
            ]
        report.findings = earlier + [finding for finding in found if not _repeats(finding, earlier)]
        failed = [result.node for result in built.results if result.status in ("error", "skipped")]
        if (missed := [node for node in failed if node.id in self._affected]) and not has_errors(report.findings):
            subject = f"The {missed[0].label}" + (f", with {len(missed) - 1:,} other nodes," if missed[1:] else "")
            reason = "it did not run, for a fault that the base has too."
            report.findings.append(Finding.unchecked("build", subject, reason, node=missed[0].id))
        return built.succeeded

    def _about_the_change(self, findings: Sequence[Finding]) -> Iterator[Finding]:
        for finding in findings:
            if finding.code == "dev_target_unwritable":
                yield replace(finding, fix="Each review makes a new schema, so let this user create schemas.")
            elif finding.node not in self._supporting or finding.code in ("budget_spent", "statement_cap"):
                yield finding
            elif finding.severity == "error":
                yield already_broken(finding)

    def _faulty(self, before: Project, findings: Sequence[Finding]) -> list[Node]:
        ids = {finding.node for finding in findings if is_fault(finding)}
        faulty = [node for key, node in before.nodes.items() if key in ids]
        if faulty and all(node.kind == "operation" for node in faulty):
            # dbt runs its hooks only around something.
            faulty += [before.nodes[n.id] for n in self._nodes if n.kind in BUILT and n.id in before.nodes][:1]
        return faulty + [model for node in faulty if node.kind == "unit_test" for model in before.parents(node)]

    def _on_base(self, base: Placement, faulty: list[Node], built: set[str], report: Report) -> list[Finding]:
        """From the same inputs, so that stale production data cannot pass for a difference."""
        schema = f"{self._prefix}_base"
        wanted = [node for node in upstream(base.project, faulty, self._affected) if node.kind != "operation"]
        nodes = base.complete(wanted, built)
        for node in wanted:
            base.throw_away(node, schema)
        found = self._builder.build(base.project, {node.id for node in nodes}, schema)
        if found.stopped:
            report.warnings.append("The base could not be built within the limits, so an old problem may look new.")
        return [replace(f, message=f.message.replace(schema, self._prefix)) for f in found.findings]


def _answered(finding: Finding, ran: set[str]) -> bool:
    return finding.data.get("check") in _SHOWN_BY_A_BUILD and ran.issuperset(
        finding.data.get("nodes") or [finding.node]
    )


def _repeats(finding: Finding, earlier: Sequence[Finding]) -> bool:
    """Binding may have said already that a node was broken before."""
    failed = finding.code == "already_broken" and finding.data["code"] == "node_failed"
    return finding in earlier or (failed and any((f.code, f.node) == (finding.code, finding.node) for f in earlier))
