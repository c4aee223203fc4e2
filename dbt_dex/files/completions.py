"""The values that shell completion offers. They come from files alone: no dbt, no plugin, no connection."""

from collections.abc import Sequence

from dbt_dex.base.scope import Scope

Candidates = dict[str, str]
"""Each with its description."""

_NODES = ("model", "seed", "snapshot")
KINDS = ("column", *_NODES, "source", "macro", "var")


def nodes(scope: Scope, _: Sequence[str] = ()) -> Candidates:
    return _nodes(scope, _NODES)


def nodes_of_kind(scope: Scope, given: Sequence[str]) -> Candidates:
    """For a command whose first argument is a kind."""
    return _nodes(scope, _NODES if given[0] == "column" else [kind for kind in _NODES if kind == given[0]])


def values_for(scope: Scope, parameter: str) -> Candidates:
    """For the parameters that mean the same in every command."""
    if parameter in ("model", "objects", "targets", "scaffold", "mutate"):
        return nodes(scope)
    if parameter in ("target", "against"):
        return _targets(scope)
    if parameter == "base":
        from dbt_dex.files.git import branches

        return dict.fromkeys(branches(scope.root()), "")
    return {}


def _nodes(scope: Scope, kinds: Sequence[str]) -> Candidates:
    from dbt_dex.files.layout import Layout

    root = scope.root()
    folders = Layout.at(root).folders
    found = {
        file.stem: kind
        for kind in kinds
        for folder in folders[kind]
        for file in (root / folder).rglob("[!.]*")
        if file.suffix in ((".csv",) if kind == "seed" else (".sql", ".py"))
    }
    return dict(sorted(found.items()))


def _targets(scope: Scope) -> Candidates:
    from dbt_dex.files.inputs import load_yaml_mapping

    project, profiles = (
        load_yaml_mapping(file.read_bytes(), file.name)
        for file in (scope.root() / "dbt_project.yml", scope.profiles() / "profiles.yml")
    )
    profile = profiles.get(scope.profile or str(project.get("profile")))
    outputs = profile.get("outputs") if isinstance(profile, dict) else None
    return dict.fromkeys(map(str, outputs), "") if isinstance(outputs, dict) else {}
