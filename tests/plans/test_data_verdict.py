"""`data.verdict`: data is called the same only where that was shown."""

import json

import pytest

from dbt_dex import Dex, Edit
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE
from tests.support.branches import start
from tests.support.common import SHOP, codes, only, plain_dbt

BASE = "{{ ref('base') }}"
ROWS = (
    "select i::int as id, (i % 5)::int as cust, (i * 10)::int as amount, null::int as unused,"
    " case when i % 3 > 0 then 'n' || i end as note from range(1, 21) t(i)"
)


def models(**code):
    return {f"models/{name}.sql": sql for name, sql in code.items()}


def names(keys):
    return {key.split(".")[2] for key in keys}


def contents(project, tables):
    assert plain_dbt(project, "run")[0].success
    return {name: sorted(map(str, project.sql(f"from dbt_dev.{name}"))) for name in tables}


def test_a_gained_column_changes_the_children_that_plain_dbt_says_it_does(shop):
    parent = "{{ ref('parent') }}"
    children = {
        "unpivoted": f"select sum(value) as total from (unpivot {parent} on columns(* exclude id))",
        "patterned": f"select greatest(*columns('^m_')) as most from {parent}",
        "captured": f"select m_jan * 2 as net, net + 1 as gross from {parent}",
        "joined": f"select id from {parent} natural join (select 1 as id, 7 as net)",
        "correlated": f"select n from (select 3 as n, 5 as net) where exists (select 1 from {parent} p where net = 5)",
        "packed": f"select to_json(p) as whole from {parent} as p",
        "named": f"select id, m_jan from {parent}",
        "qualified": f"select o.net from (select 1 as id, 7 as net) as o join {parent} as p using (id)",
        "counted": f"select count(*) as n from (select * from {parent})",
    }
    project = shop(models(parent="select 1 as id, 10 as m_jan", **children))
    edit = models(parent="select 1 as id, 10 as m_jan, 30 as m_feb, 95 as net")
    before, report = contents(project, children), project.plan(edit)
    project.write(edit)
    changed = {name for name, rows in contents(project, children).items() if rows != before[name]}
    assert names(report.data["altered"]) == changed == set(children) - {"named", "qualified", "counted"}
    assert report.data["verdict"] == "changes" and not report.data["unknown"]


IF, INCREMENTAL = "{%% if %s %%} %s {%% endif %%}", "{{ config(materialized='incremental') }}"
SINCE = IF % ("is_incremental()", "where id > 7")
RUNNING = f"{INCREMENTAL} from (select id, sum(amount) over (order by id) as total from {BASE} %s) %s"
# For each model: its code, the text that is replaced and with what, and what must be said of it.
EDITS = {
    "sentinel": (f"select id, coalesce(sum(amount) filter (note > ''), 0) as t from {BASE} group by 1", "0)", "-1)", 1),
    "small": (f"select (id * 1e-7)::real as p from {BASE}", "1e-7", "2e-7", 1),
    "nocase": (f"select id, (note) collate nocase as note from {BASE}", "(note)", "upper(note)", 1),
    "lucky": (f"select id, amount::double as amount from {BASE}", "::double", " * random()", 1),
    "ranked": (
        f"select cust, amount, row_number() over (partition by cust order by id asc) as rn from {BASE}",
        "asc",
        "desc",
        1,
    ),
    "empty": (f"select id from {BASE} where id > 99", "99", "98", None),
    "blank": (f"select id, unused + 1 as more from {BASE}", "+ 1", "+ 2", None),
    "starved": (
        f"select id from {BASE} where id not in (select id + 1 from {{{{ ref('nothing') }}}})",
        "+ 1",
        "+ 2",
        None,
    ),
    "sampled": (f"select id from {BASE} where true", "true", "random() < 2", None),
    "unpivoted": (
        "from (select 1 as a, null::int as b) unpivot include nulls (v for k in (a, b))",
        "include",
        "exclude",
        1,
    ),
    "for_dev": (
        f"select id from {BASE} where id > 0 " + IF % ("target.name != 'prod'", "and id > 5"),
        "> 0",
        "> 1",
        None,
    ),
    "monthly": ("select 1 as a " + IF % ("run_started_at.day == 32", "limit 2"), "limit 2", "limit 0", None),
    "zoned": (
        f"{{{{ config(pre_hook='set threads = 1') }}}} select id * 2 as n from {BASE}",
        "id * 2",
        "id + id",
        None,
    ),
    "windowed": (RUNNING % ("", SINCE), RUNNING % ("", SINCE), RUNNING % (SINCE, ""), None),
    "marked": (
        f"{INCREMENTAL} select cust from (select cust, id from {BASE}) {SINCE}",
        "cust, id",
        "cust, amount as id",
        None,
    ),
    "shouted": (f"{INCREMENTAL} select id, amount * 2 as n from {BASE} {SINCE}", "amount * 2", "amount + amount", 0),
    "sorted": (f"{{{{ config(materialized='table') }}}} select id from {BASE} order by id asc", "asc", "desc", 0),
    "rewritten": (f"select id, amount * 2 as twice from {BASE}", "amount * 2", "amount + amount", 0),
    "realiased": (f"select p.id from {BASE} as q join {BASE} as p using (id)", "p", "parts", 0),
}


