"""Column lineage of one query: SQL and the columns of its tables in, the origins of each output out.

sqlglot's own lineage rewrites the tree first, which loses positions and takes most of the time. This resolves names
on the tree as it was parsed.
"""

import logging
from collections.abc import Iterator

from sqlglot import exp
from sqlglot.errors import SqlglotError

from dbt_dex.sql.column_patterns import aliased, patterns_in, picked
from dbt_dex.sql.from_clauses import FromClauses, Tables
from dbt_dex.sql.parsing import TooDeep, parse
from dbt_dex.sql.scopes import Reading, Scope, combined, span_of
from dbt_dex.sql.traces import Field, Result, Star, Trace, Untraceable

_CLAUSES = dict.fromkeys(("prewhere", "where", "having", "qualify", "connect", "match"), "filter")
logging.getLogger("sqlglot").setLevel(logging.ERROR)  # Its warnings quote the SQL.


def trace(sql: str, dialect: str | None, tables: Tables) -> Trace:
    """Trace one select. Raises `Untraceable` when sqlglot cannot read it."""
    tracer = _Tracer(sql, dialect, tables)
    try:
        statements = parse(sql, dialect)
        if len(statements) != 1:
            raise Untraceable("it is not one select")
        result = tracer.query(statements[0], Scope({}))
    except (TooDeep, RecursionError) as error:
        raise Untraceable("its SQL is nested too deeply") from error
    except SqlglotError as error:
        line = next((entry["line"] for entry in getattr(error, "errors", ())), None)
        raise Untraceable(f"sqlglot cannot read its SQL{f' (compiled line {line})' if line else ''}") from error
    names = tracer.names
    return Trace(result, tracer.fields, names.uses, tracer.usings, tracer.table_uses, names.unresolved, names.headings)


def _is_query(node: exp.Expr) -> bool:
    return isinstance(node, exp.Query)


