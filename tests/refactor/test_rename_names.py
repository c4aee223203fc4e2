import pytest

from dbt_dex.testing import PROJECT_FILE
from tests.support.common import codes, only
from tests.support.refactoring import ORDERS, applied, assert_edited, before, build, refusals

PACKAGE = {
    "packages.yml": "packages: [{local: dbt_packages/kit}]",
    "dbt_packages/kit/dbt_project.yml": "name: kit\nversion: '1.0'",
    "dbt_packages/kit/macros/kit.sql": "{% macro shared() %}\n{{ var('kit_size', 1) }}{% endmacro %}",
}


def test_a_model(shop):
    files = {
        "models/a.sql": '-- é revenue\r\nselect revenue.revenue from {{ ref("«revenue|income»") }}«| as revenue»\r\n',
        "models/b.sql": "{% for m in ['«revenue|income»'] %} select revenue from {{ ref(m) }} {% endfor %}",
        "models/revenue/c.sql": "select 1 as k {% if var('x', false) %} from {{ ref('sandbox', '«revenue|income»') }} {% endif %}",
        "macros/m.sql": "{% macro m() %}{{ ref('«revenue|income»') }}{% endmacro %}",
        "models/_m.yml": (
            "models:\n  - name: «revenue|income»  # revenue\n    columns: [{name: revenue, data_tests: [not_null]}]\n"
            "exposures: [{name: board, type: dashboard, owner: {name: x}, depends_on: ['ref(''«revenue|income»'')']}]\n"
            "unit_tests: [{name: u, model: «revenue|income», given: [{input: ref('stg_orders'), rows: []}], expect: {rows: []}}]\n"
        ),
        "selectors.yml": "selectors: [{name: s, definition: {union: ['«revenue|income»+', 'tag:revenue']}}]",
    }
    sandbox = shop(before(files))
    sql = sandbox.read("models/revenue.sql")
    report = applied(sandbox, sandbox.dex.rename("model", "revenue", "income"))
    assert_edited(sandbox, files)
    assert sandbox.read("models/income.sql") == sql and not (sandbox.root / "models/revenue.sql").exists()
    assert only(report, "warehouse_step").fix.endswith('drop view "dev"."dbt_dev"."revenue"')
    build(sandbox)


def test_a_models_key_in_the_project_file_is_renamed_and_a_folders_is_not(shop):
    files = {
        "dbt_project.yml": PROJECT_FILE
        + "models:\n  sandbox:\n    m:\n      +tags: x\n      «m|n»: {+materialized: table}\n"
    }
    sandbox = shop(before(files) | {"models/m/m.sql": "select 1 as k"})
    applied(sandbox, sandbox.dex.rename("model", "m", "n"))
    assert_edited(sandbox, files)


def test_every_version_of_a_model_moves(shop):
    files = {
        "models/_x.yml": "models: [{name: «x|y», versions: [{v: 1}, {v: 2}]}]",
        "models/m.sql": "select * from {{ ref('«x|y»', v=1) }}",
    }
    sandbox = shop(before(files) | {"models/x_v1.sql": "select 1 as a", "models/x.sql": "select 2 as a"})
    applied(sandbox, sandbox.dex.rename("model", "x", "y"))
    assert_edited(sandbox, files)
    assert (sandbox.read("models/y_v1.sql"), sandbox.read("models/y.sql")) == ("select 1 as a", "select 2 as a")


def test_a_seed_and_a_snapshot(shop):
    files = {
        "snapshots/all.sql": "{% snapshot «past|history» %}{{ config(unique_key='k', strategy='check', check_cols='all') }} select * from {{ ref('«keys|ids»') }} {% endsnapshot %}",
        "models/m.sql": "select * from {{ ref('«past|history»') }}",
    }
    sandbox = shop(before(files) | {"seeds/keys.csv": "\ufeffk\r\n1"})
    applied(sandbox, sandbox.dex.rename("seed", "keys", "ids"))
    report = applied(sandbox, sandbox.dex.rename("snapshot", "past", "history"))
    assert_edited(sandbox, files)
    assert sandbox.read("seeds/ids.csv") == "\ufeffk\r\n1"
    assert only(report, "warehouse_step").fix.endswith("rename to history")


