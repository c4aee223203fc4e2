"""Checks a model's planned columns against its enforced contract, as dbt will when it builds."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from dbt_dex import Finding, Node, QueryError, did_you_mean, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Change, Project


@hookimpl
def dex_validate(project: Project, change: Change | None) -> Iterator[Finding]:
    for node in change.affected if change else ():
        if node.kind == "model" and node.config["contract"]["enforced"] and node.materialized != "ephemeral":
            binding = project.bind(node)
            if binding.columns:
                yield from _compare(project, node)
            elif binding.unchecked:
                subject = f"The contract of the {node.label}"
                yield Finding.unchecked("contracts", subject, f"{binding.unchecked}.", **project.locate(node))


def _compare(project: Project, node: Node) -> Iterator[Finding]:
    def broken(column: str | None, message: str, fix: str | None) -> Finding:
        where = project.locate(node, *filter(None, [column]), in_yaml=True)
        return Finding(
            "contract_broken", "error", f"The contract of the {node.label} {message}.", fix, column=column, **where
        )

    structs = {name.rpartition(".")[0] for name in node.declared_columns}
    if untyped := [name for name, kind in node.declared_columns.items() if not kind and name not in structs]:
        yield from (broken(name, f"gives `{name}` no `data_type`", "Add one.") for name in untyped)
        return
    database, translate = project.database, project.database.traits.translate_type
    aliased = node.config["contract"]["alias_types"]
    # Both sides go through the adapter, so that two spellings of one type compare equal.
    declared = {
        name: {"name": name, "quote": column.get("quote"), "data_type": (translate if aliased else str)(kind)}
        for name, column in node.manifest_entry["columns"].items()
        if (kind := column.get("data_type"))
    }
    casts = [
        database.warehouse.typed_null(column["data_type"])
        + f" as {database.quote(name) if column.get('quote') else name}"
        for name, column in database.traits.contract_columns(declared).items()
    ]
    try:
        promised = (
            {c.name: c.type for c in database.adapter_columns(f"select {', '.join(casts)} limit 0")} if casts else {}
        )
    except QueryError as error:
        yield broken(
            None, f"has a type that the warehouse rejects: {str(error).splitlines()[0]}", "Correct the `data_type`."
        )
        return
    planned = {column.name: column.type for column in database.adapter_columns(project.as_query(node))}
    for name, kind in promised.items():
        if name not in planned:
            fix = did_you_mean(name, planned.keys() - promised.keys()) or "Keep the column, or change the contract."
            yield broken(name, f"promises `{name}`, which the model does not select", fix)
        elif planned[name] != kind:
            yield broken(
                name, f"promises `{name}` as {kind}, but it is {planned[name]}", "Cast it, or change the contract."
            )
    for name in (name for name in planned if name not in promised):
        yield broken(name, f"does not list the column `{name}`", f"Add it, with `data_type: {planned[name].lower()}`.")
    for name in (name for constraint in node.constraints for name in constraint.get("columns", ())):
        if project.probe(node, name):
            yield broken(
                name, f"has a constraint on `{name}`, which the model does not select", did_you_mean(name, planned)
            )
    for check in (
        each["expression"] for each in node.constraints if each["type"] == "check" and each.get("expression")
    ):
        if problem := project.probe(node, f"({check})"):
            yield broken(problem.name, f"has a check that does not fit its columns: {problem.message}", problem.fix)
