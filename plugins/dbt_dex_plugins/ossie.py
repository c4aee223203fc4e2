"""Reads Apache Ossie semantic models, in YAML or JSON."""

from __future__ import annotations

from itertools import zip_longest
from typing import TYPE_CHECKING

import dbt_dex
from dbt_dex import hookimpl

if TYPE_CHECKING:
    from dbt_dex import Layer, LayerReader, Project
    from dbt_dex.semantic.expressions import Expression
    from dbt_dex.yaml.document import Entry

_VERSIONS = ("0.1.0", "0.1.1", "0.2.0.dev0")
_SQL_DIALECTS = {"ANSI_SQL": None, "SNOWFLAKE": "snowflake", "DATABRICKS": "databricks", "BIGQUERY": "bigquery"}
_TIMES = ("Date", "Time", "DateTime", "DateTimeTz")


@hookimpl
def dex_semantic_layer(project: Project) -> Layer | None:
    return dbt_dex.LayerReader(project, "ossie", "ossie-1").read((".yaml", ".yml", ".json"), _read)


def _read(reader: LayerReader, path: str, text: str) -> None:
    root = reader.parse(text)
    if (version := reader.text(root, "version")) not in _VERSIONS:
        reader.refuse(f"its version is {version}, and dbt-dex reads {', '.join(_VERSIONS)}")
    if root["ontology"]:
        reader.refuse("it is an ontology, and dbt-dex reads only `semantic_model` files")
    for model in reader.items(root, "semantic_model", required=True):
        reader.scope = reader.text(model, "name")
        for dataset in reader.items(model, "datasets", required=True):
            _dataset(reader, dataset)
        for join in reader.items(model, "relationships"):
            sides = ([name.value for name in reader.items(join, key)] for key in ("from_columns", "to_columns"))
            between = (reader.text(join, "from"), reader.text(join, "to"))
            on = list(zip_longest(*sides, fillvalue=""))
            reader.join(join, reader.text(join, "name"), between, on, cardinality="many_to_one")
        for metric in reader.items(model, "metrics"):
            reader.add("metric", metric, reader.text(metric, "name"), [_expression(reader, metric)])


def _dataset(reader: LayerReader, entry: Entry) -> None:
    name, key = reader.text(entry, "name"), [column.value for column in reader.items(entry, "primary_key")]
    keys = [reader.name(column) for column in (*key, *(column.value for column in entry["unique_keys"].scalars()))]
    reader.dataset(entry, name, reader.text(entry, "source"), keys).key = tuple(key)
    for field in reader.items(entry, "fields"):
        datatype, said = reader.text(field, "datatype", required=False) or None, field["dimension"]["is_time"]
        role = "time" if (reader.is_set(said) if said else datatype in _TIMES) else "dimension"
        expressions = [_expression(reader, field)]
        reader.add("field", field, reader.text(field, "name"), expressions, owner=name, role=role, type=datatype)


def _expression(reader: LayerReader, entry: Entry) -> Expression:
    """The one in this warehouse's dialect, or else the first that is SQL."""
    if not entry["expression"]["dialects"]:
        reader.refuse("`expression` must hold a list of `dialects`", entry)
    given = {reader.text(each, "dialect"): reader.text(each, "expression") for each in entry["expression"]["dialects"]}
    for dialect in ((reader.dialect or "").upper(), *_SQL_DIALECTS):
        if dialect in given:
            return reader.sql(given[dialect], dialect=_SQL_DIALECTS.get(dialect))
    return reader.UNREADABLE
