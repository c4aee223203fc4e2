"""Finds readers that are not in dbt's graph: disabled nodes, Jinja that did not run, and hard-coded names."""

import re
from collections.abc import Sequence

from dbt_dex.base.graphs import reachable
from dbt_dex.base.names import Named, Names, package_of
from dbt_dex.base.nodes import Node
from dbt_dex.lineage.entries import is_written_in_sql
from dbt_dex.lineage.mentions import Mention
from dbt_dex.refactor.column_yaml import column_mentions
from dbt_dex.refactor.draft import Draft, Place
from dbt_dex.sql.templates import Template, whole_word
from dbt_dex.sql.traces import Untraceable

PASSES_ALL = re.compile(r"\*|[(\[=]\s*(ref|source)\s*\(")
"""A star, or a relation that is handed to a macro."""


def note_readers_that_do_not_run(draft: Draft, holders: Sequence[Node], column: str) -> None:
    """A disabled node, a macro or a `ref` that did not run reads a column where no compile shows it."""
    project, names, reads = draft.project, naming(draft, column), Reads(draft)
    renamed = {node.id for node in holders}
    carriers = reads.with_disabled_carriers(renamed, names)
    described = described_paths(draft, reads.nodes, column)
    at_path: dict[str, list[Node]] = {}
    for node in project.nodes.values():
        at_path.setdefault(project.path_of(node), []).append(node)
    for path in (path for path in draft.paths if path.endswith((".sql", ".py"))):
        text, nodes = draft.read(path), at_path.get(path, [])
        ran = {parent for node in nodes for parent in node.parents}
        found = reads.of(path) if path in described or names.search(text) else {}
        edited_for = [read for read, ids in found.items() if ids & ran & renamed and path in draft.splices]
        for read, ids in found.items():
            if ids & ran:
                draft.ran.add((path, read.start))
            elif ids & carriers and not (ids & renamed and ran & renamed and path in draft.splices):
                hit = _unfollowed(draft, path, read, names, in_node=bool(nodes))
                if hit or (path in described and PASSES_ALL.search(text)):
                    message = f"This may use `{column}`, in code that reads `{read.name}` but does not run now."
                    note_read(draft, (path, read.start), message, hit.start() if hit else read.start, nodes)
            elif (
                not ids & renamed
                and _replaces(text, read, edited_for)
                and any(key not in project.nodes or draft.column_of(project.nodes[key], column) for key in ids)
            ):
                message = f"With other settings this reads `{read.name}` instead, where `{column}` is not renamed."
                note_read(draft, (path, read.start), message, read.start, nodes)


def described_paths(draft: Draft, nodes: Sequence[Node], column: str) -> set[str]:
    """The files of the nodes for which YAML or a config names the column."""
    owners = {mention.owner for _, mention in column_mentions(draft, column)}
    return {draft.project.path_of(node) for node in nodes if owners.intersection(node.owner_names)}


class Reads:
    """The nodes that each `ref` and `source` in a file may mean, disabled ones too."""

    def __init__(self, draft: Draft) -> None:
        self._draft, project = draft, draft.project
        self.nodes = [node for node in (*project.disabled, *project.nodes.values()) if node.has_columns]
        self._names = Names(project.name, (Named(n.id, n.kind, n.name, "", n.owner_names) for n in self.nodes), ())

    def of(self, path: str) -> dict[Mention, set[str]]:
        return {m: self.meant(path, m) for m in self._draft.mentions_in(path) if m.form in ("ref", "source")}

    def meant(self, path: str, read: Mention) -> set[str]:
        caller = package_of(path, self._draft.layout.packages)
        return {*self._names.called(read.kind, read.name, read.owner, read.version, caller)}

    def with_disabled_carriers(self, renamed: set[str], names: re.Pattern[str]) -> set[str]:
        """These ids, and those of the disabled nodes that may pass the column on."""
        project, bare_names = self._draft.project, {node.id: node.bare_name for node in self.nodes}
        passing = [n for n in project.disabled if n.has_columns and (PASSES_ALL.search(n.code) or names.search(n.code))]

        def readers(key: str) -> list[str]:
            near = (node for node in passing if bare_names[key] in node.code)
            return [node.id for node in near if any(key in ids for ids in self.of(project.path_of(node)).values())]

        return set(reachable(renamed, readers))


