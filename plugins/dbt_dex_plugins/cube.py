"""Reads Cube's cubes and views from plain YAML. What only Cube can compile is reported as unread."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import dbt_dex
from dbt_dex import hookimpl

if TYPE_CHECKING:
    from dbt_dex import Layer, LayerReader, Project
    from dbt_dex.semantic.expressions import Expression
    from dbt_dex.yaml.document import Entry

_IS_A_MODEL = re.compile(r"""(?m)^\W*(cubes|views)["']?\s*:|\b(cube|view|asyncModule)\s*\(\s*[`'"(a]""")
_REFERENCE = re.compile(r"\{\s*([\w.]+)\s*\}(\.)?")
_OLDER_NAMES = {"belongs_to": "many_to_one", "has_many": "one_to_many", "has_one": "one_to_one"}
_TYPES = (
    "string number boolean time geo switch count count_distinct count_distinct_approx sum avg min max running_total"
    " rank number_agg"
).split()
_SETTINGS = ("pre_aggregations", "hierarchies", "access_policy", "folders")


@hookimpl
def dex_semantic_layer(project: Project) -> Layer | None:
    return dbt_dex.LayerReader(project, "cube", "cube-1").read((".yml", ".yaml", ".js", ".jinja", "globals.py"), _read)


def _read(reader: LayerReader, path: str, text: str) -> None:
    in_its_place = re.search(r"(^|/)(cubes|views)/|\.jinja$", path)
    if not (in_its_place or _IS_A_MODEL.search(text) or (path.endswith(".py") and "from cube" in text)):
        return
    if path.endswith((".js", ".py")):
        reader.refuse(f"it is {'JavaScript' if path.endswith('.js') else 'Python'}, which only Cube can run")
    if path.endswith(".jinja") or re.search(r"\{[{%#]", text):
        reader.refuse("it holds Jinja, which only Cube can render")
    root = reader.parse(text)
    if root and not (root["cubes"] or root["views"]):
        reader.refuse("it has no `cubes` or `views`")
    for key, read in (("cubes", _cube), ("views", _view)):
        for entry in reader.items(root, key):
            if entry["extends"]:
                reader.refuse("it uses `extends`, which only Cube can resolve", entry["extends"])
            read(reader, entry, reader.text(entry, "name"))


def _cube(reader: LayerReader, cube: Entry, name: str) -> None:
    table = _either_case(cube, "sql_table")
    if bool(table) == bool(cube["sql"]):
        reader.refuse("a cube has exactly one of `sql_table` and `sql`", cube)
    reader.dataset(cube, name, reader.text(cube, table.name or "sql")).mentions = _mentions(cube, name)
    _members(reader, cube, name)
    for join in reader.items(cube, "joins"):
        target, said = reader.text(join, "name"), _snake_case(reader.text(join, "relationship"))
        condition, cardinality = _sql(reader, reader.text(join, "sql"), name), _OLDER_NAMES.get(said, said)
        if cardinality not in (*_OLDER_NAMES.values(), "many_to_many"):
            reader.refuse(f"`relationship` must be one of {', '.join(_OLDER_NAMES.values())}", join)
        reader.add("join", join, target, [condition], owner=name, between=(name, target), cardinality=cardinality)


def _members(reader: LayerReader, cube: Entry, name: str) -> None:
    for key in ("dimensions", "segments", "measures"):
        for member in reader.items(cube, key):
            own, kind = reader.text(member, "name"), reader.text(member, "type", required=key != "segments") or None
            # Besides the member's own, there is SQL in `filters`, `case`, `latitude` and `longitude`.
            inner = (part for pair in member.pairs() if pair.name not in ("sql", "meta") for part in pair.scalars())
            parts = [part for part in (member["sql"], *inner) if part.name == "sql"]
            role = "measure" if key == "measures" else "time" if kind == "time" else "dimension"
            draft = reader.add("field", member, own, [_sql(reader, part.value, name) for part in parts], owner=name)
            draft.role, draft.type, draft.is_key = role, kind, reader.is_set(_either_case(member, "primary_key"))
            draft.is_typed = kind != "string"  # Cube shows any column as a string.
            if kind and _snake_case(kind) not in _TYPES:
                draft.doubt = f"`{kind}` is not a type that dbt-dex knows in Cube"
            if key == "measures":
                metric = reader.add("metric", member, own, [reader.name(own, means="member")], owner=name)
                metric.says = {"measure": f"{name}.{own}"}


def _view(reader: LayerReader, view: Entry, name: str) -> None:
    dataset = reader.add("dataset", view, name)
    dataset.mentions, named = _mentions(view, name), set[str]()
    _members(reader, view, name)
    for source in reader.items(view, "cubes"):
        path = reader.text(source, _either_case(source, "join_path").name or "join_path").split(".")
        dataset.expressions.append(reader.name(*path, means="dataset"))
        prefixed = reader.is_set(source["prefix"]) or reader.is_set(source["split"])
        prefix = f"{source['alias'].value or path[-1]}_" if prefixed else ""
        dataset.mentions += [f"{path[-1]}.{member.value}" for member in source["excludes"]]
        for member in [] if source["includes"].value == "*" else reader.items(source, "includes", required=True):
            own = member.value or reader.text(member, "name")
            shown = prefix + (member["alias"].value or own)
            if own != "*" and shown not in named:
                named.add(shown)
                reader.add("field", member, shown, [reader.name(path[-1], own, means="member")], owner=name)


def _snake_case(word: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", word)


def _either_case(entry: Entry, key: str) -> Entry:
    return entry[key] or entry[re.sub("_(.)", lambda letter: letter[1].upper(), key)]


def _mentions(cube: Entry, name: str) -> list[str]:
    drills = [_either_case(measure, "drill_members") for measure in cube["measures"]]
    settings = [*(_either_case(cube, key) for key in _SETTINGS), *drills]
    return [re.sub(r"^CUBE\.", f"{name}.", part.value.strip("{}")) for each in settings for part in each.scalars()]


def _sql(reader: LayerReader, sql: str, cube: str) -> Expression:
    """`{users}.id` is a column of a cube, and `{users.id}` or `{id}` is a member."""

    def plain(found: re.Match[str]) -> str:
        path = re.sub(r"^(CUBE|TABLE)\b", cube, found[1]).split(".")
        quoted = ".".join(map(reader.quote, path))
        return f"{quoted}." if found[2] else f"{reader.member}.{quoted}"

    if re.search(r"\{\s*(FILTER_|SECURITY_CONTEXT|COMPILE_CONTEXT|SQL_UTILS|[\w.]+\()", sql):
        return reader.UNREADABLE
    return reader.sql(_REFERENCE.sub(plain, sql), "column")
