"""Plugins that hang or exit. Those that raise are in test_plugins.py."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.plugin_host.test_plugins import HEAD, TYPO
from tests.support.common import assert_clean, codes, only

SLEEPS = "time.sleep(600)"
RETRIES = "while True:\n        with suppress(Exception): sum(range(1000))"


def files(code, seconds=0.3):
    imports = f"{HEAD}import sys, time\nfrom contextlib import suppress\n"
    return {".dex/config.yml": f"plugins: [mine.py]\nplugin_seconds: {seconds}\n", "mine.py": imports + code}


@pytest.mark.parametrize(
    ("code", "cause"), [(SLEEPS, "stopped after 0.3 s"), ("sys.exit(0)", "SystemExit"), ("1 / 0", "ZeroDivisionError")]
)
def test_a_plugin_that_does_not_load_stops_the_command_until_it_is_disabled(dex_project, code, cause):
    project = dex_project(files(code))
    error = project.dex.build().errors[0]
    assert cause in error and "`mine`" in error and "disabled_plugins" in error
    project.write({".dex/config.yml": "plugins: [mine.py]\ndisabled_plugins: [mine]\n"})
    assert project.dex.plugins().ok


@pytest.mark.parametrize(("body", "on_a_thread"), [(SLEEPS, False), (RETRIES, False), (RETRIES, True)])
def test_a_check_that_hangs_is_unchecked_and_the_others_still_run(shop, body, on_a_thread):
    project = shop(files(f"@hookimpl\ndef dex_validate():\n    yield from ()\n    {body}\n"))
    with ThreadPoolExecutor() as pool:
        report = pool.submit(project.plan, TYPO).result() if on_a_thread else project.plan(TYPO)
    assert codes(report) == ["unknown_column", "unchecked"] and report.data["unchecked"] == ["mine"]
    assert "plugin_seconds" in only(report, "unchecked").message


@pytest.mark.parametrize("hook", ["dex_before_invoke()", "dex_before_statement(statement)"])
def test_a_guard_that_hangs_blocks(shop, hook):
    when = "statement.node" if "statement" in hook else "True"  # So that it hangs on one of dbt's threads.
    project = shop(files(f"@hookimpl\ndef {hook}:\n    if {when}: {SLEEPS}\n"))
    report = project.dex.build("--quiet")
    assert report.exit_code == 1 and "stopped after" in only(report, "plugin_failed").message
    assert project.sql("select count(*) from information_schema.tables") == [(2,)]


def test_the_limit_spares_a_plugins_queries_and_the_built_in_checks(postgres):
    code = "@hookimpl\ndef dex_validate(project):\n    project.database.rows('select pg_sleep(2)')\n    return [Finding('done', 'info', '')]\n"
    report = postgres.project(files(code, seconds=1)).plan({"models/one.sql": "select 1 as id"})
    assert_clean(report)
    only(report, "done")
    project = postgres.project({".dex/config.yml": "plugin_seconds: 0.000001\n"})
    assert_clean(project.plan({"models/one.sql": "select * from {{ ref('revenue') }}"}))