def test_a_source_keeps_pointing_at_its_table(shop):
    files = {
        "models/raw.yml": "sources:\n  - name: «raw|landing\n    schema: raw»\n    tables:\n      - name: «orders|sales»  # kept«|\n        identifier: orders»\n",
        "models/m.sql": "select orders.id from {{ source('«raw|landing»', '«orders|sales»') }}",
    }
    sandbox = shop(before(files))
    applied(sandbox, sandbox.dex.rename("source", "raw.orders", "sales"))
    assert not codes(applied(sandbox, sandbox.dex.rename("source", "raw", "landing")))
    assert_edited(sandbox, files)


def test_a_macro_with_its_variants_and_a_generic_test(shop):
    files = {
        "macros/all.sql": (
            "{% macro «twice|double»(x) %}{{ adapter.dispatch('«twice|double»')(x) }}{% endmacro %}\n"
            "{% macro default__«twice|double»(x) %}{{ x }} * 2{% endmacro %}\n"
            "{% test «small|tiny»(model, column_name) %}select * from {{ model }} where {{ column_name }} > 9{% endtest %}"
        ),
        "models/m.sql": "select {{ «twice|double»(1) }} as twice, {{ sandbox.«twice|double»(2) }} as b",
        "models/_m.yml": "macros: [{name: «twice|double»}]\nmodels: [{name: m, columns: [{name: twice, data_tests: [«small|tiny»]}]}]",
    }
    sandbox = shop(before(files))
    applied(sandbox, sandbox.dex.rename("macro", "twice", "double"))
    applied(sandbox, sandbox.dex.rename("macro", "small", "tiny"))
    assert_edited(sandbox, files)


def test_a_var(shop):
    files = {
        "dbt_project.yml": PROJECT_FILE
        + "vars:\n  «least|floor»: 1  # least\n  other: {least: 2}\nmodels:\n  +enabled: \"{{ var('«least|floor»', 1) > 0 }}\"\n",
        "models/m.sql": "select {{ var('«least|floor»') }} as least {% if false %}{{ var(\"«least|floor»\", 0) }}{% endif %}",
    }
    sandbox = shop(before(files))
    applied(sandbox, sandbox.dex.rename("var", "least", "floor"))
    assert_edited(sandbox, files)


VARS = {"dbt_project.yml": PROJECT_FILE + "vars: {size_a: 5}"}
REFUSED = {
    "a taken name": ({}, ("model", "revenue", "stg_orders"), ("name_taken", "models/stg_orders.sql", None)),
    "a computed ref": ({"models/m.sql": "select * from {{ ref('reve' ~ 'nue') }}"}, ("model", "revenue", "r"), ("dangling_reference", "models/m.sql", None)),
    "no ref": ({"models/m.sql": "select * from dbt_dev.revenue"}, ("model", "revenue", "r"), ("undeclared_dependency", "models/m.sql", 1)),
    "its name as a value": ({"models/m.sql": f"select '{{{{ this.name }}}}' as me from {ORDERS}"}, ("model", "m", "n"), ("unproven", "models/m.sql", 1)),
    "an override": ({"macros/o.sql": "{% macro duckdb__concat(f) %}x{% endmacro %}"}, ("macro", "duckdb__concat", "c"), ("in_package", "macros/o.sql", 1)),
    "a package's var": (PACKAGE, ("var", "kit_size", "s"), ("in_package", "dbt_packages/kit/macros/kit.sql", 2)),
    "a computed var": (VARS | {"models/m.sql": "select {{ var('size_' ~ 'a', 0) }} as s"}, ("var", "size_a", "s"), ("not_editable", "models/m.sql", 1)),
}  # fmt: skip


@pytest.mark.parametrize("case", REFUSED)
def test_refusals(shop, case):
    files, arguments, expected = REFUSED[case]
    assert expected in refusals(shop(files).dex.rename(*arguments))


def test_unknown_names_get_the_nearest(shop):
    dex = shop().dex
    for kind, old, meant in [
        ("model", "revenu", "revenue"),
        ("macro", "to_unit", "to_units"),
        ("source", "shop.order", "shop.orders"),
    ]:
        assert f"Did you mean `{meant}`?" in dex.rename(kind, old, "x").errors[0]
    assert "There is a model `revenue`" in dex.rename("seed", "revenue", "x").errors[0]
