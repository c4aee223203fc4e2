"""Finds the names that dbt's YAML files mention, going by each key's meaning in dbt's schema."""

import re
from collections.abc import Iterator

from dbt_dex.lineage.mentions import (
    COLUMN_CONFIGS,
    COLUMN_KEYS,
    Mention,
    calls,
    csv_header,
    referenced_node,
    semantic_path,
    sql_names,
)
from dbt_dex.yaml.document import Document, Entry

Mentions = Iterator[Mention]
NODE_SECTIONS = ("models", "seeds", "snapshots")
_ELEMENTS = {"entities": "entity", "dimensions": "dimension", "measures": "measure"}
_NOT_COLUMNS = frozenset(
    "values value_set quote name test_name description severity tags meta enabled warn_if error_if store_failures "
    "store_failures_as limit fail_calc schema database alias datepart date_part regex regex_list like_pattern "
    "like_pattern_list column_type column_type_list gaps transform".split()
)
_OF_THE_OTHER_MODEL = re.compile(r"field|to_condition|to_columns?|compare_(expression|group_by|row_condition)")
_METRIC_INPUTS = {
    **dict.fromkeys(("measure", "measures", "base_measure", "conversion_measure"), "measure"),
    **dict.fromkeys(("metrics", "numerator", "denominator", "input_metric", "input_metrics"), "metric"),
    **dict.fromkeys(("base_metric", "conversion_metric"), "metric"),
    "entity": "entity",
}
_BARE_CALL = re.compile(r"\s*(ref|source|metric|Dimension|TimeDimension|Entity|Metric)\s*\(")


def in_yaml(path: str, text: str) -> Mentions:
    root = Document(text).root
    for scalar in root.scalars() if "(" in text else ():
        if "(" in scalar.value:
            start, end = scalar.span
            tags = [tag.span() for tag in re.compile(r"(?s)\{[{%].*?[}%]\}").finditer(text, start, end)]
            for span in [(start, end)] if _BARE_CALL.match(scalar.value) else tags:
                yield from calls(text, *span)
    if path in ("dbt_project.yml", "vars.yml"):
        yield from _settings(root)
    elif path == "selectors.yml":
        yield from _selectors(root)
    else:
        yield from _properties(root)


def _whole(entry: Entry | None, kind: str, form: str, owner: str = "") -> Mentions:
    if entry and entry.value:
        name = entry.value.strip('"`') if kind == "column" else entry.value
        start = entry.value.find(name)
        yield _part(entry, (name, start, start + len(name)), kind, form, owner)


def _part(entry: Entry, found: tuple[str, int, int], kind: str, form: str, owner: str) -> Mention:
    name, start, end = found
    offset = entry.offset_of(start, end)
    if offset is None:
        return Mention(kind, name, form, entry.span[0], entry.span[0], owner)
    return Mention(kind, name, form, offset, offset + end - start, owner)


def _sql(entry: Entry, form: str, owner: str) -> Mentions:
    for scalar in entry.scalars():
        yield from (_part(scalar, found, "column", form, owner) for found in sql_names(scalar.value))


def _settings(root: Entry) -> Mentions:
    for var in root["vars"].pairs():
        yield from _whole(var.key, "var", "definition")
        for scoped in var.pairs():
            yield from _whole(scoped.key, "var", "definition", var.name)
    pending = [(package, package.name) for section in NODE_SECTIONS for package in root[section].pairs()]
    while pending:
        entry, path = pending.pop()
        yield from _config(entry, f"{entry.name}.*")
        for inner in entry.pairs():
            if not inner.name.startswith("+") and inner.pairs():
                yield from _whole(inner.key, "ref", "project_config", f"{path}.{inner.name}")
                pending.append((inner, f"{path}.{inner.name}"))
    for source in (source for package in root["sources"].pairs() for source in package.pairs()):
        yield from _whole(source.key, "source", "project_config")
        for table in source.pairs():
            named = _whole(table.key, "source", "project_config")
            yield from (found._replace(name=f"{source.name}.{table.name}") for found in named)


