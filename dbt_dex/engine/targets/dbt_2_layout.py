"""Asks dbt 2 where another target builds, for a project whose Jinja dbt 1 cannot speak for."""

import re
from collections.abc import Mapping
from typing import Any
from weakref import WeakKeyDictionary

import yaml
from dbt.config.profile import read_profile

from dbt_dex.base.errors import DexError
from dbt_dex.engine.dbt2.asking import Question
from dbt_dex.engine.dbt2.own_jinja import why_only_dbt_2
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.engine.targets.jinja import as_jinja_sees
from dbt_dex.engine.targets.profiles import OtherTarget

Layout = Mapping[str, Mapping[str, Any]]
"""By id, the entries of its manifest for the nodes that are enabled there."""

_asked: WeakKeyDictionary[ProjectGraph, dict[OtherTarget, Layout]] = WeakKeyDictionary()
_OF_THE_TARGET = re.compile(r"\btarget\s*[.\[]")


def layout_by_dbt_2(project: ProjectGraph, target: OtherTarget) -> Layout:
    """Empty where dbt 1's own answer holds."""
    if not project.as_dbt_2_has_it or target.name == project.target:
        return {}
    known = _asked.setdefault(project, {})
    if target not in known:
        known[target] = _ask(project, target) if project.set_aside or _has_its_own_jinja(project) else {}
    return known[target]


def _has_its_own_jinja(project: ProjectGraph) -> bool:
    """In a branch that this target does not take, it sets nothing aside."""
    settings = [each.unrendered.project_dict for each in project.dbt_config.load_dependencies().values()]
    documents = [getattr(file, "dfy", None) for file in project.manifest.files.values()]
    texts = (*project.macro_calls.own.values(), *(node.code for node in project.disabled), *map(str, settings))
    return any(_OF_THE_TARGET.search(text) and why_only_dbt_2(text) for text in (*texts, *map(str, documents)))


def _ask(project: ProjectGraph, target: OtherTarget) -> Layout:
    folder, name = project.session.new_folder(), project.profile_name
    profile = {name: {"target": target.name, "outputs": {target.name: _without_secrets(project, target)}}}
    (folder / "profiles.yml").write_text(yaml.safe_dump(profile), encoding="utf-8")
    args = ["parse", "--profile", name, "--target", target.name]
    answer = Question(project.session, args, project.as_dbt_2_has_it, folder).answer()
    if not answer.manifest:
        said = next((str(event.error) for event in answer.errors), answer.printed.strip()[-300:])
        cause = f"Only dbt 2 can say where the target `{target.name}` builds, and it cannot parse the project for it"
        fix = f"`dbt parse --target {target.name}` must work here. It needs none of that target's secrets."
        raise DexError(f"{cause}: {project.database.redact(' '.join(said.split()), None)}", fix)
    return {**answer.manifest["nodes"], **answer.manifest["sources"]}


def _without_secrets(project: ProjectGraph, target: OtherTarget) -> dict[str, Any]:
    """This target's entry, which dbt 2 is known to take, with what Jinja may see of the other. Nothing connects."""
    config, seen = project.dbt_config, as_jinja_sees(project, target)
    written = read_profile(str(project.session.profiles_dir))[project.profile_name]["outputs"][project.target]
    own, entry = config.to_target_dict(), dict[str, Any]()
    for key, value in written.items():
        (plain,) = config.credentials.translate_aliases({key: None})
        entry[key] = seen[plain] if isinstance(seen.get(plain), str | int) else _blank(value)
    named = config.credentials.translate_aliases(written)
    return entry | {key: seen[key] for key in ("database", "schema") if key not in named and seen[key] != own[key]}


def _blank(value: Any) -> Any:
    if isinstance(value, dict | list):
        return type(value)()
    return value if isinstance(value, bool) else "unused"
