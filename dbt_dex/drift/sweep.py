"""Takes a baseline, and compares the project and its warehouse with one."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from dbt_dex.data.scanning import Scanning
from dbt_dex.drift import baseline as stored
from dbt_dex.drift.baseline import Baseline, Evidence, TableState
from dbt_dex.drift.comparison import Drift, ranked
from dbt_dex.drift.definitions import definitions_of
from dbt_dex.drift.measuring import Measurer
from dbt_dex.drift.tables import shapes, watched
from dbt_dex.engine.project import Project
from dbt_dex.errors import DexError
from dbt_dex.explore.catalog import Table
from dbt_dex.findings import Finding
from dbt_dex.semantic import checks
from dbt_dex.semantic.layers import layers_of

_BUILT = ("model:", "seed:", "snapshot:")
_SNAPSHOT = "dbt-dex maintain snapshot"


@dataclass
class Swept:
    findings: list[Finding] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """The queries that were not run, since they cost something."""


def take(project: Project, scanning: Scanning | None) -> tuple[Baseline, Swept]:
    """Without `scanning`, the warehouse's evidence is carried forward from the stored baseline."""
    definitions, swept = definitions_of(project, layers_of(project)), Swept()
    extra = {k: v for said in project.session.plugins.hook.dex_snapshot(project=project) for k, v in said.items()}
    if not scanning:
        earlier = stored.load(project.root)
        return Baseline(project=definitions, warehouse=earlier.warehouse if earlier else None, plugins=extra), swept
    if reason := project.database.why_unreachable():
        raise DexError(f"No baseline was taken: {reason}.", "With --project-only, none is needed.")
    tables = watched(project)
    states = shapes(project, tables)
    measurer, keys = Measurer(project, tables, states), [key for key in states if tables[key].node]
    if scanning.authorize(lambda: measurer.queries(keys)):
        measurer.measure(keys)
    else:
        _count_from_metadata(project, tables, states)
    swept.findings = _unreadable(project, tables, measurer.failures)
    if missing := [table.name for key, table in tables.items() if key not in states]:
        swept.warnings.append(f"Not in the warehouse, and so not in the baseline: {_some(missing)}.")
    evidence = Evidence(adapter=project.database.type, target=project.target, tables=states)
    return Baseline(project=definitions, warehouse=evidence, plugins=extra), swept


def compare(project: Project, baseline: Baseline, axes: Sequence[str], chosen: set[str], scanning: Scanning) -> Swept:
    drift, swept, evidence = Drift(project, baseline, axes, chosen), Swept(), baseline.warehouse
    if (days := stored.age_in_days(project.root)) > stored.OLD_DAYS:
        swept.warnings.append(f"The baseline is {days} days old, so ordinary growth may show as drift.")
    reason = project.database.why_unreachable()
    if not evidence:
        reason = f"the baseline holds only the project; `{_SNAPSHOT}` adds the warehouse"
    elif evidence.adapter != project.database.type:
        reason = f"the baseline was taken on {evidence.adapter}, and this is {project.database.type}"
    failures: dict[str, str] = {}
    tables: dict[str, Table] = {}
    if reason or not evidence:
        swept.findings.append(Finding.unchecked("drift", "The warehouse", f"{reason}."))
    else:
        tables = watched(project)
        states = shapes(project, tables)
        swept.warnings += _gaps(project, evidence, tables, states)
        if not any(key.startswith("model:") for key in states):
            unbuilt = {key for key in evidence.tables if key not in states and key.startswith(_BUILT)}
            evidence.tables = {key: table for key, table in evidence.tables.items() if key not in unbuilt}
        measurer = Measurer(project, tables, states, evidence.tables, axes)
        keys = [key for key in states if tables[key].node and drift.is_wanted(key)]
        layers = drift.layers if "grain" in axes and not chosen else []

        def queries() -> list[str]:
            return measurer.queries(keys) + [sql for layer in layers for sql in checks.join_queries(project, layer)]

        if set(axes) != {"schema"} and scanning.authorize(queries):
            measurer.measure(keys)
            swept.findings += [found for layer in layers for found in checks.against_rows(project, layer)]
        elif set(axes) != {"schema"}:
            swept.left_out = queries()
            _count_from_metadata(project, tables, states)
        failures = measurer.failures
        drift.observe(tables, states)
        if {"schema", "semantic"} & set(axes) and not chosen:
            swept.findings += [found for layer in drift.layers for found in checks.against_schema(project, layer)]
    found = ranked(project, [*project.session.plugins.findings("dex_drift", drift=drift), *swept.findings])
    # A view that drift has broken cannot be scanned, and has been reported once already.
    reshaping = [finding.data for finding in found if finding.data.get("axis") == "schema"]
    explained = {name for data in reshaping for name in (*data.get("blocked_models", ()), *data["impacted_models"])}
    swept.findings = found + _unreadable(
        project, tables, {key: why for key, why in failures.items() if tables[key].name not in explained}
    )
    return swept


def _gaps(project: Project, evidence: Evidence, tables: dict[str, Table], states: dict[str, TableState]) -> list[str]:
    notes = []
    if evidence.target != project.target:
        notes.append(f"The baseline was taken on the target `{evidence.target}`, and this is `{project.target}`.")
    if any(key.startswith("model:") for key in evidence.tables) and not any(k.startswith("model:") for k in states):
        notes.append("No model is built on this target, so only its sources were compared.")
    present = {key: tables[key].name for key in states if tables[key].node}
    if unknown := [name for key, name in present.items() if key not in evidence.tables]:
        notes.append(f"The baseline is partial: it does not know {_some(unknown)}. Renew it with `{_SNAPSHOT}`.")
    if unscanned := [
        name for key, name in present.items() if key in evidence.tables and not evidence.tables[key].scanned
    ]:
        notes.append(f"The baseline is partial: it has no keys, nulls or values for {_some(unscanned)}.")
    return notes


def _count_from_metadata(project: Project, tables: dict[str, Table], states: dict[str, TableState]) -> None:
    counts = project.database.warehouse.row_counts(project.database)
    for key, state in states.items():
        table = tables[key]
        state.rows = counts.get(table.relation) if table.relation and table.node else None


def _unreadable(project: Project, tables: dict[str, Table], failures: dict[str, str]) -> list[Finding]:
    nodes = ((tables[key].node, why) for key, why in sorted(failures.items()))
    return [Finding.unchecked("drift", f"The {n.label}", why, **project.locate(n)) for n, why in nodes if n]


def _some(names: Collection[str]) -> str:
    return ", ".join(sorted(names)[:5]) + f" and {len(names) - 5:,} more" * (len(names) > 5)
