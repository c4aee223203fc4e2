"""Reads dbt's own semantic layer from the parsed project. It opens no connection."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.lineage.mentions import calls
from dbt_dex.semantic.dbt_yaml import written_in
from dbt_dex.semantic.expressions import read_expression
from dbt_dex.semantic.model import Dataset, Definition, Field, Layer, Metric, SemanticJoin

_IDENTIFYING = ("primary", "unique")
_NOT_MEANING = ("description", "label", "config", "metadata", "create_metric", "input_measures", "is_private")
_OF_A_MEASURE = ("measure", "base_measure", "conversion_measure")


def dbt_layer(project: Project) -> Layer | None:
    if not (project.has("semantic_model") or project.has("metric")):
        return None
    return Layer("dbt", "dbt", sorted(_Reader(project).definitions(), key=lambda each: each.id))


def _meaning(value: Any) -> Any:
    """A definition without descriptions and default values, which differ between dbt versions."""
    if isinstance(value, list):
        return [_meaning(item) for item in value]
    if not isinstance(value, dict):
        return value.strip() if isinstance(value, str) else value
    if "where_filters" in value:
        return [where["where_sql_template"].strip() for where in value["where_filters"]]
    kept = {key: _meaning(value[key]) for key in sorted(value) if key not in _NOT_MEANING}
    return {key: item for key, item in kept.items() if item is not False and item not in (None, [], {})}


def _under(value: Any, *keys: str) -> Iterator[Any]:
    """The values of these keys, at any depth."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield from [item] if key in keys else ()
        yield from _under(item, *keys)


def _columns(sql: str, dialect: str | None) -> tuple[str, ...] | None:
    """MetricFlow gives each table an alias of its own, so a dotted name is a part of a column."""
    read = read_expression(sql, dialect, "column")
    return tuple(sorted({name.path[0] for name in read.names})) if read.is_read else None


