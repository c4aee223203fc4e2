"""Finds the tables that dlt loaded, and their columns, in the warehouse."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from dbt_dex.author.naming import file_name, own_id_names
from dbt_dex.author.questions import Stop, question
from dbt_dex.author.sources import Sources
from dbt_dex.author.workbench import Workbench
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.base.nodes import Column
from dbt_dex.engine.warehouse.listing import ListedTable
from dbt_dex.imports.cdm.files import CanonicalModel, DbmlTable

PARENT = "parent__"


@dataclass(eq=False)
class Feed:
    """One loaded table. A nested one also offers its parent's columns, as `parent__<column>`."""

    pipeline: str
    table: ListedTable
    described: DbmlTable
    columns: dict[str, Column]
    primary_key: list[str]
    parent: Feed | None
    used: set[str] = field(default_factory=set)
    keys: dict[str, str] = field(default_factory=dict)
    """The surrogate keys that its base model computes, by column."""

    @property
    def name(self) -> str:
        return self.table.name.lower()

    @property
    def label(self) -> str:
        return f"{self.pipeline}.{self.name}"

    @property
    def model(self) -> str:
        return f"base_{file_name(self.pipeline).removesuffix('_pipeline')}__{file_name(self.name)}"

    @property
    def offered(self) -> dict[str, Column]:
        above = self.parent.offered if self.parent else {}
        return self.columns | {
            PARENT + name: column for name, column in above.items() if PARENT + name not in self.columns
        }

    @property
    def chain(self) -> list[tuple[str, Feed]]:
        """Itself and its ancestors, each with the prefix of its columns here."""
        return [("", self), *((PARENT + prefix, feed) for prefix, feed in (self.parent.chain if self.parent else ()))]

    def use(self, name: str) -> str:
        self.used.add(name)
        if self.parent and name not in self.columns and name.startswith(PARENT):
            self.parent.use(name.removeprefix(PARENT))
        return name

    def own_id(self) -> list[str]:
        """The columns that identify a row in its source system."""
        return self.primary_key or [name for name in ("id", own_id_names(self.name)[0]) if name in self.columns][:1]

    def position(self) -> list[str]:
        """What tells its rows apart. `_dlt_id` is the last resort, since it changes with each load."""
        if self.parent and "_dlt_list_idx" in self.columns:
            return [*(PARENT + name for name in self.parent.position()), "_dlt_list_idx"]
        return self.own_id() or [name for name in ("_dlt_id",) if name in self.columns]


