"""The text output of the semantic layer's commands."""

from collections.abc import Callable, Iterator
from typing import Any

from dbt_dex.base.findings import counted, some
from dbt_dex.base.report import Report
from dbt_dex.base.style import grid, styled
from dbt_dex.plans.views import plan_lines


def _plan(report: Report) -> Iterator[str]:
    for key, verb in (("defined", "Defines"), ("updated", "Updates"), ("undefined", "Removes")):
        if report.data.get(key):
            yield styled(f"{verb}: {some([' '.join((each['kind'], each['name'])) for each in report.data[key]])}.")
    if same := [name for name, entry in report.data.get("metric_values", {}).items() if not entry["changed"]]:
        yield styled(f"Same value as before: {some(same)}.")
    yield from plan_lines(report)


def _list(report: Report) -> Iterator[str]:
    for at, layer in enumerate(report.data["layers"]):
        tally = ", ".join(counted(len(layer[f"{kind}s"]), kind) for kind in ("dataset", "join", "metric"))
        yield ("\n" if at else "") + styled(f"{layer['vendor']}: {tally}.", bold=True)
        for dataset in layer["datasets"]:
            yield from _dataset(layer, dataset)
        rows = [
            [metric["name"], metric["says"].get("type", ""), some([key.partition(":")[2] for key in metric["uses"]], 3)]
            for metric in layer["metrics"]
        ]
        yield from ["", *grid(["metric", "type", "made from"], rows)] if rows else ()
    if not report.data["layers"]:
        yield "This project has no semantic layer. `dbt-dex semantic define` starts one."
    elif any(layer["vendor"] == "dbt" and layer["metrics"] for layer in report.data["layers"]):
        yield "\nQuery one: dbt-dex explore semantic query METRIC --group-by metric_time__month,ENTITY__DIMENSION"


def _dataset(layer: dict[str, Any], dataset: dict[str, Any]) -> Iterator[str]:
    name = dataset["name"]
    on = f", on {dataset['node'].split('.', 2)[-1]}" if dataset["node"] else ""
    yield f"\n{styled(name, bold=True)}{styled(on)} ({styled(dataset['path'])})"
    fields = [field for field in layer["fields"] if field["dataset"] == name]
    roles = {"entities": "entity", "times": "time", "dimensions": "dimension", "measures": "measure"}
    groups = {
        title: [field["name"].removeprefix(f"{name}.") for field in fields if field["role"] == role]
        for title, role in roles.items()
    }
    groups["joins to"] = [join["right"] for join in layer["joins"] if join["left"] == name]
    yield from (styled(f"  {title:<10}  {some(names, 20)}") for title, names in groups.items() if names)


def _layer_plan(report: Report) -> Iterator[str]:
    for verb in ("defined", "updated") if report.data["plan_id"] else ():
        if names := [f"{each['kind']} {each['name']}" for each in report.data[verb]]:
            yield styled(f"{verb.capitalize()}: {some(names)}.")
    yield from plan_lines(report)


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {
    "layer plan": _layer_plan,
    "semantic list": _list,
    "semantic plan": _plan,
}
