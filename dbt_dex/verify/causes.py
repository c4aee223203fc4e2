"""Follows a column that is all null, a model with no rows or a join that never matches back to its first cause.

Each answer is the finding of that cause, or the reason why it is no fault.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding, counted
from dbt_dex.base.nodes import Node
from dbt_dex.files.state import digest
from dbt_dex.rows.join_counts import Equality, JoinCounts, left_side, names_in, where
from dbt_dex.sql.blocks import Block, Input, Join
from dbt_dex.sql.splices import Span
from dbt_dex.sql.traces import Field
from dbt_dex.verify.grouping import with_effect
from dbt_dex.verify.joining import Joining
from dbt_dex.verify.model_rows import ModelRows
from dbt_dex.verify.selects import Read, Selects, bare, inputs_of

Cause = Finding | str
_CODES_BY_DEPTH = ("source_empty", "row_loss", "join_zero_overlap", "fully_null_column")


class _Lost(Exception):
    """The trail cannot be followed through the model's SQL."""


def _likeliest(causes: Iterable[Cause | None]) -> Cause | None:
    found: list[Cause] = [cause for cause in causes if cause]
    findings = [cause for cause in found if isinstance(cause, Finding)]
    findings.sort(key=lambda each: _CODES_BY_DEPTH.index(each.code))
    return (findings or found)[0] if found else None


