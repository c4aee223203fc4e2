"""Removes a definition. It never rewrites a read: only a person knows what should stand in its place."""

import re
from functools import partial

from dbt_dex.base.edits import BOM
from dbt_dex.base.errors import DexError
from dbt_dex.base.nodes import Node
from dbt_dex.lineage.build import index_of
from dbt_dex.lineage.files import line_finder
from dbt_dex.lineage.index import ColumnId, Index
from dbt_dex.lineage.mentions import Mention, csv_header
from dbt_dex.lineage.references import references
from dbt_dex.lineage.tracing import Traced
from dbt_dex.refactor import names
from dbt_dex.refactor.draft import Draft
from dbt_dex.refactor.names import Found
from dbt_dex.refactor.proof import Intent
from dbt_dex.refactor.readers import refuse_hard_coded_readers
from dbt_dex.refactor.sql_edits import all_runs, identifier, source_span, written_star
from dbt_dex.sql.select_lists import select_list
from dbt_dex.sql.splices import Splice, closing_gap, deletion, line_start, splice
from dbt_dex.sql.templates import Template, whole_word
from dbt_dex.sql.traces import Field, Untraceable
from dbt_dex.yaml import splices as yaml_edits
from dbt_dex.yaml.document import Document

_FIX = "Remove that use in the same plan, with --edits-file."
_BY_HAND = "Remove it by hand, with `dbt-dex transform plan`."
_DESCRIBING = ("definition", "yaml_entry", "project_config")


def remove_definition(draft: Draft, kind: str, name: str) -> Intent:
    if kind == "column":
        return _remove_column(draft, *draft.column(name))
    intent, nodes = Intent(name), []
    if kind == "macro":
        full, family = names.macro_family(draft, name)
        found = names.macro_mentions(draft, full, family)
        intent.variants = names.computed_readers(draft, "still_read", kind, family, found)
    elif kind == "var":
        found = names.var_mentions(draft, name)
        intent.variants = names.computed_readers(draft, "still_read", kind, {name}, found)
    elif kind == "source":
        nodes = names.source_tables(draft, name := names.source_name(draft, name))
        found = [(p, m) for p, m in draft.mentions(name.rpartition(".")[2]) if (m.kind, m.name) == ("source", name)]
    else:
        nodes = names.node_versions(draft, kind, name)
        found = names.node_mentions(draft, nodes)
        refuse_hard_coded_readers(draft, nodes)
        for node in nodes:
            if kind != "snapshot":
                draft.move(draft.project.path_of(node), None)
            if node.relation:
                names.advise_dropping(draft, node)
    for path, mention in (each for each in found if each[1].form in _DESCRIBING):
        (_remove_block if path.endswith(".sql") else remove_entry)(draft, path, mention)
    _refuse_reads(draft, f"The {kind} `{name}`", found, nodes)
    _delete_emptied_files(draft)
    return intent


def _is_removed(draft: Draft, path: str, offset: int) -> bool:
    return path in draft.moves or any(start <= offset < end for start, end, _ in draft.splices.get(path, ()))


def _refuse_reads(draft: Draft, subject: str, found: Found, nodes: list[Node]) -> None:
    reads = [(p, m) for p, m in found if m.form not in _DESCRIBING and not _is_removed(draft, p, m.start)]
    for path, mention in reads:
        draft.refuse("still_read", f"{subject} is still used here ({mention.form}).", _FIX, path, mention.start)
    known = {path for path, _ in found}
    for child in (child for node in nodes for child in draft.project.children(node)):
        if (path := draft.project.path_of(child)) not in known and child not in nodes:
            draft.refuse("still_read", f"{subject} is still read by the {child.label}.", _FIX, path, 0, child)


def remove_entry(draft: Draft, path: str, mention: Mention) -> None:
    """Remove the YAML entry that a name heads: a key with its value, or an item of a list."""
    document = Document(draft.read(path))
    scalar = document.scalars_at(mention.start)[0]
    entry = scalar.parent and (scalar.parent if scalar.key else scalar.parent[scalar.value])
    if entry and entry.name != "name" and (scalar.name == "name" or not scalar.key):
        draft.edit_yaml(path, mention.start, partial(yaml_edits.remove, entry), mention.form)


