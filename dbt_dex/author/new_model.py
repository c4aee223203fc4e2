"""One new model in a layer, with its sources declared and its keys tested. It stops wherever a person must decide."""

import re
from dataclasses import dataclass
from typing import Any

from dbt_dex.author.bridge import bridge_sql
from dbt_dex.author.keys import MOST_CANDIDATES, Rows, foreign_keys, id_like, model_entry, named_keys
from dbt_dex.author.layers import PRESETS, Layer, Layers, Timestamps
from dbt_dex.author.naming import matching, require_plain
from dbt_dex.author.questions import Stop, choose
from dbt_dex.author.sources import Sources
from dbt_dex.author.workbench import Workbench
from dbt_dex.base.edits import BOM
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.sql.keys import Key, stated_keys
from dbt_dex.sql.tables import as_plain_text, without_final_semicolon

_PREFIXES = {"stg": "staging", "int": "intermediate", "dim": "marts", "fct": "marts", "fact": "marts"}
NO_KEY = "none"


@dataclass(frozen=True)
class Request:
    name: str
    layer: str | None = None
    sql: str | None = None
    bridge: str | None = None
    key: str | None = None
    if_exists: str | None = None
    description: str | None = None


def create(bench: Workbench, request: Request) -> dict[str, Any]:
    layers = _layers(bench, request.layer)
    layer = _layer(bench, layers, request)
    name, path = _place(bench, request, layers.rules[layer].folder)
    layer = layers.at(path) or layer
    sources, given = Sources(bench), _split(request.key)
    if request.bridge:
        sql, given = bridge_sql(bench, sources, name, request.bridge, given)
    else:
        sql = without_final_semicolon((request.sql or "").removeprefix(BOM), bench.dialect)
        sources.declare_called(sql)
        sql = sources.link(sql, model=name)
    bench.texts[path] = sql if sql.endswith("\n") else f"{sql}\n"

    project = bench.planned()
    node = next((node for node in project.nodes.values() if node.kind == "model" and node.path == path), None)
    if not node:
        raise DexError(f"dbt would leave {path} out: it is disabled or ignored.", "Choose another name or layer.")
    summary = {"model": name, "layer": layer, "path": path, "sources_declared": sources.declared}
    binding = project.bind(node)
    if binding.problem:
        return summary  # The plan's own checks say where and why.
    if not binding.columns:
        raise DexError(f"The columns of `{name}` are unknown, so it cannot be given tests: {binding.unchecked}.")
    lacks_time = layers.rules[layer].timestamp and not Timestamps.carried(binding.columns)
    if lacks_time and not Timestamps.upstream(project, node) and Timestamps.NONE_AVAILABLE not in sql:
        bench.texts[path] = f"{Timestamps.NONE_AVAILABLE}\n{bench.texts[path]}"
    columns = [column.name for column in binding.columns]
    keys = _Keys(bench, project, node, columns)
    key, rule = keys.decide(given)
    foreign = foreign_keys(name, columns, key)
    filled = [column for column in (*key, *foreign) if column not in keys.with_nulls]
    personal = [column for column in columns if bench.config.is_personal(column, name)]
    entry = model_entry(bench, name, columns, key, filled, personal)
    if request.description:
        entry = {"name": name, "description": as_plain_text(request.description)} | entry
    overridden = "materialized" in node.inline_config
    return summary | {
        "yaml_path": bench.describe(path, entry),
        "materialized": node.materialized,
        "materialization_inherited": not overridden,
        "primary_key": list(key),
        "key_rule": "bridge" if request.bridge else rule,
        "foreign_keys": foreign,
        "tests": ([f"unique on {', '.join(key)}"] if key else []) + [f"not_null on {column}" for column in filled],
        "nullable": [column for column in (*key, *foreign) if column in keys.with_nulls],
        "relation": node.relation_name or None,
        "select": _never_built(project, node),
    }


def _never_built(project: Project, node: Node) -> list[str]:
    """Selectors for the model and for those of its ancestors that the warehouse does not have yet."""
    queue = [node]
    for child in queue:
        for parent in project.parents(child):
            parent = project.seed_loading(parent) or parent if parent.kind == "source" else parent
            if parent.kind != "source" and parent not in queue and not project.database.stored_columns(parent):
                queue.append(parent)
    return [re.sub(r"[\s,]", "?", ".".join(parent.fqn)) for parent in queue]


def _split(key: str | None) -> Key:
    return tuple(name.strip() for name in (key or "").split(",") if name.strip())


def _layers(bench: Workbench, wanted: str | None) -> Layers:
    """The configured layers; otherwise those of the preset that the folders suggest, and the other folders."""
    conventions = bench.conventions
    if conventions.layers:
        return conventions.layers
    names = PRESETS["medallion"]["rules"]
    medallion = wanted in names or any(map(conventions.has_folder, names))
    rules = Layers.of("medallion" if medallion else "staging", conventions.root).rules
    folders = sorted(path.name for path in (bench.project.root / conventions.root).glob("[!._]*") if path.is_dir())
    layers = Layers(
        rules=rules | {name: Layer(folder=f"{conventions.root}/{name}") for name in folders if name not in rules},
        yaml_file="schema.yml" if medallion else False,
    )
    if medallion and not conventions.models:
        conventions.layers = layers
    return layers


