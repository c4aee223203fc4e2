"""The MCP server: its tools, its answers, and a real client's whole loop."""

import json
import os
import re
import shlex
import sys

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import Client

from dbt_dex import DexError, Edit, command
from dbt_dex.agents import calls, paging, server
from dbt_dex.agents.answers import answer
from dbt_dex.agents.tools import leaves, tools_of
from dbt_dex.base.scope import Scope
from dbt_dex.cli.tree import cli as commands
from dbt_dex.plans.payload import resolve
from dbt_dex.setup import installing as setup
from tests.support.common import REPO, assert_clean, codes

sys.path.append(str(REPO))
from benchmarks.mcp_client import mcp_client

BUILT_IN = dict(leaves(commands))
TOOLS = tools_of(commands)
SPINE = {"models/metricflow_time_spine.sql": "select date '2025-01-01' as date_day"}


def in_process(project, work):
    async def main():
        async with Client(server.build_server(commands, calls.Host.of(Scope(str(project.root))))) as client:
            return await work(client)

    return anyio.run(main)


def test_a_client_plans_applies_and_verifies_a_change(shop, monkeypatch):
    monkeypatch.setenv("DBT_DEX_JSON", "1")
    project = shop()
    before = project.read("models/revenue.sql")
    with mcp_client(project.root) as call:
        edit = {"path": "models/revenue.sql", "old": "where status = 'paid'\n", "new": ""}
        grain = {"model": "revenue", "grain": ["customer_id"]}
        planned = call("transform_plan", intent="count every order", edits=[edit], declarations=[grain])
        assert planned["status"] == "ok" and "rows_changed" in [finding["code"] for finding in planned["findings"]]
        assert project.read("models/revenue.sql") == before
        left_out = call("read_more", cursor=planned["left_out"]["cursor"])["rest"]
        assert "-where status = 'paid'" in left_out["diffs"][0]["unified"]

        assert "models/revenue.sql" in call("transform_apply", plan_id=planned["data"]["plan_id"])["data"]["written"]
        assert call("transform_build", select=["+revenue"])["data"]["nodes"]["success"] == 2
        verified = call("maintain_verify", objects=["revenue"])
    assert verified["status"] == "ok" and verified["data"]["grain"] == {"satisfied": 1}
    assert project.sql("select count(*) from dbt_dev.revenue") == [(2,)]


def test_every_command_is_offered_or_left_out_on_purpose():
    reasons = {command.A_PERSONS_DECISION, command.ABOUT_DEPLOYMENT, command.NO_HELP_TO_AN_AGENT, command.COVERED}
    left_out = [
        each.path for each in command.commands() if each.path and isinstance(each.tool, str) and each.tool in reasons
    ]
    assert sorted([*(tool.path for tool in TOOLS.values()), *left_out]) == sorted(BUILT_IN)


def test_the_tools_are_few_described_typed_and_hinted(shop):
    listed = {tool.name: tool for tool in in_process(shop(), lambda client: client.list_tools()).tools}
    assert len(listed) <= 40 and sum(len(tool.model_dump_json(exclude_none=True)) for tool in listed.values()) < 21_000
    assert [name for name, tool in listed.items() if not tool.description or "Example" in tool.description] == []
    hints = {
        name: (tool.annotations.read_only_hint, tool.annotations.destructive_hint) for name, tool in listed.items()
    }
    assert hints["explore_query"] == (True, None) and hints["transform_plan"] == (False, False)
    assert hints["transform_apply"] == hints["transform_build"] == (False, True)
    inputs = listed["transform_plan"].input_schema["properties"]
    assert inputs["declarations"]["items"]["properties"]["grain"] == {"type": "array", "items": {"type": "string"}}
    names = {name for tool in listed.values() for name in tool.input_schema["properties"]}
    assert not names & set(
        "target vars profile profiles_dir project_dir confirm budget against state report_dir".split()
    )
    page = (REPO / "docs/agents.md").read_text()
    assert [name for name in listed if f"`{name}`" not in page] == []


