"""Macros and vars that Jinja reaches by a name that it computes, and calls that mean one of several namesakes."""

import random

import pytest
from jinja2 import Environment

from dbt_dex.lineage.computed_names import lookups, tags
from dbt_dex.sql.templates import Template
from dbt_dex.testing import PROJECT_FILE
from tests.support.refactoring import project, refusals

MACROS = "rate_eu rate_us fee_us tax_us hook_us by_value listed spare".split()
FILES = {
    "dbt_project.yml": PROJECT_FILE + "vars: {size_a: 1, size_b: 2, idle: 3, steps: [listed]}\n",
    "macros/m.sql": "\n".join(f"{{% macro {name}() %}}1{{% endmacro %}}" for name in MACROS)
    + "\n{% macro run(name, spare=1) %}{{ context[name]() }}{{ spare }}{% endmacro %}",
    "models/indexed.sql": "select {{ context['rate_' ~ var('region', 'eu')]() }} as v",
    "models/got.sql": "{{ config(enabled=false) }} select {{ context.get('fee_{}'.format(var('region', 'us')))() }} as v",
    "models/apart.sql": "select 1 as v {% if false %}{% set name = 'tax_' ~ x %}{{ sandbox[name]() }}{% endif %}",
    "models/hooked.sql": """{{ config(post_hook="{{ adapter.dispatch('hook_' + var('region'))() if false }}") }} select 1 as v""",
    "models/handed.sql": "select 1 as v {% if false %}{% set f = by_value %}{% endif %}",
    "models/sized.sql": "select {{ var('size_' ~ var('which', 'a')) }} as v",
    "models/dim_v1.sql": "select 1 as a, 2 as b",
    "models/dim_v2.sql": "select 1 as a, 2 as b",
    "models/dup.sql": "select 1 as a",
    "models/_m.yml": "models: [{name: dim, versions: [{v: 1}, {v: 2}]}]",
    "models/of_first.sql": "select a from {{ ref('dim', v=1) }}",
    "models/of_latest.sql": "{{ config(enabled=false) }} select b from {{ ref('dim') }}",
    "models/of_ours.sql": "select a from {{ ref('dup') }}",
    "models/of_theirs.sql": "select a from {{ ref('kit', 'dup') }}",
    "packages.yml": "packages: [{local: dbt_packages/kit}]",
    "dbt_packages/kit/dbt_project.yml": "name: kit",
    "dbt_packages/kit/models/dup.sql": "{{ config(alias='theirs') }} select 2 as a",
}


@pytest.fixture(scope="module")
def dex(tmp_path_factory, parse_cache):
    return project(tmp_path_factory, parse_cache, FILES).dex


@pytest.mark.parametrize(
    ("kind", "name", "path"),
    [
        ("macro", "rate_eu", "models/indexed.sql"),
        ("macro", "rate_us", "models/indexed.sql"),
        ("macro", "fee_us", "models/got.sql"),
        ("macro", "tax_us", "models/apart.sql"),
        ("macro", "hook_us", "models/hooked.sql"),
        ("macro", "by_value", "models/handed.sql"),
        ("macro", "listed", "dbt_project.yml"),
        ("var", "size_b", "models/sized.sql"),
    ],
)
def test_what_a_computed_name_may_reach_is_refused(dex, kind, name, path):
    assert {found[:2] for found in refusals(dex.remove(kind, name))} == {("still_read", path)}
    if name.endswith(("eu", "b")):
        assert {found[:2] for found in refusals(dex.rename(kind, name, "fresh"))} == {("not_editable", path)}


def test_what_none_can_reach_is_proved(dex):
    assert dex.remove("macro", "spare").data["proven"] and dex.rename("var", "idle", "fresh").data["proven"]


def test_references_say_that_a_computed_name_may_be_a_use(dex):
    assert "models/indexed.sql" in {at["path"] for at in dex.references("rate_us").data["indeterminate"]}


@pytest.mark.parametrize(
    ("name", "readers"),
    [
        ("dim.v1", {"of_first"}),
        ("dim", {"of_first", "of_latest"}),
        ("dup", {"of_ours"}),
        ("model.kit.dup", {"of_theirs"}),
    ],
)
def test_a_ref_means_one_version_and_one_package(dex, name, readers):
    found = dex.references(name).data["results"][0]["references"]
    assert {at["path"] for at in found if at["form"] == "ref"} == {f"models/{each}.sql" for each in readers}


def test_a_reader_of_another_version_blocks_nothing(dex):
    assert dex.remove("column", "dim.v1.b").ok and dex.rename("column", "dim.v1.b", "c").ok
    assert refusals(dex.rename("column", "dim.v2.b", "c")) == {("branch_not_run", "models/of_latest.sql", 1)}


@pytest.mark.parametrize("seed", range(50))
def test_a_name_that_jinja_makes_is_never_ruled_out(seed):
    rng = random.Random(seed)
    operands = ["'a_'", "x", "'%s_b' % x", "'c{}'.format(x)", "(x ~ 'd')", "'E' | lower", "'f' | replace('f', x)"]
    operands += ["'g' if x else 'h'", "['i', x] | join('_')", "'j%s' | format(x)"]
    expression = " ~ ".join(rng.choices(operands, k=rng.randint(1, 4)))
    [(_, text)] = lookups(next(tags(Template(f"{{{{ context[{expression}]() }}}}"))))
    assert text.may_be(Environment().compile_expression(expression)(x="eu"))
