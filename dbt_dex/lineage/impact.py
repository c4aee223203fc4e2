"""What a change reaches: the columns whose values may move, the nodes whose rows may, and the metrics on them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage import cache
from dbt_dex.lineage.entries import Entries
from dbt_dex.lineage.tracing import AS_IT_IS, Tracer, Variant
from dbt_dex.sql.traces import Untraceable

_WORTH_SAVING = 25


@dataclass
class Impact:
    """Nodes are named by id."""

    columns: dict[str, list[str]] = field(default_factory=dict)
    """The columns that are removed or computed differently, and those downstream that are made from them."""
    rows: list[str] = field(default_factory=list)
    """The nodes that may have other rows, so that any of their columns may move."""
    metrics: list[str] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)
    """The nodes that could not be traced. They are among `rows` too."""


def impact_of(before: Project, after: Project, changed: Iterable[Node]) -> Impact:
    """Among the `changed` nodes are those that read their parents in another way now."""
    impact, tracers = Impact(), (Tracer(before), Tracer(after))
    moved: dict[str, set[str]] = {}
    rows: set[str] = set()
    for now in changed:
        was = before.nodes.get(now.id)
        if was and now.kind in ("model", "snapshot") and not after.bind(now).problem:
            try:
                columns, other_rows = differences(tracers, was, now)
            except Untraceable:
                columns, other_rows = set(), True
                impact.unknown.append(now.id)
            moved |= {now.id: columns} if columns else {}
            rows |= {now.id} if other_rows else set()
        elif was and now.kind == "seed" and was.checksum != now.checksum:
            rows.add(now.id)
    if moved or rows:
        _spread(before, moved, rows, impact)
    impact.columns, impact.rows = {key: sorted(moved[key]) for key in sorted(moved)}, sorted(rows)
    return impact


def differences(
    tracers: tuple[Tracer, Tracer], was: Node, now: Node, variants: Sequence[Variant] = ()
) -> tuple[set[str], bool]:
    """The columns that are removed or computed in another way, and whether the rows are chosen in another."""
    # A header can define the functions that the select calls.
    columns, rows = set[str](), was.config.get("sql_header") != now.config.get("sql_header")
    for variant in variants or (tracers[1].variants(now) if was.materialized == now.materialized else [AS_IT_IS]):
        old, new = tracers[0].traced(was, variant), tracers[1].traced(now, variant)
        shapes = {name.lower(): output.shape for name, output in tracers[1].outputs(new).items()}
        columns |= {name for name, out in tracers[0].outputs(old).items() if shapes.get(name.lower()) != out.shape}
        rows |= old.trace.result.rows != new.trace.result.rows
    return columns, rows


def _spread(project: Project, moved: dict[str, set[str]], rows: set[str], impact: Impact) -> None:
    """Only the nodes below a column that moves are traced, and the saved index serves those that it knows."""
    saved = cache.saved(project.session.scope) if moved else None
    entries = Entries(project, saved["nodes"] if saved else {})
    for node in project.downstream(project.nodes[key] for key in {*moved, *rows}):
        seed = project.seed_loading(node) if node.kind == "source" else None
        parents = {seed.id} if seed else set(node.parents)
        if not node.has_columns and node.kind not in ("semantic_model", "metric"):
            continue
        if parents & rows:
            rows.add(node.id)
        elif node.kind == "metric" or (node.has_columns and parents & moved.keys()):
            entry = entries[node]
            made = {name for name, links in entry["columns"].items() if any(c in moved.get(n, ()) for n, c, _ in links)}
            if made := made | set(entry["unknown"]):
                moved[node.id] = moved.get(node.id, set()) | made
            if entry["problem"] or any(column in moved.get(key, ()) for key, column in entry["rows"]):
                rows.add(node.id)
                impact.unknown += [node.id] if entry["problem"] else []
    if len(entries.traced) >= _WORTH_SAVING:
        cache.keep_entries(project.session.scope, saved, entries.traced)
    semantic = {key for key in (*moved, *rows) if not project.nodes[key].has_columns}
    impact.metrics = sorted(key for key in semantic if key.startswith("metric."))
    rows -= semantic
    for key in semantic:
        moved.pop(key, None)