def _remove_block(draft: Draft, path: str, mention: Mention) -> None:
    text = draft.read(path)
    template = Template(text)
    opening = template.piece_at(mention.start)
    assert opening
    closing = next(p for p in template.pieces if p.start > opening.start and p.kind == f"end{opening.kind}")
    start, end, _ = deletion(text, opening.start, closing.end)
    blank = re.compile(r"[ \t]*\r?\n").match(text, end) if start == line_start(text, start) else None
    draft.edit(path, Splice(start, blank.end() if blank else end, ""), "definition")


def _delete_emptied_files(draft: Draft) -> None:
    for path, splices in list(draft.splices.items()):
        rest = splice(draft.read(path), splices)
        if path != "dbt_project.yml" and not re.sub(r"(?m)^\ufeff?(version:\s*2|---)?\s*$", "", rest).strip(
            "\ufeff\r\n "
        ):
            draft.move(path, None)


def _remove_column(draft: Draft, node: Node, column: str) -> Intent:
    if node.kind == "source" or node.is_python:
        raise DexError(f"The {node.label} has no select list to take `{column}` from.", _BY_HAND)
    index = index_of(draft.project)
    losing = _losing(index, ColumnId(node.id, column))
    holders = [draft.project.nodes[key] for key in losing]
    intent = Intent(column, holders=set(losing))
    if node.kind == "seed":
        _remove_from_csv(draft, node, column)
    else:
        intent.variants[node.id] = {run.variant for run in remove_from_sql(draft, node, column)}
    owners = {name for holder in holders for name in holder.owner_names}
    for path, mention in draft.mentions(column):
        if mention.form == "yaml_column" and mention.name.lower() == column.lower() and mention.owner in owners:
            remove_entry(draft, path, mention)
    _refuse_column_reads(draft, index, node, column, losing)
    refuse_hard_coded_readers(draft, holders, column)
    for holder in holders:
        if holder.kind == "snapshot" or holder.materialized == "incremental":
            alter = f"alter table {holder.relation_name} drop column {identifier(draft.tracer, column)}"
            message = f"The stored table of the {holder.label} still has `{column}`."
            draft.advise(holder, message, f"If its values are no longer needed, in each environment: {alter}")
    draft.notes += [f"`{holder.name}` loses `{column}` too, through `*` or a macro." for holder in holders[1:]]
    return intent


def _losing(index: Index, start: ColumnId) -> list[str]:
    """A column's node, and those that pass it on without naming it."""
    losing = [start.node]
    for key, name in index.namesakes(start)[1:]:
        entry = index.nodes[key]
        uses = [(form, via) for node, column, _, form, via in entry["sites"] if [node, column] == entry["passes"][name]]
        if entry["passes"][name][0] in losing and all(form == "star" or via == "macro" for form, via in uses):
            losing.append(key)
    return losing


def _refuse_column_reads(draft: Draft, index: Index, node: Node, column: str, losing: list[str]) -> None:
    answer, own = references(index, f"{node.id}.{column}", "column")[0], draft.project.path_of(node)
    labels = {index.label(key, column).lower() for key in losing}
    subject = f"The column `{node.name}.{column}`"

    def survives(path: str, line: int) -> bool:
        line_at = line_finder(draft.read(path))
        return all(not line_at(start) <= line <= line_at(end - 1) for start, end, _ in draft.splices.get(path, ()))

    for path, line, form, via, label in sorted(answer.references):
        passive = via == "macro" or (form == "star" and not whole_word(column).search(_line(draft, path, line)))
        if label.lower() in labels and not passive and (path != own or form == "config") and survives(path, line):
            draft.refuse_at("still_read", f"{subject} is still used here ({form}).", _FIX, path, line)
    for path, line, reason in sorted(answer.doubts):
        if whole_word(column).search(draft.read(path)) and survives(path, line):
            draft.refuse_at("still_read", f"{subject} may still be used here: {reason}.", _FIX, path, line)