def note_read(draft: Draft, place: Place, message: str, offset: int, nodes: Sequence[Node]) -> None:
    draft.note_not_run(place, message, offset)
    for node in nodes:
        fix = "Give each alternative a select of its own, or rename the column in a model that feeds both."
        draft.suspect("branch_not_run", message, fix, place[0], offset, node)


def _unfollowed(
    draft: Draft, path: str, read: Mention, names: re.Pattern[str], *, in_node: bool
) -> re.Match[str] | None:
    """Where the macro or the file around a read names the column, and compiling did not show what becomes of it."""
    template = Template(text := draft.read(path))
    openings = [piece for piece in template.pieces if piece.kind in ("macro", "test") and len(piece.words) > 1]
    starts = [0, *(piece.words[1].end for piece in openings)]
    ends = [len(text), *(piece.start for piece in openings)]
    block = max(at for at in starts if at <= read.start), min(at for at in ends if at > read.start)
    tag = template.piece_at(read.start)
    # A macro's `ref` is in no graph, but one with no condition has run whenever the macro has.
    runs_with_macro = not in_node and tag and not tag.branches and all(word.text != "if" for word in tag.words)
    hits = names.finditer(text, *block)
    return next((hit for hit in hits if not (runs_with_macro and (path, hit.start()) in draft.ran)), None)


def naming(draft: Draft, column: str) -> re.Pattern[str]:
    """Finds the column, and calls of the project's macros that spell it out."""
    word, project = whole_word(column), draft.project
    own = [macro for macro in project.macros.values() if macro.package == project.name]
    spelling = project.macro_calls.mentioning([macro.name for macro in own if word.search(macro.code)], {})
    calls = (rf"\b{re.escape(macro.name)}\s*\(" for macro in own if macro.name in spelling)
    return re.compile("|".join([word.pattern, *calls]), re.IGNORECASE)


def _replaces(text: str, read: Mention, others: Sequence[Mention]) -> bool:
    """Whether a `ref` that did not run is the alternative to one of these."""
    template = Template(text if others else "")
    own = template.piece_at(read.start)
    opposite = {(condition, not holds) for condition, holds in own.branches} if own else set()
    pieces = (template.piece_at(other.start) for other in others)
    return any(piece and (piece is own or opposite.intersection(piece.branches)) for piece in pieces)


def called(node: Node) -> str:
    """A node's name in `ref` or `source`."""
    return node.name if node.kind == "source" else node.bare_name


def refuse_hard_coded_readers(draft: Draft, nodes: Sequence[Node], column: str | None = None) -> None:
    """Refuse for each node that names one of these relations outright, and so would not follow a change to it."""
    stored = {node.id: node for node in nodes if node.relation and node.kind != "source"}
    names = "|".join(re.escape(node.place.name) for node in stored.values())
    qualified = re.compile(rf"""\.["`]?(?:{names})\b""", re.IGNORECASE)
    for reader in draft.project.nodes.values() if stored else ():
        if not is_written_in_sql(reader) or not qualified.search(reader.code):
            continue
        try:
            run = draft.tracer.traced(reader)
        except Untraceable:
            continue
        used = [use.field for use in run.trace.uses] + run.trace.outputs
        read = {(found[0], found[1].lower()) for each in used if (found := each.table_column)}
        for table in run.trace.tables:
            undeclared = table.table in stored and table.table not in (reader.id, *reader.parents)
            if undeclared and (column is None or (table.table, column.lower()) in read):
                target = stored[table.table]
                offset = run.alignment.place(table.span, target.place.name)[0]
                message = f"The {reader.label} reads the table of `{target.name}` without ref()."
                path = draft.project.path_of(reader)
                draft.refuse("undeclared_dependency", message, "Read it with ref() first.", path, offset, reader)