def test_each_edit_is_a_change_or_unknown_or_shown_to_be_none(shop):
    firsts = "select cust, amount from {{ ref('ranked') }} where rn = 1"
    project = shop(
        models(base=ROWS, firsts=firsts, top="from {{ ref('sorted') }} limit 1", nothing="select 1 as id where false")
    )
    project.write(models(**{name: code for name, (code, *_) in EDITS.items()}))
    edits = {name: code.replace(old, new) for name, (code, old, new, _) in EDITS.items()}
    data = project.plan(models(**edits)).data
    assert names(data["altered"]) == {name for name, edit in EDITS.items() if edit[-1]} | {"firsts", "top"}
    assert names(data["unknown"]) == {name for name, edit in EDITS.items() if edit[-1] is None}
    assert data["value_diff"]["model.sandbox.sentinel"]["key"] == ["id"]
    assert project.plan(models(empty=edits["empty"])).data["verdict"] == "unknown"
    same = project.plan(models(rewritten=edits["rewritten"], realiased=edits["realiased"]))
    assert (same.data["verdict"], same.data["compared"], same.findings) == ("same", {"models": 1, "rows": 20}, [])


SNAPSHOT = "snapshots: [{name: history, relation: ref('stg_orders'), config: {unique_key: order_id, strategy: check, check_cols: [%s]}}]"
WITH_VARS = PROJECT_FILE + "vars: {tiers: {a: 1, b: 2}}\non-run-end: [select 1]"
INDIRECT = {
    "dbt_project.yml": WITH_VARS,
    "macros/rates.sql": "{% macro rate_eu() %}2{% endmacro %}",
    "snapshots/history.yml": SNAPSHOT % "status",
    **models(
        computed="select {{ context['rate_' ~ 'eu']() }} as rate",
        by_var="select {{ var('li' ~ 'mit', 1) }} as most",
        by_order="select '{{ var('tiers') | first }}' as tier",
        kinds="select 'a' as kind",
        pivoted="{% set kinds = ref('kinds') %} select '{{ run_query('select kind from ' ~ kinds)[0][0] if execute }}' as first",
    ),
}


@pytest.mark.parametrize(
    ("edit", "key", "expected"),
    [
        ({"macros/rates.sql": "{% macro rate_eu() %}3{% endmacro %}"}, "altered", {"computed"}),
        ({"dbt_project.yml": WITH_VARS.replace("vars: {", "vars: {limit: 2, ")}, "altered", {"by_var"}),
        ({"dbt_project.yml": WITH_VARS.replace("a: 1, b: 2", "b: 2, a: 1")}, "altered", {"by_order"}),
        ({"dbt_project.yml": WITH_VARS.partition("on-run-end")[0]}, "unknown", {"sandbox-on-run-end-0"}),
        (models(kinds="select 'b' as kind"), "altered", {"kinds", "pivoted"}),
        ({"snapshots/history.yml": SNAPSHOT % "amount"}, "unknown", {"history"}),
        (
            {"models/sources.yml": SHOP["models/sources.yml"] + "        external: {location: x}"},
            "unknown",
            {"stg_orders"},
        ),
        ({"models/sources.yml": SHOP["models/sources.yml"] + "        description: All."}, "unknown", set()),
    ],
)
def test_what_changes_a_node_without_touching_its_code(shop, edit, key, expected):
    data = shop(INDIRECT).plan(edit).data
    assert names(data[key]) == expected and (data["verdict"] == "same") == (not expected)


def test_a_change_is_told_with_its_size_but_never_with_personal_values(shop, cli):
    model = (
        "select i as id, 100 as revenue, if(i < 30, 'open', 'done') as state, 1 as optional,"
        " 'a' || i % 2 || '@example.com' as contact, 5000 as salary from range(100) as t(i)"
    )
    exposure = "exposures: [{name: board, type: dashboard, owner: {name: Finance}, depends_on: [ref('%s')]}]"
    project = start(shop(models(m=model, below="select id from {{ ref('m') }} where revenue = 100")))
    project.write({"models/e.yml": exposure % "m"})
    edits = {"100 as": "103 as", "< 30": "< 40", "1 as": "nullif(id, 0) * 0 + 1 as", "'a'": "'b'", "5000": "7000"}
    for old, new in edits.items():
        model = model.replace(old, new)
    project.write(models(m=model))
    code, text = cli(project, "review")
    assert "`revenue` rises by 300 (+3.0%)" in text and "its mean from 100 to 103" in text
    assert "'done' from 70 to 60, 'open' from 30 to 40" in text and "nulls from 0 to 1" in text
    assert "warning[rows_changed] The model `below` is emptied" in text and "`board`, which Finance owns" in text
    assert code == 0 and "It changes the data of 2 models (100 rows in 2 models compared)." in text.splitlines()[-1]
    told = json.dumps(cli(project, "review", "--json")[1]["findings"])
    assert "`contact` changes in 100" in told and "example.com" not in told and "700,000" not in told


