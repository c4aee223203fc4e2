"""Validates edits to a vendor's semantic layer files: what they define and update, and the result."""

from collections.abc import Iterator, Sequence
from typing import Literal

from dbt_dex.base.edits import FileChange
from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.engine.project import Project
from dbt_dex.plans.states import already_broken
from dbt_dex.semantic.checks import against_schema, label
from dbt_dex.semantic.files import FileLayer, folders_of, read_back
from dbt_dex.semantic.model import Dataset, Definition, Layer
from dbt_dex.yaml.document import Document

Mode = Literal["define", "update", "plan"]


class LayerEdit:
    def __init__(self, project: Project, vendor: str, files: Sequence[FileChange]) -> None:
        self._project, self._vendor, self._files = project, vendor, files
        self._before, self._after = read_back(project, vendor), read_back(project, vendor, files)
        self._old, self._new = _named(self._before), _named(self._after)
        kept = self._old.keys() & self._new.keys()
        self._defined = [each for key, each in self._new.items() if key not in kept]
        self._removed = [each for key, each in self._old.items() if key not in kept]
        changed = (key for key in sorted(kept) if _written(self._before, key) != _written(self._after, key))
        self._updated = [self._new[key] for key in changed]

    def summary(self) -> dict[str, list[dict[str, str]]]:
        groups = {"defined": self._defined, "updated": self._updated, "undefined": self._removed}
        return {
            key: [{"kind": each.id.partition(":")[0], "name": each.name, "path": each.path} for each in group]
            for key, group in groups.items()
        }

    def misplaced(self) -> Iterator[Finding]:
        """Files that are not the layer's. They may hold anything, so their text must not be shown."""
        was, becomes = _paths(self._before), _paths(self._after)
        for file in self._files:
            if file.path not in was and _has_content(file.before):
                message = f"This file exists, and is no part of the {self._vendor} layer."
            elif file.path not in becomes and file.after is not None:
                message = f"The {self._vendor} layer would read no definition from this file."
            else:
                continue
            folders = " or ".join(f"{folder}/" for folder in folders_of(self._project, self._vendor))
            fix = f"Its files go under {folders}; `semantic_folders` in .dex/config.yml names other folders."
            yield Finding("wrong_path_family", "error", message, fix, file.path)

    def findings(self, mode: Mode) -> list[Finding]:
        edited = {file.path for file in self._files}
        unread = [
            Finding("semantic_name_taken", "error", f"A name is defined twice: {reason}.", "Keep one of the two.", path)
            if path in self._after.repeating
            else Finding("invalid_file", "error", f"This file cannot be checked: {reason.rstrip('.')}.", path=path)
            for path, reason in self._after.unread.items()
            if path in edited or path not in self._before.unread
        ]
        return unread or [*self._against_mode(mode), *self._against_warehouse(edited)]

    def _against_mode(self, mode: Mode) -> Iterator[Finding]:
        command = f"dbt-dex semantic {self._vendor}"
        if mode == "define":
            fix = f"Change it with `{command} update`, or do both with `{command} plan`."
            for each in self._updated:
                message = f"The {label(each.id)} already exists."
                yield Finding("semantic_name_taken", "error", message, fix, each.path, each.line)
            for file in (file for file in self._files if file.path in self._before.unread):
                yield Finding("semantic_name_taken", "error", "This file already exists.", fix, file.path)
        # What an unread file defined is not known, and rewriting it is how it becomes readable.
        for each in (each for each in self._defined if mode == "update" and each.path not in self._before.unread):
            hint = did_you_mean(each.name, (other.name for other in self._old.values()))
            fix = hint or f"Add it with `{command} define`, or do both with `{command} plan`."
            message = f"The {label(each.id)} does not exist yet."
            yield Finding("semantic_name_unknown", "error", message, fix, each.path, each.line)
        for each in self._removed:
            fix = "An edit replaces the whole file, so keep in `content` all that should stay."
            message = f"The {label(each.id)} would be removed."
            yield Finding("semantic_removed", "error" if mode == "define" else "warning", message, fix, each.path)

    def _against_warehouse(self, edited: set[str]) -> Iterator[Finding]:
        known = {(finding.path, finding.message) for finding in against_schema(self._project, self._before)}
        for finding in against_schema(self._project, self._after):
            if (finding.path, finding.message) not in known:
                yield finding
            elif finding.path is None or finding.path in edited:
                yield already_broken(finding) if finding.severity == "error" else finding


def _named(layer: Layer) -> dict[str, Definition]:
    """The definitions that stand alone. A field, or a join or a measure written under a dataset, is part of that."""
    datasets = {each.name for each in layer.definitions if isinstance(each, Dataset)}
    return {each.id: each for each in layer.definitions if each.name.rpartition(".")[0] not in datasets}


def _written(layer: FileLayer, key: str) -> list[tuple[str, str]]:
    return [(part.name, part.value) for part in layer.entries[key].scalars()]


def _paths(layer: Layer) -> set[str]:
    return {*layer.unread, *(each.path for each in layer.definitions)}


def _has_content(text: str | None) -> bool:
    root = Document(text or "").root
    return any(part.value for part in root.scalars()) if root else bool((text or "").strip())
