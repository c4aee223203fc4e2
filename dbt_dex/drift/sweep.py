"""Takes a baseline, and compares the project and its warehouse with one."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, some
from dbt_dex.drift import baseline as stored
from dbt_dex.drift.baseline import Baseline, Evidence, TableState
from dbt_dex.drift.comparison import Drift, ranked
from dbt_dex.drift.definitions import definitions_of
from dbt_dex.drift.measuring import Measurer
from dbt_dex.drift.tables import has_models, shapes, watched
from dbt_dex.engine.project import Project
from dbt_dex.explore.catalog import ExploredTable
from dbt_dex.rows.scanning import Scanning
from dbt_dex.semantic import checks
from dbt_dex.semantic.layers import layers_of

_MOST_NAMED = 5
_HIDDEN = "The new baseline accepts this, so `maintain check` will not report it again."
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
    swept.findings = _unreadable(project, tables, measurer.failures) + _buried(project, tables, states)
    if missing := [table.name for key, table in tables.items() if key not in states]:
        swept.warnings.append(
            f"Not in the warehouse, and so not in the baseline: {some(sorted(missing), _MOST_NAMED)}."
        )
    evidence = Evidence(adapter=project.database.type, target=project.target, tables=states)
    return Baseline(project=definitions, warehouse=evidence, plugins=extra), swept


def compare(project: Project, baseline: Baseline, axes: Sequence[str], chosen: set[str], scanning: Scanning) -> Swept:
    drift, swept, unreadable = Drift(project, baseline, axes, chosen), Swept(), list[Finding]()
    if (days := stored.age_in_days(project.root)) > stored.OLD_DAYS:
        swept.warnings.append(f"The baseline is {days} days old, so ordinary growth may show as drift.")
    if reason := _why_incomparable(project, baseline):
        swept.findings.append(Finding.unchecked("drift", "The warehouse", f"{reason}."))
    elif baseline.warehouse:
        unreadable = _observe(drift, baseline.warehouse, scanning, swept)
    found = ranked(project, [*project.session.plugins.findings("dex_drift", drift=drift), *swept.findings])
    # A view that drift has broken cannot be scanned, and has been reported once already.
    reshaping = [finding.data for finding in found if finding.data.get("axis") == "schema"]
    explained = {name for data in reshaping for name in (*data.get("blocked_models", ()), *data["impacted_models"])}
    swept.findings = found + [each for each in unreadable if project.nodes[each.node or ""].name not in explained]
    return swept


def _why_incomparable(project: Project, baseline: Baseline) -> str | None:
    if not baseline.warehouse:
        return f"the baseline holds only the project; `{_SNAPSHOT}` adds the warehouse"
    if baseline.warehouse.adapter != project.database.type:
        return f"the baseline was taken on {baseline.warehouse.adapter}, and this is {project.database.type}"
    return project.database.why_unreachable()


def _observe(drift: Drift, evidence: Evidence, scanning: Scanning, swept: Swept) -> list[Finding]:
    """Show `drift` the warehouse as it is, and run the layers' own checks. Returns the tables that failed to scan."""
    project = drift.project
    tables = watched(project)
    states = shapes(project, tables)
    swept.warnings += _gaps(project, evidence, tables, states)
    measurer = Measurer(project, tables, states, evidence.tables, drift.axes)
    keys = [key for key in states if tables[key].node and drift.is_wanted(key)]
    parts = [(layer, part) for layer in drift.layers if (part := drift.part_of(layer)) is None or part]
    joined = parts if "grain" in drift.axes else []

    def queries() -> list[str]:
        return measurer.queries(keys) + [sql for each in joined for sql in checks.join_queries(project, *each)]

    if drift.axes != {"schema"} and scanning.authorize(queries):
        measurer.measure(keys)
        swept.findings += [found for each in joined for found in checks.against_rows(project, *each)]
    elif drift.axes != {"schema"}:
        swept.left_out = queries()
        _count_from_metadata(project, tables, states)
    drift.observe(tables, states)
    if {"schema", "semantic"} & drift.axes:
        declared = (found for each in parts for found in checks.against_schema(project, *each))
        # Where nothing is built, one note says so.
        swept.findings += [each for each in declared if has_models(states) or each.data.get("state") != "unbuilt"]
    return _unreadable(project, tables, measurer.failures)


def _buried(project: Project, tables: dict[str, ExploredTable], states: dict[str, TableState]) -> list[Finding]:
    """The drift that still breaks a model, and that no check will see once the baseline is replaced."""
    earlier = None
    with suppress(DexError):  # A new snapshot is the cure for a damaged one.
        earlier = stored.load(project.root)
    if not (earlier and earlier.warehouse) or _why_incomparable(project, earlier):
        return []
    if all(key in states and states[key].columns == was.columns for key, was in earlier.warehouse.tables.items()):
        return []
    drift = Drift(project, earlier, ["schema"], ())
    drift.observe(tables, states)
    fix = f"Repair the model. For `dbt-dex maintain reconcile` to propose how, restore {stored.PATH} from git."
    return [
        replace(each, code="drift_accepted", severity="warning", message=f"{each.message} {_HIDDEN}", fix=fix)
        for each in ranked(project, project.session.plugins.findings("dex_drift", drift=drift))
        if each.data.get("broken_models")
    ]


def _gaps(
    project: Project, evidence: Evidence, tables: dict[str, ExploredTable], states: dict[str, TableState]
) -> list[str]:
    notes = []
    if evidence.target != project.target:
        notes.append(f"The baseline was taken on the target `{evidence.target}`, and this is `{project.target}`.")
    if project.has("model") and not has_models(states):
        notes.append("No model is built on this target, so only its sources were compared.")
    present = {key: tables[key].name for key in sorted(states) if tables[key].node}
    if unknown := [name for key, name in present.items() if key not in evidence.tables]:
        named = some(unknown, _MOST_NAMED)
        notes.append(f"The baseline is partial: it does not know {named}. Renew it with `{_SNAPSHOT}`.")
    if unscanned := [
        name for key, name in present.items() if key in evidence.tables and not evidence.tables[key].scanned
    ]:
        notes.append(f"The baseline is partial: it has no keys, nulls or values for {some(unscanned, _MOST_NAMED)}.")
    return notes


def _count_from_metadata(project: Project, tables: dict[str, ExploredTable], states: dict[str, TableState]) -> None:
    counts = project.database.warehouse.row_counts(project.database)
    for key, state in states.items():
        table = tables[key]
        state.rows = counts.get(table.relation) if table.relation and table.node else None


def _unreadable(project: Project, tables: dict[str, ExploredTable], failures: dict[str, str]) -> list[Finding]:
    nodes = ((tables[key].node, why) for key, why in sorted(failures.items()))
    return [Finding.unchecked("drift", f"The {n.label}", why, **project.locate(n)) for n, why in nodes if n]
