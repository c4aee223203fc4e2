"""`transform drop-table`: removes what a model built in dev, and keeps the model."""

from dbt_dex.base.errors import DexError, QueryError
from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.nodes import Node
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.project import Project
from dbt_dex.engine.session import open_session
from dbt_dex.engine.warehouse import dropping
from dbt_dex.runs.recording import recording
from dbt_dex.settings.config import Config

_NEVER = {
    "source": "a source, which dbt cannot build again",
    "snapshot": "a snapshot, whose history cannot be built again",
}


def drop_table(scope: Scope, model: str, *, yes: bool = False) -> Report:
    root = scope.root()
    with recording(root, ["drop-table", model], Config.load(root).keep_runs) as run, open_session(scope) as session:
        parser = Parser(session, "drop-table")
        parser.gate.invocation.read_only = False
        parsed = parser.parse({})
        if not parsed.project:
            return run.conclude(Report(findings=parsed.findings))
        node = parsed.project.node(model)
        report = _drop(parsed.project, node, yes=yes or scope.spend.confirm)
        run.record["target"] = parsed.project.target
        return run.conclude(report)


def _drop(project: Project, node: Node, *, yes: bool) -> Report:
    if findings := _refusals(project, node):
        return Report({"dropped": False}, findings)
    database = project.database
    relation = dropping.stored_relation(database, node)
    data = {"node": node.id, "relation": str(node.relation), "exists": relation is not None, "dropped": False}
    report = Report(data, view="drop_table")
    if relation is None:
        return report
    later = project.downstream([node])
    views = [view for view in later if view.id != node.id and "view" in (view.materialized or "")]
    before = database.catalog(views)
    data["dependent_views"] = [view.name for view in views if view.id in before]
    ask = project.session.scope.spend.ask
    if not yes and not (ask and ask(f"Drop {node.relation}? (y/n)").strip().lower() in ("y", "yes")):
        report.needs_confirmation = True
        return report
    try:
        dropping.drop(database, relation)
    except QueryError:
        if not has_errors(project.gate.findings):
            raise
        return Report(data, project.gate.findings)
    gone = before.keys() - database.catalog(views).keys()
    data |= {"dropped": True, "also_dropped": [view.name for view in views if view.id in gone]}
    data["nodes"] = [{"node": node.id, "status": "dropped", "failures": None, "seconds": 0}]
    return report


def _refusals(project: Project, node: Node) -> list[Finding]:
    if node.kind in _NEVER:
        raise DexError(f"`{node.name}` is {_NEVER[node.kind]}.", "drop-table takes a model or a seed.")
    if not node.relation:
        raise DexError(f"The {node.label} is ephemeral, so it has nothing to drop.")
    invocation, plugins = project.gate.invocation, project.session.plugins
    invocation.selected = [node]
    findings = plugins.findings("dex_before_invoke", invocation=invocation)
    # The guard lets a seed, or a model that `dex_writable_sources` allows, load a source. That is no leave to drop it.
    source = next((source for source in project.sources if source.relation == node.relation), None)
    if source and not has_errors(findings):
        message = f"{node.relation} is also the {source.label}, and a source is never dropped."
        findings.append(Finding("source_write", "error", message, **project.locate(node)))
    findings += [] if has_errors(findings) else plugins.findings("dex_preflight", invocation=invocation)
    return findings if has_errors(findings) else []
