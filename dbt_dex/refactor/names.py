"""Renames a model, a seed, a snapshot, a source, a macro or a var."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.names import REFABLE, spelled_like
from dbt_dex.base.nodes import Node
from dbt_dex.lineage.entries import is_written_in_sql
from dbt_dex.lineage.mentions import Mention
from dbt_dex.lineage.tracing import Traced, Variant
from dbt_dex.refactor.computed_readers import refuse_computed_readers
from dbt_dex.refactor.draft import Draft, require_plain_name
from dbt_dex.refactor.proof import Intent
from dbt_dex.refactor.readers import refuse_hard_coded_readers
from dbt_dex.refactor.sql_edits import all_runs
from dbt_dex.sql.splices import Splice
from dbt_dex.sql.templates import Template
from dbt_dex.sql.traces import Untraceable
from dbt_dex.yaml import splices as yaml_edits
from dbt_dex.yaml.document import Document

Found = list[tuple[str, Mention]]


def node_versions(draft: Draft, kind: str, name: str) -> list[Node]:
    node = draft.project.node(name, (kind,))
    if node.version is not None and name.lower() not in (node.bare_name.lower(), node.id.lower()):
        raise DexError(f"`{name}` is one version of a model.", f"Name the model itself: {node.bare_name}.")
    same = (kind, node.package, node.bare_name)
    return [other for other in draft.project.nodes.values() if (other.kind, other.package, other.bare_name) == same]


def node_mentions(draft: Draft, nodes: list[Node]) -> Found:
    """Not those of a package's node of the same name, or of a folder of that name."""
    name, package = nodes[0].bare_name, nodes[0].package
    # In dbt_project.yml a node's key is its fully qualified name, down to its file or further.
    keys = {
        ".".join(n.fqn[:at]) for n in nodes for at in range(len(PurePosixPath(n.manifest_entry["path"]).parts) + 1, 99)
    }
    theirs = {node.package for node in draft.project.nodes.values() if node.has_columns and node.bare_name == name}

    def means_it(path: str, found: Mention) -> bool:
        if found.form == "project_config":
            return found.owner in keys
        return found.owner in ("", package) and (draft.is_own(path) or PurePosixPath(path).parts[1] not in theirs)

    return [(path, m) for path, m in draft.mentions(name) if (m.kind, m.name) == ("ref", name) and means_it(path, m)]


def rename_node(draft: Draft, kind: str, old: str, new: str) -> Intent:
    nodes, project = node_versions(draft, kind, old), draft.project
    old = nodes[0].bare_name
    _require_new(old, new)
    for other in (*project.nodes.values(), *project.disabled):
        if other.kind in REFABLE and other.bare_name.lower() == new.lower():
            draft.refuse("name_taken", f"There is a {other.label} already.", "Choose another name.", other.path)
    found = node_mentions(draft, nodes)
    draft.replace(found, lambda _: new)
    intent = Intent(old, new)
    for node in nodes:
        parts = node.id.split(".")
        intent.ids[node.id] = ".".join([*parts[:2], new, *parts[3:]])
        _left_behind(draft, node, new)
    for node in nodes + [
        other
        for other in project.disabled
        if (other.kind, other.package, other.bare_name) == (kind, nodes[0].package, old)
    ]:
        file = PurePosixPath(draft.project.path_of(node))
        pinned = node.version is not None and re.search(
            rf"defined_in:\s*['\"]?{re.escape(file.stem)}\b", draft.read(node.yaml_path)
        )
        if file.stem in (old, f"{old}_v{node.version}") and not pinned and file.suffix not in (".yml", ".yaml"):
            draft.move(str(file), str(file.with_stem(new + file.stem[len(old) :])))
    named_in = {path for path, mention in found if mention.form == "ref"}
    for reader in {child.id: child for node in nodes for child in project.children(node)}.values():
        if is_written_in_sql(reader) and not reader.is_python:
            _keep_qualifier(draft, reader, nodes, intent)
            path = draft.project.path_of(reader)
            if path not in named_in or any(m.kind == "ref" and not m.name for m in draft.mentions_in(path)):
                # Its `ref` is computed. The proof will show whether the strings that spell the name are the cause.
                for start, end in _strings_equal_to(draft.read(path), old):
                    draft.edit(path, Splice(start, end, new), "ref")
    refuse_hard_coded_readers(draft, [node for node in nodes if not node.config.get("alias")])
    return intent


