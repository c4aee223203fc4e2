"""Loading plugins, switching them off, and what happens when one fails."""

import json

import pytest

from tests.support.common import SHOP, codes, only

HEAD = "from dbt_dex import Finding, Report, hookimpl\n"
TYPO = {"models/revenue.sql": SHOP["models/revenue.sql"].replace("amount", "amuont")}


def with_plugin(shop, code):
    return shop({".dex/config.yml": "plugins: [checks/mine.py]\n", "checks/mine.py": HEAD + code})


def test_hooks_run_in_order_around_a_dbt_command(shop):
    hooks = ["dex_before_invoke", "dex_validate", "dex_before_statement", "dex_diff", "dex_after_invoke"]
    code = "seen = []\n" + "".join(f"@hookimpl\ndef {hook}():\n    seen.append('{hook}')\n" for hook in hooks)
    project = with_plugin(shop, code + "    return [Finding('order', 'info', ' '.join(dict.fromkeys(seen)))]\n")
    assert project.dex.build("--quiet").ok
    assert only(project.dex.build("--quiet"), "order").message.split() == hooks
    assert only(project.dex.build("--quiet", "-t", "prod"), "order").message == "dex_before_invoke dex_after_invoke"


def test_a_plugin_can_refuse_a_statement(shop):
    code = "@hookimpl\ndef dex_before_statement(statement):\n    if 'sum(amount)' in statement.sql:\n        return [Finding('no_sums', 'error', statement.node.name)]\n"
    report = with_plugin(shop, code).dex.build("--quiet")
    assert (report.exit_code, only(report, "no_sums").message) == (1, "revenue")


@pytest.mark.parametrize("hook", ["dex_before_invoke", "dex_before_statement"])
def test_a_guard_that_crashes_blocks(shop, hook):
    project = with_plugin(shop, f"@hookimpl\ndef {hook}():\n    raise RuntimeError('boom')\n")
    report = project.dex.build("--quiet")
    assert report.exit_code == 1 and "boom" in only(report, "plugin_failed").message
    assert project.sql("select count(*) from information_schema.tables") == [(2,)]


@pytest.mark.parametrize("body", ["raise RuntimeError('boom')", "return ['not a finding']"])
def test_a_check_that_crashes_is_unchecked_and_the_others_still_run(shop, body):
    report = with_plugin(shop, f"@hookimpl\ndef dex_validate():\n    {body}\n").plan(TYPO)
    assert codes(report) == ["unknown_column", "unchecked"] and report.data["unchecked"] == ["mine"]


def test_a_plugin_can_add_a_command(shop, cli):
    code = "@hookimpl\ndef dex_add_commands(cli):\n    @cli.command()\n    def greet():\n        return Report({'hello': 1})\n"
    assert cli(with_plugin(shop, code), "greet", "--json")[1]["data"] == {"hello": 1}


def test_an_installed_plugin_is_found_by_its_entry_point(shop, cli, tmp_path, monkeypatch):
    (tmp_path / "acme_checks.py").write_text(
        f'"""House rules."""\n{HEAD}@hookimpl\ndef dex_validate():\n    return [Finding("acme", "info", "")]\n'
    )
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text("[dbt_dex]\nacme = acme_checks\n")
    monkeypatch.syspath_prepend(tmp_path)
    project = shop()
    assert "acme" in codes(project.plan(TYPO)) and "House rules." in cli(project, "plugins")[1]


def test_a_check_can_be_switched_off(shop):
    project = shop({".dex/config.yml": "\ufeffdisabled_plugins: [binding]\r\nplugins:\r\n"})
    assert project.plan(TYPO).ok
    assert [plugin["name"] for plugin in project.dex.plugins().data["plugins"] if not plugin["enabled"]] == ["binding"]


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("disabled_plugins: [guard]", "cannot be disabled"),
        ("disabled_plugins: [bindng]", "Did you mean `binding`?"),
        ("disable_plugins: []", "Did you mean `disabled_plugins`?"),
        ("plugins: [missing.py]", "not a Python file"),
        ("plugins: [guard.py]", "taken"),
        ("plugins: [broken.py]", "SyntaxError"),
        ("plugins: [misnamed.py]", "dex_validat"),
        ("plugins: 3", "valid list"),
        ("plugins: [", "not valid YAML"),
        ("- a", "key: value"),
    ],
)
def test_a_bad_config_stops_the_command_and_names_the_fix(shop, config, complaint):
    project = shop(
        {".dex/config.yml": config, "broken.py": "def", "misnamed.py": HEAD + "@hookimpl\ndef dex_validat(): ..."}
    )
    report = project.dex.build()
    assert report.exit_code == 2 and complaint in json.dumps(report.errors)
