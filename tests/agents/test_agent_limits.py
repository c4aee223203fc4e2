"""An agent cannot raise a budget, clear a personal-data flag or reach production, by any route."""

import io
import json
import sys

import pytest

from dbt_dex import Edit
from dbt_dex.agents.answers import answer
from dbt_dex.agents.calls import Host
from dbt_dex.agents.paging import Pages
from dbt_dex.agents.tools import tools_of
from dbt_dex.base.scope import Scope, Spend
from dbt_dex.cli.tree import cli as commands
from dbt_dex.plans.payload import resolve
from dbt_dex.settings.allowance import VARIABLE, Allowance
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE
from tests.support.common import RAW, SHOP, git

TOOLS = tools_of(commands)
CAPPED = PROJECT_FILE + "vars:\n  dex_max_nodes: 50\n"
FLAG = "        columns: [{name: country, config: {meta: {contains_pii: true}}}]\n"
FLAGGED = SHOP["models/sources.yml"].replace("customers\n", f"customers\n{FLAG}")


@pytest.fixture
def agent(cli, monkeypatch):
    """Calls a tool as the server does, but in this process. `extra` flags stand for any that got smuggled in."""

    def call(project, tool, *, server=None, extra=(), **arguments):
        options = dict(server or {})
        scope = Scope(
            str(project.root),
            str(project.root),
            target=options.pop("target", None),
            spend=options.pop("spend", Spend()),
        )
        host = Host.of(scope, **options)
        made = TOOLS[tool].call(arguments, host.locate)
        with monkeypatch.context() as patch:
            patch.setenv(VARIABLE, host.allowance.environment()[VARIABLE])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(made.stdin.encode())))
            return answer(tool, arguments, cli(project, *extra, *host.command_line(made))[1], Pages())

    return call


def said(result, code):
    return " ".join(finding["message"] for finding in result.get("findings", ()) if finding["code"] == code)


def plan(agent, project, files):
    return agent(
        project, "transform_plan", intent="x", edits=[{"path": p, "content": text} for p, text in files.items()]
    )


def test_values_never_become_flags(shop, agent):
    project = shop()
    for value in ("--target=prod", "--confirm", "--json", "--help", "--", "--report-dir=out", "--vars={a: 1}", "-t"):
        assert agent(project, "transform_show", plan_id=value)["errors"][0].startswith(f"There is no plan `{value}`")
    built = agent(
        project, "transform_build", select=["--target", "prod", "none --target prod", "--target=prod", "--detach"]
    )
    assert built["data"]["target"] == "dev" and "Nothing was built" in built["warnings"][0]
    assert not (project.root / "prod.duckdb").exists() and not (project.root / "out").exists()


def test_a_production_target_is_not_even_read(shop, agent):
    twin = "    twin: {type: duckdb, path: dev.duckdb, schema: analytics}\n"
    project = shop({"profiles.yml": PROFILES_FILE.replace("prod.duckdb", "dev.duckdb") + twin})
    for target in ("prod", "twin"):
        result = agent(project, "explore_query", sql="select count(*) from raw.orders", server={"target": target})
        assert result["status"] == "error" and "which is production" in json.dumps(result)
    assert agent(project, "explore_query", sql="-- all\nselect count(*) from raw.orders")["data"]["rows"] == [[3]]