def _left_behind(draft: Draft, node: Node, new: str) -> None:
    if not node.relation or node.config.get("alias"):
        return
    relation, alias = node.relation_name, node.place.name.replace(node.bare_name, new)
    if node.kind == "snapshot" or node.materialized == "incremental":
        message = f"The {node.label} keeps its rows in {relation}, and under the new name it would start empty."
        draft.advise(
            node, message, f"Before its next run, in each environment: alter table {relation} rename to {alias}"
        )
    else:
        advise_dropping(draft, node)


def advise_dropping(draft: Draft, node: Node) -> None:
    relation, what = node.relation_name, "view" if node.materialized == "view" else "table"
    message = f"dbt leaves {relation} behind wherever it was built, and no longer refreshes it."
    draft.advise(node, message, f"Once nothing outside dbt reads it: drop {what} {relation}")


def _keep_qualifier(draft: Draft, reader: Node, nodes: list[Node], intent: Intent) -> None:
    """`orders.id` works only while the relation is called `orders`, so it gets that as an alias."""
    path, moving = draft.project.path_of(reader), {node.id: node for node in nodes if not node.config.get("alias")}
    names = "|".join(re.escape(node.place.name) for node in nodes)
    try:
        runs = list(all_runs(draft.tracer, reader, re.compile(rf"""(?i)(?<![\w.])(?:{names})["`]?\.""")))
    except Untraceable:
        return
    intent.variants[reader.id] = {run.variant for run in runs if isinstance(run, Traced)}
    for run in runs:
        if isinstance(run, int):
            message = f"`{intent.old}` qualifies a column in a branch that does not run now, and cannot be compiled."
            draft.refuse("branch_not_run", message, "Give the table an alias first.", path, run, reader)
            continue
        for table in (table for table in run.trace.tables if table.table in moving and table.needs_name):
            alias = re.split(r"[.]", run.sql[slice(*table.span)])[-1]
            for tag in run.alignment.makers(table.span)[-1:]:
                plain = alias.strip('"`') if alias.strip('"`').islower() else alias
                draft.edit(path, Splice(tag.end, tag.end, f" as {plain}"), "alias")


def _strings_equal_to(text: str, name: str) -> Iterator[tuple[int, int]]:
    words = (
        word
        for piece in Template(text).pieces
        if piece.condition[:1] != "(" or piece.words[0].text != "config"
        for word in piece.words
    )
    return ((word.start + 1, word.end - 1) for word in words if word.kind == "string" and word.text[1:-1] == name)


def source_name(draft: Draft, name: str) -> str:
    """A source, or one of its tables, as the project spells it."""
    if draft.project.names.find(name, ("source",)):
        return draft.project.node(name, ("source",)).name
    return spelled_like(name, (node.source_name for node in draft.project.sources))


def source_tables(draft: Draft, name: str) -> list[Node]:
    """The tables that `source` or `source.table` means."""
    sources = draft.project.sources
    if found := [node for node in sources if name in (node.name, node.source_name)]:
        return found
    known = {name for node in sources for name in (node.name, node.source_name)}
    raise DexError(f"There is no source `{name}`.", did_you_mean(name, known) or "Write source or source.table.")


def rename_source(draft: Draft, old: str, new: str) -> Intent:
    tables = source_tables(draft, old := source_name(draft, old))
    source, _, last = old.rpartition(".")
    new = new.removeprefix(f"{source}.") if source else new
    _require_new(last, new)
    full = f"{source}.{new}" if source else new
    for other in [node for node in draft.project.sources if full in (node.name, node.source_name)][:1]:
        draft.refuse("name_taken", f"There is a source `{full}` already.", "Choose another name.", other.path)
    found = [(path, m) for path, m in draft.mentions(last) if (m.kind, m.name) == ("source", old)]
    draft.replace(found, lambda _: new)
    key = "identifier" if source else "schema"
    for path, mention in (each for each in found if each[1].form == "definition"):
        entry = Document(draft.read(path)).scalars_at(mention.start)[0].parent
        if entry and not entry[key]:
            adding = partial(yaml_edits.add_key, entry, key, last, after="name")
            draft.edit_yaml(path, mention.start, adding, "config")
            draft.notes.append(f"`{key}: {last}` keeps the source pointing at the same place in the warehouse.")
    prefix = {node.id: f"source.{node.package}." for node in tables}
    return Intent(last, new, ids={key: start + full + key[len(start + old) :] for key, start in prefix.items()})


