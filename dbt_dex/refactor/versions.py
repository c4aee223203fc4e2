"""Adds a version to a model with a contract: a copy of the latest, in which a column can then be renamed alone."""

from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any

from dbt_dex.base.errors import DexError
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.refactor.column_yaml import column_mentions
from dbt_dex.refactor.draft import Draft
from dbt_dex.refactor.names import node_versions
from dbt_dex.sql.splices import Splice
from dbt_dex.yaml import splices as yaml_edits
from dbt_dex.yaml.document import Document, Entry
from dbt_dex.yaml.dump import OneLine, with_short_lists
from dbt_dex.yaml.positions import entries_of

_BY_HAND = "Add the new version by hand, or leave out --through, which keeps the old name there."
_NOT_INHERITED = ("v", "defined_in", "columns", "deprecation_date")
_OF_ONE_VERSION = ("alias", "latest_version_pointer")


class NewVersion:
    def __init__(self, draft: Draft, node: Node, column: str) -> None:
        self._draft, self.node, self._path = draft, node, node.yaml_path
        self._named = [(path, m) for path, m in column_mentions(draft, column) if m.owner in node.owner_names]
        self._require_safe()
        self._current = int(node.version or 1)
        self.number = self._current + 1
        self._stem = f"model.{node.package}.{node.bare_name}"
        self.id = f"{self._stem}.v{self.number}"

    def add(self) -> None:
        draft, node = self._draft, self.node
        entries = entries_of(Document(draft.read(self._path)).root, node)
        if not entries:
            raise self._refusal(f"{self._path} has no entry for it")
        model, own = entries[-1], entries[0] if entries[1:] else entries[0]["versions"]
        file = PurePosixPath(draft.project.path_of(node))
        draft.create(str(file.with_stem(f"{node.bare_name}_v{self.number}")), draft.read(str(file)))
        # Only the latest version may have the model's plain file name.
        if file.stem == node.bare_name and not own["defined_in"]:
            draft.move(str(file), str(file.with_stem(f"{node.bare_name}_v{self._current}")))
        added = self._entry(model, own)
        try:
            if node.version is None:
                first = {"v": 1} | ({} if node.config.get("alias") else {"config": OneLine(alias=node.bare_name)})
                self._edit(yaml_edits.add_key(model, "latest_version", self.number, after="name"))
                self._edit(yaml_edits.add_key(model, "versions", [first, added]))
            else:
                self._edit(yaml_edits.add_item(model["versions"], added))
                if model["latest_version"]:
                    self._edit(yaml_edits.set_value(model["latest_version"], self.number))
            self._copy_unit_tests()
        except yaml_edits.SharedEntry:
            raise self._refusal("a YAML anchor shares its entry with another place") from None

    def require_copy_in(self, project: Project) -> None:
        """The rename is proved from this state on, so here is shown that the versions are what the model was."""
        was = self.node
        old, new = (project.nodes.get(key) for key in (f"{self._stem}.v{self._current}", self.id))
        if not (old and new and new.is_latest):
            raise self._refusal("dbt would not load the model with versions")
        if old.relation_name != was.relation_name:
            raise self._refusal(f"the old version would move to {old.relation_name}")
        for node in (old, new):
            keys = sorted({*was.config, *node.config} - {*_OF_ONE_VERSION})
            if key := next((key for key in keys if was.config.get(key) != node.config.get(key)), None):
                raise self._refusal(f"`{node.name}` would get another `{key}` config")
            if _promised(node) != _promised(was):
                raise self._refusal(f"`{node.name}` would promise other columns or constraints, or read other nodes")

    def _require_safe(self) -> None:
        node = self.node
        numbers = [str(each.version or 1) for each in node_versions(self._draft, "model", node.bare_name)]
        if not all(map(str.isdigit, numbers)):
            raise self._refusal("its versions are not whole numbers")
        if max(map(int, numbers)) > int(node.version or 1):
            fix = "Make that version the latest first, or leave out --through, which keeps the old name there."
            raise self._refusal(f"v{max(map(int, numbers))} is a prerelease, which it would pass over", fix)
        if "alias" in node.inline_config:
            raise self._refusal("its SQL sets an alias, which both would have", "Move `alias` to its YAML first.")
        if node.materialized == "incremental" and node.config.get("full_refresh") is False:
            raise self._refusal("it forbids a full refresh, and a new version starts without the stored rows")

    def _refusal(self, reason: str, fix: str = _BY_HAND) -> DexError:
        return DexError(f"The contract of the {self.node.label} calls for a new version, but {reason}.", fix)

    def _edit(self, change: Splice) -> None:
        self._draft.edit(self._path, change, "version")

    def _names_it(self, entry: Entry, path: str | None = None) -> bool:
        spans = [each.span for scalar in entry.scalars() for each in (scalar, scalar.key) if each]
        offsets = (mention.start for at, mention in self._named if at == (path or self._path))
        return any(start <= offset < end for offset in offsets for start, end in spans)

    def _entry(self, model: Entry, own: Entry) -> dict[str, Any]:
        """It has its own copy of all that names the column, and inherits the rest."""
        entry: dict[str, Any] = {"v": self.number}
        shared = (model[key] for key in ("constraints", "data_tests", "tests") if self._names_it(model[key]))
        entry |= {part.name: _copy(part) for part in (*shared, *own.pairs()) if part.name not in _NOT_INHERITED}
        config = {part.name: _copy(part) for part in model["config"].pairs() if self._names_it(part)}
        config |= entry.pop("config", {})
        if alias := self.node.config.get("alias"):
            plain = alias.removesuffix(f"_v{self._current}")
            config["alias"] = f"{plain}_v{self.number}"
        return entry | ({"config": config} if config else {}) | {"columns": self._columns(model, own)}

    def _columns(self, model: Entry, own: Entry) -> list[Any]:
        """dbt builds the inherited columns first, so the later ones are copied too, to keep the order."""
        choice: dict[str, Any] = next((item.loaded() for item in own["columns"] if not item["name"]), {})
        include, exclude = choice.get("include", "all"), choice.get("exclude", ())
        names = ((column, column["name"].value) for column in model["columns"])
        inherited = [c for c, name in names if (include in ("all", "*") or name in include) and name not in exclude]
        first = next((at for at, column in enumerate(inherited) if self._names_it(column)), len(inherited))
        copied = [*inherited[first:], *(column for column in own["columns"] if column["name"])]
        kept = [column["name"].value for column in inherited[:first]]
        return [with_short_lists({"include": kept}), *map(_copy, copied)]

    def _copy_unit_tests(self) -> None:
        """A unit test runs on every version, and what it expects can have only one of the names."""
        draft = self._draft
        for path in sorted({path for path, m in self._named if m.form == "unit_test" and path.endswith("ml")}):
            tests = Document(draft.read(path)).root["unit_tests"]
            for test in (t for t in tests if t["model"].value == self.node.bare_name and self._names_it(t, path)):
                include, exclude = test["versions"]["include"], test["versions"]["exclude"]
                if not exclude and not include:
                    draft.edit(
                        path, yaml_edits.add_key(test, "versions", _only("exclude", self.number), after="model"), ""
                    )
                elif exclude:
                    draft.edit(path, yaml_edits.add_item(exclude, self.number), "")
                if _lists(include, self._current) if include else not _lists(exclude, self._current):
                    own = {"name": f"{test['name'].value}_v{self.number}", "versions": _only("include", self.number)}
                    draft.edit(path, yaml_edits.add_item(tests, {**_copy(test), **own}), "version")


def _only(how: str, number: int) -> OneLine:
    return OneLine({how: [number]})


def _lists(versions: Entry, number: int) -> bool:
    return any(item.value == str(number) for item in versions)


def _promised(node: Node) -> Sequence[object]:
    parents = sorted(".".join(key.split(".")[:3]) for key in node.parents)  # A parent may get a version too.
    return list(node.declared_columns.items()), node.constraints, parents


def _copy(entry: Entry) -> Any:
    """Its value, to be written in the style that it has."""
    if entry.pairs():
        pairs = {pair.key.loaded(): _copy(pair) for pair in entry.pairs() if pair.key}
        return OneLine(pairs) if entry.is_flow else pairs
    items = [_copy(item) for item in entry]
    return (with_short_lists(items) if entry.is_flow and all(i.is_scalar for i in entry) else items) or entry.loaded()
