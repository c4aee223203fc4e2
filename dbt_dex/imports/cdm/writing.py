"""Writes the models, snapshots, contracts and tests of a canonical data model, and tries its keys on the data."""

from typing import Any

from dbt_dex.author.fixtures import kind_of
from dbt_dex.author.keys import Rows
from dbt_dex.author.layers import Timestamps
from dbt_dex.author.sources import Sources
from dbt_dex.author.workbench import Entry, Workbench, call
from dbt_dex.base.errors import DexError, QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.engine.rendering import render, runnable
from dbt_dex.imports.cdm.feeds import Feeds
from dbt_dex.imports.cdm.files import CanonicalModel
from dbt_dex.imports.cdm.resolver import Resolver
from dbt_dex.imports.cdm.sql import KEY_MACRO, Writer
from dbt_dex.imports.cdm.star import HISTORY, Star
from dbt_dex.sql.tables import as_plain_text

_MARK = "-- Imported from the canonical data model"


def write(bench: Workbench, model: CanonicalModel) -> dict[str, Any]:
    sources = Sources(bench)
    feeds = Feeds(bench, sources, model)
    resolver = Resolver(bench, model, feeds)
    stars = sorted(resolver.stars.values(), key=lambda s: (s.is_fact, s.table.notes.get("conformed") != "true"))
    tables = [_summary(star) for star in stars]
    resolver.answers.require_all(tables=tables)

    files = _Files(bench, model, Writer(bench, resolver.key_type))
    for star in stars:
        for member in star.members:
            files.sql.add_key(star, member)
        files.add_star(star)
    # A nested table asks for columns of its parent, so parents come last.
    for feed in sorted(feeds.all.values(), key=lambda feed: -len(feed.chain)):
        source = sources.declare(feed.table)
        files.add_model(bench.conventions.staging_folder(source.source), feed.model, files.sql.base(feed, source))
    if "cdm_key" not in bench.project.macro_names:
        bench.texts[f"{bench.layout.folders['macro'][0]}/cdm_key.sql"] = KEY_MACRO
    if empty := [f"{star.name}.{name}" for star in stars for name in star.without_source]:
        bench.notes.append(f"The mapping gives these no source, so they have no values: {', '.join(empty)}.")
    counts = _try_keys(bench, stars, files)
    skipped = {
        feed.label: [name for name in feed.columns if name not in feed.used and not name.startswith("_dlt")]
        for feed in feeds.all.values()
    }
    return {
        "tables": [table | {"rows": counts.get(table["name"])} for table in tables],
        "key_type": resolver.key_type,
        "skipped_columns": {label: names for label, names in skipped.items() if names},
        "sources_declared": sources.declared,
    }


def _summary(star: Star) -> dict[str, Any]:
    origins = {
        column: [f"{m.feed.label}.{name}" for m in star.members for name in m.origins.get(column, ())]
        for column in star.attributes
    }
    kind = "fact" if star.is_fact else "dimension, with history" if star.keeps_history else "dimension"
    return {"name": star.name, "kind": kind, "sources": [m.feed.label for m in star.members], "columns": origins}


class _Files:
    def __init__(self, bench: Workbench, model: CanonicalModel, sql: Writer) -> None:
        self._bench, self._model, self.sql = bench, model, sql
        self.paths: dict[str, str] = {}

    def add_model(self, folder: str, name: str, sql: str) -> str:
        """Write a model, overwriting only files that an earlier import wrote."""
        bench, header = self._bench, f"{_MARK} {self._model.name}. Importing again rewrites this file.\n"
        earlier = bench.existing(name)
        path = earlier.path if earlier else f"{folder}/{name}.sql"
        if (earlier or bench.read(path)) and f"{_MARK} {self._model.name}." not in bench.read(path):
            raise DexError(
                f"{path} has the name `{name}`, and did not come from this import.", "Rename one of the two."
            )
        bench.texts[path], self.paths[name] = f"{header}{sql}", path
        return path

    def add_star(self, star: Star) -> None:
        bench, folder = self._bench, f"{self._bench.conventions.marts_folder()}/{self._model.name}"
        layers = bench.conventions.layers
        timed = any(kind_of(star.table.columns[name].type) == "timestamp" for name in star.attributes)
        note = (
            f"{Timestamps.NONE_AVAILABLE}\n"
            if layers and layers.rules[layers.with_sql[-1]].timestamp and not timed
            else ""
        )
        if star.keeps_history:
            self.add_model(folder, f"{star.name}_current", note + self.sql.current(star))
            config = {"strategy": "check", "unique_key": star.surrogate, "check_cols": "all"}
            entry = {"name": f"{star.name}_snapshot", "relation": call("ref", f"{star.name}_current"), "config": config}
            earlier = bench.existing(f"{star.name}_snapshot")
            path = earlier.path if earlier else f"{bench.layout.folders['snapshot'][0]}/{star.name}_snapshot.yml"
            bench.merge(path, "snapshots", entry)
        path = self.add_model(folder, star.name, ("" if star.keeps_history else note) + self.sql.final(star))
        self._forget_columns(star)
        bench.describe(path, self._entry(star))

    def _forget_columns(self, star: Star) -> None:
        """A contract lists exactly the model's columns, so those that left the canonical model must go."""
        bench, earlier = self._bench, self._bench.existing(star.name)
        if earlier and earlier.yaml_path != earlier.path:
            at = bench.position(earlier.yaml_path, "models", star.name)
            listed = bench.entries(earlier.yaml_path, "models")[at].get("columns") or [] if at is not None else []
            for position, column in reversed(list(enumerate(listed))):
                if at is not None and str(column.get("name")).lower() not in star.table.columns:
                    bench.remove_at(earlier.yaml_path, ["models", at, "columns"], position)

    def _entry(self, star: Star) -> Entry:
        bench, unknown = self._bench, self.sql.unknown()
        grain = star.table.notes.get("grain", "")
        description = " ".join(filter(None, [star.concept.description, grain and f"Grain: {grain}."]))
        entry: Entry = {"name": star.name} | ({"description": as_plain_text(description)} if description else {})
        entry["config"] = {"materialized": "table", "contract": {"enforced": True}}
        # Rows that share only the unknown member, or a null, are not the same row.
        known = [
            f"{name} <> {unknown}" if star.dimensions[name].has_unknown else f"{name} is not null"
            for name in star.grain
            if name in star.dimensions
        ]
        entry |= bench.grain_test(star.name, star.grain, " and ".join(known) or None) if len(star.grain) > 1 else {}
        columns = [self._column(star, name, " and ".join(known)) for name in star.table.columns]
        if any("config" in column for column in columns):
            entry["config"]["meta"] = {"contains_pii": True}
        return entry | {"columns": columns}

    def _column(self, star: Star, name: str, known: str) -> Entry:
        bench, column, tests = self._bench, star.table.columns[name], list[Any]()
        if name == star.surrogate or (star.grain == [name] and not star.keeps_history):
            tests += [{"unique": {"config": {"where": known}}} if known and name != star.surrogate else "unique"]
        dimension = star.dimensions.get(name)
        if name == star.surrogate or (dimension and (dimension.has_unknown or star.always_finds(name))):
            tests.append("not_null")
        elif column.not_null and name != HISTORY[1]:
            real = {"not_null": {"config": {"where": f"{star.surrogate} <> {self.sql.unknown()}"}}}
            tests.append(real if star.has_unknown else "not_null")
        if dimension:
            tests.append(bench.test("relationships", to=call("ref", dimension.name), field=dimension.surrogate))
        personal = bench.config.is_personal(name, star.name) or any(
            bench.config.is_personal(origin, member.feed.name, star.name)
            for member in star.members
            for origin in member.origins.get(name, ())
        )
        kind = self.sql.contract_type(star, name)
        spelt = bench.warehouse.folded(name)
        return bench.column(spelt, tests, personal=personal, description=as_plain_text(column.note), data_type=kind)