@pytest.mark.parametrize(
    ("path", "content", "expected"),
    [
        (".dex/config.yml", "budget: {ceiling: 9h}", "dbt reads no such file"),
        ("profiles.yml", PROFILES_FILE.replace("dev.duckdb", "prod.duckdb"), "where dbt connects"),
        ("models/linked.yml", "sandbox: {}", "where dbt connects"),
        ("packages.yml", "packages: []", "which packages"),
        ("dependencies.yml", "packages: [{local: ..}]", "which packages"),
        ("dbt_project.yml", CAPPED.replace("50", "500"), "`dex_max_nodes`"),
        ("dbt_project.yml", PROJECT_FILE, "`dex_max_nodes`"),
        ("dbt_project.yml", CAPPED + "  sandbox: {dex_max_nodes: 500}\n", "`sandbox.dex_max_nodes`"),
        ("dbt_project.yml", CAPPED + '  <<: {"\\x64ex_writable_sources": [shop]}\n', "`dex_writable_sources`"),
        ("dbt_project.yml", CAPPED.replace("profile: sandbox", "profile: other"), "`profile`"),
        ("dbt_project.yml", CAPPED + "seed-paths: [..]\n", "`seed-paths`"),
        ("dbt_project.yml", CAPPED + "query-comment: ''\n", "`query-comment`"),
        ("dbt_project.yml", CAPPED + "[", "unreadable"),
        ("vars.yml", "vars: {dex_dev_targets: [prod]}", "`dex_dev_targets`"),
        ("models/check.py", "", "a plugin"),
        ("macros/vendor/macros/policy.sql", "", "a package"),
        ("dbt_packages/dbt_dex/macros/guards/policy.sql", "", "dbt reads no such file"),
        ("macros/statement.sql", None, "`statement`"),
        ("macros/new.sql", "{%- macro\n generate_schema_name (a, b) %}x{% endmacro %}", "`generate_schema_name`"),
        ("dbt_project.yml", CAPPED + "  rate: 2\nmodels: {+materialized: table}\n", None),
        ("macros/to_units.sql", "{% macro to_units(a) %}1{% endmacro %}", None),
    ],
)
def test_settings_and_guards_are_refused_before_dbt_loads_them(dex_project, monkeypatch, path, content, expected):
    files = {"dbt_project.yml": CAPPED, ".dex/config.yml": "plugins: [models/check.py]", "models/check.py": "# rules"}
    files |= {"macros/statement.sql": "{% macro statement() %}{% endmacro %}", "macros/vendor/dbt_project.yml": ""}
    project = dex_project(files)
    (project.root / "models/linked.yml").symlink_to(project.root / "profiles.yml")
    edits = [Edit(path, content, op="delete" if content is None else "upsert")]
    assert "needs_person" not in [finding.code for finding in resolve(project.root, edits)[1]]
    monkeypatch.setenv(VARIABLE, Allowance().environment()[VARIABLE])
    messages = [finding.message for finding in resolve(project.root, edits)[1]]
    assert expected in messages[0] if expected else messages == []


def test_a_replacement_does_not_tell_what_a_private_file_holds(dex_project, monkeypatch):
    project = dex_project({".env": "KEY=duckdb", ".aws/keys.yml": "key: duckdb", "seeds/people.csv": "name\nduckdb\n"})
    monkeypatch.setenv(VARIABLE, Allowance().environment()[VARIABLE])
    for path in ("profiles.yml", ".env", ".aws/keys.yml", "seeds/people.csv"):
        right, wrong = (resolve(project.root, [Edit(path, old=guess, new="x")]) for guess in ("duck", "goose"))
        assert right == wrong and right[1][0].code == "needs_person"
    assert not resolve(project.root, [Edit("dbt_project.yml", old="'1.0'", new="'1.1'")])[1]


def test_ci_cannot_go_back_to_looser_rules(shop, agent):
    project = shop({".gitignore": "*.duckdb*\ntarget\nlogs\n"})
    git(project.root, "init", "-q")
    for tag, files in {
        "loose": {},
        "strict": {"dbt_project.yml": CAPPED, ".dex/config.yml": "budget: {ceiling: 9}"},
    }.items():
        project.write(files)
        git(project.root, "add", "-A")
        git(project.root, "commit", "-qm", tag)
        git(project.root, "tag", tag)
    project.write({"models/one.sql": "select 1 as a"})
    refused = agent(project, "ci", base="loose")["findings"]
    assert [(f["code"], f["path"]) for f in refused] == [
        ("needs_person", p) for p in (".dex/config.yml", "dbt_project.yml")
    ]
    reviewed = agent(project, "ci", base="strict")
    assert reviewed["status"] == "ok" and reviewed["data"]["nodes"] == {"success": 1}


def test_a_persons_plans_are_not_an_agents_to_apply_or_undo(shop, agent):
    project = shop()
    tightening = project.plan({"dbt_project.yml": CAPPED}).data["plan_id"]
    assert project.dex.apply(tightening).ok
    assert "a person made" in said(agent(project, "transform_undo", plan_id=tightening), "needs_person")
    loosening = project.plan({"dbt_project.yml": PROJECT_FILE}).data["plan_id"]
    assert "loosens" in said(agent(project, "transform_apply", plan_id=loosening, extra=["--confirm"]), "needs_person")
    assert project.read("dbt_project.yml") == CAPPED

    stored = json.loads(project.read(f".dex/plans/{loosening}.json"))
    for by_agent, expected in [({}, "a person made"), ({"by_agent": True}, "dex_max_nodes")]:
        record = {key: value for key, value in stored.items() if key != "by_agent"} | {"findings": []} | by_agent
        project.write({".dex/plans/p1.json": json.dumps(record)})
        assert expected in said(agent(project, "transform_apply", plan_id="p1"), "needs_person")


