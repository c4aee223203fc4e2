"""With the warehouse out of reach, lineage answers what it can."""

import pytest

from dbt_dex.lineage import build
from dbt_dex.testing import PROJECT_FILE
from tests.support.branches import branch, start
from tests.support.common import codes
from tests.support.engines import free_port

RIDES = "with r as (select * from {{ source('raw', 'rides') }}) select id as ride_id, fare, tip from r"
FILES = {
    "dbt_project.yml": PROJECT_FILE,
    "models/s.yml": "sources: [{name: raw, tables: [{name: rides, columns: [{name: fare}]}, {name: other}]}]\n"
    "models: [{name: rides, columns: [{name: fare, data_tests: [not_null]}]}]",
    "models/rides.sql": RIDES,
    "models/fares.sql": "select\n  ride_id,\n  fare * 2 as doubled\nfrom {{ ref('rides') }}",
    "models/passed.sql": "select * from {{ ref('rides') }}",
    "models/below.sql": "select p.fare from {{ ref('passed') }} as p",
    "models/either.sql": "select fare from {{ ref('rides') }} cross join {{ source('raw', 'other') }}",
    "models/whole.sql": "select * from {{ source('raw', 'rides') }}",
    "models/of_whole.sql": "select fare from {{ ref('whole') }}",
    "seeds/zones.csv": "code,label\n1,a\n",
    "models/labels.sql": "select label from {{ ref('zones') }}",
}


@pytest.fixture
def offline(dex_project):
    target = f"{{type: postgres, host: 127.0.0.1, port: {free_port()}, user: u, password: p, dbname: d, schema: dev, retries: 0}}"
    return start(dex_project(FILES | {"profiles.yml": f"sandbox: {{target: dev, outputs: {{dev: {target}}}}}"}))


def broken(project, files):
    report = branch(project, files).dex.review("main")
    assert "unchecked" in codes(report) and report.data["verdict"] != "same"
    found = {f.node.split(".")[2]: f for f in report.findings if f.severity == "error"}
    assert report.ok == (not found) and all(f.code == "unknown_column" for f in found.values())
    return found


def test_a_reader_of_a_removed_column_is_an_error(offline):
    found = broken(offline, {"models/rides.sql": RIDES.replace("fare,", "fare as price,")})
    assert found.keys() == {"fares", "below", "not_null_rides_fare"}
    assert (found["fares"].line, found["fares"].column) == (3, "fare") and "from `passed`" in found["below"].message
    assert broken(offline, {"seeds/zones.csv": "code,name\n1,a\n"}).keys() == {"labels"}
    assert broken(offline, {"models/whole.sql": "select id from {{ source('raw', 'rides') }}"}).keys() == {"of_whole"}


def test_so_it_is_where_the_warehouse_lacks_the_source(dex_project):
    found = broken(start(dex_project(FILES)), {"models/rides.sql": RIDES.replace("fare,", "fare as price,")})
    assert found.keys() == {"fares", "below", "not_null_rides_fare"}


def test_what_the_code_does_not_show_is_only_unchecked(offline):
    assert not broken(offline, {"models/rides.sql": RIDES.replace(", tip", "")})
    assert not broken(offline, {"models/rides.sql": RIDES.replace("fare, tip", "r.*")})
    assert not broken(offline, {"models/rides.sql": RIDES.replace("fare,", "(select fare from r),")})
    hooked = "{{ config(post_hook='alter table {{ this }} add column fare int') }}" + RIDES.replace("fare, ", "")
    assert not broken(offline, {"models/rides.sql": hooked})


def test_the_index_is_kept_until_a_file_changes(offline, monkeypatch):
    built, rebuild = [], build.rebuild
    monkeypatch.setattr(build, "rebuild", lambda *given: built.append(1) or rebuild(*given))
    for _ in range(2):
        assert "rides" in str(offline.dex.lineage("fares.doubled").data)
    assert len(built) == 1
    offline.write({"models/fares.sql": "select tip as doubled from {{ ref('rides') }}"})
    assert "tip" in str(offline.dex.lineage("fares.doubled").data) and len(built) == 2
