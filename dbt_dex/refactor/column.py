"""Renames a column where it is defined, and follows the new name through every node and file that it reaches."""

from collections.abc import Iterator

from dbt_dex.base.errors import DexError
from dbt_dex.base.nodes import Node
from dbt_dex.lineage import files
from dbt_dex.lineage.entries import is_written_in_sql
from dbt_dex.lineage.mentions import Mention, csv_header
from dbt_dex.lineage.tracing import Traced, column_names, snapshot_columns
from dbt_dex.refactor.column_jinja import rename_in_jinja
from dbt_dex.refactor.column_sql import Edits, RunRename
from dbt_dex.refactor.draft import Draft, require_plain_name
from dbt_dex.refactor.proof import Intent
from dbt_dex.refactor.readers import TURN_IT_ON, called, refuse_hard_coded_readers, refuse_readers_that_do_not_run
from dbt_dex.refactor.sql_edits import all_runs, identifier, wrapping
from dbt_dex.sql.splices import Splice
from dbt_dex.sql.templates import whole_word
from dbt_dex.sql.traces import Untraceable
from dbt_dex.yaml import splices as yaml_edits
from dbt_dex.yaml.document import Document, Entry
from dbt_dex.yaml.dump import OneLine

_BY_HAND = "Rewrite that part so that it does not name the column, or write the edits for `dbt-dex transform plan`."


def rename_column(draft: Draft, name: str, new: str) -> Intent:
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
    return _ColumnRename(draft, node, old, new).run()


