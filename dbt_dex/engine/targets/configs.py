"""A node's config, and so its place, under another target. dbt keeps only what they are under this one."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any

from dbt.context.context_config import UnrenderedConfigGenerator
from dbt.utils import fqn_search

from dbt_dex.base.nodes import Node
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.targets.dbt_2_layout import layout_by_dbt_2
from dbt_dex.engine.targets.jinja import Guess, TargetJinja
from dbt_dex.engine.targets.profiles import OtherTarget

_OF_PLACE = ("enabled", "materialized", "database", "schema", "target_database", "target_schema", "store_failures")
OF_STORAGE = ("location", "format", "options", "location_root", "include_full_name_in_path", "properties")
_OF_EXISTENCE = ("enabled", "materialized")
_HOOKS = ("pre-hook", "post-hook")
_KEYS = frozenset({*_OF_PLACE, *OF_STORAGE, *_HOOKS, "alias", "catalog", "project", "dataset"})
_CONFIG = re.compile(r"\bconfig\s*(\(|\.set\b)")
_CONFIG_TAG = re.compile(r"""(?s)\{\{-?\s*config\s*\((?:'[^']*+'|"[^"]*+"|[^'"])*?\)\s*-?\}\}""")
_OF_THE_TARGET = re.compile(r"\b(target(?!\.type\b)|this|model|schema|database|generate_\w+_name\w*)\b(?!\s*=[^=])")
_STRING = re.compile(r"""'[^']*+'|"[^"]*+\"""")
_VARIABLE = re.compile(r"var\s*\(")

Settings = Mapping[str, Guess]


@dataclass(frozen=True)
class Placed:
    database: str | None
    schema: str
    certain: bool


class TargetConfigs:
    def __init__(self, project: ProjectGraph, target: OtherTarget) -> None:
        self._project, self.jinja = project, TargetJinja(project, target)
        self._by_dbt_2 = layout_by_dbt_2(project, target)
        self._settings: dict[object, Settings] = {}
        self._entries: dict[str, dict[tuple[str, Any], Any]] = {}

    def settings(self, node: Node) -> Settings:
        """Those that say whether and where a node is built, and its own hooks. Alike nodes get the same object."""
        inline, patch = self._inline(node), self._patch(node)
        named = tuple(takewhile(self._project_keys.__contains__, node.dbt.fqn))
        key = (node.kind, node.package, named, repr(inline), repr(patch))
        if key not in self._settings:
            self._settings[key] = dict(self._merged(node, inline, patch))
        ours, theirs = self._settings[key], self._by_dbt_2.get(node.id)
        if not theirs:
            return ours
        return {**ours, **{name: _corrected(ours[name], theirs["config"].get(name)) for name in _OF_EXISTENCE}}

    def sets(self, key: str) -> bool:
        """Whether any dbt_project.yml has this setting."""
        return not self._project_keys.isdisjoint((key, f"+{key}"))

    def place(self, node: Node) -> Placed | None:
        """`None` if the naming macros fail here."""
        ours, theirs = self._place(node), self._by_dbt_2.get(node.id)
        if not theirs or (ours and ours.schema == theirs["schema"] and ours.database in (None, theirs["database"])):
            return ours
        return Placed(theirs["database"] if node.dbt.database else None, theirs["schema"], False)

    def _place(self, node: Node) -> Placed | None:
        settings, parts = self.settings(node), []
        for part in ("database", "schema"):
            fixed, custom = settings[f"target_{part}"], settings[part]
            name = fixed if fixed.value and node.kind == "snapshot" else self.jinja.name(part, node, custom.value)
            if not name:
                return None
            parts.append(Guess(name.value, name.certain and fixed.certain and custom.certain))
        database, schema = parts
        return Placed(database.value if node.dbt.database else None, schema.value, database.certain and schema.certain)

    def alias(self, node: Node) -> Guess:
        custom = self.settings(node)["alias"]
        name = self.jinja.name("alias", node, custom.value)
        ours = Guess(name.value, name.certain and custom.certain) if name else Guess(node.dbt.alias, False)
        return _corrected(ours, self._by_dbt_2.get(node.id, {}).get("alias"))

    def hooks(self, node: Node) -> set[str]:
        given = (self.settings(node)[key].value or [] for key in _HOOKS)
        listed = (hook for hooks in given for hook in (hooks if isinstance(hooks, list) else [hooks]))
        return {*node.hooks, *(str(hook.get("sql") if isinstance(hook, dict) else hook) for hook in listed)}

    def source(self, node: Node) -> dict[str, Any]:
        """The properties, config and meta of a source's table, all as one, where Jinja may change them."""
        whole = self._entry(node.dbt.file_id, "sources", node.source_name)
        table: Any = next((each for each in whole.get("tables") or () if each.get("name") == node.bare_name), {})
        written: dict[str, Any] = {"enabled": node.dbt.unrendered_config.get("enabled")}
        for entry in (whole, table):
            config = entry.get("config") or {}
            for part in (entry, entry.get("external"), entry.get("meta"), config.get("meta"), config):
                written |= part or {}
        varying = (key for key, value in written.items() if isinstance(value, str) and key != "description")
        guesses = {
            key: self.jinja.yaml_value(node.package, written[key])
            for key in varying
            if "{{" in written[key] or "{%" in written[key]
        }
        found = {key: guess.value for key, guess in guesses.items() if guess}
        if theirs := self._by_dbt_2.get(node.id):
            found |= {key: theirs[key] for key in ("database", "schema", "identifier")}
        return found | {"own_database": written.get("database")}

    def _merged(self, node: Node, inline: Settings, patch: Mapping[str, Any]) -> Iterator[tuple[str, Guess]]:
        resource, generator = node.dbt, UnrenderedConfigGenerator(self.jinja.config)
        written = generator.calculate_node_config_dict(
            inline, resource.fqn, resource.resource_type, node.package, False, patch
        )
        if node.kind == "function":  # dbt gives a function the models' section, when it is asked for it unrendered.
            written = {**self._of_functions(node), **patch, **inline}
        for key in _KEYS:
            value = written.get(key)
            if isinstance(value, Guess) or key in _HOOKS:
                yield key, value if isinstance(value, Guess) else Guess(value)
            elif key in written:
                yield key, self.jinja.yaml_value(node.package, value) or Guess(resource.config.get(key), False)
            else:
                default = {"enabled": True}.get(key) if key in resource.config_call_dict else resource.config.get(key)
                yield key, Guess(default)

    def _of_functions(self, node: Node) -> dict[str, Any]:
        projects = self.jinja.config.load_dependencies()
        sections = (
            projects[name].unrendered.project_dict.get("functions") for name in (node.package, self._project.name)
        )
        levels = (level for section in sections for level in fqn_search(section or {}, node.dbt.fqn))
        return {key.lstrip("+"): value for level in levels for key, value in level.items()}

    def _inline(self, node: Node) -> dict[str, Guess]:
        """What `config()` sets in the node's own code."""
        given = node.dbt.config_call_dict
        deciding = "" if node.is_python or node.path.endswith((".yml", ".yaml")) else self._deciding(node.code)
        reached = self._project.macro_calls.with_own_macros(deciding) if deciding else ""
        # A test's config was rendered before it was written into its code.
        certain = not (_VARIABLE.search(reached) or node.kind == "test")
        if _OF_THE_TARGET.search(_STRING.sub("", reached) if _CONFIG_TAG.fullmatch(reached) else reached):
            rendered = self.jinja.config_calls(node, deciding)
            given, certain = (rendered.value, rendered.certain) if rendered else (given, False)
        return {
            key: Guess(value, certain or _is_literal(key, deciding)) for key, value in given.items() if key in _KEYS
        }

    def _deciding(self, code: str) -> str:
        """The part of a template on which its calls of `config()` depend."""
        if self._configuring_macros and self._project.macro_calls.reached(code) & self._configuring_macros:
            return code
        calls = _CONFIG.findall(code)
        tag = _CONFIG_TAG.search(code) if len(calls) == 1 else None
        return tag[0] if tag and "{%" not in code[: tag.start()] else (code if calls else "")

    def _patch(self, node: Node) -> dict[str, Any]:
        """What YAML sets for the node, as it is written."""
        file = node.dbt.patch_path
        entry = self._entry(file, f"{node.kind}s", node.bare_name) if file else {}
        wanted = str(getattr(node.dbt, "version", None))
        version: Any = next((each for each in entry.get("versions") or () if str(each.get("v")) == wanted), {})
        config = {**(entry.get("config") or {}), **(version.get("config") or {})}
        return {key: value for key, value in config.items() if key in _KEYS}

    def _entry(self, file_id: str, section: str, name: str) -> Any:
        if file_id not in self._entries:
            document = getattr(self._project.manifest.files.get(file_id), "dfy", {})
            lists = ((key, entries) for key, entries in document.items() if isinstance(entries, list))
            self._entries[file_id] = {
                (key, entry.get("name")): entry
                for key, entries in lists
                for entry in entries
                if isinstance(entry, dict)
            }
        return self._entries[file_id].get((section, name), {})

    @cached_property
    def _configuring_macros(self) -> set[str]:
        calls = self._project.macro_calls
        return {key for key, code in calls.code.items() if key not in calls.built_in and _CONFIG.search(code)}

    @cached_property
    def _project_keys(self) -> set[str]:
        """Every key of every dbt_project.yml: a node's path matters only as far as it is among them."""
        keys, pending = set(), [each.unrendered.project_dict for each in self.jinja.config.load_dependencies().values()]
        while pending:
            section = pending.pop()
            keys.update(section)
            pending += [value for value in section.values() if isinstance(value, dict)]
        return keys


def _corrected(ours: Guess, by_dbt_2: Any) -> Guess:
    """dbt 2 does not say whether a variable had a part in it."""
    return ours if by_dbt_2 in (None, ours.value) else Guess(by_dbt_2, False)


def _is_literal(key: str, code: str) -> bool:
    return bool(re.search(rf"""\b{key}['"]?\s*[=:]\s*(['"][^'"{{]*['"]|[Tt]rue|[Ff]alse)\s*[,)}}]""", code))