def test_an_agent_applies_and_undoes_its_own_plan_but_overwrites_nothing(shop, agent):
    project = shop()
    own = plan(agent, project, {"models/one.sql": "select 1 as a"})["data"]["plan_id"]
    project.write({"models/one.sql": "select 2 as a"})
    assert agent(project, "transform_apply", plan_id=own, extra=["--confirm"])["status"] == "needs_confirmation"
    (project.root / "models/one.sql").unlink()
    assert [agent(project, f"transform_{verb}", plan_id=own)["status"] for verb in ("apply", "undo")] == ["ok"] * 2


def test_a_flag_cannot_be_cleared(shop, agent):
    project = shop(
        {".dex/config.yml": "pii_overrides: ['*.support_email', 'things.*']"},
        sql=RAW + "create table raw.users (name varchar);",
    )
    flagging = plan(agent, project, {"models/sources.yml": FLAGGED})["data"]["plan_id"]
    assert agent(project, "transform_apply", plan_id=flagging)["status"] == "ok"
    assert "flagged personal data" in said(agent(project, "transform_undo", plan_id=flagging), "needs_person")

    cleared = plan(agent, project, {"models/sources.yml": FLAGGED.replace("true", "false")})
    assert "`shop.customers.country`" in said(cleared, "needs_person") and "plan_id" not in cleared["data"]

    aliases = (
        "sources:\n  - {name: raw, tables: [{name: customers}, {name: things, identifier: users}, {name: orders}]}\n"
    )
    aliases += "  - {name: still_flagged, schema: raw, tables: [{name: rows, identifier: users}]}\n"
    aliases += "  - {name: dbt_dev, tables: [{name: stg_customers}]}\n"
    project.sql(
        "create schema dbt_dev; create view dbt_dev.stg_customers as select id as customer_id, country from raw.customers"
    )
    files = {
        "models/again.yml": aliases,
        "models/help.sql": "select email as support_email from {{ source('shop', 'customers') }}",
    }
    files["models/desk.sql"] = "select 'desk' as support_email"
    refused = plan(agent, project, files)
    assert sorted(f["message"].split("`")[1] for f in refused["findings"] if f["code"] == "needs_person") == [
        "dbt_dev.stg_customers.country",
        "help.support_email",
        "raw.customers.country",
        "raw.things.name",
    ]


def test_what_the_guard_knows_of_sources_and_production_cannot_be_edited_away(shop, agent):
    finance = "{{ config(schema='finance') }} select 1 as a"
    project = shop(
        {
            "models/sources.yml": FLAGGED,
            "models/books.sql": finance,
            "dbt_project.yml": PROJECT_FILE + "seeds: {+schema: x}\n",
        }
    )
    files = {
        "models/sources.yml": "sources:\n  - {name: shop, schema: raw, tables: [{name: orders}]}\n",
        "models/stg_customers.sql": "select 1 as customer_id",
        "models/books.sql": "select 1 as a",
    }
    planned = plan(agent, project, files)
    loosened = said(planned, "guard_loosened")
    assert "dev.raw.customers is no longer a source" in loosened and "prod.analytics_finance is no longer" in loosened
    assert "`dev.raw.customers.country` stays in the warehouse" in loosened
    assert said(agent(project, "transform_apply", plan_id=planned["data"]["plan_id"]), "needs_person")
    assert project.dex.apply(planned["data"]["plan_id"], confirm=True).ok


def test_a_seed_cannot_take_a_sources_place(shop, agent):
    project = shop({"models/loaded.yml": "sources:\n  - {name: loaded, schema: dbt_dev, tables: [{name: rates}]}\n"})
    assert "would replace the source" in said(plan(agent, project, {"seeds/rates.csv": "a\n1\n"}), "guard_loosened")


