"""Renames a column wherever YAML, a config or a unit test's fixture names it."""

from collections.abc import Collection, Iterator, Sequence

from dbt_dex.base.nodes import Node
from dbt_dex.lineage import files
from dbt_dex.lineage.mentions import Mention
from dbt_dex.refactor.draft import Draft
from dbt_dex.refactor.sql_edits import identifier
from dbt_dex.sql.splices import Splice
from dbt_dex.yaml import splices as yaml_edits
from dbt_dex.yaml.document import Document, Entry
from dbt_dex.yaml.dump import OneLine


def column_mentions(draft: Draft, name: str) -> Iterator[tuple[str, Mention]]:
    found = list(draft.mentions(name, "fixture"))
    fixtures = [mention for _, mention in found if mention.kind == "fixture"]
    for path, mention in (*found, *files.in_fixtures(fixtures, draft.paths, draft.read)):
        if mention.kind == "column" and mention.name.lower() == name.lower():
            yield path, mention


def rename_mentions(draft: Draft, holders: Sequence[Node], old: str, new: str, new_versions: Collection[Node]) -> None:
    owners = {name for node in holders for name in (*node.owner_names, draft.project.path_of(node))}
    renamed = {node.id for node in holders}
    siblings = [node for node in draft.project.nodes.values() if node.has_columns and node.id not in renamed]
    shared = {name for n in siblings for name in owners.intersection(n.owner_names) if draft.column_of(n, old)}
    found = list(_told_apart(draft, column_mentions(draft, old), new_versions))
    others = {(path, mention.start) for path, mention in found if (mention.owner or path) not in owners - shared}
    chosen = []
    for path, mention in (each for each in found if (each[1].owner or each[0]) in owners):
        if (path, mention.start) in others:
            draft.refuse_shared(path, mention.start)
        elif mention.form.startswith(("implied_", "names_")):
            _keep_name(draft, path, mention, new)
        else:
            chosen.append((path, mention))
    # A test may compare its argument as text with the names in capitals, unless those are the column's quoted name.
    folds = identifier(draft.tracer, old) == old
    capitals = [each for each in chosen if each[1].form == "test_argument" and each[1].name.isupper() and folds]
    draft.replace(capitals, lambda _: new.upper())
    draft.replace([each for each in chosen if each not in capitals], lambda _: new)


def _told_apart(
    draft: Draft, found: Iterator[tuple[str, Mention]], new_versions: Collection[Node]
) -> Iterator[tuple[str, Mention]]:
    """A version that this plan adds has its own copy of what all versions share, and the original stays."""
    added = {f"{node.bare_name}.*": node for node in new_versions}
    for path, mention in found:
        node = added.get(mention.owner)
        if not node or not path.endswith((".yml", ".yaml")) or path == "dbt_project.yml":
            yield path, mention
        elif mention.form == "unit_test":
            tests = Document(draft.read(path)).root["unit_tests"]
            own = (test.span for test in tests if test["versions"]["include"].loaded() == [node.version])
            if any(start <= mention.start < end for start, end in own):
                yield path, mention._replace(owner=node.name)


def _keep_name(draft: Draft, path: str, mention: Mention, new: str) -> None:
    """A dimension, an entity or a measure keeps its name, since queries outside the project use it."""
    element: Entry | None = Document(draft.read(path)).scalars_at(mention.start)[0].parent
    how, _, key = mention.form.partition("_")

    def make() -> Splice:
        assert element
        if how == "implied":
            return yaml_edits.add_key(element, key, new, after="name")
        if element[key].is_scalar:
            return yaml_edits.set_value(element[key], OneLine(name=mention.name, type=element[key].value))
        return yaml_edits.add_key(element[key], "name", mention.name, after="type")

    draft.edit_yaml(path, mention.start, make, "semantic")
