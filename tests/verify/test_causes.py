"""Each finding names the join, filter or source at fault, once, and a filter that explains lost rows is no fault."""

import json

import pytest

from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE, Sandbox
from tests.support.common import plain_dbt

DATA = """
create schema raw;
create table raw.visits as from (values (1, 'repair', 10, 7, 8, null), (2, 'sale', 98, 7, 8, 'x'), (3, 'sale', 99, 7, 8, 'y'))
    t(visit_id, kind, part_id, shop_id, buyer_id, note);
create table raw.parts as select 10 as part_id, 'chain' as part;
create table raw.shops as select 1 as shop_id, 'north' as region, 5 as manager_id;
create table raw.buyers as select 1 as buyer_id, 'gold' as tier, null::text as phone;
create table raw.managers as select 5 as manager_id, 'senior' as grade;
create table raw.prices as from (values (10, true, 1), (10, false, 2), (98, true, 3), (99, true, 4)) t(part_id, is_current, price);
create table raw.refunds (visit_id int, refunded int);
create table raw.unused (id int);
create table raw.shifts as select 1 as id, i as day from range(5) t(i);
create table raw.sales as select i % 3 as id from range(6) t(i);
"""
TABLES = ("visits", "parts", "shops", "buyers", "managers", "prices", "refunds", "unused", "shifts", "sales")
V, P, S, B, M, PRICES, REFUNDS, UNUSED, SHIFTS, SALES = (f"{{{{ source('raw', '{name}') }}}}" for name in TABLES)
PARTS = f"select v.visit_id, v.kind, p.part from {V} v join {P} p on v.part_id = p.part_id"
PRICED = f"select sum(v.visit_id) as total from {V} v join {PRICES} c"
KINDS = f"select part_id, note, count(*) as n from {V} group by 1, 2"
LATEST = (
    f"with v as (select * from {V} {{% if is_incremental() %}} where visit_id >= 3 {{% endif %}})"
    " select v.visit_id, p.part from v "
)


def incremental(key, strategy="delete+insert"):
    return f"{{{{ config(materialized='incremental', unique_key={key!r}, incremental_strategy={strategy!r}) }}}}"


MODELS = {
    "wide": f"select v.visit_id, s.region, upper(tier) as tier, b.phone, m.grade from {V} v\n"
    f"left join {S} s on v.shop_id = s.shop_id\nleft join {B} b on v.buyer_id = b.buyer_id\n"
    f"left join {M} m on m.manager_id = s.manager_id",
    "wide_copy": "with w as (select * from {{ ref('wide') }}) select visit_id, tier as level from w",
    "wide_twin": f"select v.visit_id from {{{{ ref('wide') }}}} w join {V} v using (visit_id) left join {B} b using (buyer_id)",
    "closed": f"select visit_id, part_id = 1 as quick from {V}\nwhere visit_id > 9",
    "reads_closed": f"select v.visit_id, c.quick from {V} v left join {{{{ ref('closed') }}}} c using (visit_id)",
    "refunded": f"select v.visit_id, r.refunded from {V} v left join {REFUNDS} r using (visit_id)",
    "copies_unused": f"select * from {UNUSED}",
    "inlined": f"{{{{ config(materialized='ephemeral') }}}} with v as (select * from {V})\n"
    f"select v.visit_id, m.grade from v left join {M} m on m.manager_id = v.part_id",
    "inlines": "select * from {{ ref('inlined') }}",
    "inlines_too": "select grade from {{ ref('inlined') }}",
    "sparse": f"select visit_id, note, upper(note) as loud from {V} where kind = 'repair'",
    "days": "select a.n, b.m from (select date '2025-01-01' as d, 1 as n) a full join (select date '2025-01-02' as d, 2 as m) b on a.d = b.d",
    "other_word": f"select visit_id from {V} where kind in ('sale', 'retail')",
    "filters_left": f"{PARTS} where v.kind = 'repair'",
    "filters_right": f"{PARTS} where part = 'chain'",
    "filters_later": f"with j as ({PARTS}), k as (select * from j) select count(*) as n from k where kind = 'repair'",
    "filters_in_on": f"{PARTS} and v.kind = 'repair'",
    "picks_in_on": f"{PARTS} and p.part = 'chain'",
    "drops_out_of_range": f"{PARTS} and v.visit_id < p.part_id and v.visit_id < 3",
    "keeps_unmatched": f"select visit_id from {V} v left join {P} p using (part_id) where concat(part, kind) <> ''",
    "stg_shifts": f"select cast(id as text) as shift_id from {SHIFTS}",
    "stg_sales": f"select id as sale_id from {SALES}",
    "stacked": f"select note from {V} where visit_id = 1 union all select note from {V} where visit_id > 8",
    "padded": f"select null as note from {V} union all\nselect note from {V} where visit_id > 7",
    "one_row": f"select part_id, case when part = 'wheel' then part_id end as wheel_id from {P}",
    "one_price": f"{PRICED} using (part_id) where is_current",
    "one_price_across": f"{PRICED} on c.part_id = v.part_id where c.price <> v.visit_id + 1",
    "two_prices": f"{PRICED} using (part_id) where price > 0",
    "drops_past_filter": f"{PARTS} where v.visit_id < 3",
    "drops_past_later_filter": f"with j as ({PARTS}) select * from j where visit_id < 3",
    "drops_twice": f"{PARTS} join {P} q on q.part_id = v.part_id where v.visit_id > 0",
    "drops_using": f"select visit_id from {V} join (select * from {P}) using (part_id)",
    "drops_natural": f"select visit_id from {V}\nnatural join {P}",
    "drops_in_brackets": f"select visit_id from {V} v join (select part_id as id from {P}) p on (part_id = id)",
    "sound_natural": f"select part from {P} natural join {V}",
    "null_in_key": incremental(["part_id", "note"]) + KINDS,
    "whole_key": incremental("part_id") + KINDS,
    "batches": incremental("kind") + f"select kind, part_id from {V}",
    "merges_batches": incremental("kind", "merge") + f"select kind, part_id from {V}",
    "latest_unmatched": incremental("visit_id") + LATEST + f"left join {P} p on p.part_id = v.part_id",
    "all_unmatched": incremental("visit_id") + LATEST + f"left join {P} p on p.part_id = v.visit_id",
    "never_filled": "{{ config(materialized='table') }}"
    + f"select manager_id, nullif(grade, 'senior') as grade from {M}",
}
EXPECTED = {
    ("wide", "join_zero_overlap", 2),
    ("wide", "join_zero_overlap", 3),
    ("closed", "row_loss", 2),
    ("refunds", "source_empty", 1),
    ("inlined", "join_zero_overlap", 2),
    ("all_unmatched", "join_zero_overlap", 1),
    ("stg_sales", "grain_broken", None),
    ("padded", "row_loss", 2),
    ("two_prices", "row_fanout", 1),
    ("drops_natural", "row_loss", 2),
    ("merges_batches", "grain_broken", 1),
    ("null_in_key", "grain_broken", 1),
    ("never_filled", "fully_null_column", 1),
    *((name, "row_loss", 1) for name in MODELS if name.startswith("drops_") and name != "drops_natural"),
}


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    project = Sandbox(tmp_path_factory.mktemp("causes"))
    sources = json.dumps({"sources": [{"name": "raw", "tables": [{"name": name} for name in TABLES]}]})
    project.write({"dbt_project.yml": PROJECT_FILE, "profiles.yml": PROFILES_FILE, "models/raw.yml": sources})
    project.write({f"models/{name}.sql": sql for name, sql in MODELS.items()})
    project.sql(DATA)
    assert plain_dbt(project, "run", "--select", "null_in_key", "whole_key", "batches", "*_unmatched")[0].success
    built = project.dex.build("--quiet")
    project.write({"models/never_filled.sql": MODELS["never_filled"].replace("'senior'", "''")})
    return {"built": built, "verified": project.dex.verify()}


