"""A test that may find fewer rows after a change is `test_weakened`."""

import random
import re

import duckdb

from dbt_dex.sql.implication import finds_as_much

ORDERS = "select * from {{ ref('stg_orders') }} where "
LISTED = "{accepted_values: {arguments: {values: [%s]}}}"
RANGED = "{within: {arguments: {max_value: %s}}}"
WITHIN = "{% test within(model, column_name, max_value) %}from {{ model }} where {{ column_name }} > {{ max_value }}{% endtest %}"


def files(conditions, status, amount):
    columns = f"[{{name: status, data_tests: [{LISTED % status}]}}, {{name: amount, data_tests: [{RANGED % amount}]}}]"
    singular = {f"tests/{name}.sql": ORDERS + condition for name, condition in zip("abc", conditions, strict=True)}
    return singular | {"models/t.yml": f"models: [{{name: stg_orders, columns: {columns}}}]"}


def weakened(report):
    assert report.ok, report.findings
    return " ".join(finding.message for finding in report.findings if finding.code == "test_weakened")


def test_loosened_sql_arguments_and_macros_are_told_and_stricter_ones_are_not(shop):
    project = shop(files(["amount < 0"] * 3, "paid, cancelled", 100) | {"macros/within.sql": WITHIN})
    told = weakened(
        project.plan(files(["false", "amount < -1", "amount < 0 and order_id > 2"], "paid, cancelled, x", 200))
    )
    assert all(part in told for part in ("`a` has", "`b` has", "`c` has", "another `values`", "another `max_value`"))
    assert "`within_" in weakened(project.plan({"macros/within.sql": WITHIN.replace("where", "where false and")}))
    assert not weakened(
        project.plan(files(["amount<0 -- why", "amount <= 1", "amount < 0 or order_id > 9"], "paid", 50))
    )


# For each model: its test's settings before and after. Those that are weaker come first.
SETTINGS = [
    ("severity: warn", "severity: warn, warn_if: '>9'"),
    ("error_if: '>5'", "error_if: '>9'"),
    ("error_if: '>5'", "error_if: '>5', limit: 5"),
    ("", "enabled: \"{{ target.name != 'prod' }}\""),
    ("error_if: '>9'", "error_if: '>5'"),
    ("", "error_if: '>0', warn_if: '>9'"),
    ("where: a > 9", "where: a > 0"),
    ("", "limit: 9, store_failures: true"),
]


def test_a_setting_weakens_a_test_only_if_it_can_hide_a_failure(shop):
    def described(side):
        entry = "{name: m%d, columns: [{name: a, data_tests: [{not_null: {config: {%s}}}]}]}"
        return {"models/t.yml": f"models: [{', '.join(entry % (at, both[side]) for at, both in enumerate(SETTINGS))}]"}

    tested = {f"models/m{at}.sql": "select 1 as a" for at in range(len(SETTINGS))}
    project = shop(tested | described(0) | {"tests/old.sql": ORDERS + "amount < 0"})
    report = project.plan(described(1) | {"tests/old.sql": None, "tests/new.sql": ORDERS + "amount < 0"})
    assert re.findall(r"model `(\w+)`", " ".join(sorted(weakened(report).split("The ")))) == ["m0", "m1", "m2", "m3"]


def condition(rng, depth):
    if depth and rng.random() < 0.6:
        a, b = condition(rng, depth - 1), condition(rng, depth - 1)
        return rng.choice([f"({a} and {b})", f"({a} or {b})", f"not ({a})"])
    column, n = rng.choice("xy"), rng.randint(-1, 1)
    listed = ", ".join(rng.sample(["0", "1", "-1", "null"], rng.randint(1, 2)))
    compared = f"{column} {rng.choice(['<', '<=', '>', '>=', '=', '<>'])} {n}"
    return rng.choice(
        [compared, compared, f"{column} in ({listed})", f"{column} not in ({listed})", f"{column} is null"]
    )


def test_what_is_said_to_find_as_much_does_so_on_every_row():
    rng, values = random.Random(16), "unnest([null, -2, -1, -0.5, 0, 0.5, 1, 2])"
    conditions = list({condition(rng, rng.randint(0, 2)): None for _ in range(90)})
    table = f"(select {values} as x), (select {values} as y)"
    rows = {each: set(duckdb.sql(f"select x, y from {table} where {each}").fetchall()) for each in conditions}
    pairs = [(old, new) for old in conditions for new in rng.sample(conditions, 25) if old != new]
    kept = [pair for pair in pairs if finds_as_much(*(f"select * from t where {each}" for each in pair), "duckdb")]
    assert len(kept) > 20 and [(old, new) for old, new in kept if not rows[old] <= rows[new]] == []


def test_a_renamed_column_must_take_its_tests_along(shop):
    def state(name, tests, select="{}"):
        others = f"{{name: b, data_tests: [{{unique: {{config: {{where: {name} <> 'x'}}}}}}]}}"
        return {
            "models/up.sql": f"select 'x' as {name}, 1 as b",
            "models/down.sql": f"select {select.format(name)}, b from {{{{ ref('up') }}}}",
            "models/t.yml": f"models: [{{name: down, columns: [{{name: {name}, data_tests: [{tests}]}}, {others}]}}]",
        }

    project = shop(state("a", f"not_null, {LISTED % 'x, y'}"))
    assert not weakened(project.plan(state("c", f"not_null, {LISTED % 'x, y'}")))
    assert not weakened(project.plan(state("c", f"not_null, {LISTED % 'x'}")))
    told = weakened(project.plan(state("c", LISTED % "x, y, z")))
    assert "`not_null_down_a` is removed" in told and "another `values`" in told
    # Another column in its place is no rename, and the tests go with the old one.
    assert "_down_a" not in weakened(project.plan(state("c", "", "upper({0}) || b as {0}")))
