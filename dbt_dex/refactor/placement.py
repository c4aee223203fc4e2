"""Decides where a derived column is defined, and carries it from there to each model that needs it."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Node
from dbt_dex.lineage.tracing import Traced, Tracer, column_names
from dbt_dex.plans.change import Change
from dbt_dex.refactor.draft import Draft, require_plain_name
from dbt_dex.refactor.proof import Intent
from dbt_dex.refactor.sql_edits import appending, identifier, source_span, wrapping
from dbt_dex.sql.lineage import trace
from dbt_dex.sql.select_lists import select_list
from dbt_dex.sql.splices import Span, Splice, splice
from dbt_dex.sql.tokens import Unreadable, tokenize
from dbt_dex.sql.traces import Field, InputTable, Result, Untraceable

Route = tuple[Node, list[Splice]]
"""The parent that a model gets the column from, and the edits that pass it on."""


class Placement:
    def __init__(self, draft: Draft, column: str, targets: Sequence[str], expression: str) -> None:
        require_plain_name(column)
        if not targets:
            raise DexError("No target is named.", "Give the models that need the column, as --targets a,b.")
        self._draft, self._project, self._tracer = draft, draft.project, draft.tracer
        self._column, self._expression = column, expression.strip()
        self._targets = list(dict.fromkeys(draft.project.node(name, ("model",)) for name in targets))
        self._names = _read_expression(self._expression, draft.tracer.dialect)
        self._inputs = list({name.lower(): name for name, _ in self._names}.values())
        self._homes: list[Node] = []
        self._reasoning: list[str] = []
        self.intent = Intent(new=column)

    def decide(self) -> dict[str, Any]:
        """Make the edits, and say why they go where they do."""
        ancestor, chains = self._ancestor(), dict[str, list[str]]()
        routes = self._routes(ancestor) if ancestor else {}
        if ancestor and (cut_off := [t.name for t in self._targets if t is not ancestor and t.id not in routes]):
            self._reasoning.append(
                f"A column of `{ancestor.name}` cannot be carried to {_listed(cut_off)}: every path there groups,"
                " unions or deduplicates its rows, or is written by Jinja."
            )
            ancestor = None
        self._homes = [ancestor] if ancestor else self._targets
        for target in self._targets if ancestor else ():
            chain = [target]
            while chain[0] is not ancestor:
                parent, splices = routes[chain[0].id]
                for change in splices:
                    self._draft.edit(self._project.path_of(chain[0]), change, "select" if change.text != "," else "")
                chain.insert(0, parent)
            chains[target.name] = [node.name for node in chain]
            starred = [node.name for node in chain[1:] if not routes[node.id][1]]
            through = f", with no edit in {_listed(starred)}, where `*` carries it" if starred else ""
            if len(chain) > 1:
                self._reasoning += [f"It reaches `{target.name}` along {' -> '.join(chains[target.name])}{through}."]
            self._require_free(chain)
        if not ancestor:
            self._reasoning.append(
                "So each target gets its own copy of the expression, and the copies may drift apart."
            )
        for home in self._homes:
            self._require_free([home])
            self._define(home)
        return {
            "strategy": "shared" if ancestor else "per_target",
            "ancestor": ancestor.name if ancestor else None,
            "inputs": self._inputs,
            "chains": chains,
            "reasoning": self._reasoning,
        }

    def faults(self, change: Change) -> Iterator[Finding]:
        """Check that each target has the column in every way that it compiles, and that it is the expression."""
        after = Tracer(change.after)
        for node in dict.fromkeys([*self._homes, *self._targets]):
            now = change.after.nodes[node.id]
            for variant in after.variants(now) if change.after.bind(now).columns else ():
                try:
                    made = _output(after.traced(now, variant), self._column)
                    meant = self._meant(self._tracer.traced(node, variant)) if node in self._homes else made
                except Untraceable:
                    made = meant = None
                if not made or not meant or made.shape != meant.shape:
                    message = f"`{self._column}` would not provably be that expression in the {node.label}."
                    fix = "Write the edits yourself, for `dbt-dex transform plan`."
                    yield Finding("unproven", "error", message, fix, **self._project.locate(node))

    def _meant(self, run: Traced) -> Field:
        return self._tracer.trace(f"select {self._expression}\nfrom ({run.sql}\n) as dex", run.node).outputs[0]

    def _missing(self, node: Node) -> list[str]:
        return [name for name in self._inputs if not self._draft.column_of(node, name)]

    def _ancestor(self) -> Node | None:
        say, targets = self._reasoning.append, _listed([target.name for target in self._targets])
        common = set.intersection(*(self._lineage(target) for target in self._targets))
        lowest = self._lowest(common)
        able = [node for node in lowest if not self._missing(node)]
        if not able and any(self._missing(target) for target in self._targets):
            # Not every target could compute a copy of its own, so the column has to come from further up.
            able = self._lowest({node for node in common if not self._missing(node)})
        inputs = _listed(self._inputs) if self._inputs else "no column"
        if not common:
            say(f"No model of this project is an ancestor of {targets}.")
        elif len(able) == 1 and able == self._targets:
            say(f"`{able[0].name}` is the only target, and has the inputs ({inputs}).")
            return able[0]
        elif len(able) == 1:
            say(f"`{able[0].name}` is the lowest common ancestor of {targets} that has the inputs ({inputs}).")
            return able[0]
        elif able:
            say(f"{_listed([node.name for node in able])} tie: each is a lowest common ancestor that has {inputs}.")
        for node in lowest if not able else ():
            say(
                f"The lowest common ancestor, `{node.name}`, lacks {_listed(self._missing(node))}."
                " Add that to it first to share one definition."
            )
        return None

    def _lowest(self, nodes: set[Node]) -> list[Node]:
        above = {other for node in nodes for other in self._lineage(node) if other is not node}
        return sorted(nodes - above, key=lambda node: node.name)

    def _lineage(self, target: Node) -> set[Node]:
        """A model and the project's own SQL models above it."""
        found = reachable([target], lambda node: [each for each in self._project.parents(node) if each.kind == "model"])
        return {node for node in found if node.package == self._project.name and not node.is_python}

    def _routes(self, ancestor: Node) -> dict[str, Route]:
        """For each model between the ancestor and the targets, the way to it that takes the fewest edits."""
        between = set.union(*(self._lineage(target) for target in self._targets))
        routes, costs = dict[str, Route](), {ancestor.id: 0}
        for node in (node for node in self._project.downstream([ancestor]) if node in between):
            parents = [parent for parent in self._project.parents(node) if parent.id in costs]
            options = [(parent, edits) for parent in parents if (edits := self._carrying(node, parent)) is not None]
            if options:
                routes[node.id] = parent, edits = min(options, key=lambda route: costs[route[0].id] + len(route[1]))
                costs[node.id] = costs[parent.id] + len(edits)
        return routes

    def _carrying(self, node: Node, parent: Node) -> list[Splice] | None:
        try:
            runs = [self._tracer.traced(node, variant) for variant in self._tracer.variants(node)]
        except Untraceable:
            return None
        ways = [self._through(run, run.trace.result, parent) for run in runs]
        return None if None in ways else list(dict.fromkeys(change for way in ways for change in way or ()))

    def _through(self, run: Traced, result: Result, parent: Node) -> list[Splice] | None:
        """The edits that make a select pass on a parent's new column."""
        if result.table:
            return [] if result.table == parent.id else None
        ways = []
        for qualifier, source in [] if result.merges_rows else result.sources:
            inner = self._through(run, source, parent)
            if inner is None:
                continue
            listing = source.table and _lists_columns(run, result, parent)
            if listing or any(star.qualifier in ("", qualifier) for star in result.stars):
                ways.append(inner)
            elif own := appending(self._tracer, run, result, _qualified(result, qualifier, self._column)):
                ways.append(inner + own)
        return min(ways, key=len, default=None)

    def _require_free(self, nodes: Sequence[Node]) -> None:
        for node in (node for node in nodes if self._draft.column_of(node, self._column)):
            message = f"The {node.label} has a column `{self._column}` already."
            self._draft.refuse("name_taken", message, "Choose another name.", self._project.path_of(node), None, node)

    def _define(self, node: Node) -> None:
        draft, path = self._draft, self._project.path_of(node)
        if missing := self._missing(node):
            fix = did_you_mean(missing[0], column_names(self._project, node) or ()) or "Add it to the model first."
            draft.refuse("unknown_column", f"The {node.label} has no column {_listed(missing)}.", fix, path, None, node)
            return
        try:
            runs = [self._tracer.traced(node, variant) for variant in self._tracer.variants(node)]
        except Untraceable as error:
            fix = "Write the edits yourself, for `dbt-dex transform plan`."
            draft.refuse("untraceable", f"The {node.label} cannot be traced: {error}.", fix, path, None, node)
            return
        ways = [self._in_final_select(run) for run in runs]
        splices = [change for way in ways for change in way]
        if not all(ways):
            splices = wrapping(runs[0].template, f"*, {self._expression} as {self._column}", "base")
            draft.notes.append(
                f"The last select of `{node.name}` cannot take it, so a select around the model adds it."
            )
        for change in splices:
            draft.edit(path, change, "definition" if self._column in change.text else "")

    def _in_final_select(self, run: Traced) -> list[Splice]:
        """Rewrite the expression, replacing each output column's name with that column's own expression."""
        result = run.trace.result
        if result.merges_rows and re.search(r"(?i)\bselect\s+distinct\b|\bgroup\s+by\s+all\b", run.sql):
            return []
        values = [self._value_of(run, _output(run, name)) for name, _ in self._names]
        if not result.sources or not all(values):
            return []
        spliced = (Splice(*span, value or "") for (_, span), value in zip(self._names, values, strict=True))
        return appending(self._tracer, run, result, f"{splice(self._expression, spliced)} as {self._column}")

    def _value_of(self, run: Traced, output: Field | None) -> str | None:
        if output and (read := output.named_by) and output.shape == read.shape and len(output.reads) == 1:
            if not read.qualifier and len(run.trace.result.sources) > 1:
                return None
            return _qualified(run.trace.result, read.qualifier, identifier(self._tracer, read.name))
        if not output or not output.span or output.star:
            return None
        item = select_list(run.sql, self._tracer.dialect, output.span[0]).item_at(output.span[0])
        span = source_span(run, item.value) if item and len(item.tokens) > 1 else None
        text = run.template.text[slice(*span)] if span else None
        simple = text and re.fullmatch(r"[\w.]+(\([^()]*\))?", run.sql[slice(*item.value)] if item else "")
        return text if simple or not text else f"({text})"


