"""Runs the `explore` commands, which describe the warehouse's tables from aggregates."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from dbt_dex.base.errors import DexError, QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.engine.project import Project
from dbt_dex.explore import relationships as joins
from dbt_dex.explore.adhoc import vet
from dbt_dex.explore.catalog import Catalog, ExploredTable
from dbt_dex.explore.relationships import links, mermaid
from dbt_dex.rows.profiles import plain
from dbt_dex.rows.reading import objected, offer, on_project
from dbt_dex.rows.scanning import Scanning

MOST_PROFILED = 50
MOST_ROWS, QUERY_SECONDS, MOST_CHARACTERS = 1000, 30, 500


def profile(scope: Scope, objects: Sequence[str], *, refresh: bool = False) -> Report:
    def work(project: Project) -> Report:
        catalog = Catalog(project, refresh=refresh)
        tables = [catalog.find(name) for name in objects]
        if (due := catalog.queries(tables)) and (objection := project.authorize(due)):
            return objected(objection)
        return Report({"tables": [catalog.profile(table) for table in tables]})

    return on_project(scope, "explore profile", "profile", work, reads="built")


def warehouse_map(scope: Scope, *, full: bool = False, refresh: bool = False) -> Report:
    return on_project(scope, "explore map", "map", lambda project: _map(project, full, refresh), reads="built")


def diagram(scope: Scope, *, full: bool = False) -> Report:
    def work(project: Project) -> Report:
        report = _map(project, full, refresh=False)
        drawn = [table for table in report.data.get("tables", ()) if "columns" in table]
        report.data = {"mermaid": mermaid(drawn, report.data["relationships"])} if report.data else {}
        return report

    return on_project(scope, "explore diagram", "diagram", work, reads="built")


def relationships(scope: Scope) -> Report:
    def work(project: Project) -> Report:
        catalog = Catalog(project)
        links = joins.links(catalog, catalog.stored)
        described = [link.described() for link in links]
        if not scope.measure or not links:
            return Report({"relationships": described})
        if objection := project.authorize([joins.verifying_sql(project.database, link) for link in links]):
            return objected(objection)
        for link, entry in zip(links, described, strict=True):
            try:
                entry |= joins.verify(project.database, link)
            except QueryError as error:
                entry |= {"status": "unchecked", "reason": str(error).splitlines()[0]}
        return Report({"relationships": described})

    return on_project(scope, "explore relationships", "relationships", work, reads="built")


def query(scope: Scope, sql: str, limit: int) -> Report:
    if not 0 < limit <= MOST_ROWS:
        raise DexError(f"--limit takes a number from 1 to {MOST_ROWS:,}.", "Aggregate in the query for more.")
    return on_project(scope, "explore query", "query", lambda project: run_query(project, sql, limit), reads="built")


def _map(project: Project, full: bool, refresh: bool) -> Report:
    catalog, report = Catalog(project, refresh=refresh), Report()
    chosen = catalog.stored if full else catalog.stored[:MOST_PROFILED]
    if len(chosen) < len(catalog.stored):
        report.warnings.append(
            f"Only the {len(chosen)} most read of {len(catalog.stored):,} tables are described; --full takes all."
        )
    scanning = Scanning(
        project, "--confirm", asked=not project.database.warehouse.metered or project.session.scope.spend.confirm
    )
    if (due := catalog.queries(chosen)) and scanning.why_not:
        report.data["offer"] = offer(project, due, "--confirm --budget AMOUNT")
    elif due and not scanning.authorize(lambda: due) and scanning.objection:
        return objected(scanning.objection)
    described = [_described(catalog, table, not scanning.why_not, report.findings) for table in chosen]
    described += [{"name": table.name, "relation": str(table.relation)} for table in catalog.stored[len(chosen) :]]
    report.data |= {"tables": described, "relationships": [link.described() for link in links(catalog, chosen)]}
    return report


def _described(catalog: Catalog, table: ExploredTable, may_scan: bool, findings: list[Finding]) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": table.name, "relation": str(table.relation or table.name)}
    entry |= {"kind": table.node.kind if table.node else "table", "readers": catalog.readers(table)}
    try:
        personal = catalog.personal(table)
        entry["columns"] = [
            {"name": c.name, "type": c.type, "personal": c.name in personal} for c in catalog.columns(table)
        ]
        return entry | ((catalog.profile(table) if may_scan else catalog.cached(table)) or {})
    except QueryError as error:
        findings.append(Finding.unchecked("profile", f"`{table.name}`", str(error).splitlines()[0]))
        return entry


def run_query(project: Project, sql: str, limit: int) -> Report:
    database = project.database
    database.deadline = (time.monotonic() + QUERY_SECONDS, f"The query was stopped after {QUERY_SECONDS} s.")
    vetted = vet(Catalog(project), sql, limit + 1)
    if vetted.refusal:
        return objected(vetted.refusal)
    database.deadline = (time.monotonic() + QUERY_SECONDS, database.deadline[1])
    try:
        rows = database.scan(vetted.sql)
    except QueryError as error:
        if not vetted.touches_personal or str(error) == database.deadline[1]:
            raise
        raise DexError(
            "The query failed on a row.", "The warehouse's message is withheld: it may quote personal data."
        ) from None
    shown = [[_cell(value, database.redact) for value in row] for row in rows[:limit]]
    warnings = [f"Only the first {limit:,} rows are shown."] if len(rows) > limit else []
    return Report(
        {"columns": [column.name for column in vetted.columns], "rows": shown, "truncated": len(rows) > limit},
        warnings=warnings,
    )


def _cell(value: Any, redact: Callable[[str], str]) -> Any:
    shown = plain(value)
    return redact(shown[: 2 * MOST_CHARACTERS])[:MOST_CHARACTERS] if isinstance(shown, str) else shown