class _Tracer(FromClauses):
    def query(self, node: exp.Expr, outer: Scope) -> Result:
        scope = Scope(outer.ctes, outer)
        if clause := node.args.get("with_"):
            scope.ctes = dict(scope.ctes)
            for cte in clause.expressions:
                self._define(cte, scope, bool(clause.args.get("recursive")))
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.SetOperation):
            return self._set_operation(node, scope)
        if isinstance(node, exp.Subquery | exp.Paren):
            return self._limited(node, self.query(node.this, scope), scope)
        if isinstance(node, exp.Pivot):
            rows = self._enter(node.this, scope, Result([]), Reading())
            return self._pivot(node, scope, rows)
        if isinstance(node, exp.Values):
            rows_written = [row.expressions or [row] for row in node.expressions]
            columns = enumerate(zip(*rows_written, strict=False))
            return Result([self._computed(f"col{at}", cells, scope) for at, cells in columns], len(rows_written))
        if isinstance(node, exp.Table):
            return self._table(node, scope)[0]
        raise Untraceable("it is not a select")

    def _define(self, cte: exp.CTE, scope: Scope, recursive: bool) -> None:
        alias, body = cte.args["alias"], cte.this.unnest()
        key = self.names.key_of(alias.this)

        def evaluate(node: exp.Expr) -> Result:
            result = self.query(node, scope)
            if alias.columns:
                named = [self._name(self._passing(f), c) for f, c in zip(result.fields, alias.columns, strict=False)]
                result = Result(named + result.fields[len(named) :], result.rows, result.row_origins, result.other)
            scope.ctes[key] = result
            return result

        if not isinstance(body, exp.Query | exp.Pivot | exp.Values | exp.Table):  # ClickHouse's `with 1 as x`
            scope.aliases[key] = self._name(self._computed("", [body], scope), alias.this)
        elif recursive and isinstance(body, exp.SetOperation):
            # Each round may carry a value one column further.
            known, result = None, evaluate(body.this)
            while known != (known := [found.origins for found in result.fields]):
                result = evaluate(body)
        else:
            evaluate(cte.this)

    def _set_operation(self, node: exp.SetOperation, scope: Scope) -> Result:
        steps = [node]
        while isinstance(steps[-1].this, exp.SetOperation) and not steps[-1].this.args.get("with_"):
            steps.append(steps[-1].this)
        result = self.query(steps[-1].this, scope)
        for step in reversed(steps):
            result = self._combine(step, result, self.query(step.expression, scope))
        return self._limited(node, result, scope)

    def _combine(self, step: exp.SetOperation, left: Result, right: Result) -> Result:
        unlisted = bool(left.other or right.other)
        if step.args.get("by_name"):
            keys = dict.fromkeys(found.key for found in left.fields + right.fields)
            groups = [[found for found in left.fields + right.fields if found.key == key] for key in keys]
        else:
            groups = [[found, *right.fields[at : at + 1]] for at, found in enumerate(left.fields)]
        fields = []
        for group in groups:
            made = combined(group[0].name, group[0].key, group, "copied", unknown=unlisted)
            made.named_by, made.union = group[0], "name" if step.args.get("by_name") else "position"
            made.origins = made.origins if isinstance(step, exp.Union) else group[0].origins
            fields.append(self._keep(made))
        compared = left.fields + right.fields if step.args.get("distinct") or not isinstance(step, exp.Union) else []
        rows = hash((step.key, bool(step.args.get("distinct")), left.rows, right.rows, *(f.shape for f in compared)))
        origins = left.row_origins.union(right.row_origins, *(found.origins for found in compared))

        def other(name: str) -> Field:
            sides = [side.other(name) for side in (left, right) if side.other]
            return self._keep(combined(name, self.names.key(name), sides, "copied", unknown=True))

        return Result(fields, rows, origins, other if unlisted else None, merges_rows=True)

    def _limited(self, node: exp.Expr, result: Result, scope: Scope) -> Result:
        """Read `order by` and `limit`, where the outputs' names come first."""
        reading, shapes = Reading(), []
        outputs = Scope(scope.ctes, scope, visible=result.fields)
        for ordered in order.expressions if (order := node.args.get("order")) else ():
            key = ordered.this
            where = outputs if isinstance(key, exp.Column) or not isinstance(node, exp.Select) else scope
            direction = (bool(ordered.args.get("desc")), ordered.args.get("nulls_first"))
            shapes.append(hash((self._key(key, result.fields, where, "order", reading), direction)))
        cuts = [self.names.read(cut, scope, "order", reading) for n in ("limit", "offset") if (cut := node.args.get(n))]
        if shapes or cuts:
            result.rows = hash((result.rows, *shapes, *cuts))
        if cuts or isinstance(node.args.get("distinct"), exp.Distinct):
            result.row_origins |= reading.origins
        return result

    def _key(self, node: exp.Expr, outputs: list[Field], scope: Scope, clause: str, reading: Reading) -> int:
        """A key of `group by` or `order by`, which may be an output's number."""
        if node.is_int and 0 < int(node.name) <= len(outputs):
            output = outputs[int(node.name) - 1]
            used = (use for use in reversed(self.names.uses) if use.field in output.reads and use.clause == "select")
            if clause == "group" and (use := next(used, None)):
                self.names.uses.append(type(use)(use.span, use.field, clause, use.qualified))
            return reading.add(output, "derived")
        if isinstance(node, exp.Column | exp.Var) and node.sql().lower() == "all":
            return hash(tuple(reading.add(output, "derived") for output in outputs))
        return self.names.read(node, scope, clause, reading)

    def _select(self, node: exp.Select, scope: Scope) -> Result:
        result, rows, names = Result([]), Reading(), self.names
        scope.joins = bool(node.args.get("joins") or node.args.get("laterals"))
        shapes = [self._enter(clause.this, scope, result, rows)] if (clause := node.args.get("from_")) else []
        shapes += [self._join(join, scope, result, rows) for join in node.args.get("joins") or ()]
        shapes += [self._enter(lateral, scope, result, rows) for lateral in node.args.get("laterals") or ()]
        scope.windows = {window.name.lower(): window for window in node.args.get("windows") or ()}
        plain, windowed = list[Field](), list[Field]()
        for item in node.expressions:
            reading, windows_before = Reading(), names.windows_read
            made = list(self._item(item, scope, result, reading))
            result.fields += made
            plain += [] if reading.aggregates else made
            if names.windows_read > windows_before or any(read in windowed for found in made for read in found.reads):
                windowed += made
            result.merges_rows |= reading.aggregates
            if result.anchor is None:
                result.anchor = next((span[0] for part in item.walk(prune=_is_query) if (span := span_of(part))), None)
        for name, clause_name in _CLAUSES.items():
            if condition := node.args.get(name):
                scope.totals = {found.key: found for found in result.fields if name == "having" and found not in plain}
                shapes.append(names.read(condition, scope, clause_name, rows))
        if group := node.args.get("group"):
            keys = [self._key(key, result.fields, scope, "group", rows) for key in group.iter_expressions()]
            shapes.append(hash((*keys, *(rows.add(found, "derived") for found in plain if group.args.get("all")))))
        if distinct := node.args.get("distinct"):
            outputs = Scope(scope.ctes, scope, visible=result.fields)
            on = distinct.args.get("on")
            keys = [self._key(key, result.fields, outputs, "group", rows) for key in on.expressions] if on else []
            shapes.append(hash(("distinct", *(keys or [rows.add(found, "derived") for found in result.fields]))))
        result.merges_rows |= bool(group or distinct)
        result.rows = shapes[0] if len(shapes) == 1 else hash(tuple(shapes))
        result.row_origins = frozenset(rows.origins)
        for found in windowed:  # A filter does something else before a window than after it.
            found.shape = hash((found.shape, result.rows))
        return self._limited(node, result, scope)

    def _item(self, item: exp.Expr, scope: Scope, result: Result, reading: Reading) -> Iterator[Field]:
        value = item.this if isinstance(item, exp.Alias) else item
        if isinstance(value, exp.Star) or (isinstance(value, exp.Column) and isinstance(value.this, exp.Star)):
            yield from self._star(value, scope, result)
        elif isinstance(item, exp.Columns) and isinstance(item.this, exp.Star):
            yield from self._star(item.this, scope, result)
        elif (repetitions := self._repeated(item, scope, reading)) is not None:
            yield from repetitions
        elif self._expands(value):
            self._unlisted(result, [self._computed("", [value], scope, reading)])
        else:
            if isinstance(bare := value.unnest() if isinstance(value, exp.Paren) else value, exp.Column):
                found, members = self.names.column(bare, scope, "select")
                made = self._passing(found)
                made.span = span_of(bare.this) if bare is value else None
                if members:
                    made = self._keep(combined(members[-1].name, self.names.key_of(members[-1]), [found]))
                    made.shape = hash((found.shape, *(member.name.lower() for member in members)))
            else:
                made = self._computed(value.output_name, [value], scope, reading)
                made.is_null = isinstance((bare.this if isinstance(bare, exp.Cast) else bare).unnest(), exp.Null)
                if self._dialect in ("postgres", "redshift") and isinstance(value, exp.Cast) and value.this.output_name:
                    made.named_by = reading.fields[0] if reading.fields else None
            if isinstance(item, exp.Alias):
                scope.aliases[self._name(made, item.args["alias"]).key] = made
            yield made

    def _repeated(self, item: exp.Expr, scope: Scope, reading: Reading) -> list[Field] | None:
        """One field for each column that `columns(...)` picks, where those are known."""
        value = item.unalias()
        patterns = patterns_in(value) if self._dialect == "duckdb" or isinstance(item, exp.Columns) else []
        if not patterns or scope.open_sources:
            return None
        chooser, fields = patterns[0].this, picked(patterns[0], scope.visible)
        if isinstance(chooser.this if isinstance(chooser, exp.Column) else chooser, exp.Star):
            fields = None if chooser.find(exp.Alias) else list(self._star(chooser, scope, Result([])))
        if fields is None:
            return None
        repetitions = []
        for found in fields:
            scope.repeated_for, own = found, Reading()
            made = self._passing(found) if value is patterns[0] else self._computed(found.name, [value], scope, own)
            made.key, made.named_by = found.key, found
            found.star = None  # It cannot be edited as the star of a select list can.
            if item.alias:
                made.name, made.named_by = aliased(item.alias, patterns[0], found.name), None
                made.key = self.names.key(made.name)
            reading.aggregates |= own.aggregates
            repetitions.append(made)
        scope.repeated_for = None
        return repetitions

    def _expands(self, value: exp.Expr) -> bool:
        """Whether one item makes several columns, which only the warehouse can name."""
        if isinstance(value, exp.Dot):
            return isinstance(value.expression, exp.Star)
        return self._dialect in ("duckdb", "clickhouse") and bool(patterns_in(value))

    def _star(self, node: exp.Expr, scope: Scope, result: Result) -> Iterator[Field]:
        names, star_node = self.names, node.this if isinstance(node, exp.Column) else node
        sources, start = scope.sources, span_of(node.parts[0] if isinstance(node, exp.Column) else node)
        if isinstance(node, exp.Column):
            source = scope.source(names.key_of(node.parts[-2]))
            if not source:  # The members of a struct.
                struct = exp.Column(this=node.parts[-2].copy(), table=node.args.get("db") and node.args["db"].copy())
                self._unlisted(result, [self._computed("", [struct], scope)])
                return
            sources = [source]
            if source.written:
                source.written.needs_name = True
        if others := [source.other for source in sources if source.other]:
            self._unlisted(result, others)
        end = span_of(star_node)
        qualifier = sources[0].qualifier if isinstance(node, exp.Column) else ""
        star = Star((start[0], end[1]) if start and end else (-1, -1), not any(star_node.args.values()), qualifier)
        result.stars.append(star)
        fields = names.matching(node, scope)
        within = Scope(scope.ctes, None, sources, fields)

        def named(name: exp.Expr) -> Field:
            return names.column(name if isinstance(name, exp.Column) else exp.Column(this=name), within, "star")[0]

        dropped = [(name, named(name)) for name in star_node.args.get("except_") or ()]
        replaced = {named(alias.args["alias"]): alias.this for alias in star_node.args.get("replace") or ()}
        renamed = {named(alias.this): alias.args["alias"] for alias in star_node.args.get("rename") or ()}
        for found in fields:
            if any(found is gone or (found.key == gone.key and not name.args.get("table")) for name, gone in dropped):
                continue
            made = self._computed(found.name, [replaced[found]], scope) if found in replaced else self._passing(found)
            made.key, made.named_by, made.star = found.key, found, star
            star.fields.append(found)
            yield self._name(made, renamed[found]) if found in renamed else made
