"""Detects a project's naming and folder conventions, so that generated files follow them."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import PurePosixPath
from typing import TypeVar

from dbt_dex.author.layers import Layers, models_folder
from dbt_dex.author.naming import file_name
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project

Choice = TypeVar("Choice")
_RAW = re.compile(r"^(raw|src)_+")


def commonest(choices: Iterable[Choice]) -> Choice | None:
    return next((choice for choice, _ in Counter(choices).most_common(1)), None)


def folder_of(path: str) -> str:
    return str(PurePosixPath(path).parent)


class Conventions:
    def __init__(self, project: Project) -> None:
        self.project, self.layers, self.root = project, Layers.configured(project), models_folder(project)
        own = sorted((node for node in project.nodes.values() if node.package == project.name), key=lambda n: n.id)
        self.models = [node for node in own if node.kind == "model"]
        self.sources = [node for node in own if node.kind == "source"]

    def staging_path(self, source: str, table: str) -> str:
        """Where the staging model of a source's table goes, and what it is called."""
        own = [model for model, parent in self._staged if parent.kind == "source" and parent.source_name == source]
        folder = commonest(folder_of(model.path) for model in own) or self.staging_folder(source)
        patterns = [(model, _pattern(model, parent)) for model, parent in self._staged]
        pattern = commonest(p for model, p in patterns if p and model in own) or commonest(p for _, p in patterns if p)
        layer = self.layers.reading_sources if self.layers else "staging"
        pattern = pattern or ("stg_{short}" if layer == "staging" else f"{file_name(layer)}_{{short}}")
        name = file_name(table)
        return f"{folder}/{pattern.format(source=file_name(source), table=name, short=_RAW.sub('', name))}.sql"

    def staging_folder(self, source: str) -> str:
        usual = commonest(_per_source(folder_of(model.path), parent) for model, parent in self._staged)
        if self.layers and self.layers.at(usual or "") != self.layers.reading_sources:
            return self.layers.rules[self.layers.reading_sources].folder
        return (usual or f"{self.root}/staging").replace("{source}", file_name(source))

    def marts_folder(self) -> str:
        if self.layers:
            return self.layers.rules[self.layers.with_sql[-1]].folder
        return next((f"{self.root}/{n}" for n in ("marts", "gold") if self.has_folder(n)), f"{self.root}/marts")

    def has_folder(self, name: str) -> bool:
        return (self.project.root / self.root / name).is_dir()

    def sources_path(self, source: str) -> str:
        layers = self.layers
        if layers and (layer := layers.declaring_sources or (layers.reading_sources if layers.yaml_file else None)):
            return layers.yaml_path(layer) or f"{layers.rules[layer].folder}/_sources.yml"
        usual = commonest(_per_source(source.path, source) for source in self.sources)
        return usual.replace("{source}", file_name(source)) if usual else f"{self.staging_folder(source)}/_sources.yml"

    def yaml_path(self, sql_path: str) -> str:
        """The file that should describe a new model: as its neighbours have it, or else as the project does."""
        if self.layers and (layer := self.layers.at(sql_path)) and (shared := self.layers.yaml_path(layer)):
            return shared
        file = PurePosixPath(sql_path)
        described = [model for model in self.models if model.yaml_path != model.path]
        near = [model for model in described if folder_of(model.path) == str(file.parent)]
        sharing = Counter(model.yaml_path for model in described)

        def form(model: Node) -> str:
            path, folder = PurePosixPath(model.yaml_path), PurePosixPath(model.path).parent
            if sharing[model.yaml_path] == 1 and model.bare_name in path.stem and model.bare_name != folder.name:
                return ("{here}" if path.parent == folder else str(path.parent)) + (
                    "/" + path.name.replace(model.bare_name, "{model}", 1)
                )
            if near or path.parent != folder:
                return str(path)
            return "{here}/" + path.name.replace(folder.name, "{folder}", 1)

        chosen = commonest(map(form, near or described)) or "{here}/{model}.yml"
        filled = {"here": str(file.parent), "model": file.stem, "folder": file.parent.name}
        return re.sub(r"\{(here|model|folder)\}", lambda field: filled[field[1]], chosen)

    @cached_property
    def tests_key(self) -> str:
        used = commonest(key for text in self._yaml for key in re.findall(r"(?m)^\s+((?:data_)?tests):", text))
        return used or "data_tests"

    @cached_property
    def yaml_header(self) -> str:
        versioned = [bool(re.search(r"(?m)^\ufeff?version: *2", text)) for text in self._yaml]
        return "version: 2\n\n" if commonest(versioned) is not False else ""

    @cached_property
    def stages_in_ctes(self) -> bool:
        starts = (bool(re.search(r"(?im)^\s*with\b", model.code)) for model, _ in self._staged)
        return commonest(starts) is not False

    @cached_property
    def renames_id(self) -> bool:
        """Whether staging turns `id` into `<entity>_id`."""
        renamed = [re.search(r"(?im)\bid\s*(as\b|,|$)", model.code) for model, _ in self._staged]
        return commonest(found[1].lower() == "as" for found in renamed if found) is not False

    @cached_property
    def _yaml(self) -> list[str]:
        paths = {node.yaml_path for node in (*self.models, *self.sources)}
        return [self.project.read(path) for path in sorted(paths) if path.endswith((".yml", ".yaml"))]

    @cached_property
    def _staged(self) -> list[tuple[Node, Node]]:
        """The models that read one raw table and nothing else, each with that table."""
        pairs = [(model, parents[0]) for model in self.models if len(parents := self.project.parents(model)) == 1]
        return [pair for pair in pairs if pair[1].kind == "source"] or [p for p in pairs if p[1].kind == "seed"]


def _pattern(model: Node, parent: Node) -> str | None:
    table = file_name(parent.bare_name)
    field, used = (
        ("{table}", table) if _RAW.match(table) and table in model.bare_name else ("{short}", _RAW.sub("", table))
    )
    before, found, after = model.bare_name.rpartition(used)
    if not found or not re.fullmatch(r"\w*", before + after):
        return None
    return _per_source(before, parent) + field + after


def _per_source(text: str, parent: Node) -> str:
    """A name or path with a placeholder for the source. A folder directly under staging names a source."""
    if parent.kind != "source":
        return text
    text = re.sub(r"(?<=/staging/)[^/.]+(?=/|$)", "{source}", text)
    return re.sub(rf"(?<![a-z0-9]){re.escape(parent.source_name)}(?![a-z0-9])", "{source}", text)