def test_bad_arguments_get_an_answer_that_names_the_fix(shop):
    cases = [
        ("transform_build", {"target": "prod"}, "takes no `target`. It takes: select"),
        ("run_operation", {"macro": "x"}, "There is no tool `run_operation`"),
        ("transform_plan", {"intent": "x", "edits": [{"path": "a", "contents": ""}]}, "Did you mean `content`?"),
        (
            "transform_plan",
            {"intent": "x", "declarations": [{"model": "a", "grain": "id"}]},
            "grain` must be of type array",
        ),
        ("transform_apply", {"plan_id": None}, "'plan_id' is a required property"),
        ("explore_query", {"sql": "select \0"}, "cannot be passed on"),
        ("read_more", {"cursor": 7}, "no cursor 7"),
        ("transform_import_metabase", {"file": "../elsewhere.json"}, "outside the project"),
        ("transform_import_metabase", {"file": "a.json", "tags": "link/tags.json"}, "outside the project"),
        ("transform_import_cdm", {"folder": ".", "mapping": "/elsewhere.yml"}, "outside the project"),
    ]
    project = shop()
    (project.root / "link").symlink_to(project.root.parent)

    async def work(client):
        for tool, arguments, expected in cases:
            result = await client.call_tool(tool, arguments)
            assert result.is_error and expected in result.content[0].text

    in_process(project, work)


def test_listings_come_as_outlines(shop):
    layer = """
semantic_models:
  - name: orders
    model: ref('stg_orders')
    entities: [{name: order_id, type: primary}]
"""
    project, pages = shop({"models/layer.yml": layer, **SPINE}), paging.Pages()
    (listed,) = answer("explore_semantic_list", {}, project.dex.semantic_list().envelope(), pages)["data"]["layers"]
    assert listed["fields"] == {"entity": ["orders.order_id"]}
    assert pages.more(1)["rest"]["layers"][0]["fields"][0]["line"] == 5
    tables = answer("explore_map", {}, project.dex.map().envelope(), pages)["data"]["tables"]
    assert "id INTEGER, email VARCHAR (personal), country VARCHAR" in [table["columns"] for table in tables]


def test_a_layer_chooses_its_command():
    call = TOOLS["semantic_plan"].call({"intent": "x", "edits": [], "layer": "cube"}, None)
    assert (call.words, json.loads(call.stdin)) == (
        ["semantic", "cube", "plan", "--edits-file=-", "--", "x"],
        {"edits": []},
    )


def test_a_long_call_reports_progress_and_a_cancelled_one_ends_its_command(shop, monkeypatch):
    waits = "import os, pathlib, time\npathlib.Path('pid').write_text(str(os.getpid()))\ntime.sleep(120)\n"
    project = shop({"waits.py": waits, ".dex/config.yml": "plugins: [waits.py]"})
    monkeypatch.chdir(project.root)
    monkeypatch.setattr(server, "HEARTBEAT_SECONDS", 0.1)

    async def work(client):
        async def progress(*_):
            if (project.root / "pid").exists() and project.read("pid"):
                patience.cancel()

        with anyio.CancelScope() as patience:
            await client.call_tool("doctor", {}, progress_callback=progress)
        assert patience.cancelled_caught
        return await client.call_tool("transform_plans", {})

    assert not in_process(project, work).is_error
    with pytest.raises(ProcessLookupError):
        os.kill(int(project.read("pid")), 0)


def test_a_server_that_cannot_start_says_why(shop, cli, monkeypatch):
    project = shop()
    assert cli(project, "mcp", "--budget", "0") == (2, cli(project, "mcp", "--budget", "lots")[1])
    monkeypatch.setitem(sys.modules, "mcp", None)
    code, output = cli(project, "mcp")
    assert code == 2 and output.count("\n") == 1 and "pip install 'dbt-dex[mcp]'" in output


