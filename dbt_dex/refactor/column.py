"""Renames a column where it is defined, and follows the new name through every node and file that it reaches."""

import re
from dataclasses import dataclass, field

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.lineage.entries import is_written_in_sql
from dbt_dex.lineage.mentions import csv_header
from dbt_dex.lineage.tracing import Traced, snapshot_columns
from dbt_dex.refactor.boundaries import (
    Boundaries,
    add_relay,
    advise_on_stored,
    keeping_name,
    renaming_select_list,
    served_by,
)
from dbt_dex.refactor.column_clashes import note_gated, refuse_clashes, refuse_taken
from dbt_dex.refactor.column_hooks import refuse_hooks
from dbt_dex.refactor.column_jinja import rename_in_jinja
from dbt_dex.refactor.column_macros import MacroRename
from dbt_dex.refactor.column_sql import BY_NAME, Edits, RunRename, repeated_for_other_tables
from dbt_dex.refactor.column_unions import is_split_by_a_union
from dbt_dex.refactor.column_yaml import rename_mentions
from dbt_dex.refactor.draft import Draft, require_plain_name
from dbt_dex.refactor.other_parents import OtherParents
from dbt_dex.refactor.other_vars import WithVars, follow_into_other_vars
from dbt_dex.refactor.proof import Intent
from dbt_dex.refactor.readers import note_readers_that_do_not_run, refuse_hard_coded_readers
from dbt_dex.refactor.sql_edits import all_runs, identifier, wrapping
from dbt_dex.sql.splices import Splice
from dbt_dex.sql.templates import whole_word
from dbt_dex.sql.traces import Field, Untraceable

_BY_HAND = "Rewrite that part so that it does not name the column, or write the edits for `dbt-dex transform plan`."
_USES_NAMES_UNWRITTEN = re.compile(
    r"(?i)\b(natural|unpivot|by\s+name|corresponding)\b|\b(columns|\w*to_json\w*|object_construct\w*|struct\w*)\s*\("
)


@dataclass
class _Choices:
    """What must come out the same with any vars, by node id."""

    boundaries: Boundaries
    follows: dict[str, bool] = field(default_factory=dict)
    """Whether a reader's own column gets the new name."""
    shielded: set[str] = field(default_factory=set)
    """The readers that cannot take the new name, and get the old one back where they select from the table."""


def renamable(draft: Draft, name: str, new: str) -> tuple[Node, str, str]:
    """The node, and the column's old and new name."""
    node, old = draft.column(name)
    owner, _, new = new.rpartition(".")
    if owner and node.id not in draft.project.names.find(owner):
        raise DexError(f"A rename cannot move a column from `{node.name}` to `{owner}`.", "Give the new name alone.")
    require_plain_name(new)
    if new.lower() == old.lower():
        raise DexError(f"The column is called `{old}` already.", "The new name must differ in more than letter case.")
    if node.kind == "source":
        raise DexError(
            f"The columns of the {node.label} belong to the warehouse.", "Rename it in the model that reads it."
        )
    if old.lower() in snapshot_columns(node):
        raise DexError(f"dbt itself adds `{old}` to a snapshot.", "Set `snapshot_meta_column_names` instead.")
    return node, old, new


def rename_column(
    parser: Parser, draft: Draft, node: Node, old: str, new: str, boundaries: Boundaries
) -> tuple[Intent, list[WithVars]]:
    boundaries.require_open(node, old)
    choices = _Choices(boundaries)

    def redo(other: Draft) -> Intent:
        if not (origin := other.project.nodes.get(node.id)) or not other.column_of(origin, old):
            raise DexError(f"`{node.name}.{old}` is not there.")
        for reader in draft.project.nodes.keys() & {each.id for each in other.project.downstream([origin])}:
            if draft.project.nodes[reader].has_columns and draft.column_of(draft.project.nodes[reader], old):
                choices.follows.setdefault(reader, reader in intent.holders)
        return _drafted(other, origin, old, new, choices)

    while True:
        intent = _drafted(draft, node, old, new, choices)
        shielded = set(choices.shielded)
        others = follow_into_other_vars(parser, draft, redo)
        if choices.shielded == shielded:
            return intent, others
        # A reader that cannot take the new name with other vars keeps the old one with these too.
        choices.follows.clear()
        draft.start_over()