def _line(draft: Draft, path: str, line: int) -> str:
    return draft.read(path).split("\n")[line - 1]


def _remove_from_csv(draft: Draft, seed: Node, column: str) -> None:
    path, delimiter = draft.project.path_of(seed), seed.config["delimiter"]
    text = draft.read(path)
    header = [name.lower() for name, *_ in csv_header(text, delimiter)]
    if len(header) == 1 or column.lower() not in header:
        raise DexError(f"`{column}` cannot be taken out of the {seed.label}.", "Remove the whole seed instead.")
    at, mark = header.index(column.lower()), re.escape(delimiter)
    cell = rf'(?:"(?:[^"]|"")*"|[^{mark}\r\n])*+'
    # The first cell goes with the delimiter after it, and any other with the one before it.
    record = rf"{cell}(?:{mark}{cell}){{{at - 1}}}({mark}{cell})" if at else rf"({cell}{mark})"
    rows = re.compile(rf"{record}(?:{cell}{mark}?)*+").finditer(text, int(text.startswith(BOM)))
    for count, row in enumerate(rows):
        draft.edit(path, Splice(*row.span(1), ""), "" if count else "seed_header")
    message = f"The stored table of the {seed.label} still has `{column}`."
    draft.advise(seed, message, f"Load it once with: dbt-dex seed --full-refresh --select {seed.name}")


def remove_from_sql(draft: Draft, node: Node, column: str) -> list[Traced]:
    path, word = draft.project.path_of(node), whole_word(column)
    try:
        runs = [run for run in all_runs(draft.tracer, node, word) if isinstance(run, Traced)]
    except Untraceable as error:
        draft.refuse("untraceable", f"The {node.label} cannot be traced: {error}.", _BY_HAND, path, 0, node)
        return []
    for run in runs:
        for output in (output for output in run.trace.outputs if output.name.lower() == column.lower()):
            splices = _without(draft, run, output)
            for at, change in enumerate(splices):
                draft.edit(path, change, "" if at else "definition")
            if not splices:
                offset = run.alignment.place(next((f.span for f in output.naming() if f.span), (0, 1)), column)[0]
                message = f"`{column}` is not an item of a written select list with others in it."
                draft.refuse("not_editable", message, _BY_HAND, path, offset, node)
    return runs


def _without(draft: Draft, run: Traced, output: Field) -> list[Splice]:
    dialect, text, naming = draft.tracer.dialect, run.template.text, list(output.naming())
    step = next((step for step in naming if step.span), None)
    read_later = any(each is step for use in run.trace.uses for each in use.field.naming())
    if step and step.span and not (read_later and step is not output):
        items = select_list(run.sql, dialect, step.span[0]).items
        at = next((at for at, item in enumerate(items) if item.span[1] == step.span[1]), None)
        if at is not None and len(items) > 1 and (span := source_span(run, items[at].span)):
            # With leading commas, the one on the item's own line goes.
            leading = text[line_start(text, span[0]) : span[0]].strip() == ","
            comma = items[at - 1].comma if at and (leading or not items[at].comma) else items[at].comma
            if written := comma and run.alignment.literal(comma):
                return _item_and_comma(text, span, written)
    star = next((found for each in naming if (found := written_star(run, each.star))), None)
    if star and (exclude := draft.tracer.warehouse.star_exclude) and (step is None or step is not output):
        return [Splice(star[1], star[1], f" {exclude} ({identifier(draft.tracer, output.name)})")]
    return []


def _item_and_comma(text: str, item: tuple[int, int], comma: tuple[int, int]) -> list[Splice]:
    first, second = sorted((item, comma))
    if text[first[1] : second[0]].strip(" \t"):
        return [closing_gap(text, deletion(text, *item, "--")), deletion(text, *comma)]
    whole = deletion(text, first[0], second[1], "--")
    spaces = re.compile(r"[ \t]*" if second == comma and whole.end == second[1] else "").match(text, whole.end)
    return [closing_gap(text, whole._replace(end=spaces.end() if spaces else whole.end))]