@pytest.fixture(params=["built", "verified"])
def found(reports, request):
    report = reports[request.param]
    faults = [finding for finding in report.findings if finding.severity != "info"]
    by_place = {(finding.node.split(".")[-1], finding.code, finding.line): finding for finding in faults}
    assert report.ok and not report.warnings and len(by_place) == len(faults)
    return by_place


def effects(finding):
    return {f"{effect['model']}.{effect['name'] or effect['kind']}" for effect in finding.data["effects"]}


def test_each_fault_is_reported_once_at_its_cause_and_nothing_else_is(found):
    assert set(found) == EXPECTED


def test_a_null_column_is_put_down_to_the_join_that_it_comes_through(found):
    shops, buyers = (found["wide", "join_zero_overlap", line] for line in (2, 3))
    assert effects(shops) == {"wide.region", "wide.grade", "wide.left join m in the final select"}
    assert effects(buyers) == {"wide.tier", "wide_copy.level"}
    assert "`tier`, `level` are all null in `wide`, `wide_copy`" in buyers.message
    assert [each["node"] for each in buyers.data["same_cause"]] == ["model.sandbox.wide_twin"]
    assert effects(found["inlined", "join_zero_overlap", 2]) == {"inlines.grade", "inlines_too.grade"}


def test_what_has_no_rows_is_the_cause_of_the_nulls_after_it(found):
    assert effects(found["closed", "row_loss", 2]) == {"closed.no_rows", "reads_closed.quick"}
    assert effects(found["refunds", "source_empty", 1]) == {"refunded.refunded"}


def test_lost_rows_are_counted_among_those_that_the_filter_keeps(found):
    assert "drops 1 of 2 rows" in found["drops_past_filter", "row_loss", 1].message
    assert "coalesce `note`" in found["null_in_key", "grain_broken", 1].fix


def test_an_accepted_finding_is_known_by_the_same_subject_after_a_build(reports):
    built, verified = (
        {(f.node, f.code, f.data.get("subject")) for f in r.findings if f.severity != "info"} for r in reports.values()
    )
    assert built == verified


def test_a_record_says_what_was_tested(reports):
    data = reports["verified"].data
    joins, keys = (
        {each["node"].split(".")[-1]: (each["status"], each["reason"]) for each in data[name]}
        for name in ("join_coverage", "grain")
    )
    assert joins["filters_left"] == ("satisfied", "it matches 1 of 1 row, and none twice")
    assert joins["filters_right"][0] == "not_applicable" and "drops 2 of 3 rows" in joins["filters_right"][1]
    assert joins["sound_natural"][0] == keys["whole_key"][0] == "satisfied" and keys["batches"][0] == "not_applicable"
    stale = next(finding for finding in reports["verified"].findings if finding.code == "fully_null_column")
    assert "Its code gives values now" in stale.fix
