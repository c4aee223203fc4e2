"""The edits that rename a column in one compiled run of a model, mapped back to the model's source."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from dbt_dex.lineage.tracing import Traced, Tracer
from dbt_dex.refactor.column_unions import aliases_that_follow
from dbt_dex.refactor.sql_edits import identifier, renaming_in_star
from dbt_dex.sql.splices import Span, Splice
from dbt_dex.sql.traces import Field, Star, Using

IsRenamed = Callable[[tuple[str, str]], bool]
"""Says it of a table's column."""

_USING = (
    "a `using` join has to become an `on` join, and this part of it cannot be rewritten",
    "Write it as an `on` join between aliased tables first.",
)
BY_NAME = (
    "a union matches columns by name, and another of its tables has this column too",
    "Select from that table, or from this one, with an alias for the column.",
)


@dataclass
class Edits:
    renamed: set[Field]
    splices: dict[Splice, str] = field(default_factory=dict)
    """In the source, each with the form of the use."""
    generated: set[Span] = field(default_factory=set)
    """The places in the compiled SQL that must change and that Jinja writes."""
    stuck: list[tuple[Span, str, str]] = field(default_factory=list)
    """The places that must change and cannot, with the reason and the fix."""
    notes: list[str] = field(default_factory=list)


def repeated_for_other_tables(run: Traced, edits: Edits) -> list[int]:
    """The offsets of edited names that a loop writes again, for a column that is not renamed."""
    edited = {change[:2] for change in edits.splices}
    others = (use for use in run.trace.uses if edited and use.field not in edits.renamed)
    return [span[0] for use in others if (span := run.alignment.literal(use.span)) and span in edited]


class RunRename:
    def __init__(self, tracer: Tracer, run: Traced, old: str, new: str) -> None:
        self._tracer, self._run, self._old, self._new = tracer, run, old.lower(), new

    def following(self, is_renamed: IsRenamed, *roots: Field, stops: Collection[Field] = ()) -> Edits:
        """The edits that follow from renamed columns of tables, and from fields that are given the new name.

        The fields in `stops` keep the old name.
        """
        run, literal = self._run, self._run.alignment.literal
        edits = Edits(set(roots))
        named = [each for each in run.trace.fields if each.name.lower() == self._old and each not in stops]
        self._spread(edits, named, is_renamed)
        for united in (each for each in named if each.union):
            aliases = aliases_that_follow(united, edits.renamed)
            if aliases is None:
                edits.stuck.append((next((f.span for f in united.naming() if f.span), (0, 1)), *BY_NAME))
            elif aliases:
                self._rename_aliases(edits, aliases)
                self._spread(edits, named, is_renamed)
        joins = _Joins(self, edits)
        for use in run.trace.uses:
            if use.span in joins.rewritten_keys:
                continue
            if use.field in joins.merged and not use.qualified:
                bare = any(each.span == use.span for each in run.trace.fields)
                self.replace(edits, use.span, joins.spelled(use.field, named=bare), use.clause)
            elif use.field in edits.renamed and (span := literal(use.span)):
                edits.splices.setdefault(Splice(*span, self._new), use.clause)
            elif use.field in edits.renamed:
                edits.generated.add(use.span)
        for star in {each.star for each in run.trace.fields if each.star}:
            joins.keep_columns_of(star)
        return edits

    def _spread(self, edits: Edits, named: list[Field], is_renamed: IsRenamed) -> None:
        for each in named:
            if each.named_by in edits.renamed or (each.column and is_renamed(each.column)):
                edits.renamed.add(each)
            elif edits.renamed.intersection(each.reads) and each.span and not self._run.alignment.literal(each.span):
                # A macro that writes `f(x) as x` for the name that it is given will write the new name twice.
                self._rename_aliases(edits, [each])

    def _rename_aliases(self, edits: Edits, aliases: list[Field]) -> None:
        edits.renamed.update(aliases)
        for span in filter(None, (each.span for each in aliases)):
            if written := self._run.alignment.literal(span):
                edits.splices[Splice(*written, self._new)] = "select"
            else:
                edits.generated.add(span)

    def giving(self, output: Field, is_renamed: IsRenamed) -> Edits | None:
        """As `defining`, where the alias may also be one that a macro writes."""
        *_, first = output.naming()
        if (edits := self.defining(output, is_renamed)) or not first.span:
            return edits
        edits = self.following(is_renamed, first)
        self._rename_aliases(edits, [first])
        return edits

    def keeping(self, output: Field, is_renamed: IsRenamed, *, in_stars: bool = True) -> Edits | None:
        """The edits that read the new name and still give out the old one."""
        steps = (step for step in output.naming() if step.named_by and (in_stars or step.span))
        stopped = (self._stopping([step], is_renamed) for step in steps)
        return next((edits for edits in stopped if edits and output not in edits.renamed), None)

    def keeping_throughout(self, is_renamed: IsRenamed) -> Edits | None:
        """The edits that give the column its old name back in each select that takes it from its table."""
        taking = [
            each
            for each in self._run.trace.fields
            if (entered := each.named_by) and (own := entered.named_by) and own.column and is_renamed(own.column)
        ]
        edits = self._stopping(taking, is_renamed)
        return edits if edits and not edits.generated and not edits.stuck else None

    def _stopping(self, stops: list[Field], is_renamed: IsRenamed) -> Edits | None:
        edits = self.following(is_renamed, stops=stops)
        for step in stops:
            old, span = identifier(self._tracer, step.name), step.span and self._run.alignment.literal(step.span)
            in_star = renaming_in_star(self._tracer, self._run, step, f"{self._new} as {old}")
            if not (change := Splice(span[1], span[1], f" as {old}") if span else in_star):
                return None
            edits.splices[change] = "alias"
            edits.notes += self._written_out() if in_star else []
        return edits

    def _written_out(self) -> list[str]:
        note = f"A `*` in `{self._run.node.name}` is written out, so it will not pick up new columns."
        return [] if self._tracer.warehouse.star_rename else [note]

    def defining(self, output: Field, is_renamed: IsRenamed) -> Edits | None:
        """The smallest edits that rename an output, or `None` when no literal SQL in the model can."""
        for root, change, notes in self._definitions(output):
            edits = self.following(is_renamed, root)
            own = {span for span in edits.generated if self._reads(span, root)}
            if not own and not edits.stuck:
                edits.splices[change] = "definition"
                edits.notes += notes
                return edits
        return None

    def add_shared(self, edits: Edits, ends: set[int], is_renamed: IsRenamed) -> None:
        """Follow the names that another run's definition changes, which end at these offsets of the source."""
        spans = ((each, each.span and self._run.alignment.literal(each.span)) for each in self._run.trace.fields)
        more = self.following(is_renamed, *edits.renamed, *(each for each, span in spans if span and span[1] in ends))
        edits.splices = more.splices | edits.splices
        edits.generated |= more.generated

    def name_of(self, each: Field, edits: Edits) -> str:
        return self._new if each in edits.renamed else identifier(self._tracer, each.name)

    def replace(self, edits: Edits, span: Span, text: str | None, form: str) -> None:
        literal = self._run.alignment.literal(span)
        if literal and text:
            edits.splices[Splice(*literal, text)] = form
        else:
            edits.stuck.append((span, *_USING))

    def _reads(self, span: Span, root: Field) -> bool:
        return any(use.span == span and root in use.field.naming() for use in self._run.trace.uses)

    def _definitions(self, output: Field) -> Iterator[tuple[Field, Splice, list[str]]]:
        run, new = self._run, self._new
        naming = list(output.naming())
        explicit = next((step for step in naming if step.span), None)
        if explicit and explicit.span and (span := run.alignment.literal(explicit.span)):
            yield explicit, Splice(span[1], span[1], f" as {new}") if explicit.named_by else Splice(*span, new), []
        for step in naming[: naming.index(explicit) if explicit else None]:
            old = identifier(self._tracer, step.named_by.name) if step.named_by else ""
            if change := renaming_in_star(self._tracer, run, step, f"{old} as {new}"):
                yield step, change, self._written_out()


