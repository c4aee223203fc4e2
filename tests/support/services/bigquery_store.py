"""BigQuery's datasets and statements. ZetaSQL judges each statement, and computes every row."""

import re
from dataclasses import dataclass, field, replace
from itertools import pairwise

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from zetasql.wasi._pb2.zetasql.public import type_pb2, value_pb2

from tests.support.services import dml
from tests.support.services.googlesql import GoogleSql, Invalid, spelled
from tests.support.services.rules import nests_recursion

PROJECT = "my-project"
_PATH = r"(?:`[^`]+`|[\w-]+)(?:\.(?:`[^`]+`|[\w-]+))*"
_NO_ALIAS = "where|join|left|right|inner|full|cross|on|using|group|order|having|limit|union|except|intersect|qualify|window|unpivot|pivot"
_PSEUDO = {"_PARTITIONTIME": type_pb2.TYPE_TIMESTAMP, "_PARTITIONDATE": type_pb2.TYPE_DATE}
_NULL = value_pb2.ValueProto()


class Missing(Invalid):
    pass


@dataclass
class Table:
    columns: list
    rows: list = field(default_factory=list)
    view: str | None = None
    partitioned_by: str | None = None
    needs_filter: bool = False

    @property
    def stored(self):
        """Rows of a table that is partitioned by ingestion time end in its pseudo-columns."""
        pseudo = _PSEUDO.items() if self.partitioned_by == "_PARTITIONTIME" else ()
        return [*self.columns, *((name, type_pb2.TypeProto(type_kind=kind)) for name, kind in pseudo)]


@dataclass
class Result:
    kind: str = "SCRIPT"
    columns: list | None = None
    rows: list = field(default_factory=list)
    destination: tuple | None = None
    read: set = field(default_factory=set)


class Store:
    def __init__(self):
        self.engine, self.datasets = GoogleSql(), {}

    def table(self, place):
        if place[0] not in self.datasets:
            raise Missing(f"Not found: Dataset {PROJECT}:{place[0]} was not found in location US")
        if place[1] not in self.datasets[place[0]]:
            raise Missing(f"Not found: Table {PROJECT}:{place[0]}.{place[1]} was not found in location US")
        return self.datasets[place[0]][place[1]]

    def put(self, place, table):
        if place[0] not in self.datasets:
            self.table(place)
        self.datasets[place[0]][place[1]] = table

    def run(self, sql, *, dry=False):
        script, results = Script(self, dry), []
        for statement in _statements(sql):
            results.append(script.run(statement))
        # "Multi-statement queries": temporary functions before one statement make no script, and a script's dry run has no schema.
        counted = [result for result in results if result.kind != "CREATE_FUNCTION"] or results
        last = replace(counted[-1], read=script.read)
        return last if len(counted) == 1 else replace(last, kind="SCRIPT", columns=None if dry else last.columns)


def place_of(path):
    *project, dataset, name = ["", *".".join(path).replace("`", "").split(".")]
    if not dataset:
        raise Invalid(f'Table "{name}" must be qualified with a dataset (e.g. dataset.table).')
    if project[1:] not in ([], [PROJECT]):
        raise Missing(f"Not found: Project {project[1]}")
    return dataset, name


def _tokens(sql):
    try:
        return sqlglot.tokenize(sql, "bigquery")
    except SqlglotError as error:
        raise Invalid(f"Syntax error: {error}") from None


def _statements(sql):
    """Each keeps its lines and has no leading comment."""
    start = None
    for token in [*_tokens(sql), None]:
        if token is None or token.token_type.name == "SEMICOLON":
            if start is not None:
                yield "\n" * sql.count("\n", 0, start) + sql[start : token.start if token else None]
            start = None
        elif start is None:
            start = token.start


def _query_of(sql):
    """Of `create ... as query`, or of an insert."""
    depth, tokens = 0, _tokens(sql)
    for token, following in pairwise(tokens):
        starts = following.text.lower() in ("select", "with", "(")
        if depth == 0 and token.text.lower() == "as" and starts:
            return sql[following.start :]
        depth += (token.text == "(") - (token.text == ")")
    return None