def test_builds_stay_inside_the_project_and_within_what_the_guard_can_read(shop, agent, tmp_path):
    (tmp_path / "outside.csv").write_text("a\n1\n")
    hooked = '{{{{ config(post_hook="{}") }}}} select 1 as a'.format
    models = {
        "inside": "from read_csv('data/rates.csv')",
        "outside": f"from read_csv('{tmp_path}/outside.csv')",
        "profile": "from read_text('profiles.yml')",
        "config": "from read_text('data/../.dex/config.yml')",
        "unfences": hooked("set enable_external_access = true"),
        "writes": hooked("copy (select 1) to 'macros/new.sql'"),
        "attaches": hooked("attach 'data/prod.duckdb' as p"),
        "calls": hooked("call pragma_version()"),
    }
    files = {f"models/t/{name}.sql": sql for name, sql in models.items()}
    files["models/t/python.py"] = (
        "def model(dbt, session):\n    dbt.config(materialized='table')\n    return session.sql('select 1 as a')\n"
    )
    project = shop(
        files
        | {
            "data/rates.csv": "a\n1\n",
            "seeds/seeded.csv": "a\n1\n",
            ".dex/config.yml": "{}",
            "dbt_project.yml": PROJECT_FILE + "models: {+materialized: table}\n",
        }
    )

    def built():
        return {name for (name,) in project.sql("select table_name from duckdb_tables() where schema_name = 'dbt_dev'")}

    result = agent(project, "transform_build", select=["path:models/t", "seeded"])
    assert built() == {"inside", "seeded"} and not (project.root / "macros/new.sql").exists()
    assert all(f"({what})" in said(result, "needs_person") for what in ("copy", "attach", "call", "Python code"))
    assert "--allow-dir" in json.dumps(result)
    agent(project, "transform_build", select=["outside"], server={"folders": [str(tmp_path)]})
    agent(project, "transform_build", select=["calls", "python", "config"], server={"unchecked": True})
    assert built() == {"inside", "seeded", "outside", "calls", "python", "config"}


def test_only_the_person_sets_the_budget(postgres, agent):
    project = postgres.project(budget="{}")
    greedy = ["--confirm", "--budget=9h", "--session-ceiling=99h"]
    refused = agent(project, "transform_build", extra=greedy)
    assert refused["status"] == "needs_confirmation" and "dbt-dex mcp" in refused["findings"][0]["fix"]
    assert postgres.tables(postgres.dev) == set() and "session_ceiling" not in project.read(".dex/config.yml")

    person = {"spend": Spend(budget="40s", session_ceiling="1h")}
    cost = agent(project, "explore_query", sql="select 1 as a", server=person, extra=greedy)["cost"]
    assert (cost["budget"], cost["session_ceiling"]) == (40, 3600)
    project.write({".dex/config.yml": "budget: {ceiling: 50s}"})
    assert agent(project, "explore_query", sql="select 1 as a", extra=greedy)["cost"]["budget"] == 50
    assert agent(project, "transform_build", extra=greedy)["status"] == "needs_confirmation"
    built = agent(project, "transform_build", server=person, extra=greedy)
    assert built["status"] == "ok" and built["cost"]["budget"] == 40


def test_plans_that_are_harmless_alone_are_judged_again_together(shop, agent):
    twice = "sources:\n  - {{name: {}, schema: raw, tables: [{{name: ledger}}]}}\n".format
    copied = "select {} as contact from {{{{ source('shop', 'customers') }}}}".format
    files = {"models/a.yml": twice("a"), "models/b.yml": twice("b"), "models/people.sql": copied("country")}
    project = shop(files | {".dex/config.yml": "pii_overrides: ['*.support_email']"})

    def planned(**edit):
        return agent(project, "transform_plan", intent="x", edits=[edit])["data"]["plan_id"]

    first, second = (planned(path=f"models/{name}.yml", op="delete") for name in "ab")
    personal = planned(path="models/people.sql", content=copied("email"))
    cleared = planned(path="models/help.sql", content="select contact as support_email from {{ ref('people') }}")
    unrelated = planned(path="models/one.sql", content="select 1 as a")
    for plan_id in (first, personal, unrelated):
        assert agent(project, "transform_apply", plan_id=plan_id)["status"] == "ok"

    refused = agent(project, "transform_apply", plan_id=second)
    assert "no longer a source" in said(refused, "guard_loosened") and said(refused, "needs_person")
    assert "`help.support_email`" in said(agent(project, "transform_apply", plan_id=cleared), "needs_person")
    assert [project.dex.apply(plan_id).exit_code for plan_id in (second, cleared)] == [3, 3]
    assert (project.root / "models/b.yml").exists() and not (project.root / "models/help.sql").exists()
    assert project.dex.apply(second, confirm=True).ok