def _try_keys(bench: Workbench, stars: list[Star], files: _Files) -> dict[str, int]:
    """Check keys on the data: a repeated grain would fail the build, and a link must match some row."""
    project, work = bench.planned(), []
    nodes = {node.bare_name: node for node in project.nodes.values() if node.kind == "model"}
    for star in stars:
        node = nodes.get(f"{star.name}_current" if star.keeps_history else star.name)
        if not node or not project.bind(node).columns:
            return {}  # The plan's own checks say why.
        if sql := render(project, node, files.sql.current(star)):
            sql = runnable(project, node, sql)
            spelt = {column.name.lower(): column.name for column in bench.database.describe(sql)}
            filled = " and ".join(f"{name} is not null" for name in star.grain if name in star.dimensions) or "1 = 1"
            keys = [
                key for key in ([star.surrogate] if star.is_fact else [], star.grain) if key and set(key) <= set(spelt)
            ]
            known = Rows(bench.database, f"select * from ({sql}) as dex_all where {filled}")
            grains = [
                (known if key is star.grain else Rows(bench.database, sql), tuple(spelt[str(n)] for n in key))
                for key in keys
            ]
            work.append((star, Rows(bench.database, sql), spelt, grains))
    queries = [rows.nulls_query(list(spelt.values())) for _, rows, spelt, _ in work]
    queries += [rows.repeats_query(key) for *_, grains in work for rows, key in grains]
    if refusal := project.authorize(queries):
        bench.findings.append(Finding.unchecked("keys", "The grain of each table", refusal.message, fix=refusal.fix))
        return {}
    counts = {}
    for star, rows, spelt, grains in work:
        path = files.paths[star.name]
        try:
            total, filled_in = rows.filled(list(spelt.values()))
            repeated = [(key, count) for each, key in grains if (count := each.repeats(key))]
        except QueryError as error:
            message = f"`{star.name}` fails on the loaded rows: {str(error).splitlines()[0]}"
            bench.findings.append(Finding("cdm_rows_fail", "error", message, "Convert it in the mapping file.", path))
            continue
        counts[star.name] = total
        if not total:
            sources = ", ".join(member.feed.label for member in star.members)
            message = f"`{star.name}` would have no rows, so its keys and links could not be tried."
            bench.findings.append(Finding("cdm_empty", "warning", message, f"See that {sources} has loaded.", path))
        for key, count in repeated:
            message = f"In `{star.name}`, {count:,} values of `{', '.join(key)}` are on more than one row."
            fix = (
                "In the mapping file, give its true `grain`, or `primary_keys` for a table that is loaded by appending."
            )
            bench.findings.append(Finding("key_repeats", "error", message, fix, path))
        for name, column in star.table.columns.items():
            missing = total - filled_in.get(spelt.get(name, ""), total)
            if missing and column.not_null and not (name in star.dimensions and star.dimensions[name].has_unknown):
                message = f"`{star.name}.{name}` is `not null` in CDM.dbml, and null on {missing:,} of {total:,} rows."
                bench.findings.append(Finding("cdm_rows_fail", "error", message, "Fill it in the mapping file.", path))
            elif missing and name in star.dimensions:
                message = f"`{star.name}.{name}` finds no match on {missing:,} of {total:,} rows."
                fix = "If they should, correct the link in the mapping file."
                bench.findings.append(
                    Finding("cdm_unmatched", "warning" if missing == total else "info", message, fix, path)
                )
    return counts
