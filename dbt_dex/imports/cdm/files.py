"""Reads a dlt canonical data model: taxonomy.json, the DBML of each pipeline, CDM.dbml, and our mapping file."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydbml import PyDBML  # type: ignore[import-untyped]

from dbt_dex.author.naming import file_name, require_plain
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.files.inputs import PastLimit, decode, read_file
from dbt_dex.imports.documents import load, shaped

UNANSWERED = "?"
MAX_DBML_BYTES = 2 * 2**20


def _listed(given: Any) -> Any:
    return [name for name in re.split(r"\s*[,+]\s*", given.strip()) if name] if isinstance(given, str) else given or []


Names = Annotated[list[str], BeforeValidator(_listed)]
Answer = str | int | float | bool | None


class ConceptTable(BaseModel):
    table: str
    source_pipeline: str
    role: str | None = None


class Concept(BaseModel):
    tables: list[ConceptTable] = []
    natural_key: Names = []
    references: Names = []
    description: str | None = None


class TableMapping(BaseModel):
    model_config = ConfigDict(extra="forbid")

    concept: str | None = None
    sources: Names = Field([], alias="from")
    grain: Names = []
    as_of: str | None = None
    skip: bool = False
    columns: dict[str, Answer | dict[str, Answer]] = {}


class Mapping(BaseModel):
    model_config = ConfigDict(extra="forbid")

    key_type: Literal["text", "bigint"] | None = None
    unknown_member: bool = True
    schemas: dict[str, str] = {}
    primary_keys: dict[str, Names] = {}
    tables: dict[str, TableMapping] = {}


@dataclass(frozen=True)
class DbmlColumn:
    name: str
    type: str
    note: str
    not_null: bool
    refers: tuple[str, str] | None
    """The table and column that it is a foreign key to."""


@dataclass(frozen=True)
class DbmlTable:
    name: str
    notes: dict[str, str]
    columns: dict[str, DbmlColumn]
    primary_key: list[str]
    unique: list[str]
    """The columns of its first unique index on several."""


@dataclass(frozen=True)
class CanonicalModel:
    name: str
    concepts: dict[str, Concept]
    excluded: set[str]
    pipelines: dict[str, dict[str, DbmlTable]]
    tables: dict[str, DbmlTable]
    mapping: Mapping
    mapping_path: str


def read(folder: Path, mapping_file: Path | None) -> CanonicalModel:
    files = {file.name.lower(): file for file in sorted(folder.glob("*")) if file.is_file()}
    for name in ("taxonomy.json", "CDM.dbml"):
        if name.lower() not in files:
            inner = next(
                (file.parent for file in sorted(folder.glob("**/taxonomy.json")) if file.parent != folder), None
            )
            hint = f"Did you mean {inner}?" if inner else "Name the folder that holds taxonomy.json and CDM.dbml."
            raise DexError(f"There is no {name} in {folder}.", hint)
    taxonomy = load(files["taxonomy.json"])
    if not isinstance(taxonomy, dict):
        raise DexError(f"{folder / 'taxonomy.json'} must be an object with a key for each concept.")
    concepts = {
        name: shaped(Concept, concept, f"`{name}` in taxonomy.json")
        for name, concept in taxonomy.items()
        if not name.startswith("_")
    }
    pipelines = {
        file.stem: _dbml(file) for name, file in files.items() if name.endswith(".dbml") and name != "cdm.dbml"
    }
    for pipeline in sorted({table.source_pipeline for concept in concepts.values() for table in concept.tables}):
        if pipeline not in pipelines:
            hint = did_you_mean(pipeline, pipelines) or "Export that pipeline's schema as DBML."
            raise DexError(f"taxonomy.json names the pipeline `{pipeline}`, but there is no {pipeline}.dbml.", hint)
    tables = _dbml(files["cdm.dbml"])
    if not tables:
        raise DexError(f"{folder / 'CDM.dbml'} has no tables.")
    for table in tables.values():
        for name in (table.name, *table.columns):
            require_plain(name, "a table or a column in CDM.dbml")
    file = mapping_file or files.get("mapping.yml", folder / "mapping.yml")
    given = _answered(load(file)) if mapping_file or file.exists() else None
    mapping = shaped(Mapping, given or {}, str(file), ["from", *TableMapping.model_fields])
    for name in mapping.tables.keys() - tables.keys():
        raise DexError(f"{file} names `{name}`, which is not in CDM.dbml.", did_you_mean(name, tables) or "Remove it.")
    if not isinstance(left_out := taxonomy.get("_excluded") or [], list | dict):
        raise DexError("`_excluded` in taxonomy.json must be a list of tables.")
    excluded = {str(each.get("table") if isinstance(each, dict) else each) for each in left_out}
    name = file_name(str(taxonomy.get("_name") or folder.resolve().name))
    return CanonicalModel(name, concepts, excluded, pipelines, tables, mapping, str(file))


def _answered(given: Any) -> Any:
    """Without the questions that were pasted in and left open."""
    if not isinstance(given, dict):
        return given
    return {key: _answered(value) for key, value in given.items() if value not in (UNANSWERED, {None: None})}


def _dbml(file: Path) -> dict[str, DbmlTable]:
    text = re.sub(r"\r\n?", "\n", decode(read_file(file, str(file), MAX_DBML_BYTES), str(file)))
    # dlt's recipe for a remote dataset writes ibis's types, such as `!string` and `array<int64>`, which are not DBML.
    text = re.sub(r'(?m)^([ \t]+"[^"\n]+"[ \t]+)!?(\w+)(<.*>)?', r"\1\2", text)
    try:
        parsed = PyDBML(text + "\n")
    except RecursionError:
        raise PastLimit(f"{file} has brackets that are nested too deeply.", "Flatten them.") from None
    except Exception as error:  # pydbml has errors of its own, and passes on pyparsing's.
        place = f"{file}:{error.lineno}" if hasattr(error, "lineno") else file
        problem = str(getattr(error, "msg", error)).partition(", found")[0][:200]
        raise DexError(
            f"{place} is not valid DBML: {problem}.", "Correct it; a name that is not plain needs quotes."
        ) from error
    links = {}
    for ref in (ref for ref in parsed.refs if ref.type != "<>" and len(ref.col1) == 1):
        one, other = ref.col1[0], ref.col2[0]
        backwards = ref.type == "<" or (ref.type == "-" and one.pk and not other.pk)
        child, parent = (other, one) if backwards else (one, other)
        links[id(child)] = parent.table.name.lower(), parent.name.lower()
    return {table.name.lower(): _table(table, links) for table in parsed.tables}


def _table(table: Any, links: dict[int, tuple[str, str]]) -> DbmlTable:
    pairs = (part.partition(":") for part in re.split(r"[;|\n]", table.note.text))
    columns = {
        column.name.lower(): DbmlColumn(
            column.name.lower(),
            column.type if isinstance(column.type, str) else "text",  # An enum.
            column.note.text,
            column.not_null,
            links.get(id(column)),
        )
        for column in table.columns
    }

    def indexed(kind: str) -> list[str]:
        subjects = next((index.subjects for index in table.indexes if getattr(index, kind)), ())
        return [subject.name.lower() for subject in subjects if hasattr(subject, "name")]

    return DbmlTable(
        table.name.lower(),
        {key.strip().lower(): value.strip() for key, _, value in pairs if value},
        columns,
        [column.name.lower() for column in table.columns if column.pk] or indexed("pk"),
        indexed("unique") if len(indexed("unique")) > 1 else [],
    )
