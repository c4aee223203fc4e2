"""Refuses a mart that has no description."""

from dbt_dex import Finding, hookimpl


@hookimpl
def dex_validate(project, nodes):
    return [
        Finding(
            "description_missing",
            "error",
            f"The {node.label} has no description.",
            fix="Say in its YAML what one row stands for.",
            **project.locate(node),
        )
        for node in nodes
        if node.kind == "model" and "/marts/" in node.path and not node.dbt.description
    ]
