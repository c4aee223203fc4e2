from tests.support.refactoring import CUSTOMERS, ORDERS, applied, assert_edited, before, build, refusals


def test_it_is_defined_once_and_threaded_through_stars_and_lists(shop):
    files = {
        "models/base.sql": f"select\r\n    order_id as id,\r\n    amount + 1 as amount,\r\n    status«|,»  -- kept\r\n«|    (amount + 1) * 2 > order_id as big\r\n»from {ORDERS}\r\n",
        "models/middle.sql": "with b as (select * from {{ ref('base') }}) select * from b",
        "models/a.sql": "with m as (select id«|, big» from {{ ref('middle') }}) select m.id«|, m.big» from m left join {{ ref('revenue') }} r on m.id = r.customer_id",
        "models/b.sql": "select\n    id\n    {% for n in 'xy' %}, 1 as {{ n }}{% endfor %}\n«|    , big\n»from {{ ref('base') }}",
        "models/unrelated.sql": "select id from {{ ref('base') }}",
    }
    sandbox = shop(before(files))
    report = applied(sandbox, sandbox.dex.place("big", ["a", "b"], "amount * 2 > id"))
    assert_edited(sandbox, files)
    assert (report.data["strategy"], report.data["ancestor"], report.data["inputs"]) == (
        "shared",
        "base",
        ["amount", "id"],
    )
    assert report.data["chains"] == {"a": ["base", "middle", "a"], "b": ["base", "b"]}
    build(sandbox)
    assert sandbox.sql("select a.big, b.big from dbt_dev.a join dbt_dev.b using (id)") == [(True, True)] * 3


def test_explain_stores_nothing_and_each_fallback_gives_its_reason(shop, cli):
    both = f"select o.order_id, c.customer_id from {ORDERS} o, {CUSTOMERS} c"
    files = {
        "models/a.sql": both,
        "models/b.sql": both,
        "models/c.sql": f"select customer_id, 1 as one from {ORDERS}",
        "models/d.sql": f"select 1 as one from {ORDERS}",
    }
    sandbox = shop(files)
    for targets, expr, reason in [
        (["a", "b"], "customer_id + 1", "tie"),
        (["stg_orders", "stg_customers"], "customer_id + 1", "No model of this project is an ancestor"),
        (["c", "d"], "one + 1", "`stg_orders`, lacks `one`"),
        (["c", "revenue"], "customer_id + 1", "cannot be carried to `revenue`"),
    ]:
        report = sandbox.dex.place("n", targets, expr, explain=True)
        assert report.ok and report.data["strategy"] == "per_target" and reason in " ".join(report.data["reasoning"])
    code, text = cli(sandbox, "transform", "place", "n", "--targets", "c, d", "--expr", "amount + 1", "--explain")
    assert code == 0 and "`stg_orders` is the lowest common ancestor" in text and not sandbox.dex.plans().data["plans"]


def test_it_comes_from_further_up_when_a_target_could_not_compute_it(shop):
    files = {"models/a.sql": f"select order_id«|, half» from {ORDERS}", "models/b.sql": "select * from {{ ref('a') }}"}
    sandbox = shop(before(files))
    assert applied(sandbox, sandbox.dex.place("half", ["a", "b"], "amount / 2")).data["ancestor"] == "stg_orders"
    assert_edited(sandbox, files)


def test_the_fallback_defines_it_in_each_target(shop):
    files = {
        "models/a.sql": f"select customer_id, sum(amount) as total«|, sum(amount) / 2 as half» from {ORDERS} group by 1",
        "models/b.sql": "«|select *, total / 2 as half\nfrom (\n\n»select 1 as total union all select 2«|\n\n) as base»",
    }
    sandbox = shop(before(files))
    assert applied(sandbox, sandbox.dex.place("half", ["a", "b"], "total / 2")).data["strategy"] == "per_target"
    assert_edited(sandbox, files)


def test_refusals(shop):
    dex = shop({"models/m.sql": f"select distinct * from {ORDERS}"}).dex
    assert refusals(dex.place("status", ["stg_orders"], "1")) == {("name_taken", "models/stg_orders.sql", None)}
    assert refusals(dex.place("n", ["revenue"], "revenu + 1")) == {("unknown_column", "models/revenue.sql", None)}
    assert ("unproven", "models/m.sql", 1) in refusals(dex.place("n", ["stg_orders"], "random()"))
    for expr in [
        "1, 2",
        "1 as x",
        "sum(amount)",
        "1; drop table t",
        "(select 1 from t)",
        "{{ x }}",
        "1 -- c",
        "1 from t --",
        "",
        "*",
    ]:
        assert "--expr" in dex.place("n", ["revenue"], expr).errors[0], expr
