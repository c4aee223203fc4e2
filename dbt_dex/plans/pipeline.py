"""The one path that every set of file edits takes: overlay, validate, diff."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.nodes import Column, Node
from dbt_dex.base.report import Report
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.parsing.supplying import supply
from dbt_dex.engine.session import Session
from dbt_dex.files.inputs import load_yaml_mapping
from dbt_dex.lineage.report_graph import picture_of_change
from dbt_dex.plans.change import Change
from dbt_dex.plans.file_rules import judge_files, left_unbound
from dbt_dex.plans.next_run_risks import next_run_risks
from dbt_dex.plans.node_changes import NodeChanges
from dbt_dex.plans.privacy import safe_diff
from dbt_dex.plans.set_aside import unchecked_parts
from dbt_dex.plans.states import already_broken, parse_states
from dbt_dex.plans.verdict import conclude, describe_effect
from dbt_dex.plans.weakened_tests import weakened_tests
from dbt_dex.plugin_host.manager import Plugins

Proof = Callable[[Change], Iterable[Finding]]
_OF_THE_SESSION = ("settings", "search_path", "session_parameters", "session_properties", "custom_settings", "timezone")


def judge(
    parser: Parser,
    files: Sequence[FileChange],
    *,
    written: bool = False,
    proof: Proof | None = None,
    keeps_values: bool = False,
    once_valid: Callable[[Change], None] | None = None,
) -> Report:
    """Judge a change. It is `written` when the files on disk are its result, as in a review.

    A generated change brings a `proof` that it does only what it says, which no setting can switch off. If
    that shows that it `keeps_values`, no rows are compared. `once_valid` is called before any are.
    """
    session = parser.session
    overlay = {file.path: file.before if written else file.after for file in files}
    before, after = (overlay, {}) if written else ({}, overlay)
    states = parse_states(parser, before, after, {file.path for file in files})
    diffs = [safe_diff(file, session.plugins, session.config) for file in files]
    report = Report(diffs=diffs, plugins=session.plugins if session.scope.for_reports else None)

    nearest = states.after or states.before
    own_rules = judge_files(session, files, nearest, written=written)
    # A kind's own rule says more exactly what dbt's parser also stumbled over.
    explained = {finding.path for finding in own_rules if finding.severity == "error"}
    findings = own_rules + [f for f in states.findings if not (f.code == "parse_failed" and f.path in explained)]
    findings += left_unbound(own_rules) if states.after and has_errors(own_rules) else ()
    change, nodes = None, None
    if states.after and not has_errors(own_rules):
        if not (states.after.supply or keeps_values):
            supply(parser, states.before or states.after, before if states.before else after, states.after)
        nodes = NodeChanges(states.before, states.after, files)
        change = change_of(nodes)
        findings += _validate(session, change)
        findings += unchecked_parts(nodes)
        findings += proof(change) if proof else ()
        change.refused, change.keeps_values = has_errors(findings), keeps_values
        findings += () if keeps_values else weakened_tests(nodes)
        if once_valid:
            once_valid(change)
        findings += _diff(session.plugins, change, report)
        findings += _stopped_short(parser)
        findings += () if keeps_values or change.refused else next_run_risks(change, nodes)
        if session.scope.for_reports:
            moved = change.impact.columns
            report.graph = picture_of_change(change.before, change.after, change.changed, findings, moved)
    if nearest and (cut := nearest.database.cut) and not any(cut in finding.message for finding in findings):
        findings.append(Finding.unchecked("warehouse", "Part of the change", f"{cut}."))
    report.findings = [*findings, *_session_settings(files)]
    if change and nodes:
        describe_effect(report, change, nodes)
    conclude(report, compared=bool(change))
    report.findings.sort(key=lambda finding: ("error", "warning", "info").index(finding.severity))
    report.data["unchecked"] = sorted(
        {f.data["check"] for f in report.findings if f.code == "unchecked" and "check" in f.data}
    )
    return report


def _stopped_short(parser: Parser) -> Iterator[Finding]:
    """A comparison that was asked for is no pass if a limit stopped it."""
    stop = next((each for each in parser.gate.findings if each.code in ("budget_spent", "statement_cap")), None)
    if stop and parser.session.scope.measure:
        fix = "Compare fewer models with `review --select`, or allow more."
        yield Finding("not_compared", "error", f"The rows were not all compared. {stop.message}", fix)


def _session_settings(files: Sequence[FileChange]) -> Iterator[Finding]:
    """Both states are run under one profile."""
    for file in (file for file in files if file.path == "profiles.yml" and file.before and file.after):
        if _settings_in(file.before) != _settings_in(file.after):
            reason = "it changes a session's settings, under which any model may give other data."
            yield Finding.unchecked("profile", "The edit to the profile", reason, path=file.path)


def _settings_in(text: str | None) -> object:
    try:
        profiles = load_yaml_mapping(text or "", "profiles.yml")
        outputs = ((name, target) for each in profiles.values() for name, target in each.get("outputs", {}).items())
        return {(name, key): target[key] for name, target in outputs for key in _OF_THE_SESSION if key in target}
    except (DexError, AttributeError, TypeError):
        return None  # The file's own check says what is wrong with it.


def change_of(nodes: NodeChanges) -> Change:
    """It also tells both states which stored relations the change outdates."""
    before, after = nodes.before, nodes.after
    after.unbuilt = nodes.edited | nodes.through_names
    changed = [after.nodes[key] for key in sorted(after.unbuilt)]
    after.outdated = {node.id for node in after.downstream(changed) if node.kind == "model"}
    if before:
        # Both states work out the same rows from code, so that a stale table is never taken for a change.
        before.unbuilt, before.outdated = {key for key in nodes.edited if key.startswith("seed.")}, after.outdated
    return Change(nodes.files, before, after, nodes.edited, changed)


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
    exact = project.database.warehouse.case_matters
    change.columns = {key: Column.changes(before.get(key, ()), after[key], exact=exact) for key in comparable}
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
