"""A dbt that has changed under a patch: a guard's patch stops the command, and a speed-up is left out."""

from pkgutil import resolve_name

import pytest

from dbt_dex.base.swapping import swapped
from dbt_dex.engine.patches import declared, shortcuts
from dbt_dex.engine.patches.patch import Misfit, Patch, Speedup
from dbt_dex.worker.address import why_off

EDIT = {"models/other.sql": "select customer_id, revenue from {{ ref('revenue') }}"}
SPEEDUPS = [each for each in vars(declared).values() if isinstance(each, Speedup)]


class Theirs:
    def send(self, sql, limit, fetch=False):
        return sql


def answer(project):
    report = project.plan(EDIT)
    assert report.ok, report
    return report.findings, report.diffs, report.data["columns"]


@pytest.mark.parametrize(
    ("parameters", "as_patch", "as_speedup"),
    [
        ("sql, limit, fetch", True, True),
        ("_, ...", True, True),
        ("sql, limit", True, False),
        ("sql", False, False),
        ("query, ...", False, False),
        ("sql, limit, fetch, more", False, False),
    ],
)
def test_which_parameters_fit(parameters, as_patch, as_speedup):
    target = (f"{__name__}:Theirs", "send", parameters)
    assert (Patch(*target).misfit() is None, Speedup(*target).applies()) == (as_patch, as_speedup)


def test_a_missing_target_is_named_and_never_added():
    with pytest.raises(Misfit, match=r"Theirs\.gone` is missing"):
        Patch(f"{__name__}:Theirs", "gone").install(lambda _: 1)
    with pytest.raises(Misfit, match=r"Theirs\.send` no longer takes \(sql\)"):
        Patch(f"{__name__}:Theirs", "send", "sql", optional=True).applied(lambda _: 1, Theirs())
    with pytest.raises(AttributeError), swapped(Theirs, "gone", 1):
        pass
    Patch(f"{__name__}:Theirs", "gone", optional=True).install(lambda _: 1)
    assert not hasattr(Theirs, "gone")


@pytest.mark.parametrize("patch", [declared.RELEASE, declared.ENVIRONMENT, declared.LOADER_METHODS[1]])
def test_a_plan_refuses_without_a_patch_that_it_needs(shop, monkeypatch, patch):
    project = shop()
    monkeypatch.setattr(patch, "name", "renamed_by_dbt")
    report = project.plan(EDIT)
    assert report.exit_code == 2 and "renamed_by_dbt` is missing" in report.errors[0]


def test_a_build_sends_nothing_through_a_half_guarded_adapter(shop, monkeypatch):
    project = shop()
    with monkeypatch.context() as changed:
        changed.setattr(declared.EXECUTE, "name", "renamed_by_dbt")
        report = project.dex.dbt("build", "--quiet")
    assert report.exit_code == 2 and "renamed_by_dbt` is missing" in report.errors[0]
    assert not (project.root / "target/run").exists()


def test_speedups_that_do_not_fit_are_left_out(shop, monkeypatch):
    project = shop()
    expected = answer(project)
    for speedup in SPEEDUPS:
        monkeypatch.setattr(speedup, "name", "renamed_by_dbt")
    assert answer(project) == expected and project.dex.dbt("build", "--quiet").ok


def test_the_switch_turns_every_speedup_off_and_changes_no_answer(shop, monkeypatch):
    project = shop()

    def replaced():
        def current():
            return [vars(resolve_name(each.owner)).get(each.name) for each in SPEEDUPS]

        usual = current()
        with shortcuts.shortcuts(project.root), shortcuts.walking_once():
            return current() != usual

    expected = answer(project)
    assert replaced()
    monkeypatch.setenv("DBT_DEX_SPEEDUPS", "0")
    monkeypatch.setenv("DBT_DEX_WORKER", "1")
    assert not replaced() and not any(each.applies() for each in SPEEDUPS)
    assert answer(project) == expected and project.dex.dbt("build", "--quiet").ok
    assert why_off() == "DBT_DEX_SPEEDUPS is off"
