"""Why a comparison that found no change may still not show that there is none."""

from collections.abc import Iterator

from dbt_dex.base.nodes import Node
from dbt_dex.lineage.tracing import Tracer
from dbt_dex.rows.comparison import Difference
from dbt_dex.rows.versions import Version
from dbt_dex.sql.clocks import draws
from dbt_dex.sql.traces import Untraceable


def gaps_in(found: Difference, node: Node, old: Version, new: Version) -> Iterator[str]:
    """For a model that is computed in another way, and gave the same rows. The cheapest come first."""
    if not found.rows_after:
        yield "it has no rows here, before or after, so the comparison shows nothing"
    for name in new.origins.differ_but_for_chance(node, old.origins, found.ignored) if found.ignored else ():
        yield f"`{name}` is computed in another way, and no two runs share its values"
    was, now = (draws(side.project.bind(side.project.nodes[node.id]).sql or "") for side in (old, new))
    if now > was:
        yield "it leaves more to chance than it did, so one run shows nothing"
    if node.kind == "model":
        yield from _never_exercised(node, old, new)


def _never_exercised(node: Node, old: Version, new: Version) -> Iterator[str]:
    """An edit to a column that is always null, or to what is done with a table that has no rows."""
    project, database = new.project, new.project.database
    try:
        was, now = (Tracer(side.project).traced(side.project.nodes[node.id]) for side in (old, new))
    except Untraceable:
        return
    earlier, outputs = Tracer(old.project).outputs(was), Tracer(project).outputs(now)
    edited = [name for name, output in outputs.items() if name in earlier and earlier[name].shape != output.shape]
    origins = {origin for name in edited for side in (earlier, outputs) for origin in side[name].origins}
    if was.trace.result.rows != now.trace.result.rows:
        origins |= was.trace.result.row_origins | now.trace.result.row_origins
    tables = {origin.table for origin in origins}
    read = [parent for parent in project.parents(node) if parent.id in tables]
    probes = [
        f"(select count(*) from (select 1 as found from ({new.rows_of(p)}) as dex_rows limit 1) as dex_one)"
        for p in read
    ]
    for parent, count in zip(read, database.scan(f"select {', '.join(probes)}")[0] if read else (), strict=True):
        if not count:
            yield f"the edit is about `{parent.name}`, which has no rows here"
    counts = ", ".join(f"count({database.quote(name)})" for name in edited)
    filled = database.scan(f"select {counts} from ({new.rows_of(node)}) as dex_rows")[0] if edited else ()
    for name, count in zip(edited, filled, strict=True):
        if not count:
            yield f"`{name}` is computed in another way, and is null in every row here"
