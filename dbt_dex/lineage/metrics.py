"""The columns and metrics that a metric is computed from."""

from collections.abc import Iterator
from typing import Any

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.mentions import calls, sql_names


def metric_inputs(project: Project, metric: Node) -> Iterator[tuple[Node, str]]:
    """Each input with a name that may be one of its columns. A metric's one column has its own name."""
    params = metric.manifest_entry["type_params"]
    inputs = [params["measure"], params["numerator"], params["denominator"], *(params["metrics"] or ())]
    filters = [holder["filter"] for holder in (metric.manifest_entry, *inputs) if holder]
    text = " ".join(where["where_sql_template"] for held in filters if held for where in held["where_filters"])
    filtering = {found.name for found in calls(text, 0, len(text)) if found.kind in ("dimension", "entity")}
    measured = {measure["name"] for measure in params["input_measures"]}
    own = [parent for parent in project.parents(metric) if parent.kind == "semantic_model"]
    yield from ((parent, parent.name) for parent in project.parents(metric) if parent.kind == "metric")
    for semantic in [node for node in project.nodes.values() if node.kind == "semantic_model"] if filtering else own:
        model, expressions = semantic.manifest_entry, list[Any]()
        times, dimensions = set[str | None](), model["dimensions"]
        if semantic in own:
            measures = [measure for measure in model["measures"] if measure["name"] in measured]
            how = params.get("metric_aggregation_params")
            expressions += [measure["expr"] or measure["name"] for measure in measures]
            expressions += [params["expr"] or metric.name] if how else []
            default = (model["defaults"] or {}).get("agg_time_dimension")
            times = {holder["agg_time_dimension"] or default for holder in filter(None, (*measures, how))}
        expressions += [
            element["expr"] or element["name"]
            for element in (*dimensions, *model["entities"])
            if element["name"] in times or (element["name"] in filtering and (semantic in own or element in dimensions))
        ]
        for parent in project.parents(semantic):
            yield from ((parent, name) for sql in expressions for name, *_ in sql_names(str(sql)))