def _selectors(root: Entry) -> Mentions:
    for scalar in (scalar for selector in root["selectors"] for scalar in selector["definition"].scalars()):
        method = scalar.parent["method"].value if scalar.parent and scalar.name == "value" else "fqn"
        for found in re.finditer(r"(?:(\w+):)?([A-Za-z_][\w./*]*)", "" if scalar.name == "method" else scalar.value):
            parts, start = found[2].split("."), found.start(2)
            if (found[1] or method) == "source":
                for count, part in enumerate(parts, 1):
                    place = (".".join(parts[:count]), start, start + len(part))
                    yield _part(scalar, place, "source", "selector", "")
                    start += len(part) + 1
            elif (found[1] or method) == "fqn":
                yield _part(scalar, (parts[-1], found.end() - len(parts[-1]), found.end()), "ref", "selector", "")


def _properties(root: Entry) -> Mentions:
    for entry in (entry for section in NODE_SECTIONS for entry in root[section]):
        name = entry["name"].value
        yield from _whole(entry["name"], "ref", "definition" if entry["relation"] else "yaml_entry")
        yield from _node(entry, f"{name}.*")
        for version in entry["versions"]:
            yield from _node(version, f"{name}.v{version['v'].value}")
    for source in root["sources"]:
        yield from _whole(source["name"], "source", "definition")
        for table in source["tables"]:
            name = f"{source['name'].value}.{table['name'].value}"
            yield from (found._replace(name=name) for found in _whole(table["name"], "source", "definition"))
            yield from _node(table, name)
            for holder in (source, source["config"], table, table["config"]):
                yield from _sql(holder["loaded_at_field"], "config", name)
                yield from _sql(holder["freshness"]["filter"], "config", name)
    for macro in root["macros"]:
        yield from _whole(macro["name"], "macro", "yaml_entry")
    for test in root["unit_tests"]:
        yield from _unit_test(test)
    for model in root["semantic_models"]:
        yield from _elements(model, referenced_node(model["model"].value))
    for metric in root["metrics"]:
        yield from _metric(metric)
    for query in root["saved_queries"]:
        yield from _inputs(query["query_params"])


def _node(entry: Entry, owner: str) -> Mentions:
    yield from _config(entry["config"], owner)
    yield from _checks(entry, owner)
    for column in entry["columns"]:
        # A struct's members are documented as `column.member`.
        for found in _whole(column["name"], "column", "yaml_column", owner):
            name = found.name.partition(".")[0]
            yield found._replace(name=name, end=min(found.end, found.start + len(name)))
        yield from _checks(column, owner)
        for key in ("include", "exclude"):
            yield from _sql(column[key], "yaml_column", owner)
        for kind in ("entity", "dimension"):
            if column[kind]:
                yield from _whole(column[kind]["name"] or column["name"], kind, "definition", owner)
                if not column[kind]["name"]:
                    yield from _implied(column["name"], f"names_{kind}", owner)
    yield from _sql(entry["time_spine"]["standard_granularity_column"], "semantic", owner)
    for grain in entry["time_spine"]["custom_granularities"]:
        yield from _sql(grain["column_name"], "semantic", owner)
        yield from () if grain["column_name"] else _implied(grain["name"], "implied_column_name", owner)
    yield from _elements(entry["derived_semantics"], owner)
    yield from _whole(entry["agg_time_dimension"], "dimension", "semantic")
    for metric in entry["metrics"]:
        yield from _metric(metric)
        if metric["agg"]:
            yield from _expression(metric, owner)


def _config(config: Entry, owner: str) -> Mentions:
    for setting in config.pairs():
        name = setting.name.removeprefix("+")
        if name == "column_types":
            yield from (found for pair in setting.pairs() for found in _whole(pair.key, "column", "config", owner))
        elif name in COLUMN_CONFIGS:
            for item in list(setting) or [setting]:
                for part in [item[key] for key in COLUMN_KEYS] if item.pairs() else [item]:
                    yield from _sql(part, "config", owner)


