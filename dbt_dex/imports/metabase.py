"""Imports Metabase's native SQL transforms as table models."""

from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from dbt_dex.author.keys import model_entry
from dbt_dex.author.naming import file_name
from dbt_dex.author.questions import Stop, choose
from dbt_dex.author.sources import Readable, Sources
from dbt_dex.author.workbench import Entry, Workbench, call
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.imports.metabase_files import Export, Transform, Unsupported
from dbt_dex.sql.tables import as_plain_text, without_final_semicolon


@dataclass(frozen=True)
class _Import:
    transform: Transform
    sql: str
    path: str
    earlier: Node | None

    @property
    def model(self) -> str:
        return PurePosixPath(self.path).stem


def write(bench: Workbench, export: Export, skip_unsupported: bool) -> dict[str, Any]:
    imports, refused = list[_Import](), list[Finding]()
    for transform in export.transforms:
        try:
            sql = without_final_semicolon(transform.native_sql(bench.dialect), bench.dialect, jinja=False)
        except Unsupported as why:
            message = f"The transform `{transform.name}` {why.args[0]}."
            fix = why.args[1] + (" To import the others, pass --skip-unsupported." if export.transforms[1:] else "")
            refused.append(Finding("transform_unsupported", "error", message, fix, data={"transform": transform.name}))
        else:
            imports.append(_placed(bench, transform, sql, imports))
    if refused and not (skip_unsupported and imports):
        raise Stop(*refused)
    bench.findings += [replace(finding, severity="warning", fix="It was left out.") for finding in refused]

    home = bench.warehouse.default_schema
    targets = {tuple(_origin(node)["target"].lower().split(".")): Readable.of(node) for node in _imported(bench)}
    targets |= {
        _target(each.transform): Readable(call("ref", each.model), each.transform.target.name) for each in imports
    }
    sources = Sources(bench)
    # A bare name is looked for in the default schema, which another transform may fill.
    targets |= {key[-1:]: model for key, model in targets.items() if key[0] == home or not sources.has(key[-1])}
    for each in imports:
        others = {key: model for key, model in targets.items() if model.call != call("ref", each.model)}
        try:
            sql = sources.link(each.sql, model=each.model, jinja=False, home=home, known=others)
        except DexError as error:
            raise DexError(f"In the transform `{each.transform.name}`: {error}") from error
        bench.texts[each.path] = sql.replace("\r\n", "\n").strip() + "\n"
        bench.describe(each.path, _entry(each, export.tags_of(each.transform), _own_tags(bench, each.earlier)))
        if each.transform.target.type != "table":
            bench.notes.append(f"`{each.transform.name}` is incremental in Metabase. Its model is rebuilt whole.")
    project = bench.planned()
    nodes = {node.path: node for node in project.nodes.values() if node.kind == "model"}
    for each in (each for each in imports if each.path in nodes):
        if not (each.earlier or bench.scope.spend.confirm):
            _refuse_taking_over(bench, each, nodes[each.path])
        columns = [column.name for column in project.bind(nodes[each.path]).columns or ()]
        if personal := [name for name in columns if bench.config.is_personal(name, each.model)]:
            bench.describe(each.path, model_entry(bench, each.model, columns, (), (), personal))
    if export.assumed:
        listed = ", ".join(f"{key} as `{name}`" for key, name in export.assumed.items())
        bench.notes.append(f"Tags come as ids, and were named: {listed}. For Metabase's own names, pass --tags FILE.")
    return {
        "transforms": [
            {"transform": each.transform.name, "model": each.model, "path": each.path, "updated": bool(each.earlier)}
            for each in imports
        ],
        "sources_declared": sources.declared,
    }


def _refuse_taking_over(bench: Workbench, each: _Import, node: Node) -> None:
    """Where the project's schema macro takes a name as it stands, a dev build would replace Metabase's own table."""
    if (place := node.relation) and (place.schema, place.name) == _target(each.transform):
        text = f"A dev build of `{each.model}` would replace {place}, which Metabase writes. Go ahead?"
        choose(bench.scope, "metabase_target_shared", text, {"yes": "dbt takes the table over"}, "--confirm")


