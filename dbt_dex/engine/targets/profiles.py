"""Where the other targets of the profile would build, worked out without their secrets and without connecting."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from dbt.config.profile import read_profile
from dbt.config.renderer import ProfileRenderer
from dbt_common.exceptions import DbtBaseException

from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.warehouses.description import Destination, Profile

UNKNOWN_SCHEMA = "dex_unknown_schema"


@dataclass(frozen=True)
class OtherTarget:
    name: str
    destination: Destination | None
    unknown: str | None = None
    """Why the destination could not be worked out here."""
    profile: Profile = field(default_factory=dict, compare=False, repr=False)
    """A key that cannot be rendered here raises dbt's error when it is read."""
    but_for_its_schema: OtherTarget | None = None
    """Where only the schema is unknown: the same target with a made-up one, which still tells its fixed places."""


class _RenderedOnUse(Mapping[str, Any]):
    def __init__(self, raw: Mapping[str, Any]) -> None:
        # No --vars: a flag must not be able to move production.
        self._raw, self._renderer = raw, ProfileRenderer({})

    def __getitem__(self, key: str) -> Any:
        return self._renderer.render_data({key: self._raw[key]})[key]

    def __contains__(self, key: object) -> bool:
        return key in self._raw

    def __iter__(self) -> Iterator[str]:
        return iter(self._raw)

    def __len__(self) -> int:
        return len(self._raw)


def this_target(project: ProjectGraph) -> OtherTarget:
    database = project.database
    return OtherTarget(project.target, database.warehouse.destination(database.profile), None, database.profile)


def other_targets(project: ProjectGraph, profiles: Mapping[str, Any] | None = None) -> list[OtherTarget]:
    config = project.dbt_config
    profiles = read_profile(str(project.session.profiles_dir)) if profiles is None else profiles
    targets = []
    for name, raw in ((profiles.get(config.profile_name) or {}).get("outputs") or {}).items():
        if name == config.target_name or not isinstance(raw, dict):
            continue
        profile = _RenderedOnUse(raw)
        try:
            if profile.get("type") == project.database.type:
                profile = _RenderedOnUse(config.credentials.translate_aliases(raw))
                targets.append(OtherTarget(str(name), project.database.warehouse.destination(profile), None, profile))
        except DbtBaseException as error:
            reason = str(getattr(error, "msg", error)).strip().splitlines()[-1]
            rest, partly = _RenderedOnUse({**config.credentials.translate_aliases(raw), "schema": UNKNOWN_SCHEMA}), None
            with suppress(DbtBaseException):
                partly = OtherTarget(str(name), project.database.warehouse.destination(rest), reason, rest)
            targets.append(OtherTarget(str(name), None, reason, profile, partly))
    return targets


def production_targets(project: ProjectGraph, profiles: Mapping[str, Any] | None = None) -> list[OtherTarget]:
    return [other for other in other_targets(project, profiles) if project.policy.why_production(other.name)]


def why_unusable(project: ProjectGraph, profiles: Any) -> str | None:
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
