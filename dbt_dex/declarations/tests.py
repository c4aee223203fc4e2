"""The dbt tests that make plain dbt enforce a declaration."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from dbt_dex.files.dbt_package import package_files
from dbt_dex.plans.declaration_schema import Declaration

RANGED_UNITS = ("fraction", "percent", "count")
NAME_PREFIX = "declared_"


def declared_tests(
    declared: Declaration, prefix: str, selected: set[str], parent_call: str | None, quoted: Mapping[str, str]
) -> Iterator[tuple[str | None, Any]]:
    """Each test with the column that it goes under, if any. Their names let a later declaration replace them.

    `quoted` spells the columns that need quotes in SQL.
    """

    def test(name: str, about: str, arguments: dict[str, Any]) -> dict[str, Any]:
        label = re.sub(r"\W+", "_", f"{NAME_PREFIX}{declared.model}_{about}")
        return {name: {"name": label, **({"arguments": arguments} if arguments else {})}}

    if len(declared.grain) == 1:
        yield declared.grain[0], test("unique", "grain", {})
        yield declared.grain[0], test("not_null", "grain_filled", {})
    elif declared.grain:
        yield None, test(f"{prefix}grain", "grain", {"columns": [quoted.get(name, name) for name in declared.grain]})
    population = declared.population
    for at, rule in enumerate(population.filters if population else ()):
        if rule.column.lower() in selected:
            values = rule.model_dump(exclude={"column"}, exclude_none=True)
            yield rule.column, test(f"{prefix}population_filter", f"population_{at + 1}", values)
    if population and population.parent:
        key = {quoted.get(ours, ours): quoted.get(its, its) for ours, its in population.parent.key.items()}
        where = {"parent_where": population.parent.where} if population.parent.where else {}
        yield (
            None,
            test(f"{prefix}parent_population", "parent", {"parent": parent_call, "key": key, **where}),
        )
    for name, meaning in declared.columns.items():
        if meaning.unit in RANGED_UNITS:
            yield name, test(f"{prefix}unit_range", f"{name}_unit", {"unit": meaning.unit})


def standalone_tests() -> str:
    """The package's generic tests as one macro file, for a project that has not installed the package."""
    source = "\n\n".join(text for path, text in package_files().items() if "/generic_tests/" in path)
    renamed = re.sub(r"(\{% (?:test|macro) )", r"\1dex_", source.replace("dbt_dex.", "dex_"))
    return f"{{# The tests that enforce this project's declarations. Copied from dbt-dex. #}}\n\n{renamed}"