def _checks(entry: Entry, owner: str) -> Mentions:
    for constraint in entry["constraints"]:
        other = referenced_node(constraint["to"].value)
        yield from _sql(constraint["columns"], "constraint", owner)
        yield from _sql(constraint["to_columns"], "constraint", other)
        if constraint["type"].value != "foreign_key":
            yield from _sql(constraint["expression"], "constraint", owner)
    for test in (*entry["data_tests"], *entry["tests"]):
        pair = next(iter(test.pairs()), None)
        name = test["test_name"] or (pair.key if pair and pair.key else test)
        package, _, macro = name.value.rpartition(".")
        place = (f"test_{macro}", len(name.value) - len(macro), len(name.value))
        yield _part(name, place, "macro", "generic_test", package)
        body = test if test["test_name"] or not pair else pair
        arguments = [part for holder in (body, body["arguments"], body["config"]) for part in holder.pairs()]
        others = {part.name: referenced_node(part.value) for part in arguments if "(" in part.value}
        other = next(filter(None, others.values()), "")
        for part in arguments:
            if part.name not in (*_NOT_COLUMNS, "arguments", "config") and not others.get(part.name):
                theirs = other and _OF_THE_OTHER_MODEL.fullmatch(part.name)
                yield from _sql(part, "test_argument", other if theirs else owner)
                yield from _sql(part, "test_argument", other) if other and part.name == "compare_columns" else ()


def _unit_test(test: Entry) -> Mentions:
    model = f"{test['model'].value}.*"
    yield from _whole(test["model"], "ref", "unit_test")
    for kind in ("var", "macro"):
        for override in test["overrides"][f"{kind}s"].pairs():
            assert override.key
            name = override.name.rpartition(".")[2]
            yield _part(override.key, (name, len(override.name) - len(name), len(override.name)), kind, "unit_test", "")
    for fixture in (*test["given"], test["expect"]):
        owner, rows = referenced_node(fixture["input"].value) or model, fixture["rows"]
        yield from _whole(fixture["fixture"], "fixture", fixture["format"].value, owner)
        for cell in (cell for row in rows for cell in row.pairs()):
            yield from _whole(cell.key, "column", "unit_test", owner)
        names = csv_header(rows.value) if fixture["format"].value == "csv" else sql_names(rows.value)
        yield from (_part(rows, found, "column", "unit_test", owner) for found in names if found[0])


def _elements(model: Entry, owner: str) -> Mentions:
    yield from _whole(model["defaults"]["agg_time_dimension"], "dimension", "semantic")
    yield from _whole(model["primary_entity"], "entity", "definition", owner)
    for section, kind in _ELEMENTS.items():
        for element in model[section]:
            yield from _whole(element["name"], kind, "definition", owner)
            if element["create_metric"].value.lower() == "true":
                yield from _whole(element["name"], "metric", "definition")
            yield from _whole(element["agg_time_dimension"], "dimension", "semantic")
            yield from _whole(element["non_additive_dimension"]["name"], "dimension", "semantic")
            for entity in element["non_additive_dimension"]["window_groupings"]:
                yield from _whole(entity, "entity", "semantic")
            yield from _expression(element, owner)


def _expression(element: Entry, owner: str) -> Mentions:
    if element["expr"]:
        return _sql(element["expr"], "semantic", owner)
    return _implied(element["name"], "implied_expr", owner)


def _implied(name: Entry, form: str, owner: str) -> Mentions:
    """A name that stands for a column as well as for something else, which must keep it."""
    if name.value:
        yield Mention("column", name.value, form, name.span[0], name.span[0], owner)


def _metric(metric: Entry) -> Mentions:
    yield from _whole(metric["name"], "metric", "definition")
    for holder in (metric, metric["type_params"], metric["type_params"]["conversion_type_params"]):
        yield from _inputs(holder)


def _inputs(holder: Entry) -> Mentions:
    for setting in holder.pairs():
        for item in list(setting) or [setting]:
            if setting.name in _METRIC_INPUTS:
                yield from _whole(item["name"] or item, _METRIC_INPUTS[setting.name], "semantic")
            elif setting.name == "group_by" and item.value.isidentifier():
                yield from semantic_path("dimension", item.value, item.offset_of(0, len(item.value)) or item.span[0])
