"""A team's project, in SQL that all the cloud warehouses take, with its production built."""

import os
import shutil
from datetime import datetime, timedelta

import pytest

from dbt_dex import Dex
from tests.support.branches import branch, start
from tests.support.common import plain_dbt
from tests.support.engines import ENGINES

CLOUD = ("bigquery", "databricks", "redshift", "snowflake")
# Without DBT_UTILS, which names a checkout of dbt-utils, these do what its macros of the same names do.
UTILS = """
{% macro union_relations(relations) %}{% for relation in relations if execute %}
select {% for c in adapter.get_columns_in_relation(relation) -%}
cast({{ c.quoted }} as {{ c.data_type }}) as {{ c.quoted }}{{ ', ' if not loop.last }}{% endfor %}
from {{ relation }} {{ 'union all' if not loop.last }}{% endfor %}{% endmacro %}
{% macro star(from, except) %}{% for c in adapter.get_columns_in_relation(from) if c.name.lower() not in except -%}
{{ c.quoted }}{{ ', ' if not loop.last }}{% endfor %}{% endmacro %}
"""
EVENTS = "{{ ref('events') }}"
FILES = {
    "models/events.sql": "select\n    id,\n    kind,\n    cents,\n    price,\n    made_at,\n    updated_at\nfrom {{ source('app', 'events') }}",
    "models/facts.sql": "{{ config(materialized='incremental', unique_key='id', on_schema_change='append_new_columns') }}"
    f" select id, kind, cents * 1 as amount, made_at, updated_at from {EVENTS}"
    " {% if is_incremental() %} where updated_at > (select max(updated_at) from {{ this }}) {% endif %}",
    "models/days.sql": "{{ config(materialized='incremental', unique_key='on_day') }}"
    " select cast(made_at as date) as on_day, count(*) as n, sum(amount) as amount from {{ ref('facts') }}"
    " {% if is_incremental() %} where made_at >= (select cast({{ dbt.dateadd('hour', -24, 'cast(max(on_day) as timestamp)') }}"
    " as timestamp) from {{ this }}) {% endif %} group by 1",
    "models/total.sql": "{{ config(materialized='table') }} select sum(n) as n, sum(amount) as amount from {{ ref('days') }}",
    "models/unioned.sql": "{{ dbt_utils.union_relations([ref('events')]) }}",
    "models/starred.sql": "{{ config(materialized='table') }} select {{ dbt_utils.star(ref('events'), except=['price']) }}"
    f" from {EVENTS}",
    "snapshots/kept.sql": "{% snapshot kept %}{{ config(unique_key='id', strategy='check', check_cols='all') }}"
    f" select id, kind, cents from {EVENTS} {{% endsnapshot %}}",
    "seeds/labels.csv": "code,label\nk0,Even\nk1,Odd\n",
    "models/t.yml": "models: [{name: events, columns: [{name: id, data_tests: [unique]}]}]",
}


def on(*names):
    """Run a test on those of these engines that DBT_DEX_ENGINES has."""
    return pytest.mark.parametrize("engine", [name for name in names if name in ENGINES], indirect=True)


def with_events(engine, files):
    source = f"sources: [{{name: app, schema: {engine.raw}, tables: [{{name: events}}]}}]"
    utils = {"packages.yml": "packages: [{local: dbt_packages/dbt_utils}]"}
    utils |= {"dbt_packages/dbt_utils/dbt_project.yml": "name: dbt_utils", "dbt_packages/dbt_utils/macros/u.sql": UTILS}
    project = engine.project({"models/app.yml": source, **utils, **files})
    if real := os.environ.get("DBT_UTILS"):
        (project.root / "dbt_packages/dbt_utils/macros/u.sql").unlink()
        shutil.copytree(f"{real}/macros", project.root / "dbt_packages/dbt_utils/macros", dirs_exist_ok=True)
    moments = (f"cast('{datetime(2026, 3, 1) + timedelta(hours=8 * n)}' as timestamp)" for n in range(15))
    rows = ", ".join(f"({n}, 'k{n % 2}', 10, 1.25, {moment}, {moment})" for n, moment in enumerate(moments))
    price = "numeric" if engine.name == "bigquery" else "numeric(10, 2)"
    columns = f"id int, kind {engine.text}, cents int, price {price}, made_at timestamp, updated_at timestamp"
    engine.sql(
        f"create table {engine.raw}.events ({columns})", f"insert into {engine.raw}.events values {rows}", "select 1"
    )
    return project


def deployed(engine, files=FILES):
    project = with_events(engine, files)
    result, printed = plain_dbt(project, "build", "--target", "prod", "--exclude", "stg_orders+")
    assert result.success, printed
    return start(project)


def edited(project, old, new, *paths):
    return branch(project, {path: FILES[path].replace(old, new) for path in paths})


def measuring(project):
    return Dex(project.root, profiles_dir=project.root, measure=True)


def told(report):
    return [*report.errors, *(f"{f.code}: {f.message}" for f in report.findings)]


def checked(report):
    """A statement of ours that the warehouse refuses ends as an `unchecked` finding."""
    assert not report.errors and not [f for f in report.findings if f.code == "unchecked"], told(report)
    return report
