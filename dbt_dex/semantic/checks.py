"""Checks a semantic layer of any vendor against the warehouse: its columns, types and join cardinality."""

from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding, Severity, did_you_mean
from dbt_dex.engine.project import Project
from dbt_dex.files.dbt_package import repeated_keys
from dbt_dex.semantic.dataset_tables import Stored
from dbt_dex.semantic.files import FileLayer
from dbt_dex.semantic.model import Dataset, Definition, Field, Layer, Metric, SemanticJoin
from dbt_dex.sql.type_families import family

_DECLARED = {
    word: kind
    for kind, words in {
        "text": "string text",
        "number": "number int integer decimal double float sum avg",
        "time": "time date datetime datetimetz timestamp",
        "boolean": "boolean",
    }.items()
    for word in words.split()
}
_STORED = {"float": "number", "timestamp": "time", "date": "time"}
_SINGLE_SIDES = {"many_to_one": (1,), "one_to_many": (0,), "one_to_one": (0, 1), "many_to_many": ()}


def label(key: str) -> str:
    return "{} `{}`".format(*key.split(":", 1))


def against_schema(project: Project, layer: Layer, only: Container[str] | None = None) -> list[Finding]:
    """What the layer declares and the warehouse lacks, for all definitions or `only` these ids. Nothing is scanned."""
    findings = [Finding.unchecked("semantic", "This file", reason, path=path) for path, reason in layer.unread.items()]
    if layer.definitions and (reason := project.database.why_unreachable()):
        return [*findings, Finding.unchecked("semantic", f"The {layer.vendor} layer", reason)]
    check = _Check(project, layer)
    for each in layer.definitions:
        findings += check.relation(each) if isinstance(each, Dataset) else ()
        findings += [*check.columns(each), *check.undefined(each)]
        findings += check.type_of(each) if isinstance(each, Field) else ()
    findings += list(check.dependents(findings))
    return [f for f in findings if only is None or "definition" not in f.data or f.data["definition"] in only]


def join_queries(project: Project, layer: Layer, only: Container[str] | None = None) -> list[str]:
    """What `against_rows` would scan."""
    check = _Check(project, layer)
    return list(dict.fromkeys(sql for join in check.joins(only) for sql in (check.queries(join) or {}).values()))


def against_rows(project: Project, layer: Layer, only: Container[str] | None = None) -> list[Finding]:
    """The joins that meet more rows than they declare. Only counts leave the warehouse."""
    check = _Check(project, layer)
    return [finding for join in check.joins(only) for finding in check.cardinality(join)]


