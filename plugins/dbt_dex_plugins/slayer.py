"""Reads SLayer's model files, and keeps their cached row values and any credentials out of plans."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import dbt_dex
from dbt_dex import FileChange, Finding, hookimpl, is_secret_name

if TYPE_CHECKING:
    from dbt_dex import Config, Layer, LayerReader, Project
    from dbt_dex.semantic.expressions import Expression

_KIND = "slayer_model"
_VERSIONS = range(7, 16)
_TIMES = ("time", "date", "timestamp")
_TO_SQL = (
    (r"\.\*", ""),  # all rows of another model
    (r"\*(?=:)|(?<=\()\*(?=\))", "1"),
    (r"(?<=[(,])\s*\w+\s*=(?!=)", ""),  # a named argument
    (r"([\w.]+):\w+\((?!\s*\))", r"call(\1, "),
    (r"([\w.]+):\w+(\(\s*\))?", r"call(\1)"),
    (r"(?i)\b(?!(?:and|or|not|in|cast|when|then|else)\b)\w+\(", "dex_call("),
    (r"\[", "("),
    (r"\]", ")"),
)


@hookimpl
def dex_semantic_layer(project: Project) -> Layer | None:
    return dbt_dex.LayerReader(project, "slayer", "slayer-1").read((".yaml", ".yml"), _read)


@hookimpl
def dex_is_private(kind: str, text: str, config: Config) -> bool | None:
    return True if kind == _KIND and _private(text, config) else None


@hookimpl
def dex_validate_files(files: Sequence[FileChange], config: Config) -> Iterator[Finding]:
    for file in files:
        if file.kind == _KIND and file.after and (what := _private(file.after, config)):
            fix = "Leave it out. SLayer keeps credentials in `datasources`, and samples a column again by itself."
            yield Finding("invalid_file", "error", f"A plan would store {what}.", fix, file.path)


def _private(text: str, config: Config) -> str | None:
    root = dbt_dex.LayerReader.root_of(text)
    if any(is_secret_name(key) for key in re.findall(r"""(?m)^\W?["']?([\w-]+)["']?\s*:""", text)) or any(
        is_secret_name(pair.name) for pair in root.pairs()
    ):
        return "a credential"
    if not root and "sampled" in text:
        return "sampled values"
    table = root["name"].value
    for column in root["columns"]:
        names = re.findall(r"\w+", f"{column['name'].value} {column['sql'].value}")
        samples = [*column["sampled"].scalars(), *column["sampled_values"].scalars()]
        is_sampled = any(sample.value not in ("", "null") for sample in samples)
        if is_sampled and any(config.is_personal(name, table) for name in names):
            return f"the sampled values of `{column['name'].value}`, which may be personal data"
    return None


def _read(reader: LayerReader, path: str, text: str) -> None:
    model = reader.parse(text)
    version = reader.text(model, "version", required=False)
    if version not in ("", *map(str, _VERSIONS)) or model["dimensions"]:
        reader.refuse(f"its version is {version or 1}, and dbt-dex reads {_VERSIONS[0]} to {_VERSIONS[-1]}")
    name, reader.scope = reader.text(model, "name"), reader.text(model, "data_source", required=False)
    sources = [key for key in ("sql_table", "sql") if reader.text(model, key, required=False)]
    if len(sources) + bool(stages := reader.items(model, "source_queries")) != 1:
        reader.refuse("a model has exactly one of `sql_table`, `sql` and `source_queries`")
    if stages:
        read = {stage["source_model"].value for stage in stages} - {"", *(stage["name"].value for stage in stages)}
        needs = [reader.name(other, means="dataset") for other in sorted(read)]
        dataset = reader.add("dataset", model, name, needs, doubt="only SLayer can render its `source_queries`")
    else:
        filters = [reader.sql(condition.value) for condition in reader.items(model, "filters")]
        dataset = reader.dataset(model, name, reader.text(model, sources[0]), filters)
    parameters = (each["sql"].value for aggregation in model["aggregations"] for each in aggregation["params"])
    dataset.mentions = [model["default_time_dimension"].value, *parameters]
    for column in reader.items(model, "columns"):
        own, kind = reader.text(column, "name"), reader.text(column, "type", required=False) or None
        sql, condition = (reader.text(column, key, required=False) for key in ("sql", "filter"))
        expressions = [reader.sql(sql) if sql else reader.name(own), *([reader.sql(condition)] if condition else [])]
        role, is_key = "time" if (kind or "").lower() in _TIMES else "dimension", reader.is_set(column["primary_key"])
        reader.add("field", column, own, expressions, owner=name, role=role, type=kind, is_key=is_key)
    for measure in reader.items(model, "measures"):
        formula = reader.text(measure, "formula")
        own = reader.text(measure, "name", required=False) or re.sub(r"\W+", "_", formula).strip("_")
        reader.add("metric", measure, own, [_formula(reader, formula)], owner=name)
    for join in reader.items(model, "joins"):
        target, on = reader.text(join, "target_model"), [[side.value for side in pair] for pair in join["join_pairs"]]
        own, cardinality = (reader.text(join, key, required=False) for key in ("name", "cardinality"))
        reader.join(join, own or target, (name, target), on, owner=name, cardinality=cardinality or None)


def _formula(reader: LayerReader, formula: str) -> Expression:
    """Only its names matter, so `amount:sum`, `sum(amount)` and SLayer's own functions all become one plain call."""
    for pattern, replacement in _TO_SQL:
        formula = re.sub(pattern, replacement, formula)
    return reader.sql(formula, "member")