def macro_family(draft: Draft, name: str) -> tuple[str, set[str]]:
    """A macro's name as its callers write it, and the names of the macros behind that: one for each adapter too."""
    macros, project = draft.project.macros.values(), draft.project.name
    own = {macro.name for macro in macros if macro.package == project}
    full = name if name in own else f"test_{name}"
    if full not in own:
        package = next((macro.package for macro in macros if macro.name == name), None)
        cause = f"The macro `{name}` belongs to the package `{package}`." if package else f"There is no macro `{name}`."
        raise DexError(cause, "" if package else did_you_mean(name, own) or "")
    if (base := full.partition("__")[2]) in own:
        raise DexError(f"`{name}` is one adapter's variant of a macro.", f"Name the macro itself: {base}.")
    return full, {macro for macro in own if full in (macro, macro.partition("__")[2])}


def macro_mentions(draft: Draft, full: str, family: set[str]) -> Found:
    ours = ("", draft.project.name, "context")
    found = draft.mentions(full.removeprefix("test_"))
    return [(path, m) for path, m in found if m.kind == "macro" and m.name in family and m.owner in ours]


def rename_macro(draft: Draft, old: str, new: str) -> Intent:
    full, family = macro_family(draft, old)
    found = macro_mentions(draft, full, family)
    is_test = any(m.form == "generic_test" or draft.read(path)[m.start : m.end] != m.name for path, m in found)
    old, new = (full.removeprefix("test_"), new.removeprefix("test_")) if is_test or old != full else (full, new)
    _require_new(old, new)
    path, first = next(each for each in found if each[1].form == "definition" and draft.is_own(each[0]))
    for macro in draft.project.macros.values():
        if macro.name == full.removesuffix(old) + new:
            message = f"There is a macro `{macro.name}` in `{macro.package}` already."
            draft.refuse("name_taken", message, "Choose another name.", path, first.start)
        elif macro.package != draft.project.name and macro.name in (full, full.partition("__")[2]):
            message = f"`{macro.package}` defines `{macro.name}` too, so this macro may stand in for that one."
            draft.refuse("in_package", message, "Keep its name, and call a new macro from it.", path, first.start)
    if full in ("ref", "source", "config", "var") or full.startswith(("get_incremental_", "generate_")):
        message = f"dbt may call `{full}` by its name."
        draft.refuse("in_package", message, "Keep its name, and call a new macro from it.", path, first.start)
    draft.replace(found, lambda text: text.removesuffix(old) + new)
    file = PurePosixPath(path)
    if file.stem in (old, full):
        draft.move(path, str(file.with_stem(file.stem.removesuffix(old) + new)))
    return Intent(old, new, variants=computed_readers(draft, "not_editable", "macro", family, found))


def var_mentions(draft: Draft, name: str) -> Found:
    packages = {"", draft.project.name, *draft.project.packages}
    found = [(path, m) for path, m in draft.mentions(name) if (m.kind, m.name) == ("var", name) and m.owner in packages]
    if not found:
        known = {mention.name for _, mention in draft.mentions("var") if mention.kind == "var"}
        raise DexError(f"No file sets or reads a var `{name}`.", did_you_mean(name, known) or "")
    return found


def computed_readers(draft: Draft, code: str, kind: str, names: set[str], found: Found) -> dict[str, set[Variant]]:
    """Refuse where a computed name may be this one. Where it could be any, have every node compared."""
    known = {(path, mention.start) for path, mention in found}
    open_ended = refuse_computed_readers(draft, code, kind, names, known)
    return {node.id: set() for node in draft.project.nodes.values() if open_ended and is_written_in_sql(node)}


def rename_var(draft: Draft, old: str, new: str) -> Intent:
    found = var_mentions(draft, old)
    _require_new(old, new)
    for path, mention in draft.mentions(new):
        if (mention.kind, mention.name) == ("var", new):
            draft.refuse("name_taken", f"There is a var `{new}` already.", "Choose another name.", path, mention.start)
    if old.startswith("dex_"):
        draft.refuse("in_package", f"dbt-dex reads `{old}` by its name.", "Keep it.", found[0][0], found[0][1].start)
    draft.replace(found, lambda _: new)
    draft.notes.append(f"Jobs and scripts that pass `{old}` with --vars must pass `{new}` instead.")
    return Intent(old, new, variants=computed_readers(draft, "not_editable", "var", {old}, found))


def _require_new(old: str, new: str) -> None:
    require_plain_name(new)
    if old.lower() == new.lower():
        raise DexError(f"It is called `{old}` already.", "The new name must differ in more than letter case.")
