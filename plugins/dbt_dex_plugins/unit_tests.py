"""Checks that unit tests' fixtures still fit the columns of their model and its inputs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dbt_dex import Column, Finding, Node, QueryError, did_you_mean, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Change, Project


@hookimpl
def dex_validate(project: Project, change: Change | None) -> Iterator[Finding]:
    for test in change.affected if change else ():
        if test.kind == "unit_test" and project.parents(test):
            yield from _check(project, test, project.parents(test)[0])


def _check(project: Project, test: Node, model: Node) -> list[Finding]:
    if reason := project.bind(model).unchecked:
        return [Finding.unchecked("unit_tests", f"The {test.label}", f"{reason}.", **project.locate(test))]
    findings = []
    for given in test.manifest_entry["given"]:
        if node := _input_of(project, model, given["input"]):
            findings += _unknown_columns(project, test, f"`{node.name}`", _columns_in(given), project.columns(node))
    if findings:
        return findings
    binding = project.bind(test)
    if problem := binding.problem:
        message = f"The {test.label} will not run: {problem.message.rstrip('.')}."
        missing_input = "was not found" in problem.message
        fix = "Give it a `given` entry for every ref and source of the model." if missing_input else problem.fix
        return [Finding("fixture_mismatch", "error", message, fix, column=problem.name, **project.locate(test))]
    if binding.unchecked:
        return [Finding.unchecked("unit_tests", f"The {test.label}", f"{binding.unchecked}.", **project.locate(test))]
    if isinstance(test.manifest_entry["expect"]["rows"], str):
        return _check_expected_sql(project, test, binding.columns or ())
    return _unknown_columns(
        project, test, f"`{model.name}`", _columns_in(test.manifest_entry["expect"]), binding.columns
    )


def _input_of(project: Project, model: Node, call: str) -> Node | None:
    if call.strip() == "this":
        return model
    names, is_source = re.findall(r"""['"]([^'"]+)['"]""", call), call.strip().startswith("source")
    matching = [
        parent
        for parent in project.parents(model)
        if (parent.name == ".".join(names) if is_source else parent.kind != "source" and parent.bare_name in names)
    ]
    return matching[0] if len(matching) == 1 else None


def _columns_in(fixture: dict[str, Any]) -> list[str]:
    rows = fixture["rows"] if isinstance(fixture["rows"], list) else []
    return list(dict.fromkeys(str(name) for row in rows for name in row))


def _unknown_columns(
    project: Project, test: Node, owner: str, names: list[str], columns: tuple[Column, ...] | None
) -> list[Finding]:
    known = [column.name.lower() for column in columns or ()]
    return [
        Finding(
            "fixture_mismatch",
            "error",
            f"The {test.label} has a fixture with the column `{name}`, which {owner} does not have.",
            did_you_mean(name, known) or "Remove it from the fixture, or keep the column.",
            column=name,
            **project.locate(test, name),
        )
        for name in names
        if known and name.lower() not in known
    ]


def _check_expected_sql(project: Project, test: Node, columns: tuple[Column, ...]) -> list[Finding]:
    """dbt selects every column of the model from an expectation that is written in SQL."""
    try:
        expected = {column.name.lower() for column in project.database.describe(test.manifest_entry["expect"]["rows"])}
        missing = [column.name for column in columns if column.name.lower() not in expected]
        fault = f"lacks the column `{missing[0]}`" if missing else None
    except QueryError as error:
        fault = f"does not run: {str(error).splitlines()[0]}"
    message = f"The `expect` SQL of the {test.label} {fault}."
    return [Finding("fixture_mismatch", "error", message, **project.locate(test, "expect"))] if fault else []