class _Reader:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._models = [node for node in project.nodes.values() if node.kind == "semantic_model"]
        self._metrics = [node for node in project.nodes.values() if node.kind == "metric"]
        self._lines = cache(lambda path: {(w.kind, w.name): w.line for w in written_in(project.read(path))})
        self._fields = [field for model in self._models for field in self._fields_of(model)]
        self._named: dict[tuple[str, str], list[Field]] = {}
        for field in self._fields:
            role = "dimension" if field.role == "time" else field.role
            self._named.setdefault((role, field.name.partition(".")[2]), []).append(field)
        self._joins = {name: list(self._joins_on(name)) for role, name in self._named if role == "entity"}

    def definitions(self) -> Iterator[Definition]:
        yield from map(self._dataset, self._models)
        yield from self._fields
        yield from (join for joins in self._joins.values() for join in joins)
        yield from map(self._metric, self._metrics)

    def _place(self, node: Node, kind: str, name: str) -> dict[str, Any]:
        if node.package != self._project.name:
            return {"path": self._project.locate(node).path}
        return {"path": node.path, "line": self._lines(node.path).get((kind, name))}

    def _dataset(self, model: Node) -> Dataset:
        table = next((parent for parent in self._project.parents(model) if parent.has_columns), None)
        keys = [each["expr"] or each["name"] for each in model.manifest_entry["entities"] if each["type"] == "primary"]
        return Dataset(
            name=model.name,
            **self._place(model, "semantic model", model.name),
            says=_meaning({"model": table and table.name, "primary_entity": model.manifest_entry["primary_entity"]}),
            node=table.id if table else None,
            rows=(table.relation_name or None) if table else None,
            key=tuple(key for key in keys if key.isidentifier()),
        )

    def _fields_of(self, model: Node) -> Iterator[Field]:
        for kind, key in {"entity": "entities", "dimension": "dimensions", "measure": "measures"}.items():
            for element in model.manifest_entry[key]:
                place = self._place(model, kind, f"{model.name}.{element['name']}")
                yield self._field(model, kind, dict(element), place)
        # dbt 1.12's form has no measures: a simple metric says itself what it aggregates.
        for metric in self._project.children(model):
            if metric.kind == "metric" and (name := self._own_measure(metric)):
                params = metric.manifest_entry["type_params"]
                written = params["metric_aggregation_params"] | {"name": name, "semantic_model": None}
                written["expr"] = params["expr"] or written.get("expr") or metric.name
                yield self._field(model, "measure", written, self._place(metric, "metric", metric.name))

    def _own_measure(self, metric: Node) -> str | None:
        params = metric.manifest_entry["type_params"]
        if params["measure"] or not params.get("metric_aggregation_params"):
            return None
        models = [parent.manifest_entry for parent in self._project.parents(metric) if parent.kind == "semantic_model"]
        taken = any(
            each["name"] == metric.name for model in models for each in (*model["entities"], *model["dimensions"])
        )
        return f"{metric.name}__measure" if taken else metric.name

    def _field(self, model: Node, kind: str, written: dict[str, Any], place: dict[str, Any]) -> Field:
        name, params = written.pop("name"), written.pop("type_params", None) or {}
        says = written | params | {"expr": str(written.get("expr") or name)}
        needs = []
        if kind == "measure":
            default = (model.manifest_entry["defaults"] or {}).get("agg_time_dimension")
            says["agg_time_dimension"] = says.get("agg_time_dimension") or default
            across = says.get("non_additive_dimension") or {}
            needs = [says["agg_time_dimension"], across.get("name"), *(across.get("window_groupings") or ())]
        return Field(
            name=f"{model.name}.{name}",
            **place,
            says=_meaning(says),
            uses=(f"dataset:{model.name}", *sorted({f"field:{model.name}.{need}" for need in needs if need})),
            dataset=model.name,
            role="time" if says.get("type") == "time" else kind,
            columns=_columns(says["expr"].strip(), self._project.database.warehouse.dialect),
        )

    def _joins_on(self, entity: str) -> Iterator[SemanticJoin]:
        """MetricFlow joins any two semantic models that share an entity, where it identifies a row of the second."""
        sides = self._named["entity", entity]
        for right in (side for side in sides if side.says["type"] != "foreign"):
            for left in (side for side in sides if side is not right):
                one = ["one" if side.says["type"] in _IDENTIFYING else "many" for side in (left, right)]
                pair = (left.says["expr"], right.says["expr"])
                yield SemanticJoin(
                    name=f"{left.dataset}.{entity}.{right.dataset}",
                    path=left.path,
                    line=left.line,
                    says={"cardinality": "_to_".join(one), "on": list(pair)},
                    uses=(left.id, right.id),
                    left=left.dataset,
                    right=right.dataset,
                    # A natural key is joined within a window of time as well.
                    on=(pair,) if one[1] == "one" and all(sql.isidentifier() for sql in pair) else None,
                    cardinality="_to_".join(one),
                )

    def _metric(self, metric: Node) -> Metric:
        written = metric.manifest_entry
        params = dict(written["type_params"])
        for nested in ("cumulative_type_params", "conversion_type_params"):
            params |= _meaning(params.pop(nested, None) or {})
        if own := self._own_measure(metric):
            filling = {key: params.pop(key, None) for key in ("fill_nulls_with", "join_to_timespine")}
            params["measure"] = {"name": own, **filling}
        params |= {"metric_aggregation_params": None} | ({"expr": None} if params.get("measure") else {})
        says = _meaning(params | {key: written.get(key) for key in ("type", "filter", "time_granularity")})
        measures = [
            field for held in _under(says, *_OF_A_MEASURE) for field in self._named.get(("measure", held["name"]), ())
        ]
        uses = {field.id for field in measures}
        uses |= {f"metric:{parent.name}" for parent in self._project.parents(metric) if parent.kind == "metric"}
        homes = self._homes(metric)
        uses.update(*(self._filtering(sql, homes) for filters in _under(says, "filter") for sql in filters))
        for name in _under(says, "entity", "base_property", "conversion_property"):
            named = (*self._named.get(("entity", name), ()), *self._named.get(("dimension", name), ()))
            uses |= {field.id for field in named if field.dataset in homes}
        place = self._place(metric, "metric", metric.name)
        return Metric(name=metric.name, **place, says=says, uses=tuple(sorted(uses)))

    def _homes(self, metric: Node) -> set[str]:
        """The semantic models whose rows a metric aggregates."""
        parents = self._project.parents(metric)
        own = {parent.name for parent in parents if parent.kind == "semantic_model"}
        return own.union(*(self._homes(parent) for parent in parents if parent.kind == "metric"))

    def _filtering(self, sql: str, homes: set[str]) -> Iterator[str]:
        """What a filter reads. `customer__region` goes over the entity's joins to a dimension."""
        reached = set(homes)
        for found in calls(sql, 0, len(sql)):
            if found.kind == "metric":
                yield f"metric:{found.name}"
            elif found.kind in ("entity", "dimension"):
                named = self._named.get((found.kind, found.name), ())
                yield from (field.id for field in named if field.dataset in reached)
                joins = [join for join in self._joins.get(found.name, ()) if join.left in reached]
                yield from (join.id for join in joins)
                reached |= {join.right for join in joins}