class _ColumnRename:
    def __init__(self, draft: Draft, origin: Node, old: str, new: str) -> None:
        self.draft, self.project, self.tracer = draft, draft.project, draft.tracer
        self.origin, self.old, self.new, self.word = origin, old, new, whole_word(old)
        self.intent = Intent(old, new)
        self.holders = self.intent.holders

    def run(self) -> Intent:
        self.holders.add(self.origin.id)
        for node in self.project.downstream([self.origin]):
            seed = self.project.seed_loading(node) if node.kind == "source" else None
            if seed and seed.id in self.holders:
                self.holders.add(node.id)
            elif node.kind == "seed":
                self._rename_header(node)
            elif node is self.origin or self.holders.intersection(node.parents):
                self._refuse_hooks(node)
                if is_written_in_sql(node):
                    self._rename_in(node)
        holders = [self.project.nodes[key] for key in sorted(self.holders)]
        for node in holders:
            self._settle(node)
        self._rename_mentions(holders)
        refuse_readers_that_do_not_run(self.draft, holders, self.old)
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
        named = bool(self.word.search(self.tracer.template(node).text))
        try:
            found = list(all_runs(self.tracer, node, self.word, every=defines or named))
        except Untraceable as error:
            self._pass_through(node, str(error))
            return
        for offset in (each for each in found if isinstance(each, int)):
            message = f"`{self.old}` is named in a branch that does not run now, and that cannot be compiled."
            self.draft.refuse("branch_not_run", message, TURN_IT_ON, path, offset, node)
        runs = [each for each in found if isinstance(each, Traced)]
        self.intent.variants[node.id] = {run.variant for run in runs}
        renames = [RunRename(self.tracer, run, self.old, self.new) for run in runs]
        if not defines and node.has_columns:
            # An incremental model reads itself, so whether its own column follows must be known first.
            renamed = renames[0].following(self._is_renamed).renamed
            outputs = self.tracer.outputs(runs[0]).values()
            self.holders |= {node.id} if any(renamed.intersection(output.naming()) for output in outputs) else set()
        all_edits = self._defining(runs, renames) if defines else [each.following(self._is_renamed) for each in renames]
        for run, edits in zip(runs, all_edits, strict=True):
            self._record(run, edits)
        if not defines and node.id in self.holders and path not in self.draft.splices:
            self.draft.notes.append(f"`{node.name}` gets the new name with no edit, through `*` or a macro.")

    def _defining(self, runs: list[Traced], renames: list[RunRename]) -> list[Edits]:
        chosen = []
        for run, rename in zip(runs, renames, strict=True):
            listed = [output for output in run.trace.outputs if output.name.lower() == self.old.lower()]
            output = listed[0] if listed else None if run.variant.branches else self.tracer.outputs(run)[self.old]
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
        columns = f"* rename ({old} as {self.new})"
        if not self.tracer.warehouse.star_rename:
            names = [
                name for name in column_names(self.project, node) or () if name.lower() not in snapshot_columns(node)
            ]
            columns = ", ".join(
                identifier(self.tracer, name) + (f" as {self.new}" if name == self.old else "") for name in names
            )
        opening, closing = wrapping(self.tracer.template(node), columns, "before_rename")
        self.draft.edit(self.project.path_of(node), opening, "definition")
        self.draft.edit(self.project.path_of(node), closing, "")
        self.draft.notes.append(f"Jinja writes `{self.old}` in `{node.name}`, so a select around the model renames it.")

    def _record(self, run: Traced, edits: Edits) -> None:
        path = self.project.path_of(run.node)
        for change, form in edits.splices.items():
            self.draft.edit(path, change, form)
        for span, reason in edits.stuck:
            offset = run.alignment.place(span, self.old)[0]
            fix = "Write it as an `on` join between aliased tables first."
            self.draft.refuse("not_editable", f"In the {run.node.label}, {reason}.", fix, path, offset, run.node)
        self.draft.notes += edits.notes
        inputs = [*self.project.parents(run.node), *([run.node] if run.variant.incremental else [])]
        read = [node for node in inputs if node.id in self.holders]
        if read or edits.generated:
            names = set(map(called, read))
            rename_in_jinja(self.draft, run, edits.generated, self.old, self.new, names)

    def _pass_through(self, node: Node, reason: str) -> None:
        """A node that cannot be traced blocks the rename only if it could depend on the name."""
        template, path = self.tracer.template(node), self.project.path_of(node)
        hit = self.word.search(template.text, *template.span)
        try:
            compiled = self.word.search(self.tracer.sql(node))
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
            self.holders.add(node.id)

    def _refuse_hooks(self, node: Node) -> None:
        for hook in [node.code] if node.kind == "operation" else node.hooks:
            others = [parent.bare_name for parent in self.project.parents(node) if parent.id in self.holders]
            own = "this" in hook and (node is self.origin or self.draft.column_of(node, self.old))
            if self.word.search(hook) and (own or any(name in hook for name in others)):
                places = [self.project.path_of(node), node.yaml_path, "dbt_project.yml"]
                path = next((path for path in places if hook in self.draft.read(path)), places[0])
                message = f"A hook of the {node.label} names `{self.old}`, and hooks cannot be proven."
                fix = "Take the hook out, rename the column, and put the hook back with the new name."
                self.draft.refuse("untraceable", message, fix, path, max(self.draft.read(path).find(hook), 0), node)

    def _settle(self, node: Node) -> None:
        draft, path = self.draft, self.project.path_of(node)
        if draft.column_of(node, self.new):
            hit = whole_word(self.new).search(draft.read(path))
            message = f"The {node.label} has a column `{self.new}` already."
            draft.refuse("name_taken", message, "Choose another name.", path, hit.start() if hit else 0, node)
        binding = self.project.bind(node)
        if binding.columns is None and (node is self.origin or binding.unchecked):
            reason = binding.problem.message if binding.problem else binding.unchecked
            message = f"The {node.label} has `{self.old}`, and the warehouse cannot check it: {reason}."
            draft.refuse("untraceable", message, "Make it build first.", path, 0, node)
        alter = f"alter table {node.relation_name} rename column {identifier(self.tracer, self.old)} to {self.new}"
        if node.kind == "snapshot":
            message = f"The {node.label} keeps its history under `{self.old}`."
            draft.advise(node, message, f"Before its next run, in each environment: {alter}")
        elif node.materialized == "incremental":
            message = f"The stored table of the incremental {node.label} still has `{self.old}`."
            draft.advise(node, message, f"Before its next run, build it with --full-refresh, or: {alter}")
        elif node.kind == "seed":
            message = f"The stored table of the {node.label} still has `{self.old}`."
            draft.advise(node, message, f"Load it once with: dbt-dex seed --full-refresh --select {node.name}")

    def _column_mentions(self) -> Iterator[tuple[str, Mention]]:
        found = list(self.draft.mentions(self.old, "fixture"))
        fixtures = [mention for _, mention in found if mention.kind == "fixture"]
        for path, mention in (*found, *files.in_fixtures(fixtures, self.draft.paths, self.draft.read)):
            if mention.kind == "column" and mention.name.lower() == self.old.lower():
                yield path, mention

    def _rename_mentions(self, holders: list[Node]) -> None:
        owners = {name for node in holders for name in (*node.owner_names, self.project.path_of(node))}
        siblings = [n for n in self.project.nodes.values() if n.has_columns and n.id not in self.holders]
        shared = {
            name for n in siblings for name in owners.intersection(n.owner_names) if self.draft.column_of(n, self.old)
        }
        found = list(self._column_mentions())
        others = {(path, mention.start) for path, mention in found if (mention.owner or path) not in owners - shared}
        chosen = []
        for path, mention in (each for each in found if (each[1].owner or each[0]) in owners):
            if (path, mention.start) in others:
                self.draft.refuse_shared(path, mention.start)
            elif mention.form.startswith(("implied_", "names_")):
                self._keep_name(path, mention)
            else:
                chosen.append((path, mention))
        self.draft.replace(chosen, lambda _: self.new)

    def _keep_name(self, path: str, mention: Mention) -> None:
        """A dimension, an entity or a measure keeps its name, since queries outside the project use it."""
        element: Entry | None = Document(self.draft.read(path)).scalars_at(mention.start)[0].parent
        how, _, key = mention.form.partition("_")

        def make() -> Splice:
            assert element
            if how == "implied":
                return yaml_edits.add_key(element, key, self.new, after="name")
            if element[key].is_scalar:
                return yaml_edits.set_value(element[key], OneLine(name=mention.name, type=element[key].value))
            return yaml_edits.add_key(element[key], "name", mention.name, after="type")

        self.draft.edit_yaml(path, mention.start, make, "semantic")