def _drafted(draft: Draft, origin: Node, old: str, new: str, choices: _Choices) -> Intent:
    """Draft again for as long as there is a reader that refuses the new name and has not been shielded from it."""
    settled, causes = dict(choices.follows), list[Finding]()
    while True:
        intent = _ColumnRename(draft, origin, old, new, choices).run()
        stuck = [each for each in draft.refusals if each.code == "not_editable"]
        nodes = [draft.project.nodes[key] for key in {each.node or "" for each in stuck} - choices.shielded - {""}]
        # A reader below a shielded one may never meet the new name.
        below = draft.project.downstream(child for node in nodes for child in draft.project.children(node))
        first = {node.id for node in nodes if node not in below}
        if not first:
            draft.suspects += causes
            return intent
        choices.shielded |= first
        choices.follows = dict(settled)
        causes += [each for each in stuck if each.node in first]
        draft.start_over()


class _ColumnRename:
    def __init__(self, draft: Draft, origin: Node, old: str, new: str, choices: _Choices) -> None:
        self._choices, self._macros = choices, MacroRename(draft, old, new)
        self._spelling_new, self._boundaries = MacroRename(draft, new, new), choices.boundaries
        self.draft, self.project, self.tracer = draft, draft.project, draft.tracer
        self.origin, self.old, self.new, self.word = origin, old, new, whole_word(old)
        self.intent = Intent(old, new)
        self.holders = self.intent.holders

    def run(self) -> Intent:
        self.holders.add(self.origin.id)
        following = [node for key, node in self.project.nodes.items() if self._choices.follows.get(key)]
        for node in self.project.downstream([self.origin, *following]):
            seed = self.project.seed_loading(node) if node.kind == "source" else None
            if seed and seed.id in self.holders:
                self.holders.add(node.id)
            elif node.kind == "seed":
                self._rename_header(node)
            elif is_written_in_sql(node) and (
                node is self.origin or node in following or self.holders.intersection(node.parents)
            ):
                self._rename_in(node)
        holders = [self.project.nodes[key] for key in sorted(self.holders)]
        for node in holders:
            self._settle(node)
        self._macros.settle()
        rename_mentions(self.draft, holders, self.old, self.new, self._boundaries.new_versions)
        note_readers_that_do_not_run(self.draft, holders, self.old)
        OtherParents(self.draft, holders, self.old, self.new).note()
        refuse_hooks(self.draft, holders, self.old)
        refuse_hard_coded_readers(self.draft, holders, self.old)
        exposures = {
            child.name for node in holders for child in self.project.children(node) if child.kind == "exposure"
        }
        self.draft.notes += [f"The exposure `{name}` may read `{self.old}` outside dbt." for name in sorted(exposures)]
        return self.intent

    def _is_renamed(self, column: tuple[str, str]) -> bool:
        return column[0] in self.holders and column[1].lower() == self.old.lower()

    def _rename_header(self, seed: Node) -> None:
        path = self.project.path_of(seed)
        for name, start, end in csv_header(self.draft.read(path), seed.config["delimiter"]):
            if name.lower() == self.old.lower():
                self.draft.edit(path, Splice(start, end, self.new), "seed_header")

    def _rename_in(self, node: Node) -> None:
        path, defines = self.project.path_of(node), node is self.origin
        try:
            found = list(all_runs(self.tracer, node, self.word, every=True))
        except Untraceable as error:
            self._pass_through(node, str(error))
            return
        self._note_branches(node, [each for each in found if isinstance(each, int)])
        runs = [each for each in found if isinstance(each, Traced)]
        self.intent.variants[node.id] = {run.variant for run in runs}
        renames = [RunRename(self.tracer, run, self.old, self.new) for run in runs]
        all_edits = self._defining(runs, renames) if defines else self._reading(node, runs, renames)
        for run, edits in zip(runs, all_edits, strict=True):
            self._record(run, edits)
            refuse_clashes(self.draft, run, self.old, self.new, self._is_renamed)
        note_gated(self.draft, runs, self.new, self._spelling_new)
        if not defines and node.id in self.holders and path not in self.draft.splices:
            self.draft.notes.append(f"`{node.name}` gets the new name with no edit, through `*` or a macro.")

    def _note_branches(self, node: Node, not_run: list[int]) -> None:
        path, message = self.project.path_of(node), f"`{self.old}` is named in a branch that does not run now"
        for piece in (piece for piece in self.tracer.template(node).pieces if piece.branches):
            if (offset := next((at for at in not_run if piece.start <= at < piece.end), None)) is None:
                self.draft.ran.add((path, piece.start))
            else:
                self.draft.note_not_run((path, piece.start), f"{message}, and that cannot be compiled.", offset, node)

    def _reading(self, node: Node, runs: list[Traced], renames: list[RunRename]) -> list[Edits]:
        """However a reader compiles, its column has one name: the one that it gets in the first run."""
        outputs = [self._output(run) if node.has_columns else None for run in runs]
        if kept := self._stopping(node, renames, outputs):
            return kept
        if shielding := self._shielding(node, renames):
            self._choices.follows[node.id] = False
            self.draft.notes.append(f"`{node.name}` cannot take the new name, so it reads it `as {self.old}`.")
            return shielding
        if any(outputs):
            # An incremental model reads itself, so whether its own column follows must be known first.
            renamed = renames[0].following(self._is_renamed).renamed
            follows = self._choices.follows.setdefault(node.id, bool(outputs[0]) and outputs[0] in renamed)
            self.holders |= {node.id} if follows else set()
        chosen = []
        for rename, output in zip(renames, outputs, strict=True):
            edits = rename.following(self._is_renamed)
            if output and (output in edits.renamed) != (node.id in self.holders):
                conform = rename.giving if node.id in self.holders else rename.keeping
                edits = conform(output, self._is_renamed) or edits
            chosen.append(edits)
        return chosen

    def _shielding(self, node: Node, renames: list[RunRename]) -> list[Edits] | None:
        if node.id not in self._choices.shielded:
            return None
        shielding = [edits for rename in renames if (edits := rename.keeping_throughout(self._is_renamed))]
        return shielding if len(shielding) == len(renames) else None

    def _stopping(self, node: Node, renames: list[RunRename], outputs: list[Field | None]) -> list[Edits] | None:
        """The edits of a node that would pass the new name on, and must not."""
        boundary = node if self._boundaries.why(node) else served_by(self.project, node)
        if not self._boundaries.why(boundary):
            return None
        self._choices.follows[node.id] = False
        plain = [rename.following(self._is_renamed) for rename in renames]
        if not any(output in edits.renamed for output, edits in zip(outputs, plain, strict=True)):
            return None
        self.draft.advice.append(self._boundaries.stopped(self.draft, boundary, self.old, self.new))
        if not node.path.endswith(".sql"):
            self.intent.relays[add_relay(self.draft, node, self.old, self.new)] = node.id
            return [Edits(set()) for _ in renames]
        if kept := self._shielding(node, renames) or keeping_name(renames, outputs, self._is_renamed):
            return kept
        self._select_around(node, f"{self.new} as {identifier(self.tracer, self.old)}", "alias")
        return plain

    def _output(self, run: Traced) -> Field | None:
        listed = next((output for output in run.trace.outputs if output.name.lower() == self.old.lower()), None)
        if listed or run.variant.branches:
            return listed
        return next((each for name, each in self.tracer.outputs(run).items() if name.lower() == self.old.lower()), None)

    def _defining(self, runs: list[Traced], renames: list[RunRename]) -> list[Edits]:
        chosen = []
        for run, rename in zip(runs, renames, strict=True):
            output = self._output(run)
            chosen.append(rename.defining(output, self._is_renamed) if output else rename.following(self._is_renamed))
        if all(chosen):
            found = list(filter(None, chosen))
            ends = {change.end for edits in found for change, form in edits.splices.items() if form == "definition"}
            for rename, edits in zip(renames, found, strict=True):
                rename.add_shared(edits, ends, self._is_renamed)
            return found
        self._wrap()
        return [rename.following(self._is_renamed) for rename in renames]

    def _wrap(self) -> None:
        """Where a loop or a macro names the column, a select around the model renames it."""
        node, old = self.origin, identifier(self.tracer, self.old)
        if not node.path.endswith(".sql"):
            message = f"The {node.label} has no SQL in which to rename `{self.old}`."
            self.draft.refuse("not_editable", message, "Rename it in the model that it reads.", node.path, None, node)
            return
        self._select_around(node, f"{old} as {self.new}", "definition")

    def _select_around(self, node: Node, renaming: str, form: str) -> None:
        columns = renaming_select_list(self.tracer, node, self.old, renaming)
        opening, closing = wrapping(self.tracer.template(node), columns, "before_rename")
        self.draft.edit(self.project.path_of(node), opening, form)
        self.draft.edit(self.project.path_of(node), closing, "")
        self.draft.notes.append(f"Jinja writes `{self.old}` in `{node.name}`, so a select around the model renames it.")

    def _record(self, run: Traced, edits: Edits) -> None:
        path = self.project.path_of(run.node)
        for change, form in edits.splices.items():
            self.draft.edit(path, change, form)
        for span, reason, fix in edits.stuck:
            offset = run.alignment.place(span, self.old)[0]
            self.draft.refuse("not_editable", f"In the {run.node.label}, {reason}.", fix, path, offset, run.node)
        for offset in repeated_for_other_tables(run, edits):
            message = f"In the {run.node.label}, a loop reads `{self.old}` here from other tables too, where it stays."
            self.draft.suspect("not_editable", message, "Write this table's turn out.", path, offset, run.node)
        self.draft.notes += edits.notes
        inputs = [*self.project.parents(run.node), *([run.node] if run.variant.incremental else [])]
        read = [node for node in inputs if node.id in self.holders]
        if read or edits.generated:
            left = rename_in_jinja(self.draft, run, edits.generated, self.old, self.new, read)
            self._macros.follow(run, left)
            if left and is_split_by_a_union(run.trace, edits.renamed):
                message, offset = f"In the {run.node.label}, {BY_NAME[0]}.", run.alignment.place(min(left), self.old)[0]
                self.draft.suspect("not_editable", message, BY_NAME[1], path, offset, run.node)

    def _pass_through(self, node: Node, reason: str) -> None:
        """A node that cannot be traced blocks the rename only if it could depend on the name."""
        template, path = self.tracer.template(node), self.project.path_of(node)
        hit = self.word.search(template.text, *template.span)
        try:
            sql = self.tracer.sql(node)
            compiled = self.word.search(sql) or _USES_NAMES_UNWRITTEN.search(sql)
        except Untraceable:
            compiled = None
        unknown = node.is_python and self.project.children(node) and self.project.columns(node) is None
        if hit or compiled or unknown or node is self.origin:
            message = f"The {node.label} may use `{self.old}`, and cannot be traced: {reason}."
            self.draft.refuse("untraceable", message, _BY_HAND, path, hit.start() if hit else 0, node)
        elif node.has_columns and self.draft.column_of(node, self.old):
            if node.is_python:
                message = f"The {node.label} has a column `{self.old}`, and only running it would show what it becomes."
                self.draft.refuse("untraceable", message, _BY_HAND, path, 0, node)
            elif why := self._boundaries.why(node):
                message = f"In the {node.label}, `{self.old}` {why}, and no alias can be proven to keep it: {reason}."
                fix = f"Select the column by name there{'' if self._boundaries.through else ', or pass --through'}."
                self.draft.refuse("untraceable", message, fix, path, 0, node)
            self.holders.add(node.id)

    def _settle(self, node: Node) -> None:
        draft, path = self.draft, self.project.path_of(node)
        if draft.column_of(node, self.new):
            refuse_taken(draft, node, self.new)
        binding = self.project.bind(node)
        if binding.columns is None and (node is self.origin or binding.unchecked):
            reason = binding.problem.message if binding.problem else binding.unchecked
            message = f"The {node.label} has `{self.old}`, and the warehouse cannot check it: {reason}."
            draft.refuse("untraceable", message, "Make it build first.", path, 0, node)
        if not self._boundaries.is_new(node):
            advise_on_stored(draft, node, self.old, self.new)