def _read_expression(expression: str, dialect: str | None) -> list[tuple[str, Span]]:
    """The columns that an expression reads, with their places in it."""
    fix = 'Give one SQL expression over unqualified columns, such as --expr "amount - discount".'
    if re.search(r"\{[{%#]", expression):
        raise DexError("The expression holds Jinja, so its inputs cannot be read.", fix)
    head = "select "
    try:
        found = trace(f"{head}{expression}\nfrom dex_input", dialect, lambda name: InputTable(name[-1], None))
        tokens = tokenize(expression, dialect)
    except (Untraceable, Unreadable):
        raise DexError(f"`{expression}` is not a SQL expression.", fix) from None
    result, whole = found.result, bool(tokens) and tokens[-1].end == len(expression)
    if (
        len(result.fields) != 1
        or result.other
        or len(found.tables) != 1
        or not whole
        or (result.fields[0].span and not result.fields[0].named_by)
    ):
        raise DexError(f"`{expression}` is not one expression, free of aliases, comments and subqueries.", fix)
    if result.merges_rows:
        raise DexError("The expression aggregates, which would change the rows of the model.", fix)
    spans = {use.span: use.field.name for use in found.uses if use.field.table_column}
    return [(name, (start - len(head), end - len(head))) for (start, end), name in spans.items()]


def _lists_columns(run: Traced, result: Result, parent: Node) -> bool:
    """Whether `dbt_utils.star` writes this select's list, which then picks up a new column like `*`."""
    makers = run.alignment.makers((result.anchor, result.anchor + 1)) if result.anchor is not None else []
    written = result.anchor is not None and run.alignment.literal((result.anchor, result.anchor + 1))
    return not written and any({"star", parent.bare_name} <= {w.text.strip("'\"") for w in tag.words} for tag in makers)


def _qualified(result: Result, qualifier: str, name: str) -> str:
    return f"{qualifier}.{name}" if qualifier and len(result.sources) > 1 else name


def _output(run: Traced, name: str) -> Field | None:
    return next((output for output in run.trace.outputs if output.name.lower() == name.lower()), None)


def _listed(names: Sequence[str]) -> str:
    quoted = [f"`{name}`" for name in names]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]]))
