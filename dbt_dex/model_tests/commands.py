"""The command that writes and measures a model's tests."""

from __future__ import annotations

import click

from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Amount, Scope
from dbt_dex.command import Offer, command

MOST_MUTANTS = 100


@command("transform test", tool=Offer("plans", "scaffold mutate incremental max_mutants"))
@click.option("--scaffold", metavar="MODEL", help="Plan a unit test with made-up inputs and computed results.")
@click.option("--mutate", metavar="MODEL", help="Plant faults in the model's SQL, and see which its tests miss.")
@click.option("--incremental", metavar="MODEL", help="Replay its history in slices, and compare with one full build.")
@click.option("--max-mutants", type=click.IntRange(1), metavar="N", help="Try at most N faults; 100 by default.")
def test(
    scope: Scope,
    *,
    scaffold: str | None = None,
    mutate: str | None = None,
    incremental: str | None = None,
    max_mutants: int | None = None,
    budget: Amount = None,
) -> Report:
    """Write a unit test for a model, measure how good its tests are, or try its incremental runs.

    Example: dbt-dex transform test --mutate orders
    """
    if sum(map(bool, (scaffold, mutate, incremental))) != 1:
        cause = "Give one of --scaffold MODEL, --mutate MODEL and --incremental MODEL."
        raise DexError(cause, "To run the tests, use `dbt-dex test`.")
    if incremental:
        from dbt_dex.ci.rehearsal.on_demand import replay

        return replay(scope.spending(budget), incremental)
    from dbt_dex.author.authoring import authored
    from dbt_dex.model_tests import mutation, unit_test

    scope, model = scope.spending(budget), scaffold or mutate or ""
    if scaffold:
        return authored(scope, "transform test --scaffold", f"unit test {model}", lambda b: unit_test.write(b, model))
    most = MOST_MUTANTS if max_mutants is None else max(max_mutants, 1)
    report = authored(scope, "transform test --mutate", "", lambda bench: mutation.measure(bench, model, most))
    del report.data["plan_id"]
    return report