def _layer(bench: Workbench, layers: Layers, request: Request) -> str:
    prefix = request.name.partition("_")[0]
    layer = request.layer or next((name for name in (prefix, _PREFIXES.get(prefix)) if name in layers.rules), None)
    if not layer and (earlier := bench.existing(request.name)):
        layer = layers.at(earlier.path)
    choices = {name: layers.rules[name].purpose for name in layers.with_sql}
    if not layer:
        return choose(bench.scope, "layer_needed", f"Which layer should `{request.name}` live in?", choices, "--layer")
    if layer not in layers.rules:
        raise DexError(
            f"There is no layer `{layer}`.", did_you_mean(layer, choices) or f"Choose {' or '.join(choices)}."
        )
    if not layers.rules[layer].sql:
        instead = layers.reading_sources
        text = f"{layer} holds no SQL, only source declarations. Create `{request.name}` in {instead} instead?"
        return choose(bench.scope, "layer_holds_no_sql", text, {instead: choices[instead]}, "--layer")
    return layer


def _place(bench: Workbench, request: Request, folder: str) -> tuple[str, str]:
    """The model's name and path, after resolving any clash with an existing model."""
    name, answer = request.name, request.if_exists
    while True:
        require_plain(name, "a model")
        path, earlier = f"{folder}/{name}.sql", bench.existing(name)
        if not earlier and not bench.read(path):
            return name, path
        if earlier and (earlier.kind != "model" or earlier.package != bench.project.name or earlier.version):
            raise DexError(f"The {earlier.label} of {earlier.package} has that name.", "Choose another.")
        old_path = earlier.path if earlier else path
        choices = {
            "overwrite": "replace its SQL and its YAML entry",
            "edit": "replace its SQL, and keep its place and its YAML entry",
            "rename": "give another NAME",
        }
        elsewhere = "" if old_path.startswith(f"{folder}/") else ", which is in another layer"
        text = f"A model named `{name}` already exists at {old_path}{elsewhere}."
        answer = answer or choose(bench.scope, "model_exists", text, choices, "--if-exists")
        if answer == "rename":
            name, answer = (
                choose(bench.scope, "model_exists", "Its new name?", {}, "another NAME", open_ended=True),
                None,
            )
            continue
        name = earlier.bare_name if earlier else name
        if answer == "overwrite" and earlier and earlier.yaml_path != earlier.path:
            bench.remove(earlier.yaml_path, "models", name)
        if answer == "overwrite" and bench.read(bench.grain_test_path(name)):
            bench.texts[bench.grain_test_path(name)] = None
        if old_path.endswith(".sql") and (answer == "edit" or not elsewhere):
            return name, old_path
        bench.texts[old_path] = None
        return name, f"{folder}/{name}.sql"


class _Keys:
    """Finds a model's key: tries six rules in order, then checks the result against the rows."""

    def __init__(self, bench: Workbench, project: Project, node: Node, columns: list[str]) -> None:
        self._bench, self._project, self._node, self._columns = bench, project, node, columns
        self._rows = Rows(bench.database, project.runnable_sql(node) or "")
        self.with_nulls: set[str] = set()

    def decide(self, given: Key) -> tuple[Key, str]:
        name, columns, rows = self._node.name, self._columns, self._rows
        by_rule = stated_keys(self._project.bind(self._node).sql or "", self._bench.dialect, columns)
        by_rule |= named_keys(name, columns)
        rule, first = ("given", self._known(given)) if given else next(iter(by_rule.items()), ("", ()))
        ids = id_like(columns)
        others = [*by_rule.values(), *((column,) for column in ids), tuple(ids[:2]), tuple(columns[:1])]
        others = [] if given else [key for key in dict.fromkeys(others) if key and key != first][:MOST_CANDIDATES]
        queries = [rows.nulls_query(columns), *(rows.repeats_query(key) for key in (first, *others) if key)]
        if refusal := self._project.authorize(queries):
            raise Stop(refusal)
        total, self.with_nulls = rows.nulls(columns)
        if not total:
            self._bench.notes.append(f"`{name}` has no rows on this target, so its key could not be confirmed.")
        repeats = rows.repeats(first) if first else 0
        if (first or given) and not repeats:
            return first, rule
        if given:
            raise self._repeated(first, repeats)
        text = f"`{', '.join(first)}` looks like the primary key, but it repeats." if first else "No rule gives a key."
        choices = {",".join(key): "unique in the data" if total else "" for key in others if not rows.repeats(key)}
        text += f" Which columns identify a row of `{name}`?"
        choices[NO_KEY] = "no test of a key"
        key = self._known(_split(choose(self._bench.scope, "key_needed", text, choices, "--key", open_ended=True)))
        if key and (repeats := rows.repeats(key)):
            raise self._repeated(key, repeats)
        return key, "given"

    def _known(self, key: Key) -> Key:
        if key == (NO_KEY,):
            return ()
        for name in key:
            if not matching(name, self._columns):
                hint = did_you_mean(name, self._columns) or f"It has {', '.join(self._columns)}."
                raise DexError(f"`{self._node.name}` has no column `{name}` to use as its key.", hint)
        return tuple(dict.fromkeys(str(matching(name, self._columns)) for name in key))

    def _repeated(self, key: Key, repeats: int) -> Stop:
        message = f"`{', '.join(key)}` is no key of `{self._node.name}`: {repeats:,} of its values are on several rows."
        fix = f"Deduplicate in the SQL, name other columns, or pass --key {NO_KEY}."
        return Stop(Finding("key_repeats", "error", message, fix, self._node.path, data={"repeated": repeats}))
