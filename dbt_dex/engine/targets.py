"""Where the other targets of the profile would build, worked out without their secrets and without connecting."""

from __future__ import annotations

import copy
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dbt.clients.jinja import MacroGenerator
from dbt.config.profile import read_profile
from dbt.config.renderer import ProfileRenderer
from dbt.context.providers import generate_generate_name_macro_context
from dbt_common.exceptions import DbtBaseException

from dbt_dex.errors import DexError
from dbt_dex.nodes import Node, Relation
from dbt_dex.warehouse import Destination

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project


@dataclass(frozen=True)
class OtherTarget:
    name: str
    destination: Destination | None
    unknown: str | None = None
    """Why the destination could not be worked out here."""


class _RenderedOnUse(Mapping[str, Any]):
    def __init__(self, raw: Mapping[str, Any]) -> None:
        # No --vars: a flag must not be able to move production.
        self._raw, self._renderer = raw, ProfileRenderer({})

    def __getitem__(self, key: str) -> Any:
        return self._renderer.render_data({key: self._raw[key]})[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._raw)

    def __len__(self) -> int:
        return len(self._raw)


def other_targets(project: Project, profiles: Mapping[str, Any] | None = None) -> list[OtherTarget]:
    config = project.dbt_config
    profiles = read_profile(str(project.session.profiles_dir)) if profiles is None else profiles
    targets = []
    for name, raw in ((profiles.get(config.profile_name) or {}).get("outputs") or {}).items():
        if name == config.target_name or not isinstance(raw, dict):
            continue
        try:
            if _RenderedOnUse(raw).get("type") == project.database.type:
                profile = _RenderedOnUse(config.credentials.translate_aliases(raw))
                targets.append(OtherTarget(str(name), project.database.warehouse.destination(profile)))
        except DbtBaseException as error:
            targets.append(OtherTarget(str(name), None, str(getattr(error, "msg", error)).strip().splitlines()[-1]))
    return targets


def why_unusable(project: Project, profiles: Any) -> str | None:
    """Checks shape only. A planned profile is never connected to: it could send today's secrets anywhere."""
    name = project.dbt_config.profile_name
    profile = profiles.get(name) if isinstance(profiles, dict) else None
    outputs = profile.get("outputs") if isinstance(profile, dict) else None
    if not isinstance(profile, dict) or not isinstance(outputs, dict):
        return f"it has no profile `{name}` with `outputs`."
    default = str(profile.get("target", "default"))
    if "{{" not in default and default not in outputs:
        return f"its default target `{default}` is not among the outputs."
    for target, raw in outputs.items():
        if not isinstance(raw, dict) or "type" not in raw:
            return f"the target `{target}` has no `type`."
        if raw["type"] == project.database.type:
            credentials = type(project.dbt_config.credentials)
            absent = set(credentials.json_schema().get("required", ())) - credentials.translate_aliases(raw).keys()
            if absent - {"database"}:
                return f"the target `{target}` lacks `{min(absent - {'database'})}`."
    return None


def namespaces_under(project: Project, target: OtherTarget) -> set[Relation]:
    """The schemas that the project's nodes would get under another target, as far as that is certain."""
    if not target.destination:
        return set()
    home, rules = target.destination.namespace, _naming_rules(project, target.name, target.destination, certain=True)
    found, seen = {home}, set()
    for node in project.nodes.values():
        if node.kind not in ("model", "seed", "snapshot") or not node.relation:
            continue
        config = node.dbt.config
        key = (node.kind, node.path.rpartition("/")[0], node.relation.namespace, config.database, config.schema)
        if key not in seen:
            seen.add(key)
            try:
                database, schema = (_resolve(node, part, rule) for part, rule in rules.items())
            except DbtBaseException:
                continue
            found.add(Relation.of(database if node.relation.database else None, schema))
    return found


def placer(project: Project, name: str, home: Destination) -> Callable[[Node], tuple[str, str] | None]:
    """Gives the database and the schema in which another target most likely builds a node, if its macros run here."""
    rules = _naming_rules(project, name, home, certain=False)

    def place(node: Node) -> tuple[str, str] | None:
        config = node.dbt.config
        try:
            database, schema = (
                str(getattr(config, f"target_{part}", None) or rule(getattr(config, part), node.dbt)).strip()
                for part, rule in rules.items()
            )
        except DbtBaseException:
            return None
        return database, schema

    return place


def namer(project: Project, name: str, home: Destination) -> Callable[[Node], str]:
    """Gives the alias that a node most likely has under another target."""
    rule = _naming_rules(project, name, home, certain=False, parts=("alias",))["alias"]

    def alias(node: Node) -> str:
        try:
            return str(rule(node.dbt.config.alias, node.dbt)).strip()
        except DbtBaseException:
            return str(node.dbt.alias)

    return alias


def relation_under(project: Project, target: OtherTarget, node: Node) -> str:
    database, there = project.database, target.destination
    own = node.relation and node.kind != "source"
    place = placer(project, target.name, there)(node) if there and own else None
    if not (there and node.relation and place):
        reason = target.unknown or ("its naming macros fail here" if own else "it has no relation of its own there")
        raise DexError(f"Where the target `{target.name}` builds `{node.name}` is not known: {reason}.")
    name: str | None
    name, schema = place
    here = database.warehouse.destination(database.profile)
    if not here or here.server != there.server:
        name = database.warehouse.reach(database, there)
        if not name:
            raise DexError(
                f"The target `{target.name}` is on another server.", "Rows are compared inside one warehouse."
            )
    moved = copy.copy(node.dbt)
    moved.database, moved.schema = name if node.relation.database else moved.database, schema
    return str(database.adapter.Relation.create_from(project.dbt_config, moved))


class _Uncertain(DbtBaseException):  # type: ignore[misc]
    """The name depends on something that may be different in production."""


def _uncertain(*_: Any, **__: Any) -> None:
    raise _Uncertain("")


def _naming_rules(
    project: Project, name: str, home: Destination, *, certain: bool, parts: tuple[str, ...] = ("database", "schema")
) -> dict[str, Callable[..., Any]]:
    """The project's `generate_database_name` and `generate_schema_name`, as they behave under another target."""
    placed = {"name": name, "target_name": name, "database": home.namespace.database, "schema": home.namespace.schema}
    rules = {}
    for part in parts:
        macro = project.manifest.find_generate_macro_by_name(component=part, root_project_name=project.name)
        context = generate_generate_name_macro_context(macro, project.dbt_config, project.manifest)
        context.update(
            {"env_var": _uncertain, "var": _uncertain} if certain else {}, target={**context["target"], **placed}
        )
        rules[part] = MacroGenerator(macro, context)
    return rules


def _resolve(node: Node, part: str, rule: Callable[..., Any]) -> str:
    fixed = getattr(node.dbt.config, f"target_{part}", None)
    key = f"target_{part}" if fixed else part
    value = fixed or getattr(node.dbt.config, part)
    # The config was rendered for this target. Only a plain literal is sure to be the same under another.
    inline = re.search(rf"""\b{key}['"]?\s*[=:]\s*(['"][\w-]+['"]\s*[,)}}])?""", node.code)
    if node.dbt.unrendered_config.get(key, value) != value or (inline and not inline[1]):
        _uncertain()
    return str(fixed or rule(value, node.dbt)).strip()
