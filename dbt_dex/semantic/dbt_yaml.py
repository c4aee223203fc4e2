"""Where a YAML file writes dbt's semantic definitions, in the classic form or on the model, as dbt 1.12 allows."""

from collections.abc import Iterator
from typing import NamedTuple

from dbt_dex.lineage.yaml_text import Document, Entry


class Written(NamedTuple):
    kind: str
    """`semantic model`, `metric`, `saved query`, `entity`, `dimension` or `measure`."""
    name: str
    """The last three kinds are named `semantic_model.element`."""
    entry: Entry

    @property
    def line(self) -> int:
        return line_of(self.entry)


def line_of(entry: Entry) -> int:
    return entry.node.start_mark.line + 1 if entry.node and entry.node.start_mark else 1


def is_true(entry: Entry) -> bool:
    return entry.value.lower() in ("true", "yes", "on")


def written_in(text: str) -> list[Written]:
    root = Document(text).root
    found = [Written("metric", entry["name"].value, entry) for entry in root["metrics"]]
    found += [Written("saved query", entry["name"].value, entry) for entry in root["saved_queries"]]
    for model in root["semantic_models"]:
        found += _with_elements(model["name"].value, model, model)
        created = (measure for measure in model["measures"] if is_true(measure["create_metric"]))
        found += [Written("metric", measure["name"].value, measure) for measure in created]
    for model in root["models"]:
        found += _on_a_model(model)
    return [each for each in found if each.name]


def _with_elements(name: str, model: Entry, holder: Entry) -> Iterator[Written]:
    yield Written("semantic model", name, model)
    for kind, key in (("entity", "entities"), ("dimension", "dimensions"), ("measure", "measures")):
        yield from (Written(kind, f"{name}.{entry['name'].value}", entry) for entry in holder[key])


def _on_a_model(model: Entry) -> Iterator[Written]:
    switch = model["semantic_model"]
    if not (is_true(switch) or switch.pairs()):
        return
    name = switch["name"].value or model["name"].value
    yield from _with_elements(name, model, model["derived_semantics"])
    for column in model["columns"]:
        for kind in (kind for kind in ("entity", "dimension") if column[kind]):
            yield Written(kind, f"{name}.{column[kind]['name'].value or column['name'].value}", column)
    yield from (Written("metric", entry["name"].value, entry) for entry in model["metrics"])
