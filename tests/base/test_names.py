"""Every command that takes a model reads its name in the same way."""

import pytest

from dbt_dex.base.errors import DexError
from dbt_dex.base.names import Named, Names

FILES = {
    "models/things_v1.sql": "select 1 as old_id",
    "models/things_v2.sql": "select id as thing_id from {{ source('shop', 'orders') }} where id > 1",
    "models/things.yml": "models: [{name: things, latest_version: 2, versions: [{v: 1}, {v: 2}]}]",
    # `twin.v1` is both a version of a model and a table of a source.
    "models/twin_v1.sql": "select 1 as thing_id",
    "models/twin.yml": "models: [{name: twin, versions: [{v: 1}]}]\n"
    "sources: [{name: twin, schema: raw, tables: [{name: v1, identifier: orders}]}]",
}
LATEST = ["things", "Things.V2", "models/things_v2.sql", "model.sandbox.things.v2"]
TAKING_A_RELATION = {
    "verify": lambda dex, name: dex.verify(name),
    "diff": lambda dex, name: dex.diff(name, against="prod"),
    "check": lambda dex, name: dex.check(name),
    "profile": lambda dex, name: dex.profile(name),
    "lineage": lambda dex, name: dex.lineage(name),
    "dependencies": lambda dex, name: dex.dependencies(name),
    "drop-table": lambda dex, name: dex.drop_table(name),
    "rename column": lambda dex, name: dex.rename("column", f"{name}.nothing", "other"),
}
TAKING_A_MODEL = {
    "test": lambda dex, name: dex.test(scaffold=name),
    "place": lambda dex, name: dex.place("more", [name], "thing_id + 1", explain=True),
}
COMMANDS = TAKING_A_RELATION | TAKING_A_MODEL


def answer(report):
    stable = {key: report.data.get(key) for key in ("node", "model", "verified", "nodes")}
    return report.errors, [(finding.code, finding.node) for finding in report.findings], stable


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_takes_every_spelling_and_refuses_an_ambiguous_one(shop, command):
    dex, run = shop(FILES).dex, COMMANDS[command]
    assert dex.dbt("run", "--quiet", "--no-verify", "--select", "things").ok
    assert command != "check" or dex.snapshot().ok
    expected = answer(run(dex, "things.v2"))
    assert expected != answer(run(dex, "nothing"))
    assert [answer(run(dex, name)) for name in LATEST] == [expected] * len(LATEST)
    if command in TAKING_A_RELATION:
        assert answer(run(dex, "SHOP.Orders")) == answer(run(dex, "source.sandbox.shop.orders"))
        assert run(dex, "twin.v1").errors == [
            "`twin.v1` could be model.sandbox.twin.v1 or source.sandbox.twin.v1. Give one of these ids."
        ]


@pytest.mark.parametrize(
    ("kind", "name", "new"),
    [("model", "REVENUE", "takings"), ("model", "models/revenue.sql", "takings"), ("source", "Shop.Orders", "sales")],
)
def test_a_rename_takes_them_too(shop, kind, name, new):
    assert shop().dex.rename(kind, name, new).data["proven"]


def test_an_exact_match_and_the_root_project_come_first():
    ids = ["model.root.a", "model.one.a", "model.one.b", "model.two.b", "model.root.Cc", "model.root.cC"]
    nodes = [Named(key, "model", name, f"{name}.sql", [name]) for key in ids for name in key.split(".")[2:]]
    names = Names("root", nodes, ["off"])
    assert [names.one(name) for name in ("A", "./a.sql", "Cc")] == ["model.root.a", "model.root.a", "model.root.Cc"]
    for name, refusal in {"b": "could be", "cc": "could be", "off": "is disabled", "z": "not in this project"}.items():
        with pytest.raises(DexError, match=refusal):
            names.one(name)


@pytest.mark.parametrize(("name", "kind"), [("shop", "source"), ("off", "model")])
def test_references_takes_a_whole_source_and_a_disabled_model_in_any_case(shop, name, kind):
    dex = shop({"models/off.sql": "{{ config(enabled=false) }} select 1 as id"}).dex

    def places(spelling):
        return [target["references"] for target in dex.references(spelling, kind=kind).data["results"]]

    assert places(name.upper()) == places(name) != [[]]


def test_a_model_may_have_the_name_of_a_source(shop):
    dex = shop({"models/shop.sql": "select 1 as status"}).dex
    assert dex.rename("column", "shop.status", "state").ok