class _Joins:
    """Turns each `using` join with a key that is renamed on one side only into an `on` join."""

    def __init__(self, rename: RunRename, edits: Edits) -> None:
        self._rename, self._edits = rename, edits
        self.rewritten_keys: set[Span] = set()
        self.merged: dict[Field, tuple[Field, Field, str]] = {}
        self._full: dict[Field, tuple[Field, Field]] = {}
        for using in rename._run.trace.usings:
            self._full |= {made: (left, right) for _, left, right, made in using.keys if using.side == "full"}
            renamed = edits.renamed
            if any((left in renamed) != (right in renamed) or left in self.merged for _, left, right, _ in using.keys):
                self._rewrite(using)

    def spelled(self, each: Field, *, named: bool = False) -> str | None:
        """An expression for a field that is not ambiguous; `named` keeps its name in a select list."""
        name = self._rename.name_of(each, self._edits)
        if each in self._full:
            sides = [self.spelled(side) for side in self._full[each]]
            return f"coalesce({sides[0]}, {sides[1]}){f' as {name}' if named else ''}" if all(sides) else None
        return f"{each.qualifier}.{name}" if each.qualifier else None

    def keep_columns_of(self, star: Star) -> None:
        """With `on`, a bare star would give the key of both sides."""
        keys = [self.merged[each] for each in star.fields if each in self.merged]
        if not keys:
            return
        text: str | None = None
        can_exclude = self._rename._tracer.warehouse.star_exclude_qualified
        if star.plain and can_exclude and all(side in ("", "left") for *_, side in keys):
            dropped = [self.spelled(right) for left, right, _ in keys for right in (*self._earlier(left), right)]
            text = f"* exclude ({', '.join(filter(None, dropped))})" if all(dropped) else None
        elif star.plain:
            listed = [self.spelled(each, named=True) for each in star.fields]
            text = ", ".join(filter(None, listed)) if all(listed) else None
        self._rename.replace(self._edits, star.span, text, "star")

    def _earlier(self, left: Field) -> list[Field]:
        """The right sides of the joins before this one on the same key."""
        return [*self._earlier(self.merged[left][0]), self.merged[left][1]] if left in self.merged else []

    def _rewrite(self, using: Using) -> None:
        sql, spans = self._rename._run.sql, [span for span, *_ in using.keys]
        opening = re.search(r"(?i)\busing\s*\(?\s*\Z", sql[: spans[0][0]])
        closing = re.compile(r"\s*\)" if opening and "(" in opening[0] else "").match(sql, spans[-1][1])
        pairs = [(self.spelled(left), self.spelled(right)) for _, left, right, _ in using.keys]
        text = "on " + " and ".join(f"{left} = {right}" for left, right in pairs)
        span = (opening.start(), closing.end()) if opening and closing else spans[0]
        self._rename.replace(self._edits, span, text if opening and closing and all(map(all, pairs)) else None, "join")
        self.rewritten_keys.update(spans)
        self.merged |= {made: (left, right, using.side) for _, left, right, made in using.keys}
