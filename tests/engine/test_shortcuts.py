"""What spares dbt work must give what dbt would have got."""

import json
from functools import partial

import pytest

from dbt_dex.engine import dbt_version
from dbt_dex.engine.patches import on_demand, shortcuts, warm
from tests.support.branches import start
from tests.support.common import assert_clean, codes, only, plain_dbt

ODD_FILES = {
    "models/deep/er/UPPER.SQL": "select 1 as id",
    "models/.hidden.sql": "{{ broken",
    "models/~lock.sql": "{{ broken",
    "models/ignored/skipped.sql": "{{ broken",
    "models/notes.md": "{% docs paid %}Paid.{% enddocs %}",
    "macros/names.sql": "{% macro generate_alias_name(custom, node) %}x_{{ node.name }}{% endmacro %}",
    "macros/names.yml": "macros: [{name: to_units, description: '{{ doc(\"paid\") }} {{ target.name }}'}]",
    ".dbtignore": "models/ignored/\n",
    "models/schema.yaml": "models:\n  - name: revenue\n    description: Caf\u00e9 {{ 1 + 1 }}\n    columns:\n"
    "      - {name: revenue, data_tests: [not_null]}\n      - {name: customer_id, data_tests: [not_null]}\n",
}


def test_a_wrapped_parse_writes_the_manifest_that_plain_dbt_writes(shop):
    project = shop(ODD_FILES)

    def manifest():
        written = json.loads(project.read("target/manifest.json"), object_hook=lambda o: o | {"created_at": 0})
        return list((written | {"metadata": None}).items()), list(written["nodes"])

    assert plain_dbt(project, "parse", "--no-partial-parse")[0].success
    expected = manifest()
    (project.root / "target/manifest.json").unlink()
    assert project.dex.dbt("parse", "--no-partial-parse", "--quiet").ok
    assert manifest() == expected and "model.sandbox.UPPER" in expected[1]


def test_two_nodes_on_one_relation_are_still_found(shop):
    project = shop()
    clash = project.plan({"models/other.sql": "{{ config(alias='revenue') }} select 1 as id"})
    assert "identical database representations" in only(clash, "parse_failed").message
    assert_clean(project.plan({"models/other.sql": "{{ config(alias='revenue', schema='x') }} select 1 as id"}))


def test_an_invalid_config_is_refused_after_a_valid_one(shop):
    assert codes(shop().plan({"models/other.sql": "{{ config(enabled=[1]) }} select 1"})) == ["parse_failed"]


@pytest.mark.parametrize(
    "names",
    [
        "graph.nodes.values() | map(attribute='name')",
        "graph.get('nodes').values() | map(attribute='name')",
        "fromjson(tojson(graph)).nodes.values() | map(attribute='name')",
        "dict(graph).nodes.values() | map(attribute='name')",
    ],
)
def test_a_planned_model_sees_the_whole_graph(shop, names):
    if "tojson" in names and not dbt_version().startswith("1.11"):
        pytest.skip("plain dbt 1.12 cannot turn `graph` into JSON either")
    listing = f"select 0 as id {{% if execute %}}{{% for n in {names} %}}, 1 as {{{{ n }}}}{{% endfor %}}{{% endif %}}"
    added = shop().plan({"models/listing.sql": listing}).data["columns"]["model.sandbox.listing"]["added"]
    assert {column["name"] for column in added} == {"id", "listing", "revenue", "stg_customers", "stg_orders"}


def test_kept_schemas_equal_dbts_own_and_a_damaged_file_is_ignored(tmp_path):
    from dbt.contracts.graph.nodes import ModelNode
    from dbt.contracts.project import Project
    from dbt_common.dataclass_schema import build_json_schema

    for kind in (ModelNode, Project):
        expected = build_json_schema(kind).to_dict()
        for _ in range(2):
            with shortcuts._kept_schemas(tmp_path) as build:
                assert build(build_json_schema, kind).to_dict() == expected
        file = tmp_path / ".dex/cache/dbt-schemas.json"
        assert kind.__name__ in file.read_text()
        file.write_text("[")