class _Check:
    def __init__(self, project: Project, layer: Layer) -> None:
        self._database, self._layer, self._stored = project.database, layer, Stored(project)
        self._files = layer if isinstance(layer, FileLayer) else FileLayer(layer.vendor, layer.format)
        self._known = {each.id: each for each in layer.definitions}
        self._datasets = {each.name: each for each in layer.definitions if isinstance(each, Dataset)}
        self._counts: dict[str, tuple[Any, ...]] = {}

    def joins(self, only: Container[str] | None) -> list[SemanticJoin]:
        every = (each for each in self._layer.definitions if isinstance(each, SemanticJoin))
        return [join for join in every if only is None or join.id in only]

    def relation(self, dataset: Dataset) -> Iterator[Finding]:
        table = self._stored.table(dataset)
        if table.state == "unknown":
            yield self._unchecked(dataset, table.reason)
        elif table.state != "present" and table.reason:
            fix = "Build it." if table.state == "unbuilt" else "Point it at what took its place, or remove it."
            message = f"The {label(dataset.id)} has no rows to read: {table.reason}."
            severity: Severity = "warning" if table.state == "unbuilt" else "error"
            yield self._about(dataset, Finding("declared_relation_missing", severity, message, fix), state=table.state)

    def columns(self, each: Definition) -> Iterator[Finding]:
        reads = list(self._files.reads.get(each.id, ()))
        doubt = self._files.doubts.get(each.id)
        if isinstance(each, Field):
            reads += [(each.dataset, column) for column in each.columns or ()]
            doubt = doubt or ("its expression could not be read" if each.columns is None else None)
        elif isinstance(each, SemanticJoin):
            reads += [side for pair in each.on or () for side in zip((each.left, each.right), pair, strict=True)]
        if doubt:
            yield self._unchecked(each, doubt)
        for dataset, column in dict.fromkeys(reads):
            stored = self._stored.table(self._datasets[dataset]).columns if dataset in self._datasets else None
            if stored is not None and column.lower() not in stored:
                message = f"The {label(each.id)} reads the column `{column}`, which `{dataset}` does not have."
                fix = did_you_mean(column, stored) or "Restore the column, or change the definition."
                finding = Finding("declared_column_missing", "error", message, fix, column=column)
                if self._stored.awaits_build(self._datasets[dataset], column):
                    finding = replace(finding, severity="warning", fix="Its dbt model has that column. Build it.")
                yield self._about(each, finding)

    def type_of(self, field: Field) -> Iterator[Finding]:
        if len(field.columns or ()) != 1 or not field.columns or field.dataset not in self._datasets:
            return
        name = field.columns[0].lower()
        written = str(field.says.get("expr") or name).lower()
        is_one_column = field.id in self._files.typed if self._files is self._layer else written == name
        column = (self._stored.table(self._datasets[field.dataset]).columns or {}).get(name)
        said = field.type or ("time" if field.role == "time" and self._files is not self._layer else "")
        declared = _DECLARED.get(said.lower())
        if is_one_column and column and declared:
            stored = _STORED.get(family(column.type), family(column.type))
            if stored not in (declared, "other") and (said, stored) != ("sum", "boolean"):
                message = f"The {label(field.id)} is declared as {said}, but `{column.name}` is {column.type}."
                fix = "Cast the column, or change the declared type."
                finding = Finding("declared_type_conflict", "warning", message, fix, column=column.name)
                yield self._about(field, finding, declared=said, stored=column.type)

    def undefined(self, each: Definition) -> Iterator[Finding]:
        for key in (key for key in each.uses if key not in self._known):
            kind, _, name = key.partition(":")
            if self._layer.unread and (kind == "join" or name.partition(".")[0] not in self._datasets):
                yield self._unchecked(each, f"the {label(key)} may be in a file that could not be read")
                return
            others = (other.name for other in self._known.values() if other.id.startswith(kind))
            yield self._dropped(each, key, "is not defined", did_you_mean(name, others))
            if kind == "dataset":
                return  # Its fields and joins go without saying.

    def dependents(self, findings: list[Finding]) -> Iterator[Finding]:
        """The definitions that depend on the broken ones, apart from a dataset's own fields."""
        # A dataset's lost key column leaves its fields as they are.
        broken = {
            finding.data["definition"]
            for finding in findings
            if finding.severity == "error"
            and not (finding.code == "declared_column_missing" and finding.data["definition"].startswith("dataset:"))
        }
        reached = {each.id: each for each in self._layer.dependents(broken)}
        for each in (each for each in reached.values() if each.id not in broken):
            cause = next(key for key in each.uses if key in reached)
            is_own_field = isinstance(each, Field) and f"dataset:{each.dataset}" in reached
            is_own_metric = (reached[cause].name, reached[cause].line) == (each.name, each.line)
            if not is_own_field and not is_own_metric:
                yield self._dropped(each, cause, "is broken", None)

    def queries(self, join: SemanticJoin) -> dict[str, str] | None:
        """For each side that must hold a key once, the query that counts its repeats; `None` if unknown."""
        if not join.on or join.cardinality not in _SINGLE_SIDES:
            return None
        queries = {}
        for side in _SINGLE_SIDES[join.cardinality]:
            dataset = self._datasets.get((join.left, join.right)[side])
            table = self._stored.table(dataset) if dataset else None
            columns = [(table.columns or {}).get(pair[side].lower()) for pair in join.on] if table else []
            if not (dataset and table and table.rows and table.state == "present" and all(columns)):
                return None
            keys = [self._database.quote(column.name) for column in columns if column]
            filled = " and ".join(f"{key} is not null" for key in keys)
            queries[dataset.name] = f"select count(*), max(row_count) from {repeated_keys(table.rows, keys, filled)}"
        return queries

    def cardinality(self, join: SemanticJoin) -> Iterator[Finding]:
        if join.cardinality not in _SINGLE_SIDES:
            yield replace(self._unchecked(join, "it declares no cardinality"), fix="Declare the one that you expect.")
        elif (queries := self.queries(join)) is None and join.cardinality != "many_to_many":
            reason = "its columns cannot be read" if join.on else "its condition is not one of equal columns"
            yield self._unchecked(join, reason)
        else:
            for dataset, sql in (queries or {}).items():
                try:
                    self._counts[sql] = self._counts.get(sql) or self._database.scan(sql)[0]
                except QueryError as error:
                    yield self._unchecked(join, str(error))
                    continue
                keys, most = (int(value or 0) for value in self._counts[sql])
                if keys:
                    message = (
                        f"The {label(join.id)} is declared {join.cardinality}, but `{dataset}` repeats {keys:,} of"
                        f" its keys, up to {most:,} times. Measures across the join are inflated."
                    )
                    fix = f"Remove the repeats from `{dataset}`, or declare the cardinality that holds."
                    finding = Finding("join_cardinality_exceeded", "error", message, fix)
                    yield self._about(join, finding, on=dataset, dataset=dataset, repeated_keys=keys, most_rows=most)

    def _dropped(self, each: Definition, key: str, state: str, hint: str | None) -> Finding:
        message = f"The {label(each.id)} needs the {label(key)}, which {state}."
        fix = hint or f"Restore the {label(key)}, or change what needs it."
        return self._about(each, Finding("declared_dependency_dropped", "error", message, fix), needs=key)

    def _unchecked(self, each: Definition, reason: str) -> Finding:
        return self._about(each, Finding.unchecked("semantic", f"The {label(each.id)}", reason))

    def _about(self, each: Definition, finding: Finding, on: str | None = None, **data: Any) -> Finding:
        dataset = self._datasets.get(on or getattr(each, "dataset", None) or str(getattr(each, "left", each.name)))
        metrics = sorted(other.name for other in self._layer.dependents({each.id}) if isinstance(other, Metric))
        data |= {"vendor": self._layer.vendor, "definition": each.id, "impacted_metrics": metrics}
        node = dataset.node if dataset else None
        return replace(finding, path=each.path, line=each.line, node=node, data=finding.data | data)