def _target(transform: Transform) -> tuple[str, ...]:
    return tuple(part.lower() for part in (transform.target.schema_name, transform.target.name) if part)


def _origin(node: Node) -> dict[str, Any]:
    origin = node.config["meta"].get("metabase")
    return origin if isinstance(origin, dict) and isinstance(origin.get("target"), str) else {}


def _imported(bench: Workbench) -> list[Node]:
    return [node for node in bench.conventions.models if _origin(node)]


def _placed(bench: Workbench, transform: Transform, sql: str, others: list[_Import]) -> _Import:
    """Finds an earlier import by its Metabase ids, so that it survives being renamed or moved on either side."""
    if twin := next((other for other in others if _target(other.transform) == _target(transform)), None):
        raise DexError(
            f"`{twin.transform.name}` and `{transform.name}` both write {'.'.join(_target(transform))}.", "Keep one."
        )
    marks = {"entity_id": transform.entity_id, "id": transform.id, "target": ".".join(_target(transform))}
    marks["name"] = transform.name
    for key, mark in marks.items():
        for node in _imported(bench):
            origin = _origin(node)
            is_another = key != "target" and any(
                origin.get(name) and marks[name] and origin[name] != marks[name] for name in ("entity_id", "id")
            )
            free = all(other.earlier is not node for other in others)
            if mark and free and not is_another and str(origin.get(key)).lower() == str(mark).lower():
                return _Import(transform, sql, node.path, node)
    layers = bench.conventions.layers
    folder = f"{layers.rules[layers.reading_sources].folder if layers else bench.conventions.root}/metabase"
    name = file_name(transform.target.name)
    for option in (name, f"{file_name(transform.target.schema_name or 'metabase')}_{name}", f"metabase_{name}"):
        path = f"{folder}/{option}.sql"
        if not bench.existing(option) and not bench.read(path) and all(other.model != option for other in others):
            return _Import(transform, sql, path, None)
    raise DexError(
        f"The project already has a model `{name}` that did not come from Metabase.", "Rename one of the two."
    )


def _own_tags(bench: Workbench, earlier: Node | None) -> list[str]:
    """The tags that were added here since the last import."""
    at = bench.position(earlier.yaml_path, "models", earlier.bare_name) if earlier else None
    if not earlier or at is None:
        return []
    config = bench.entries(earlier.yaml_path, "models")[at].get("config") or {}
    written, imported = config.get("tags") or [], config.get("meta", {}).get("metabase", {}).get("tags", ())
    return [tag for tag in ([written] if isinstance(written, str) else written) if tag not in imported]


def _entry(each: _Import, tags: list[str], own_tags: list[str]) -> Entry:
    transform, earlier = each.transform, _origin(each.earlier) if each.earlier else {}
    target, tags = transform.target, [as_plain_text(tag) for tag in tags]
    origin = {"name": as_plain_text(transform.name), "id": transform.id, "entity_id": transform.entity_id}
    origin["target"] = as_plain_text(".".join(filter(None, (target.schema_name, target.name))))
    config: Entry = {"materialized": "table"}
    config |= {"schema": as_plain_text(target.schema_name)} if target.schema_name else {}
    if target.name != (each.earlier.place.name if each.earlier else each.model):
        config["alias"] = as_plain_text(target.name)
    config |= {"tags": list(dict.fromkeys([*tags, *own_tags]))} if tags or earlier.get("tags") else {}
    config["meta"] = {"metabase": {key: value for key, value in origin.items() if value}}
    config["meta"]["metabase"] |= {"tags": tags} if "tags" in config else {}
    described = {"description": as_plain_text(transform.description)} if transform.description else {}
    return {"name": each.model, **described, "config": config}
