"""A staging model for a raw table: its source entry, its select, tests of its key and marks on personal data."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from textwrap import indent
from typing import Any

from dbt_dex.author.keys import MOST_CANDIDATES, Rows, id_like, model_entry, named_keys
from dbt_dex.author.naming import entity, file_name, snake
from dbt_dex.author.sources import Readable, Sources
from dbt_dex.author.workbench import Workbench
from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.sql.keys import Key


@dataclass(frozen=True)
class _Staged:
    raw: Readable
    path: str
    names: dict[str, str]
    """Each raw column, with its name in the model."""

    @property
    def model(self) -> str:
        return PurePosixPath(self.path).stem


def scaffold(bench: Workbench, tables: Sequence[str], given: Sequence[FileChange] = ()) -> list[dict[str, Any]]:
    """`given` are other edits of the same plan, which may already read the new models."""
    bench.texts |= {file.path: file.after for file in given}
    sources, staged = Sources(bench), list[_Staged]()
    for table in tables:
        raw = sources.find(tuple(part.strip('"`') for part in table.split(".")))
        if all(raw.call != other.raw.call for other in staged):
            staged.append(_write_model(bench, sources, raw))
    project = bench.planned()
    nodes = {node.path: node for node in project.nodes.values() if node.kind == "model"}
    work = []
    for each in staged:
        node = nodes.get(each.path)
        sql, columns = (project.runnable_sql(node), project.columns(node)) if node else (None, None)
        names = [column.name for column in columns or ()]
        work.append((each, names, Rows(bench.database, sql) if sql else None, _candidates(each, names)))
    queries = [
        query
        for _, _, rows, keys in work
        if rows and keys
        for query in (*map(rows.repeats_query, keys), rows.nulls_query(_columns_of(keys)))
    ]
    refusal = project.authorize(queries) if queries else None
    if refusal:
        reason = f"it was chosen by name alone. {refusal.message}"
        bench.findings.append(Finding.unchecked("keys", "Each model's key", reason, fix=refusal.fix))
    return [_describe(bench, each, names, None if refusal else rows, keys) for each, names, rows, keys in work]


def _write_model(bench: Workbench, sources: Sources, raw: Readable) -> _Staged:
    table = raw.node.bare_name if raw.node else raw.name
    path = bench.conventions.staging_path(raw.source, table)
    model = PurePosixPath(path).stem
    taken = bench.existing(model)
    if taken and raw.node and raw.node.id in taken.parents:
        raise DexError(f"`{raw.node.name}` is already staged, by {taken.path}.", "Edit that model instead.")
    if taken or bench.read(path):
        path = str(PurePosixPath(path).with_stem(f"stg_{file_name(raw.source)}__{file_name(table)}"))
        if bench.existing(PurePosixPath(path).stem) or bench.read(path):
            raise DexError(f"The names `{model}` and `{PurePosixPath(path).stem}` are both taken.", "Rename one first.")
    names = _names(bench, table, [column.name for column in sources.columns(raw)])
    items = [(bench.identifier(old), new) for old, new in names.items()]
    listed = ",\n".join(f"    {old}" if old == new else f"    {old} as {new}" for old, new in items)
    bench.texts[path] = (
        f"with source as (\n\n    select * from {raw.jinja}\n\n),\n\nrenamed as (\n\n    select\n"
        f"{indent(listed, '    ')}\n\n    from source\n\n)\n\nselect * from renamed\n"
        if bench.conventions.stages_in_ctes
        else f"select\n{listed}\nfrom {raw.jinja}\n"
    )
    return _Staged(raw, path, names)


def _names(bench: Workbench, table: str, columns: list[str]) -> dict[str, str]:
    """Column names that downstream models will not have to quote."""
    thing, names = entity(file_name(table)), dict[str, str]()
    for column in columns:
        name = re.sub(r"\W", "_", snake(column), flags=re.ASCII).rstrip("_") if column.isascii() else ""
        name = name or (snake(column).strip("_") if bench.warehouse.unicode_names else "") or "column"
        if bench.is_reserved(name) or name[0].isdigit() or (name == "id" and bench.conventions.renames_id):
            renamed = f"{thing}_{name}"
            name = name if name == "id" and renamed in map(snake, columns) else renamed
        taken = {*names.values(), *(other.lower() for other in columns if other.lower() != column.lower())}
        options = (name, *(f"{name}_{number}" for number in range(2, len(columns) + 2)))
        names[column] = next(option for option in options if option not in taken)
    return names


def _candidates(staged: _Staged, columns: list[str]) -> list[Key]:
    """Candidate keys: first those that column names suggest, then those that only the data can confirm."""
    ids = id_like(columns)
    keys = [*named_keys(staged.model, columns).values(), *named_keys(file_name(staged.raw.name), columns).values()]
    own = [name for name in ids if name.lower() in ("_dlt_id", "_airbyte_raw_id", "uuid", "sku", "code", "key")]
    own += [name for name in ids[:1] if name == columns[0]]
    keys += [(name,) for name in own] + [tuple(ids[:count]) for count in (2, 3) if len(ids) >= count]
    return list(dict.fromkeys(keys))[:MOST_CANDIDATES]


def _columns_of(keys: Sequence[Key]) -> list[str]:
    return list(dict.fromkeys(name for key in keys for name in key))


def _describe(
    bench: Workbench, staged: _Staged, columns: list[str], rows: Rows | None, keys: list[Key]
) -> dict[str, Any]:
    named = next(iter(named_keys(staged.model, columns).values()), ())
    key, with_nulls, total = named, set[str](), 0
    if rows and keys:
        total, with_nulls = rows.nulls(_columns_of(keys))
        holding = (key for key in keys if (key == named or not with_nulls & set(key)) and not rows.repeats(key))
        key = next(holding, ()) if total else named
    if columns and (not key or (named and key != named)):
        tried = f"`{', '.join(named)}` repeats in the data" if named else "no column is evidently one"
        outcome = f"is keyed by `{', '.join(key)}`" if key else "has no test of a key"
        fix = "Deduplicate it in the model, or test the columns that identify a row."
        bench.findings.append(
            Finding("key_unclear", "warning", f"`{staged.model}` {outcome}: {tried}.", fix, staged.path)
        )
    raw_names = {new: old for old, new in staged.names.items()}
    tables = (staged.raw.name, staged.model)
    personal = [
        name
        for name in columns
        if bench.config.is_personal(raw_names.get(name.lower(), name), *tables)
        and not bench.config.clears(staged.model, name)
    ]
    entry = model_entry(bench, staged.model, columns, key, [name for name in key if name not in with_nulls], personal)
    return {
        "model": staged.model,
        "path": staged.path,
        "yaml_path": bench.describe(staged.path, entry),
        "reads": staged.raw.call,
        "primary_key": list(key),
        "key_confirmed": bool(key and total),
        "personal_data": personal,
    }
