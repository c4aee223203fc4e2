"""Where a YAML file writes dbt's semantic definitions, in the classic form or on the model, as dbt 1.12 allows."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from dbt_dex.yaml.document import Document, Entry

_ON_A_MODEL = ("name", "semantic_model", "agg_time_dimension", "primary_entity", "derived_semantics")
_ON_A_COLUMN = ("name", "entity", "dimension", "granularity")


class Written(NamedTuple):
    kind: str
    """`semantic model`, `metric`, `saved query`, `time spine`, `entity`, `dimension` or `measure`."""
    name: str
    """The last three kinds are named `semantic_model.element`."""
    entry: Entry

    @property
    def line(self) -> int:
        return self.entry.line

    @property
    def section(self) -> str:
        """The key at the top of the file that it is written under."""
        entry = self.entry
        while entry.parent and entry.parent.parent:
            entry = entry.parent
        return entry.name

    @property
    def content(self) -> dict[str, Any]:
        """What it says, whatever the layout. Of a model's entry, only the semantic part."""
        said: dict[str, Any] = self.entry.loaded()
        if (self.kind, self.section) != ("semantic model", "models"):
            return said
        columns = [column for column in self.entry["columns"] if column["entity"] or column["dimension"]]
        described = [Written("column", "", column).content for column in columns]
        return {key: said.get(key) for key in _ON_A_MODEL} | {
            "columns": [[column.get(key) for key in _ON_A_COLUMN] for column in described]
        }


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
        found += [Written("time spine", model["name"].value, model)] if model["time_spine"] else []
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
