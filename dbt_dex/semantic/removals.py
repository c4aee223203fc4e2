"""Removes dangling definitions from a semantic layer's files, where no human decision is needed."""

from collections.abc import Iterable, Sequence

from dbt_dex.base.edits import FileChange
from dbt_dex.base.findings import Finding
from dbt_dex.engine.project import Project
from dbt_dex.files.paths import why_unsafe
from dbt_dex.plans.privacy import is_private
from dbt_dex.semantic.files import FileLayer, kind_of, read_back
from dbt_dex.semantic.model import Dataset, Layer
from dbt_dex.sql.splices import splice
from dbt_dex.yaml.document import Document, Entry
from dbt_dex.yaml.splices import SharedEntry, remove

_DANGLING = ("declared_column_missing", "declared_relation_missing", "declared_dependency_dropped")


def removals(project: Project, layer: Layer, findings: Sequence[Finding]) -> tuple[list[FileChange], list[Finding]]:
    """The file changes that remove what the findings show to be dangling, and the findings that they leave."""
    if not isinstance(layer, FileLayer):
        return [], list(findings)

    def subject(finding: Finding) -> str | None:
        key = finding.data.get("definition")
        is_ours = finding.code in _DANGLING and finding.data.get("vendor", layer.vendor) == layer.vendor
        return key if is_ours and finding.severity == "error" and key in layer.entries else None

    dangling = {key for finding in findings if (key := subject(finding))}
    dropped = {subject(finding) for finding in findings if finding.data.get("state") == "dropped"}
    # What is broken only through another definition goes with that one, or stays with it.
    roots = {key for each in findings if (key := subject(each)) and each.data.get("needs") not in layer.entries}
    kept = {each.id for each in layer.definitions if isinstance(each, Dataset)} - dropped
    groups = [group for key in sorted(roots) if not (group := {each.id for each in layer.dependents({key})}) & kept]
    gone = set[str]().union(*groups)
    files = _without(project, layer, gone)
    if files is None:
        files, gone = [], set()
        for group in groups:
            if (more := _without(project, layer, gone | group)) is not None:
                files, gone = more, gone | group
    return files, [finding for finding in findings if subject(finding) not in gone & dangling]


def _without(project: Project, layer: FileLayer, gone: set[str]) -> list[FileChange] | None:
    """`None` unless the files then read back as the same layer less these definitions."""
    if any(held & gone for holder, held in layer.holds.items() if holder not in gone):
        return None
    files, session = [], project.session
    for path in sorted({each.path for each in layer.definitions if each.id in gone}):
        entries = [layer.entries[each.id] for each in layer.definitions if each.id in gone and each.path == path]
        try:
            file = FileChange(path, kind_of(layer.vendor), entries[0].document.text, text_without(entries))
        except SharedEntry:
            return None
        # A plan stores the text that it writes.
        if why_unsafe(project.root, path) or is_private(file, file.after, session.plugins, session.config):
            return None
        files.append(file)
    after = read_back(project, layer.vendor, files) if files else layer
    same = {each.id for each in after.definitions} == {each.id for each in layer.definitions} - gone
    return files if same and after.unread.keys() == layer.unread.keys() else None


def text_without(entries: Iterable[Entry]) -> str | None:
    """One document's text less these entries; `None` when nothing is left of it."""
    routes = {_route(entry): entry for entry in entries}
    text = next(iter(routes.values())).document.text
    # One at a time and from the end, so that neighbours in a flow list never claim the same comma.
    for route in sorted(routes, reverse=True):
        if not route:
            return None
        if not any(route[:size] in routes for size in range(len(route))):
            entry = Document(text).root
            for step in route:
                entry = _parts(entry)[step]
            text = splice(text, [remove(entry)])
    return text if _parts(Document(text).root) else None


def _parts(entry: Entry) -> list[Entry]:
    return list(entry) or entry.pairs()


def _route(entry: Entry) -> tuple[int, ...]:
    if not entry.parent:
        return ()
    if entry.is_shared:
        raise SharedEntry
    return (*_route(entry.parent), [part.node for part in _parts(entry.parent)].index(entry.node))