class Feeds:
    def __init__(self, bench: Workbench, sources: Sources, model: CanonicalModel) -> None:
        self._bench, self._listing, self._model = bench, sources.listing, model
        self.all: dict[str, Feed] = {}
        self._schemas: dict[str, str] = {}

    def named(self, name: str) -> Feed:
        """By `pipeline.table`, or by the table alone where only one pipeline has it."""
        known = {
            f"{pipeline}.{table}": pipeline for pipeline, tables in self._model.pipelines.items() for table in tables
        }
        found = [label for label in known if name.lower() in (label.lower(), label.rpartition(".")[2])]
        if len(found) != 1:
            hint = f"Write {' or '.join(found)}." if found else did_you_mean(name, known) or "Write pipeline.table."
            raise DexError(f"{self._model.mapping_path}: `{name}` does not name one source table.", hint)
        return self.get(known[found[0]], found[0].rpartition(".")[2])

    def nested_in(self, feed: Feed) -> dict[str, DbmlTable]:
        tables = self._model.pipelines[feed.pipeline]
        return {name: table for name, table in tables.items() if self._parent_of(feed.pipeline, name) == feed.name}

    def _parent_of(self, pipeline: str, name: str) -> str | None:
        link = self._model.pipelines[pipeline][name].columns.get("_dlt_parent_id")
        above = [other for other in self._model.pipelines[pipeline] if name.startswith(f"{other}__")]
        return link.refers[0] if link and link.refers else max(above, key=len, default=None)

    def get(self, pipeline: str, name: str) -> Feed:
        name = self._in_dbml(pipeline, name)
        if f"{pipeline}.{name}" not in self.all:
            self.all[f"{pipeline}.{name}"] = self._load(pipeline, name)
        return self.all[f"{pipeline}.{name}"]

    def _in_dbml(self, pipeline: str, name: str) -> str:
        tables, name = self._model.pipelines[pipeline], name.lower()
        system, _, bare = name.partition("__")
        if name not in tables and not (bare in tables and system in pipeline.lower()):
            raise DexError(
                f"taxonomy.json names `{name}`, which is not in {pipeline}.dbml.", did_you_mean(name, tables) or ""
            )
        return name if name in tables else bare

    def _load(self, pipeline: str, name: str) -> Feed:
        described = self._model.pipelines[pipeline][name]
        tables = {table.name.lower(): table for table in self._listing.tables(self._schema(pipeline))}
        if name not in tables:
            cause = f"{pipeline}.dbml describes `{name}`, but the schema {self._schema(pipeline)} has no such table."
            raise DexError(cause, did_you_mean(name, tables) or "Run the pipeline first.")
        columns = {column.name.lower(): column for column in self._listing.columns(tables[name])}
        if absent := [column for column in described.columns if column not in columns]:
            message = f"{pipeline}.dbml describes columns of `{name}` that the warehouse lacks: {', '.join(absent)}."
            fix = "They are not used. dlt creates no column that has only ever been null."
            self._bench.findings.append(Finding("cdm_column_absent", "warning", message, fix, data={"columns": absent}))
        parent = None
        if "_dlt_parent_id" in columns:
            if not (above := self._parent_of(pipeline, name)):
                raise DexError(f"`{name}` is a nested table, but its parent is not in {pipeline}.dbml.", "Add it.")
            parent = self.get(pipeline, above)
        answers = self._model.mapping.primary_keys
        key = [column.lower() for column in answers.get(f"{pipeline}.{name}", answers.get(name, described.primary_key))]
        for column in (column for column in key if column not in columns):
            raise DexError(
                f"The key of `{name}` has `{column}`, which the warehouse lacks.", did_you_mean(column, columns) or ""
            )
        return Feed(pipeline, tables[name], described, columns, [c for c in key if c != "_dlt_id"], parent)

    def _schema(self, pipeline: str) -> str:
        """The files do not name a pipeline's dataset, so it is the one schema that has its tables."""
        if pipeline in self._schemas:
            return self._schemas[pipeline]
        schemas, given = self._listing.schemas, self._model.mapping.schemas.get(pipeline)
        if given and given.lower() not in map(str.lower, schemas):
            raise DexError(f"There is no schema `{given}` for {pipeline}.", did_you_mean(given, schemas) or "")
        found = [given] if given else self._holding(pipeline)
        if len(found) != 1:
            text = f"Which schema holds the tables of `{pipeline}`? {'Several have' if found else 'None has'} them."
            finding = question(
                "cdm_source_needed", text, dict.fromkeys(found, ""), f"`schemas` in {self._model.mapping_path}"
            )
            raise Stop(
                finding, mapping_path=self._model.mapping_path, mapping_template=f"schemas:\n  {pipeline}: '?'\n"
            )
        return self._schemas.setdefault(pipeline, found[0])

    def _holding(self, pipeline: str) -> list[str]:
        described, listing = self._model.pipelines[pipeline], self._listing
        shared = {
            schema: [t for t in listing.tables(schema) if t.name.lower() in described and not t.name.startswith("_")]
            for schema in listing.schemas
            if schema.lower().removesuffix("_staging") == schema.lower() or schema[:-8] not in listing.schemas
        }
        fit = {
            schema: sum(c.name.lower() in described[t.name.lower()].columns for t in tables for c in listing.columns(t))
            for schema, tables in shared.items()
            if tables
        }
        best = [schema for schema in fit if fit[schema] == max(fit.values())]
        own = re.compile(rf"(?i){re.escape(pipeline.removesuffix('_pipeline'))}(_pipeline)?(_data(set)?)?")
        return [schema for schema in fit if own.fullmatch(schema) and schema in best] or best
