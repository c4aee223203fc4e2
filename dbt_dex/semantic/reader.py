"""Shared by the plugins that read semantic layers from YAML. They add the entries; `linking` resolves names."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

import yaml

from dbt_dex.base.errors import DexError
from dbt_dex.engine.project import Project
from dbt_dex.files.inputs import load_yaml_mapping
from dbt_dex.semantic.expressions import MEMBER, Expression, Means, Name, Sources, read_expression
from dbt_dex.semantic.files import FileLayer, layer_files, text_of
from dbt_dex.semantic.linking import Draft, link
from dbt_dex.semantic.model import Layer
from dbt_dex.yaml.document import Document, Entry

_NOT_MEANING = frozenset(
    "name description label title meta ai_context custom_extensions format version sampled sampled_values"
    " distinct_count backing_query_sql source_kind db_type".split()
)
_READ_APART = frozenset("fields columns dimensions measures segments joins".split())
_MOST_VALUES = 200_000


class _Unreadable(Exception):
    pass


class LayerReader:
    member = MEMBER

    UNREADABLE = Expression(is_read=False)

    def __init__(self, project: Project, vendor: str, format: str) -> None:
        self._project, self._layer, self._sources = project, FileLayer(vendor, format), Sources(project)
        self._drafts: list[Draft] = []
        self._path, self._values = "", 0
        self.dialect, self.quote = project.database.warehouse.dialect, project.database.quote
        self.scope = ""
        """Names are looked up within one scope, such as a data source."""

    def read(self, suffixes: tuple[str, ...], read_file: Callable[["LayerReader", str, str], None]) -> Layer | None:
        """Give each file's path and text to `read_file`, which passes over those of another kind."""
        for path in layer_files(self._project, self._layer.vendor, suffixes):
            before, self._path, self._values, self.scope = len(self._drafts), path, 0, ""
            try:
                read_file(self, path, text_of(self._project, path))
            except (_Unreadable, DexError, RecursionError) as error:
                del self._drafts[before:]
                reason = "it is nested too deeply" if isinstance(error, RecursionError) else str(error)
                self._layer.unread[path] = reason
        link(self._layer, self._drafts)
        return self._layer if self._layer.definitions or self._layer.unread else None

    def refuse(self, reason: str, at: Entry | None = None) -> NoReturn:
        """Give up on the file, which is then reported as unread."""
        raise _Unreadable(f"{reason} (line {at.line})" if at else reason)

    @staticmethod
    def root_of(text: str) -> Entry:
        """The top of a YAML or JSON text. It is empty if the text is neither."""
        return Document(text).root

    def parse(self, text: str) -> Entry:
        root = self.root_of(text)
        if not isinstance(root.node, yaml.MappingNode):
            try:
                load_yaml_mapping(text, "it")
            except DexError as error:
                self.refuse(re.sub(r"^it:(\d+)", r"line \1", str(error)))
        return root

    def items(self, entry: Entry, key: str, *, required: bool = False) -> list[Entry]:
        found = entry[key]
        if required and not found:
            self.refuse(f"`{key}` is missing", entry)
        if not (isinstance(found.node, yaml.SequenceNode) or _is_null(found)):
            self.refuse(f"`{key}` must be a list", found)
        return list(found)

    def text(self, entry: Entry, key: str, *, required: bool = True) -> str:
        found = entry[key]
        value = "" if _is_null(found) else found.value.strip()
        if not value and (required or (found and not found.is_scalar)):
            self.refuse(f"`{key}` must be text" if found else f"`{key}` is missing", found or entry)
        return value

    def is_set(self, entry: Entry) -> bool:
        return entry.value.lower() in ("true", "yes", "on")

    def sql(self, text: str, means: Means = "either", dialect: str | None = None) -> Expression:
        """`means` says what a name in it is: a column, a member, or a field if there is one and else a column."""
        return read_expression(text, dialect or self.dialect, means)

    def join(
        self, entry: Entry, name: str, between: tuple[str, str], on: Sequence[Sequence[str]], **details: Any
    ) -> None:
        """A join on pairs of fields or columns."""
        if not on or any(len(pair) != 2 or not all(pair) for pair in on):
            self.refuse("a join needs as many columns on one side as on the other", entry)
        pairs = tuple((Name((between[0], left), "either"), Name((between[1], right), "either")) for left, right in on)
        condition = Expression(tuple(name for pair in pairs for name in pair), pairs=pairs)
        self.add("join", entry, name, [condition], between=between, **details)

    def name(self, *path: str, means: Means = "either") -> Expression:
        return Expression.of(*path, means=means)

    def add(self, kind: str, entry: Entry, name: str, expressions: Iterable[Expression] = (), **details: Any) -> Draft:
        """Add a `dataset`, `field`, `join` or `metric`. The details are those of a `Draft`."""
        says = self._plain(entry, _READ_APART) if entry.pairs() else {}
        draft = Draft(kind, name, self.scope, self._path, entry.line, entry, says, list(expressions), **details)
        self._drafts.append(draft)
        return draft

    def dataset(self, entry: Entry, name: str, source: str, expressions: Sequence[Expression] = ()) -> Draft:
        """A dataset over a table or a select. Its expressions are its keys and filters."""
        rows, node = self._sources.read(source)
        doubt = None if rows else "its source is not a table or one plain select"
        return self.add("dataset", entry, name, expressions, rows=rows, node=node, doubt=doubt)

    def _plain(self, entry: Entry, apart: frozenset[str] = frozenset()) -> Any:
        """Without descriptions, cached row values, and keys that are written out at their default."""
        self._values += 1
        if self._values > _MOST_VALUES:
            self.refuse("it is too large, or its aliases are")
        if entry.is_scalar:
            is_flag = entry.node and entry.node.tag.endswith(":bool")
            return self.is_set(entry) if is_flag else None if _is_null(entry) else entry.value.strip()
        if isinstance(entry.node, yaml.SequenceNode):
            return [self._plain(item) for item in entry]
        pairs = ((pair.name, self._plain(pair)) for pair in entry.pairs() if pair.name not in _NOT_MEANING | apart)
        return {key: value for key, value in pairs if value or (value is False and key in ("is_time", "public"))}


def _is_null(entry: Entry) -> bool:
    return not entry.node or entry.node.tag.endswith(":null")
