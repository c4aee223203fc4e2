"""The one path that every set of file edits takes: overlay, validate, diff."""

from collections.abc import Callable, Iterable, Sequence

from dbt_dex.base.edits import FileChange
from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.nodes import Column, Node
from dbt_dex.base.report import Report
from dbt_dex.engine.parsing.changes import edited_nodes, nodes_reading_changes
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.project import Project
from dbt_dex.engine.session import Session
from dbt_dex.lineage.report_graph import picture_of_change
from dbt_dex.plans.change import Change
from dbt_dex.plans.privacy import safe_diff
from dbt_dex.plans.states import already_broken, parse_states
from dbt_dex.plugin_host.manager import Plugins

Proof = Callable[[Change], Iterable[Finding]]


def judge(parser: Parser, files: Sequence[FileChange], *, written: bool = False, proof: Proof | None = None) -> Report:
    return judge_change(parser, files, written=written, proof=proof)[0]


def judge_change(
    parser: Parser, files: Sequence[FileChange], *, written: bool = False, proof: Proof | None = None
) -> tuple[Report, Change | None]:
    """Judge a change. It is `written` when the files on disk are its result, as in a review.

    A generated change brings a `proof` that it does only what it says, which no setting can switch off.
    """
    session = parser.session
    overlay = {file.path: file.before if written else file.after for file in files}
    before, after = (overlay, {}) if written else ({}, overlay)
    states = parse_states(parser, before, after, {file.path for file in files})
    diffs = [safe_diff(file, session.plugins, session.config) for file in files]
    report = Report(diffs=diffs, plugins=session.plugins if session.scope.for_reports else None)

    nearest = states.after or states.before
    own_rules = session.plugins.findings("dex_validate_files", files=files, project=nearest, config=session.config)
    # A kind's own rule says more exactly what dbt's parser also stumbled over.
    explained = {finding.path for finding in own_rules if finding.severity == "error"}
    findings = own_rules + [f for f in states.findings if not (f.code == "parse_failed" and f.path in explained)]
    change = None
    if states.after and not has_errors(own_rules):
        change = _change(files, states.before, states.after)
        findings += _validate(session, change)
        findings += proof(change) if proof else ()
        change.refused = has_errors(findings)
        findings += _diff(session.plugins, change, report)
        if session.scope.for_reports:
            moved = change.impact.columns
            report.graph = picture_of_change(change.before, change.after, change.changed, findings, moved)
    if nearest and (cut := nearest.database.cut) and not any(cut in finding.message for finding in findings):
        findings.append(Finding.unchecked("warehouse", "Part of the change", f"{cut}."))
    report.findings = sorted(findings, key=lambda finding: ("error", "warning", "info").index(finding.severity))
    report.data["unchecked"] = sorted(
        {f.data["check"] for f in findings if f.code == "unchecked" and "check" in f.data}
    )
    return report, change


def _change(files: Sequence[FileChange], before: Project | None, after: Project) -> Change:
    edited = edited_nodes(before, after) if before else set(after.nodes)
    paths = {file.path for file in files}
    # dbt does not hash the content of a large seed.
    edited |= {key for key, node in after.nodes.items() if node.kind == "seed" and node.path in paths}
    changed = edited | (nodes_reading_changes(before, after) if before else set())
    after.unbuilt = changed
    if before:
        before.unbuilt = {key for key in edited if key.startswith("seed.")}
    return Change(files, before, after, edited, [after.nodes[key] for key in sorted(changed)])


def _validate(session: Session, change: Change) -> list[Finding]:
    plugins, before = session.plugins, change.before
    findings = plugins.findings("dex_validate", project=change.after, nodes=change.changed, change=change)
    bystanders = {f.node for f in findings if f.severity == "error" and f.node and f.node not in change.edited}
    if not before or not bystanders:
        return findings
    nodes = [before.nodes[key] for key in sorted(bystanders) if key in before.nodes]
    as_it_was = Change.none_to(before, nodes, set())
    old = {_identity(f) for f in plugins.findings("dex_validate", project=before, nodes=nodes, change=as_it_was)}
    return [already_broken(f) if f.node in bystanders and _identity(f) in old else f for f in findings]


def _identity(finding: Finding) -> tuple[str | None, ...]:
    return finding.code, finding.node, finding.message


def _diff(plugins: Plugins, change: Change, report: Report) -> list[Finding]:
    project = change.after
    relations = [node for node in change.affected if node.has_columns and node.kind != "source"]
    after = {node.id: columns for node in relations if (columns := project.bind(node).columns)}
    before = {node.id: columns for node in relations if node.id in after and (columns := change.columns_before(node))}
    comparable = [key for key in after if key in before or not change.earlier(project.nodes[key])]
    change.columns = {key: Column.changes(before.get(key, ()), after[key]) for key in comparable}
    downstream = [node for node in project.downstream(change.changed) if node.kind not in ("test", "unit_test")]
    changed = {node.id for node in change.changed}
    report.data |= {
        "changed": _ids(change.changed),
        "removed": _ids(change.removed),
        "checked": _ids(change.affected),
        "affected": _ids([node for node in downstream if node.id not in changed]),
    }
    return plugins.findings("dex_diff", project=project, before=before, after=after, change=change, data=report.data)


def _ids(nodes: Sequence[Node]) -> list[str]:
    return sorted(node.id for node in nodes)