class Causes:
    def __init__(self, models: ModelRows) -> None:
        self._models, self._project = models, models.project
        self._nulls: dict[tuple[str, str], Cause] = {}

    def of_null(self, node: Node, column: str) -> Cause:
        """For a column with no values, in a node that has rows."""
        key = (node.id, column.lower())
        if key not in self._nulls:
            self._nulls[key] = f"it has no values in `{node.name}` either"  # Also for a model that reads itself.
            if node.kind == "model":
                self._nulls[key] = self._null_in_model(node, column)
        return self._nulls[key]

    def of_no_rows(self, node: Node) -> Cause:
        if node.kind in ("source", "seed"):
            message, fix = f"The {node.label} has no rows.", "Load it, or see why its loader brings nothing."
            data = {"subject": "rows", "first_model": node.id}
            return Finding("source_empty", "warning", message, fix, data=data, **self._project.locate(node))
        selects = self._models.whole_selects(node)
        found = (self._no_rows_in(selects, block) for block in selects.outline.final.blocks) if selects else ()
        return _likeliest(found) or f"`{node.name}` has no rows, and no join or filter explains that"

    def of_no_match(self, joining: Joining, counts: JoinCounts) -> Cause:
        """For a join that matches nothing, although both of its sides have rows."""
        if (whole := self._models.whole_selects(joining.selects.node)) is not joining.selects:
            return self._of_no_match_in(whole, joining)
        keys, join = joining.keys(), joining.join
        if joining.seeks_no_match():
            return "the join looks for rows with no match"
        if join.kind == "full" and joining.compares_dates(keys):
            return "it lines up two sets of days, which need not overlap"
        upstream = self._of_null_key(joining, keys)
        if isinstance(upstream, Finding):
            return with_effect(upstream, joining.owner, "no_match", joining.subject)
        if upstream and join.kind != "inner":
            return f"a key of the join to `{joining.label}` is all null: {upstream}"
        message = (
            f"{joining.described} never matches: it has {counted(counts.left, 'row')} on the left"
            f" and {counts.right:,} on the right."
        )
        fix = "Check that both sides hold the same key, in the same form."
        data = joining.facts(counts)
        if upstream:
            fix = f"One of its keys is all null: {upstream}."
        elif keys and not joining.only_compares_keys() and joining.keys_alone_match(keys):
            fix = "Its keys do match, so check the rest of its condition."
        elif sources := joining.key_sources(keys, self._models.origins):
            data["cause"] = sources
        return joining.selects.place(Finding("join_zero_overlap", "warning", message, fix, data=data), join.span[0])

    def _of_no_match_in(self, whole: Selects | None, latest: Joining) -> Cause:
        """That the few rows of an incremental run find no match shows nothing, so all rows are tried."""
        # Here an ephemeral parent is a model of its own.
        holder = whole if latest.owner is latest.selects.node else self._models.whole_selects(latest.owner)
        for twin in (Joining(holder, *each) for each in holder.outline.joins) if holder else ():
            if twin.subject == latest.subject and (counts := twin.counts()) and counts.left and not counts.pairs:
                return self.of_no_match(twin, counts)
        return "only the rows of the latest incremental run find no match"

    def _null_in_model(self, node: Node, column: str) -> Cause:
        models = self._models
        selects = models.whole_selects(node)
        cause: Cause | None = self._null_anyway(node, column)
        if not cause and selects and selects.trace:
            names = [each.name.lower() for each in models.columns(node) or ()]
            try:
                cause = self._null_value(selects, selects.trace.outputs_named(names)[names.index(column.lower())], None)
            except (_Lost, QueryError):
                # If it was time or budget that ran out, this raises too, and the cause is not guessed.
                models.database.scan("select 1 as dex_one")
        cause = cause or self._null_by_lineage(node, column)
        if not isinstance(cause, Finding) and models.code_fills(node, column):
            fix = f"Its code gives values now. Build it again: dbt-dex build --full-refresh --select {node.bare_name}"
            return self._computed(node, column, models.counts(node).rows, fix)
        return cause

    def _null_anyway(self, node: Node, column: str) -> str | None:
        """A copy of what has no values would be null whatever the joins did."""
        origins = self._models.origins.made_from(node, column)
        reasons = [self._null_in_parent(parent, name) if how == "copied" else None for parent, name, how in origins]
        return str(reasons[0]) if reasons and all(isinstance(reason, str) for reason in reasons) else None

    def _null_by_lineage(self, node: Node, column: str) -> Cause:
        models = self._models
        made = models.origins.field(node, column)
        if made and not made.origins and not made.unknown:
            return _by_design(node)
        origins = [(parent, name) for parent, name, _ in models.origins.made_from(node, column)]
        inherited = _likeliest(self._null_in_parent(*origin) for origin in origins)
        return inherited or self._computed(node, column, models.counts(node).rows)

    def _null_in_parent(self, parent: Node, column: str) -> Cause | None:
        if not self._models.columns(parent):
            return None
        counts = self._models.counts(parent)
        if counts.filled.get(column.lower(), 1):
            return None
        return self.of_null(parent, column) if counts.rows else self.of_no_rows(parent)

    def _null_value(self, selects: Selects, field: Field, block: Block | None) -> Cause:
        """`block` is the select that reads the field."""
        if field.column:
            if not (parent := self._project.nodes.get(field.column[0])):
                raise _Lost
            return self._null_in_parent(parent, field.column[1]) or _only_elsewhere(parent.name)
        if field.qualifier and field.reads:
            unjoined = self._unjoined(selects, block, field.qualifier) if block else None
            inner = field.reads[0]
            return unjoined or self._null_value(selects, inner, block if inner.qualifier else None)
        if not field.reads and not field.unknown:
            return _by_design(selects.node)
        span = _span_of(field)
        block = (selects.listing(span[0]) if span else None) or block
        if block and span and not selects.count(block, selects.rows_from(block)):
            return self._no_rows_in(selects, block) or f"`{selects.name_of(block)}` has no rows"
        copied = len(field.reads) == 1 and field.shape == field.reads[0].shape
        if copied:
            return self._null_value(selects, field.reads[0], block)
        if field.named_by and not span:  # A union, or the two sides of `full join ... using`.
            return self._null_branches(selects, field, block)
        if not (block and span):
            raise _Lost
        return self._null_expression(selects, block, field, span)

    def _null_branches(self, selects: Selects, field: Field, block: Block | None) -> Cause:
        """A branch with no rows is at fault only if the others pad the column with nulls."""
        causes: dict[bool, list[Cause]] = {True: [], False: []}
        for branch in (each for read in field.reads for each in _branches(read)):
            span = _span_of(branch)
            own = selects.listing(span[0]) if span else None
            has_rows = not own or bool(selects.count(own, selects.rows_from(own)))
            if branch.origins or branch.unknown:
                causes[has_rows].append(self._null_value(selects, branch, block))
        return _likeliest(causes[True] or causes[False]) or _by_design(selects.node)

    def _null_expression(self, selects: Selects, block: Block, field: Field, name: Span) -> Cause:
        outline, rows = selects.outline, selects.rows_from(block)
        # All of the select list is counted at once, since its other columns are often asked about next.
        listed = selects.reads(block, block.clauses["select"])
        operands = _operands(field)
        if not operands <= {read.field for read in listed}:
            raise _Lost
        null_operands = (read for read in self._all_null(selects, block, listed, rows) if read.field in operands)
        if inherited := _likeliest(self._null_value(selects, read.field, block) for read in null_operands):
            return inherited
        whole = outline.text((block.clauses["select"][0], max(span[1] for span in block.clauses.values())))
        total, filled = selects.scan(
            block, f"select count(*) as n, count({outline.text(name)}) as filled from ({whole}\n) as dex_select"
        )
        if not total:
            raise _Lost
        if filled:
            return _only_elsewhere(selects.name_of(block))
        item = next((outline.words(item) for item in block.items if item[0] <= name[0] < item[1]), ())
        if total == 1 and item[:1] == ("case",) and not selects.merges_rows(block):
            return "one row that meets no branch of a `case` shows nothing"
        finding = self._computed(selects.owner(name[0]), field.name, int(total))
        return selects.place(finding, name[0], field.name)

    def _all_null(self, selects: Selects, block: Block, reads: Sequence[Read], rows: str) -> list[Read]:
        distinct = list({read.field: read for read in reads}.values())
        counts = ", ".join(f"count({read.written}) as dex_{at}" for at, read in enumerate(distinct))
        filled = selects.scan(block, f"select {counts} {rows}") if distinct else ()
        return [read for read, count in zip(distinct, filled, strict=True) if not count]

    def _computed(self, node: Node, column: str, rows: int, fix: str | None = None) -> Finding:
        every = f"all {rows:,} rows" if rows > 1 else "its one row"
        message = f"In the {node.label}, `{column}` is null in {every}, although what it is made from is not."
        data = {"subject": column.lower(), "cause": f"{node.id} {'is stale' if fix else 'computes nulls'}"}
        place, data["first_model"] = self._project.locate(node, column), node.id
        return Finding("fully_null_column", "warning", message, fix, column=column, data=data, **place)

    def _unjoined(self, selects: Selects, block: Block, alias: str, before: Join | None = None) -> Cause | None:
        """Why an input gives a select nothing, if one of its joins, or of those `before` one, explains that."""
        at = next((at for at, found in enumerate(inputs_of(block)) if bare(found.alias) == bare(alias)), None)
        joins = block.joins[: block.joins.index(before)] if before else block.joins
        if at is None:
            return None
        own = [join for join in joins[max(at - 1, 0) : at] if join.kind == "left"]
        for join in own + [join for join in joins[at:] if join.kind == "right"]:
            joining = Joining(selects, block, join)
            counts = joining.counts()
            if counts and not counts.right:
                return self._no_rows_from(selects, join.input)
            if counts and counts.left and not counts.pairs:
                return self.of_no_match(joining, counts)
        return None

    def _no_rows_from(self, selects: Selects, found: Input) -> Cause | None:
        if query := selects.behind(found):
            return _likeliest(self._no_rows_in(selects, block) for block in query.blocks)
        parent = self._models.parent_named(selects.node, found.name)
        return self.of_no_rows(parent) if parent else None

    def _no_rows_in(self, selects: Selects, block: Block) -> Cause | None:
        if not block.source:
            return None
        if not (rows := selects.count(block, selects.rows_from(block, []))):
            return self._no_rows_joined(selects, block, block.source)
        terms = selects.filters(block)
        for at, term in enumerate(terms):
            if not selects.count(block, selects.rows_from(block, terms[: at + 1])):
                return self._of_filter(selects, block, terms[:at], term, rows)
        return None

    def _no_rows_joined(self, selects: Selects, block: Block, source: Input) -> Cause | None:
        outline = selects.outline
        if not selects.count(block, f"from {outline.text(source.span)}"):
            return self._no_rows_from(selects, source)
        for join in block.joins:
            if not selects.count(block, outline.text((block.clauses["from"][0], join.span[1]))):
                joining = Joining(selects, block, join)
                counts = joining.counts()
                if counts and counts.left and counts.right:
                    return self.of_no_match(joining, counts)
                return self._no_rows_from(selects, join.input)
        return None

    def _of_filter(self, selects: Selects, block: Block, earlier: list[Span], term: Span, rows: int) -> Cause:
        owner, words = selects.owner(term[0]), names_in(selects.outline, term)
        if not words:  # `where false` is how a select is made empty on purpose.
            return f"`{owner.name}` is empty by design"
        reads = selects.reads(block, term)
        with suppress(_Lost):
            null = self._all_null(selects, block, reads, selects.rows_from(block, earlier))
            if isinstance(cause := _likeliest(self._null_value(selects, read.field, block) for read in null), Finding):
                return cause
        text = " ".join(selects.outline.text(term).split())
        message = f"In the {owner.label}, the filter `{text}` leaves none of {counted(rows, 'row')}."
        data = {"subject": f"filter on {' '.join(words)} in {selects.name_of(block)}", "first_model": owner.id}
        if origins := sorted({origin[:2] for read in reads for origin in read.field.origins}):
            data["cause"] = str(digest(f"{text} {origins}"))[:12]
        return selects.place(Finding("row_loss", "warning", message, data=data), term[0])

    def _of_null_key(self, joining: Joining, keys: Sequence[Equality]) -> Cause | None:
        """Why one side of a join has no key at all, if that is so."""
        selects, block, join = joining.selects, joining.block, joining.join
        outline, causes = selects.outline, []
        sides = {
            False: left_side(outline, block, join) + where(joining.narrowing().left),
            True: f"from {outline.text(join.input.span)}",
        }
        for key in keys:
            for joined, span in ((False, key.left), (True, key.right)):
                with suppress(_Lost, QueryError):
                    if selects.scan(block, f"select count({outline.text(span)}\n) as n {sides[joined]}")[0]:
                        continue
                    null = self._all_null(selects, block, joining.reads(span, joined=joined), sides[joined])
                    causes += [
                        self._unjoined(selects, block, read.field.qualifier, join)
                        or self._null_value(selects, read.field.reads[0], None)
                        for read in null
                    ]
        return _likeliest(causes)


def _span_of(field: Field) -> Span | None:
    return field.span or (field.star.span if field.star else None)


def _branches(field: Field) -> list[Field]:
    is_union = len(field.reads) > 1 and field.named_by and not _span_of(field)
    return [branch for read in field.reads for branch in _branches(read)] if is_union else [field]


def _by_design(node: Node) -> str:
    return f"it is null by design, in `{node.name}`"


def _only_elsewhere(name: str) -> str:
    return f"its values in `{name}` are all on rows that are filtered out or not matched"


def _operands(field: Field) -> set[Field]:
    """The columns of the select's inputs that an expression reads, also by way of the select's own aliases."""
    return {found for read in field.reads for found in ({read} if read.qualifier or read.column else _operands(read))}