def test_a_held_parse_is_used_only_for_the_same_bytes_and_only_once(parse_cache, monkeypatch):
    from dbt.contracts.graph.manifest import Manifest
    from dbt.parser.manifest import extended_mashumuro_decoder

    decode = partial(warm.manifest_from, Manifest.from_msgpack)
    monkeypatch.setattr(warm, "_held", {})
    warm._hold({"dbt_parse": parse_cache})
    (held,), content, options = (
        warm._held["dbt_parse"][2],
        parse_cache.read_bytes(),
        {"decoder": extended_mashumuro_decoder},
    )
    assert decode(content.replace(b"sandbox", b"sandbag"), **options).metadata.project_name == "sandbag"
    assert decode(content, **options) is held
    assert decode(content, **options) is not held


def test_a_review_saves_its_parse_only_when_the_saved_one_is_far_behind(shop):
    project = start(shop())
    project.write({"models/extra.sql": "select 1 as first"})
    project.dex.review()
    (saved,) = project.root.glob(".dex/cache/parse-*")
    at_first = saved.read_bytes()

    project.write({"models/extra.sql": "select 1 as second"})
    added = project.dex.review().data["columns"]["model.sandbox.extra"]["added"]
    assert [column["name"] for column in added] == ["second"] and saved.read_bytes() == at_first

    project.write({f"models/more_{at}.sql": "select 1 as id" for at in range(21)})
    assert project.dex.review().ok and b"more_20" in saved.read_bytes()


def test_what_a_plan_traced_serves_the_next_and_is_never_taken_for_the_index(shop, monkeypatch):
    from dbt_dex.lineage import entries, impact

    project, traced, trace = shop(), [], entries.Entries._add_traced
    monkeypatch.setattr(impact, "_WORTH_SAVING", 1)
    monkeypatch.setattr(entries.Entries, "_add_traced", lambda *args: (traced.append(args[1].name), trace(*args)))
    edit = {"macros/to_units.sql": project.read("macros/to_units.sql").replace("100.0", "10.0")}
    first = project.plan(edit).data["impact"]
    assert first["columns"]["model.sandbox.revenue"] == ["revenue"] and traced == ["stg_orders", "revenue"]
    assert project.plan(edit).data["impact"] == first and len(traced) == 2
    assert project.dex.lineage("stg_customers.country").ok and traced[2:] == ["stg_customers"]


def test_plain_defaults_give_the_schemas_that_mashumaro_gives(tmp_path):
    from dbt.artifacts.resources import NodeConfig, SnapshotConfig
    from dbt.contracts.graph.unparsed import UnparsedModelUpdate, UnparsedSourceDefinition
    from dbt.contracts.project import Project, ProjectFlags
    from mashumaro.jsonschema import build_json_schema

    for kind in (NodeConfig, SnapshotConfig, UnparsedModelUpdate, UnparsedSourceDefinition, Project, ProjectFlags):
        expected = build_json_schema(kind).to_dict()
        with shortcuts.shortcuts(tmp_path):
            assert build_json_schema(kind).to_dict() == expected


def test_an_events_header_is_the_one_that_protobuf_makes():
    from dbt_common.events.types_pb2 import NoteMsg
    from google.protobuf.json_format import ParseDict, ParseError

    header = {"level": "info", "msg": "caf\u00e9", "extra": {"a": "b"}, "ts": "2025-01-02T03:04:05.678901Z", "pid": 7}
    assert on_demand._fill_event(None, {"info": header}, NoteMsg()) == ParseDict({"info": header}, NoteMsg())
    for odd in ({"info": header | {"pid": "7"}}, {"info": header | {"msg": None}}, {"data": {"msg": "x"}}):
        assert on_demand._fill_event(ParseDict, odd, NoteMsg()) == ParseDict(odd, NoteMsg())
    with pytest.raises(ParseError):
        on_demand._fill_event(ParseDict, {"info": header | {"nope": 1}}, NoteMsg())