class Script:
    def __init__(self, store, dry):
        self.store, self.engine, self.dry = store, store.engine, dry
        self.variables, self.functions, self.read = {}, [], set()

    def run(self, sql):
        verb = sql.split()[0].lower()
        if verb in ("begin", "commit"):
            return Result()
        if verb in ("declare", "set"):
            return self._assign(sql.strip())
        if nests_recursion(sql, "bigquery"):
            raise Invalid(
                "WITH RECURSIVE is only allowed at the top level of the SELECT, CREATE TABLE AS SELECT, CREATE VIEW, INSERT, EXPORT DATA statements."
            )
        node = self.analyze(sql)
        kind = re.sub(r"(?<!^)(?=[A-Z])", "_", node.DESCRIPTOR.name[len("Resolved") : -len("StmtProto")]).upper()
        if not (handler := getattr(self, f"_{kind.lower()}", None)):
            raise NotImplementedError(kind)
        if kind in ("QUERY", "CREATE_TABLE_AS_SELECT", "INSERT", "MERGE"):
            self._require_filters(sql)
        if self.dry and kind not in ("QUERY", "CREATE_FUNCTION"):
            return Result(kind)
        outcome = handler(node, sql)
        return outcome if isinstance(outcome, Result) else Result(kind, destination=outcome)

    def analyze(self, sql):
        paths = [path for path in self.engine.tables_in(sql) if not self._is_made(path, sql)]
        if altered := re.match(rf"(?is)\s*alter table\s+({_PATH})", sql):
            paths.append(tuple(part.strip("`") for part in re.findall(r"`[^`]+`|[\w-]+", altered[1])))
        tables = {path: self._opened(place_of(path)) for path in paths}
        return self.engine.analyze(sql, lambda catalog: self._fill(catalog, tables))

    def columns(self, sql):
        return [(each.name, each.column.type) for each in self.analyze(sql).output_column_list]

    def rows(self, sql):
        """The evaluator takes contents only for tables with a name of one part."""
        tables, paths = {}, {".".join(path) for path in self.engine.tables_in(sql)}

        def flatten(found):
            if not found["path"] or found["path"].replace("`", "") not in paths:
                return found[0]
            place = place_of([found["path"]])
            name = "__".join(place)
            table = self._opened(place)
            tables[(name,)] = replace(table, rows=self.rows(table.view)) if table.view else table
            aliased = re.match(rf"(?i)\s*(?!(?:{_NO_ALIAS})\b)[\w`]", sql[found.end() :])
            return f"`{name}`" if aliased else f"`{name}` as `{place[1]}`"

        flat = re.sub(rf"--.*|'(?:\\.|[^'\\])*'|(?P<path>{_PATH})", flatten, sql)
        flat = re.sub(r"(?i)approx_count_distinct\(", "count(distinct ", flat)  # The evaluator has none.
        contents = {name: table.rows for (name,), table in tables.items()}
        return self.engine.evaluate(flat, lambda catalog: self._fill(catalog, tables), contents)

    def _is_made(self, path, sql):
        made = re.match(
            rf"(?is)\s*(?:create|drop)[\w\s]*?(?:table|view|schema)\s+(?:if (?:not )?exists\s+)?({_PATH})", sql
        )
        return bool(made and made[1].replace("`", "") == ".".join(path) and sql.count(made[1]) == 1)

    def _opened(self, place):
        table = self.store.table(place)
        if not table.view:
            self.read.add(place)
            return table
        return replace(table, columns=self.columns(table.view))

    def _fill(self, catalog, tables):
        for path, table in tables.items():
            home = catalog
            for part in path[:-1]:
                home = next((each for each in home.catalog if each.name == part), None) or home.catalog.add(name=part)
            entry = home.table.add(name=path[-1], serialization_id=hash(path) % 2**40)
            for name, kind in table.stored:
                entry.column.add(name=name, type=kind, is_pseudo_column=name in _PSEUDO, is_writable_column=True)
        for name, (kind, value) in self.variables.items():
            catalog.constant.add(name_path=[name], type=kind, value=value)
        for node in self.functions:
            made = catalog.custom_function.add(name_path=node.parent.name_path, mode=1, group="Templated_SQL_Function")
            made.signature.append(node.signature)
            if node.language.upper() == "SQL":
                made.parse_resume_location.input = node.code
                made.templated_sql_function_argument_name.extend(node.argument_name_list)
            else:
                made.group = "External_function"

    def _require_filters(self, sql):
        """ "Query partitioned tables: Require a partition filter in queries". Any mention in a condition counts here."""
        texts, places = [sql], [place_of(path) for path in self.engine.tables_in(sql) if not self._is_made(path, sql)]
        for place in places:
            if view := self.store.table(place).view:
                texts.append(view)
                places += map(place_of, self.engine.tables_in(view))
        for place in places:
            column = (table := self.store.table(place)).partitioned_by
            filtered = (
                rf"(?is)\b(?:where|on)\b(?:(?!\b(?:select|group|order)\b).)*\b{column}\b`?\)?\s*(?:[<>=]|is|in|between)"
            )
            is_insert = re.match(rf"(?is)\s*insert\s+into\s+\S*{place[1]}", sql)
            if table.needs_filter and not is_insert and not any(re.search(filtered, text) for text in texts):
                raise Invalid(
                    f"Cannot query over table '{PROJECT}.{'.'.join(place)}' without a filter over column(s) '{column}'"
                    " that can be used for partition elimination"
                )

    def _assign(self, sql):
        declared = re.fullmatch(r"(?is)declare\s+(\w+(?:,\s*\w+)*)\s*(.*?)(?:\s*\bdefault\b(.*))?", sql)
        if declared:
            name, kind, value = declared.groups()
            value = f"cast({value or 'null'}\n as {kind})" if kind else value
        else:
            bracket, name, value = re.fullmatch(r"(?is)set\s*(\()?(\w+)\)?\s*=(.*)", sql).groups()
            value = f"({value})[offset(0)]" if bracket else value
        ((_, kind),) = self.columns(f"select {value}")
        held = _NULL if self.dry else self.rows(f"select {value}")[0][0]
        self.variables |= dict.fromkeys(re.findall(r"\w+", name), (kind, held))
        return Result()

    def _query(self, node, sql):
        unnamed = iter(range(len(node.output_column_list)))
        columns = [
            (f"f{next(unnamed)}_" if c.name[0] == "$" else c.name, c.column.type) for c in node.output_column_list
        ]
        return Result("SELECT", columns, [] if self.dry else self.rows(sql))

    def _create_function(self, node, sql):
        self.functions.append(node)

    def _create_schema(self, node, sql):
        self.store.datasets.setdefault(node.parent.parent.name_path[-1], {})

    def _create_view(self, node, sql):
        self._require_name(node.parent.parent, "view")
        columns = Script(self.store, dry=True).columns(_query_of(sql))  # A view sees no variable or temporary function.
        return self._created(node.parent.parent, Table(columns, view=_query_of(sql)))

    def _create_table(self, node, sql):
        if source := re.search(rf"(?is)\s(clone|copy|like)\s+({_PATH})", sql):
            table = self.store.table(place_of([source[2]]))
            if table.view:
                raise Invalid(f"{source[2]} is not allowed for this operation because it currently has type VIEW.")
            return self._created(node.parent.parent, replace(table, rows=[] if source[1] == "like" else table.rows))
        return self._created(node.parent.parent, self._defined(node, sql))

    def _create_table_as_select(self, node, sql):
        table = self._defined(node, sql[: -len(_query_of(sql))])
        return self._created(node.parent.parent, replace(table, rows=self._fitted(_query_of(sql), table.columns)))

    def _defined(self, node, head):
        self._require_name(node.parent.parent, "table")
        column = re.search(r"(?i)partition by (?:\w+\()?`?(\w+)", head)
        return Table(
            [(each.name, each.type) for each in node.parent.column_definition_list],
            partitioned_by=column and column[1],
            needs_filter=bool(re.search(r"(?i)require_partition_filter\s*=\s*true", head)),
        )

    def _require_name(self, creating, kind):
        place = place_of(creating.name_path)
        there = self.store.datasets.get(place[0], {}).get(place[1])
        if there and creating.create_mode == 0:
            raise Invalid(f"Already Exists: Table {PROJECT}:{'.'.join(place)}")
        if there and bool(there.view) != (kind == "view"):
            raise Invalid(f"{'.'.join(place)} is not allowed for this operation because it currently has another type.")

    def _created(self, creating, table):
        self.store.put(place := place_of(creating.name_path), table)
        return place

    def _fitted(self, query, columns):
        given = self.columns(query)
        if [kind for _, kind in given] == [kind for _, kind in columns]:
            return self.rows(query)
        casts = (f"cast(r[offset({at})] as {spelled(kind)})" for at, (_, kind) in enumerate(columns))
        return self.rows(f"select {', '.join(casts)} from ({query}\n) as r")

    def _drop(self, node, sql):
        if node.object_type.lower() == "schema":
            self.store.datasets.pop(node.name_path[-1], None)
            return
        place = place_of(node.name_path)
        if not node.is_if_exists:
            self.store.table(place)
        self.store.datasets.get(place[0], {}).pop(place[1], None)

    def _insert(self, node, sql):
        path, _, rest = re.match(
            rf"(?is)\s*insert\s+(?:into\s+)?({_PATH})\s*(\([^()]*\)(?=\s*[\w(]))?(.*)", sql
        ).groups()
        table, named = self.store.table(place_of([path])), [(c.name, c.type) for c in node.insert_column_list]
        if node.row_list:
            lists = (row.expressions for row in sqlglot.parse_one(sql, "bigquery").expression.expressions)
            typed = (
                [exp.cast(v, spelled(k), dialect="bigquery") for v, (_, k) in zip(row, named, strict=True)]
                for row in lists
            )
            rest = " union all ".join(exp.select(*row).sql("bigquery") for row in typed)
        found = self._fitted(rest, named)
        names = [name for name, _ in named]
        table.rows = table.rows + [
            [dict(zip(names, row, strict=True)).get(name, _NULL) for name, _ in table.stored] for row in found
        ]

    def _delete(self, node, sql):
        target = sqlglot.parse_one(sql, "bigquery").this
        table = self.store.table(place_of([part.name for part in target.parts]))
        after, twice = dml.rows_after(sql, "bigquery", [(name, spelled(kind)) for name, kind in table.columns])
        if twice and self.rows(twice)[0][0].int64_value:
            raise Invalid("UPDATE/MERGE must match at most one source row for each target row")
        table.rows = [row + [_NULL] * (len(table.stored) - len(row)) for row in self.rows(after)]

    _update = _merge = _delete

    def _truncate(self, node, sql):
        self.store.table(place_of([re.match(rf"(?is)\s*truncate table\s+({_PATH})", sql)[1]])).rows = []

    def _grant(self, node, sql):
        pass

    _revoke = _alter_table_set_options = _grant

    def _alter_table(self, node, sql):
        table = self.store.table(place := place_of(node.parent.name_path))
        for action in node.parent.alter_action_list:
            while "node" in action.DESCRIPTOR.oneofs_by_name:
                action = getattr(action, action.WhichOneof("node"))
            kind, names = action.DESCRIPTOR.name, [name.lower() for name, _ in table.columns]
            columns, rows = list(table.columns), [list(row) for row in table.rows]
            if "AddColumn" in kind:
                columns.append((action.column_definition.name, action.column_definition.type))
                for row in rows:
                    row.insert(len(names), _NULL)
            elif "DropColumn" in kind:
                for each in (columns, *rows):
                    del each[names.index(action.name.lower())]
            elif "RenameColumn" in kind:
                at = names.index(action.name.lower())
                columns[at] = (action.new_name, columns[at][1])
            elif "SetDataType" in kind:  # ZetaSQL allows only the coercions that BigQuery does.
                at = names.index(action.parent.column.lower())
                columns[at] = (columns[at][0], action.updated_type)
                rows = self._fitted(f"select * from `{'.'.join(place)}`", columns)
            elif "RenameTo" in kind:
                del self.store.datasets[place[0]][place[1]]
                self.store.put((place[0], action.new_path[-1]), table)
            table.columns, table.rows = columns, rows