TEXT = st.builds(
    lambda unit, times: unit * times, st.sampled_from(["a", '"', "é\n"]), st.sampled_from([0, 3, 700, 9000])
)
VALUES = st.recursive(
    st.integers() | TEXT | st.integers(0, 3000).map(lambda n: {f"model.shop.m{i}": i for i in range(n)}),
    lambda inner: st.lists(inner, max_size=6) | st.dictionaries(st.text("ab", min_size=1), inner, max_size=6),
    max_leaves=12,
)


@settings(max_examples=40)
@given(VALUES)
def test_every_page_is_capped_and_the_pages_lose_nothing(value):
    def atoms(part):
        if isinstance(part, dict | list):
            return sum(map(atoms, part.values() if isinstance(part, dict) else part))
        return len(part) if isinstance(part, str) else 1

    pages = paging.Pages()
    queue, seen = [pages.capped({"rest": value})], 0
    while queue:
        page = queue.pop()
        assert len(paging.encode(page)) <= paging.MOST_CHARACTERS
        seen += atoms(page["rest"])
        queue += [pages.more(note["cursor"]) for note in page.get("cut", ())]
    assert seen == atoms(value)


def test_a_cut_keeps_the_small_parts_and_says_how_much_is_missing():
    pages, rows = paging.Pages(), [[number, "x" * 30] for number in range(600)]
    page = pages.capped({"status": "ok", "data": {"columns": ["n", "x"], "rows": rows}})
    (note,) = page["cut"]
    assert (page["status"], page["data"]["columns"], note["part"], note["of"]) == ("ok", ["n", "x"], "data.rows", 600)
    assert page["data"]["rows"] + pages.more(note["cursor"])["rest"] == rows
    with pytest.raises(DexError):
        pages.more(note["cursor"] + 1)


def test_setup_plans_a_skill_whose_commands_exist(shop, cli):
    project = shop()
    code, planned = cli(project, "setup", "--skill", "--json")
    assert code == 0 and not (project.root / setup.SKILL_PATH).exists()
    assert project.dex.apply(planned["data"]["plan_id"]).ok
    skill = project.read(setup.SKILL_PATH)
    lines = re.findall(r"`dbt-dex ([^`]+)`", skill)
    assert len(lines) > 10
    for line in lines:
        tool = next(tool for tool in TOOLS.values() if f"{line} ".startswith(f"{tool.path} "))
        flags = {flag for parameter in tool._parameters for flag in parameter.opts}
        assert {word for word in shlex.split(line) if word.startswith("--")} <= flags
    payload = json.loads(re.search(r"(?s)```json(.*?)```", skill)[1])
    other = shop()
    report = other.dex.plan("why", [Edit(**edit) for edit in payload["edits"][:1]], payload["declarations"])
    assert_clean(report)
    assert TOOLS["transform_plan"].call({"intent": "why", **payload}, None).stdin
    named = re.findall(r"\b(?:explore|transform|maintain)_\w+", server.INSTRUCTIONS)
    assert named and set(named) <= set(TOOLS)


def test_a_replacement_changes_only_its_text(shop):
    project, path = shop({"models/a.sql": "\ufeffselect\r\n  1 as a,\r\n  2 as b"}), "models/a.sql"
    edits = [Edit(path, old="1 as a,\n", new="1 as a,\n  3 as c,\n"), Edit(f"./{path}", old="3 as", new="4 as")]
    (file,), refusals = resolve(project.root, edits)
    assert not refusals and file.after == "\ufeffselect\r\n  1 as a,\r\n  4 as c,\r\n  2 as b"
    for edit, expected in [
        (Edit(path, old=" as ", new=" "), "more than once"),
        (Edit(path, old="3", new="4"), "does not hold"),
        (Edit(path, old="1"), "needs `old` and a different `new`"),
        (Edit(path, "select 1", old="1", new="2"), "nothing else"),
        (Edit("models/none.sql", old="1", new="2"), "no such file"),
        (Edit("../a.sql", old="1", new="2"), "holds `..`"),
    ]:
        assert expected in resolve(project.root, [edit])[1][0].message
    assert codes(project.dex.plan("twice", [edits[0], Edit(path, "select 1")])) == ["invalid_edit"]
