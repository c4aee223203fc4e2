"""Runs `maintain verify`, which checks built models. It needs no baseline and no declarations."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.engine.project import Project
from dbt_dex.files import state
from dbt_dex.plans.person_only_edits import for_a_person
from dbt_dex.rows.reading import offer, on_project
from dbt_dex.rows.scanning import Scanning
from dbt_dex.settings.allowance import Allowance
from dbt_dex.verify import accepted
from dbt_dex.verify.refresh_gaps import compare_with_refresh
from dbt_dex.verify.verification import Verification


def verify(scope: Scope, objects: Sequence[str] = (), *, accept: bool = False, show_accepted: bool = False) -> Report:
    if accept and Allowance.current():
        return Report(findings=[for_a_person("accept findings", accepted.PATH, "Ask a person to run this.")])
    return on_project(
        scope,
        "maintain verify",
        "verify",
        lambda project: _verify(project, objects, accept, show_accepted),
        reads="built",
    )


def against_refresh(scope: Scope, objects: Sequence[str]) -> Report:
    work = partial(compare_with_refresh, objects=objects)
    return on_project(scope, "maintain verify", "refresh_gaps", work, reads="built")


def _verify(project: Project, objects: Sequence[str], accept: bool, show_accepted: bool) -> Report:
    known = accepted.load(project.root)
    scope = project.session.scope
    chosen = {project.node(name).id for name in objects}
    nodes = [
        node
        for node in project.downstream(project.nodes.values())
        if (node.has_columns or node.kind == "test")
        and (not chosen or node.id in chosen or (node.kind == "test" and chosen & set(node.parents)))
    ]
    scanning = Scanning(project, "--verify", asked=not project.database.warehouse.metered or scope.spend.confirm)
    built = [node for node in nodes if node.has_columns and node.relation and node.kind != "source"]
    report, unreachable = Report(), project.database.why_unreachable()
    absent = [node for node in built if not (unreachable or project.database.stored_columns(node))]
    # Beside production's relations, what the branch has not built yet is judged by its code.
    planned = [node.id for node in absent if project.only_read and project.bind(node).sql]
    verification = Verification(project, scanning, planned=planned)
    if reason := unreachable:
        scanning.why_not = reason
        report.findings.append(Finding.unchecked("verify", "What is built", f"{reason}."))
    elif scanning.why_not and scope.measure is None:
        report.data["offer"] = offer(project, verification.queries(nodes), "--verify --confirm --budget AMOUNT")
    scanning.authorize(lambda: verification.queries(nodes))
    found = verification.gather(nodes)
    if len(absent) == len(built) > 1 and not planned:
        gone = {node.id for node in absent}
        found = [each for each in found if not (each.code == "relation_missing" and each.node in gone)]
        message = f"Nothing is built on the target `{project.target}`, so no model's rows were checked."
        found.append(
            Finding("relation_missing", "warning", message, "Build it, or give production's place with --state.")
        )
    if accept and not scanning.objection and not report.findings:
        known = _accept(verification, nodes, found, report)
    found = [*filter(None, [scanning.objection]), *verification.to_report(found, {} if show_accepted else known)]
    explained = {finding.node for finding in found if finding.severity == "error"}
    report.findings += [*_failed_last_time(project, nodes, explained), *found]
    report.needs_confirmation = any(finding.code == "cost_unconfirmed" for finding in found)
    report.data |= {"verified": [node.id for node in nodes if node.has_columns], **verification.summary()}
    return report


def _accept(
    verification: Verification, nodes: Sequence[Node], found: Sequence[Finding], report: Report
) -> accepted.Accepted:
    """What was accepted of a node stays, unless all of its checks ran."""
    project = verification.project
    records = (record for records in verification.records.values() for record in records)
    unchecked = {record["node"] for record in records if record["status"] == "unchecked"}
    judged = {node.id for node in nodes if verification.columns(node)} - unchecked
    crashed = any(finding.code == "unchecked" for finding in found)
    unjudged = project.nodes.keys() - (set() if crashed else judged)
    with state.lock(project.root, "accepted"):
        old = accepted.load(project.root)
        new = accepted.renewed(old, found, unjudged)
        if new != old:
            accepted.save(project.root, new)
    report.data["acceptance"] = {"path": accepted.PATH, "changed": new != old, "dropped": len(old.keys() - new.keys())}
    return new


def _failed_last_time(project: Project, nodes: Sequence[Node], explained: set[str | None]) -> Iterator[Finding]:
    """A model that binds can still have failed on its rows, and then an older table is what stands there."""
    file = project.root / "target" / "run_results.json"
    with suppress(OSError, ValueError, KeyError, TypeError):
        results = json.loads(file.read_bytes())
        if results["args"].get("target", project.target) != project.target:
            return
        failed = {
            result["unique_id"]: result["status"]
            for result in results["results"]
            if result["status"] in ("error", "fail")
        }
        for node in nodes:
            source = project.root / node.path
            if (
                node.id in failed
                and node.id not in explained
                and source.is_file()
                and source.stat().st_mtime < file.stat().st_mtime
            ):
                message = f"The {node.label} failed in the last dbt run, and has not been edited since."
                yield Finding(
                    "test_failed" if failed[node.id] == "fail" else "node_failed",
                    "error",
                    message,
                    f"To see why: dbt-dex build --select {node.bare_name}",
                    **project.locate(node),
                )
