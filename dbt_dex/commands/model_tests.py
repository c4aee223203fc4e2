"""`transform test`: write a model's unit test, or measure its tests with mutants."""

from dbt_dex.commands import project_command
from dbt_dex.commands.authoring import authored
from dbt_dex.errors import DexError
from dbt_dex.report import Report
from dbt_dex.scope import Scope

MOST_MUTANTS = 100


@project_command
def test(
    scope: Scope, *, scaffold: str | None = None, mutate: str | None = None, max_mutants: int | None = None
) -> Report:
    if scaffold and not mutate:
        from dbt_dex.author.unit_test import write

        return authored(scope, "transform test --scaffold", f"unit test {scaffold}", lambda b: write(b, scaffold))
    if mutate and not scaffold:
        from dbt_dex.author.mutation import measure

        most = MOST_MUTANTS if max_mutants is None else max(max_mutants, 1)
        report = authored(scope, "transform test --mutate", "", lambda bench: measure(bench, mutate, most))
        del report.data["plan_id"]
        return report
    raise DexError("Give either --scaffold MODEL or --mutate MODEL.", "To run the tests, use `dbt-dex test`.")
