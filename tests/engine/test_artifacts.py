"""The graph and the artifacts that are made with less work, held against plain dbt's on seeded random projects."""

import json
import pickle
import random

import networkx
import pytest
from dbt.graph.graph import Graph

from dbt_dex.engine.patches import artifacts, linking, warm
from tests.support.common import only, plain_dbt

OTHERS = {
    "seeds/rates.csv": "id,rate\n1,0.5\n",
    "snapshots/kept.sql": "{% snapshot kept %}{{ config(unique_key='id', strategy='check', check_cols='all') }}"
    " select * from {{ ref('rates') }} {% endsnapshot %}",
    "models/off.sql": "{{ config(enabled=false) }} select 1 as id",
    "tests/alone.sql": "select * from {{ ref('m0') }} where id <> id",
}


def random_project(chance, size=12):
    files, entries = dict(OTHERS), []
    for at in range(size):
        parents = [f"m{each}" for each in chance.sample(range(at), min(at, chance.randint(0, 2)))]
        reads = "".join(f" union select id from {{{{ ref('{parent}') }}}}" for parent in parents)
        kind = chance.choice(["view", "table", "ephemeral"])
        files[f"models/m{at}.sql"] = f"{{{{ config(materialized='{kind}') }}}} select {{{{ one() }}}} as id{reads}"
        related = {"relationships": {"arguments": {"to": f"ref('m{chance.randrange(size)}')", "field": "id"}}}
        tests = chance.sample(["unique", "not_null", related], chance.randint(0, 3))
        config = {"meta": {"caf\u00e9": at}, "group": "shop"}
        entries.append({"name": f"m{at}", "config": config, "columns": [{"name": "id", "data_tests": tests}]})
    sources = [{"name": "raw", "tables": [{"name": "events"}]}]
    described = {"models": entries, "sources": sources, "groups": [{"name": "shop", "owner": {"name": "Shop"}}]}
    macro = "{% macro one() %}1{% endmacro %}"
    return files | {"models/all.yml": json.dumps(described), "macros/one.sql": macro}


def written(project):
    def timeless(entry):
        return {key: value for key, value in entry.items() if key not in ("created_at", "_invocation_id")}

    manifest = json.loads(project.read("target/manifest.json"), object_hook=timeless)
    graph = pickle.loads((project.root / "target/graph.gpickle").read_bytes())
    nodes = [(key, timeless(data)) for key, data in graph.nodes(data=True)]
    summary = timeless(json.loads(project.read("target/graph_summary.json")))
    manifest["metadata"] = list(manifest["metadata"])
    return json.dumps(manifest), nodes, list(graph.edges(data=True)), {*graph.in_edges}, summary


@pytest.mark.parametrize("seed", range(2))
def test_a_build_writes_what_plain_dbt_writes_whatever_was_kept(dex_project, monkeypatch, seed):
    chance = random.Random(seed)
    project = dex_project(random_project(chance))
    monkeypatch.setattr(warm, "_held", {})
    monkeypatch.setattr(artifacts, "_kept", {})
    assert plain_dbt(project, "parse")[0].success
    saved = project.root / "target/partial_parse.msgpack"
    for edit in ({}, {"models/m5.sql": "select 1 as id", "models/new.sql": "select 2 as id"}):
        warm._hold({"dbt_parse": saved})
        warm._serialize()
        (held,) = warm._held.pop("dbt_parse")[2]
        assert artifacts._unchanged(held).keys() == {*held.nodes, *held.sources, *held.macros}
        project.write(edit)
        command, earlier = ("build", "--select", f"+m{chance.randrange(6, 12)}", "--threads", "1"), saved.read_bytes()
        assert plain_dbt(project, *command, "--indirect-selection", "cautious")[0].success
        expected = written(project)
        saved.write_bytes(earlier)
        for name in ("manifest.json", "graph.gpickle", "graph_summary.json"):
            (project.root / "target" / name).unlink()
        assert project.dex.dbt(*command, "--indirect-selection", "cautious", "--quiet", "--no-verify").ok
        assert written(project) == expected and '"compiled_code"' in expected[0]


def test_the_graph_of_a_selection_is_the_one_that_dbt_makes():
    quick = linking._from_what_lies_between(Graph.get_subset_graph)
    for seed in range(200):
        chance = random.Random(seed)
        graph = networkx.DiGraph((a, b) for b in range(20) for a in range(b) if chance.random() < 0.15)
        selected = chance.sample(list(graph), chance.randint(0, 6))
        ours, theirs = (subset(Graph(graph), selected).graph for subset in (quick, Graph.get_subset_graph))
        assert (list(ours), set(ours.edges)) == (list(theirs), set(theirs.edges))


def test_a_circle_is_still_found(dex_project):
    project = dex_project({"models/a.sql": "from {{ ref('b') }}", "models/b.sql": "from {{ ref('a') }}"})
    assert "Found a cycle" in project.dex.dbt("run", "--quiet").errors[0]


def test_an_edit_to_a_macro_changes_its_callers_alone_however_much_is_parsed_again(shop):
    tests = "models: [{name: revenue, columns: [{name: revenue, data_tests: [not_null]}]}]"
    project = shop({"models/tests.yml": tests})
    edit = {"macros/to_units.sql": project.read("macros/to_units.sql").replace("100.0", "10.0")}
    whole = {"dbt_project.yml": project.read("dbt_project.yml") + "\n# Any edit here has all parsed again.\n"}
    assert [project.plan(each).data["changed"] for each in (edit, edit | whole)] == [["model.sandbox.stg_orders"]] * 2


@pytest.mark.parametrize(
    ("setting", "code"), [("enabled=false", "dangling_reference"), ("access='private', group='g'", "parse_failed")]
)
def test_a_macro_that_puts_its_caller_out_of_reach_is_found_each_time(dex_project, setting, code):
    macro = "{{% macro setup() %}}{{{{ config({}) }}}}{{% endmacro %}}".format
    files = {"models/a.sql": "{{ setup() }} select 1 as id", "models/b.sql": "select * from {{ ref('a') }}"}
    files |= {"models/g.yml": "groups: [{name: g, owner: {name: Shop}}]", "macros/setup.sql": macro("tags='x'")}
    project = dex_project(files)
    assert project.plan({"macros/setup.sql": macro("tags='y'")}).ok
    assert only(project.plan({"macros/setup.sql": macro(setting)}), code).severity == "error"
    project.write({"macros/setup.sql": macro(setting)})
    assert not project.dex.doctor().ok and not project.dex.doctor().ok