def test_the_verdict_comes_last_and_a_long_diff_is_folded(shop, cli):
    project = start(shop())
    project.write(models(revenue="-- why\n" * 70 + SHOP["models/revenue.sql"].replace("= 'paid'", "in ('paid')")))
    folded, whole = cli(project, "review")[1], cli(project, "review", "--diff")[1]
    assert "(+71 -1)" in folded and "-- why" not in folded and whole.count("+-- why") == 70
    last = "This change will build. The data stays the same (1 row in 1 model compared)."
    assert folded.splitlines()[-1] == whole.splitlines()[-1] == last
    unmeasured = cli(project, "review", "--no-attribute-rows")[1].splitlines()[-1]
    assert "Whether the data changes is unknown" in unmeasured and "Not checked: the data of `revenue`" in unmeasured


def test_a_declared_key_that_now_repeats_is_reported(shop, cli):
    keyed = {"models/k.yml": "models: [{name: m, columns: [{name: id, data_tests: [unique]}]}]"}
    project = start(shop(models(m="select range as id from range(20)") | keyed))
    assert "key_repeats" not in codes(project.plan(models(m="select range + 1 as id from range(20)")))
    project.write(models(m="select range % 2 as id from range(20)"))
    assert only(project.dex.review(), "key_repeats").data["duplicate_keys"] == 2
    assert cli(project, "review")[1].splitlines()[-1].startswith("With this change, 1 test will fail.")


def test_a_proved_rename_raises_nothing(shop, cli):
    code, text = cli(shop(), "transform", "rename", "column", "stg_orders.customer_id", "buyer")
    assert code == 0 and "The existing data stays the same" in text and "May change" not in text and "info[" not in text


def test_a_column_that_is_carried_forward_from_its_own_table_can_be_followed(shop):
    history = (
        "{{ config(materialized='incremental') }} select e.id, {% if is_incremental() %}coalesce(e.state, was.state) as"
        " state from {{ ref('events') }} as e left join {{ this }} as was using (id)"
        "{% else %}state from {{ ref('events') }} as e{% endif %}"
    )
    still_open = "select id from {{ ref('history') }} where state not in ('closed', 'solved')"
    project = shop(models(events="select 1 as id, 'open' as state", history=history, still_open=still_open))
    assert all(
        report.ok and "plugin_failed" not in codes(report) for report in (project.dex.build(), project.dex.build())
    )


def test_the_queries_do_not_grow_with_a_models_unions(shop, monkeypatch):
    from dbt_dex.engine.warehouse.database import DbtDatabase

    def unions(least):
        return models(m=" union all ".join(f"select id + {n} as id from {BASE} where id > {least}" for n in range(60)))

    scans, scan = [], DbtDatabase.scan
    monkeypatch.setattr(DbtDatabase, "scan", lambda self, sql, *rest: scans.append(sql) or scan(self, sql, *rest))
    report = shop(models(base=ROWS) | unions(1)).plan(unions(2))
    assert only(report, "rows_changed").data["delta"] == -60 and 0 < len(scans) < 6


def test_on_postgres_a_numbers_scale_and_a_names_case_count(postgres):
    paid = "select 150 / 100.0 as amount"
    project = postgres.project(models(paid=paid, label="select amount::text from {{ ref('paid') }}", n="select 1 as n"))
    edits = models(paid=paid.replace("/ 100.0", "* 0.01"), n='select 1 as "N"')
    data = Dex(project.root, budget=60, measure=True).plan("t", [Edit(*edit) for edit in edits.items()]).data
    assert names(data["altered"]) == {"label", "n"} and data["value_diff"]["model.sandbox.paid"]["noisy"] == ["amount"]


def test_a_profiles_settings_and_what_a_hook_reads_leave_the_data_unknown(shop):
    hook = "update {{ this }} set n = (select count(*) from (select distinct * from {{ ref('p') }}))"
    project = shop(
        models(p="select 1 as a", hooked=f'{{{{ config(materialized="table", post_hook="{hook}") }}}} select 0 as n')
    )
    assert names(project.plan(models(p="select 1 as a, 2 as b")).data["unknown"]) == {"hooked"}
    for setting, verdict in (("settings: {TimeZone: UTC}", "unknown"), ("threads: 2", "same")):
        edited = PROFILES_FILE.replace("schema: dbt_dev", f"schema: dbt_dev, {setting}")
        assert project.plan({"profiles.yml": edited}).data["verdict"] == verdict
