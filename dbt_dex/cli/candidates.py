"""The values that an argument can be completed to. They come from files alone: no dbt, no plugin, no connection."""

from collections.abc import Sequence

from dbt_dex.scope import Scope

Candidates = dict[str, str]
"""Each with its description."""

_NODES = ("model", "seed", "snapshot")
_KINDS = ("column", *_NODES, "source", "macro", "var")
_CHOICES = {
    "kind": _KINDS,
    "axis": ("schema", "volume", "grain", "semantic"),
    "status": ("running", "succeeded", "failed", "timeout", "canceled"),
    "active": ("true", "false"),
    "if_exists": ("overwrite", "edit"),
    "connector": ("bigquery", "clickhouse", "databricks", "duckdb", "postgres", "redshift", "snowflake", "trino"),
}
_PLANS = {"apply": ("pending", "undone"), "undo": ("applied",)}


def values_for(scope: Scope, path: Sequence[str], parameter: str, given: Sequence[str]) -> Candidates:
    """`path` is the command's words, and `given` the arguments that it already has."""
    command = path[-1] if path else ""
    if parameter in _CHOICES:
        return dict.fromkeys(_CHOICES[parameter], "")
    if parameter in ("model", "objects", "targets", "scaffold", "mutate") or command in ("lineage", "references"):
        return _nodes(scope, _NODES) if parameter != "depth" else {}
    if command in ("rename", "remove") and parameter in ("old", "name"):
        return _nodes(scope, _NODES if given[0] == "column" else [kind for kind in _NODES if kind == given[0]])
    if parameter == "plan_id":
        from dbt_dex.plans.store import PlanStore

        plans, _ = PlanStore(scope.root()).all()
        return {plan.id: plan.intent for plan in plans if plan.status in _PLANS.get(command, (plan.status,))}
    if parameter == "run_id":
        from dbt_dex.runs.history import History

        return dict.fromkeys(sorted(History(scope.root()).ids(), reverse=True)[:20], "")
    if parameter in ("target", "against"):
        return _targets(scope)
    if parameter == "base":
        from dbt_dex.plans.git import branches

        return dict.fromkeys(branches(scope.root()), "")
    return {}


def _nodes(scope: Scope, kinds: Sequence[str]) -> Candidates:
    from dbt_dex.layout import Layout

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
    from dbt_dex.inputs import load_yaml_mapping

    project, profiles = (
        load_yaml_mapping(file.read_bytes(), file.name)
        for file in (scope.root() / "dbt_project.yml", scope.profiles() / "profiles.yml")
    )
    profile = profiles.get(scope.profile or str(project.get("profile")))
    outputs = profile.get("outputs") if isinstance(profile, dict) else None
    return dict.fromkeys(map(str, outputs), "") if isinstance(outputs, dict) else {}
