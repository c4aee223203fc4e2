"""Turns drift into one plan. A fix counts as mechanical only once the project binds with it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from dbt_dex.base.edits import FileChange
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.base.report import Report
from dbt_dex.drift import staging_edits
from dbt_dex.drift.baseline import Baseline
from dbt_dex.drift.definitions import key_of
from dbt_dex.drift.staging_edits import ByHand, EditedTracer
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.project import Project
from dbt_dex.plans.change import Change
from dbt_dex.plans.pipeline import judge
from dbt_dex.refactor.draft import Draft
from dbt_dex.semantic.layers import layers_of
from dbt_dex.semantic.removals import removals
from dbt_dex.sql.traces import Untraceable
from dbt_dex.yaml.key_edits import Keys, UnsafeEdit
from dbt_dex.yaml.splices import SharedEntry
from dbt_dex.yaml.writer import YamlWriter

_ACCEPT = "If that is fine, accept it: dbt-dex maintain snapshot"
_DEEPEST_SELECT = 8
_MAY_MOVE = ("columns_affected", "metrics_affected")


@dataclass
class Proposal:
    finding: Finding
    action: str
    mechanical: bool = False
    paths: set[str] = field(default_factory=set)
    names: set[str] = field(default_factory=set)
    """The columns that it takes away, in lower case."""

    def described(self) -> dict[str, Any]:
        found = self.finding
        return {
            "kind": "mechanical" if self.mechanical else "advisory",
            "code": found.code,
            "node": found.node,
            "column": found.column,
            "drift": found.message,
            "action": self.action,
            "paths": sorted(self.paths),
        }


class Reconciliation:
    def __init__(self, parser: Parser, project: Project, baseline: Baseline) -> None:
        self._parser, self._project, self._baseline = parser, project, baseline
        self._texts: dict[str, str] = {}
        self._columns: dict[str, list[str]] = {}

    def propose(self, findings: Sequence[Finding]) -> tuple[list[FileChange], Report]:
        drift = [finding for finding in findings if finding.code != "unchecked"]
        withdrawn: dict[int, str] = {}
        while True:
            proposals, files = self._draft(drift, withdrawn)
            report, faults = self._judge(files, proposals)
            if not faults:
                break
            withdrawn |= faults
        mechanical = sum(proposal.mechanical for proposal in proposals)
        report.data |= {
            "proposals": [proposal.described() for proposal in proposals],
            "mechanical_count": mechanical,
            "advisory_count": len(proposals) - mechanical,
        }
        return files, report

    def _draft(self, drift: list[Finding], withdrawn: dict[int, str]) -> tuple[list[Proposal], list[FileChange]]:
        project, self._texts = self._project, {}
        tables = self._baseline.warehouse.tables if self._baseline.warehouse else {}
        known = {source.id: tables.get(key_of(project, source)) for source in project.sources}
        self._columns = {key: list(table.order) for key, table in known.items() if table}
        proposals = [Proposal(finding, finding.fix or _ACCEPT) for finding in drift]
        for at, proposal in enumerate(proposals):
            before = dict(self._texts)
            try:
                if at in withdrawn:
                    raise ByHand(f"with the plain edit, {withdrawn[at][0].lower()}{withdrawn[at][1:]}")
                self._answer(proposal)
            except (ByHand, Untraceable, SharedEntry) as reason:
                self._texts = before
                proposal.action = f"This one is yours: {str(reason) or 'its YAML is shared through an anchor'}."
            proposal.paths = {path for path, text in self._texts.items() if before.get(path) != text}
            if proposal.mechanical and not proposal.paths:
                proposal.mechanical, proposal.action = False, f"The project needs no edit. {_ACCEPT}"
        files = Draft(project, self._texts).changes()
        return proposals, files + self._in_layers([each for at, each in enumerate(proposals) if at not in withdrawn])

    def _in_layers(self, proposals: list[Proposal]) -> list[FileChange]:
        files: list[FileChange] = []
        for layer in (layer for layer in layers_of(self._project) if layer.vendor != "dbt"):
            paths = {each.path for each in layer.definitions}
            own = [p for p in proposals if p.finding.code.startswith("declared_") and p.finding.path in paths]
            changes, left = removals(self._project, layer, [p.finding for p in own]) if own else ([], [])
            files += changes
            for proposal in (p for p in own if p.finding not in left):
                proposal.mechanical, proposal.action = True, "The plan removes it from the layer."
                proposal.paths = {change.path for change in changes}
        return files

    def _judge(self, files: list[FileChange], proposals: list[Proposal]) -> tuple[Report, dict[int, str]]:
        """Validate the proposed edits. Returns the report, and the reason for each proposal that fails."""
        broken: list[tuple[str, str, str]] = []
        judged: list[Change] = []
        report = judge(self._parser, files, once_valid=judged.append) if files else Report()
        change = next(iter(judged), None)
        for node in change.after.downstream(change.changed) if change else ():
            if change and node.kind in ("model", "snapshot", "test") and (problem := change.after.bind(node).problem):
                own, name = node.path if node.id in change.edited else "", (problem.name or "").lower()
                broken.append((own, name, f"the {node.label} would not build: {problem.message}"))
        errors = [finding for finding in report.findings if finding.severity == "error"]
        broken += [(f.path or "", (f.column or "").lower(), f"{f.message.rstrip('.')} ({f.path})") for f in errors]
        faults = {
            at: why.rstrip(".")
            for at, proposal in enumerate(proposals)
            for path, name, why in reversed(broken)
            if proposal.paths and (path in proposal.paths or name in proposal.names)
        }
        if errors and not faults:
            faults = {at: errors[0].message.rstrip(".") for at, proposal in enumerate(proposals) if proposal.paths}
        # The models did not build before the plan, so there is nothing to compare their rows with.
        report.findings = [f for f in report.findings if f.data.get("check") != "rows" and f.code not in _MAY_MOVE]
        report.data = {key: value for key, value in report.data.items() if key not in ("impact", "metrics_moved")}
        report.data["unchecked"] = [check for check in report.data.get("unchecked", ()) if check != "rows"]
        return report, faults

    def _answer(self, proposal: Proposal) -> None:
        finding, project = proposal.finding, self._project
        node, column = project.nodes.get(finding.node or ""), finding.column
        if texts := project.session.plugins.hook.dex_reconcile(project=project, finding=finding):
            if shared := texts.keys() & self._texts.keys():
                raise ByHand(f"another proposal edits {min(shared)}; reconcile again after applying this plan")
            self._texts |= texts
            proposal.mechanical, proposal.action = True, "A plugin made the edit."
        elif node and node.package == project.name and (test := _test_for(project, finding)):
            if self._add_test(node, column or "", test):
                proposal.action = f"{proposal.action} The plan adds a `{next(iter(test))}` test that warns."
        elif node and node.kind == "source" and finding.code in ("possible_rename", "column_dropped", "column_added"):
            proposal.action, proposal.mechanical = self._follow_source(proposal, node, column), True
        elif finding.code == "column_retyped":
            proposal.action = f"Cast it to {finding.data['before']} where it is first read, or accept the new type."

    def _follow_source(self, proposal: Proposal, source: Node, column: str | None) -> str:
        data, columns = proposal.finding.data, self._columns[source.id]
        if column is None:
            name = data["to"].partition(".")[2]
            self._write(source, lambda writer, entry: writer.set(entry, ["identifier"], name))
            return f"The plan points the source at `{name}`."
        if proposal.finding.code == "possible_rename":
            self._edit(lambda draft: staging_edits.alias_renamed(draft, source, column, data["to"]))
            columns[columns.index(column)] = data["to"]
            return f"The plan reads `{data['to']} as {column}`, so nothing downstream moves. Check that it is the same."
        if proposal.finding.code == "column_dropped":
            self._edit(lambda draft: proposal.names.update(staging_edits.remove_dropped(draft, source, column)))
            columns.remove(column)
            return "The plan removes it from the models that only pass it on, and from their YAML."
        columns.append(column)
        config = self._project.session.config
        if config.is_personal(column, source.bare_name, data_type=data["type"], stored_as=source.place.name):
            raise ByHand("it looks like personal data, so it is not passed on unasked")
        models = staging_edits.staging_models(self._project, source)
        for model in models:
            for _ in range(_DEEPEST_SELECT):
                if not self._edit(lambda draft: staging_edits.pass_on(draft, model, column)):  # noqa: B023
                    break
        for node in (source, *models):
            typed = {"data_type": data["type"].lower()} if any(node.declared_columns.values()) else {}
            if node.declared_columns and column.lower() not in map(str.lower, node.declared_columns):
                item = {"name": column, **typed}
                self._write(node, lambda writer, entry: writer.append(entry, "columns", item))  # noqa: B023
        return "The plan adds it where the columns of the source and its staging model are listed."

    def _edit(self, make: Callable[[Draft], object]) -> object:
        draft = Draft(self._project, self._texts)
        draft.tracer = EditedTracer(self._project, self._texts, self._columns)
        result, changes = make(draft), draft.changes()
        if draft.refusals:
            raise ByHand(f"{draft.refusals[0].path}: {draft.refusals[0].message.rstrip('.')}")
        self._texts |= {change.path: change.after or "" for change in changes}
        return result

    def _write(self, node: Node, make: Callable[[YamlWriter, Keys], object]) -> object:
        if node.package != self._project.name or node.version is not None:
            raise ByHand(f"the {node.label} is versioned, or belongs to a package")
        path = node.yaml_path if node.yaml_path.endswith((".yml", ".yaml")) else f"{node.path.rpartition('.')[0]}.yml"
        writer = YamlWriter(self._texts.get(path) or self._project.read(path), path)
        try:
            result = make(writer, writer.entry_of(node))
        except UnsafeEdit as unsafe:
            raise ByHand(unsafe.reason) from unsafe
        self._texts[path] = writer.text
        return result

    def _add_test(self, node: Node, column: str, test: dict[str, Any]) -> bool:
        return bool(
            self._write(node, lambda writer, entry: writer.add_test(writer.item(entry, "columns", column), test))
        )


def _test_for(project: Project, finding: Finding) -> dict[str, Any] | None:
    """A test that shows the break in every build. It only warns, so that the plan stops no build."""
    warning = {"config": {"severity": "warn"}}
    if not finding.column:
        return None
    if finding.code == "key_lost_uniqueness" and finding.severity != "error":
        return {"unique": warning}
    if finding.code == "column_gone_null" and not finding.data["before"]:
        return {"not_null": warning}
    if finding.code == "join_orphans_increased" and not finding.data["before"]:
        other = next(n for n in project.nodes.values() if n.has_columns and key_of(project, n) == finding.data["to"])
        return {"relationships": {"arguments": {"to": other.call, "field": finding.data["key"]}, **warning}}
    return None
