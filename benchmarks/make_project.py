#!/usr/bin/env python3
"""Write a synthetic dbt project and its DuckDB warehouse, of any size, for benchmarks.

    make_project.py DIR --models 2000 --rows 2000 --seed 1

Each domain has three raw tables and ten models (staging, intermediate, marts) in the
usual import-CTE style, with YAML docs and tests. Later domains join to earlier ones, so
the first domains have a wide fan-out. Needs the duckdb package.
"""

import argparse
import random
from pathlib import Path

import duckdb

MODELS_PER_DOMAIN = 10

PROJECT = """\
name: synthetic
version: "1.0"
profile: synthetic
flags:
  send_anonymous_usage_stats: false
vars:
  min_amount: 0
models:
  synthetic:
    +materialized: view
    marts:
      +materialized: table
"""

PROFILES = """\
synthetic:
  target: dev
  outputs:
    dev: {type: duckdb, path: dev.duckdb, schema: dbt_dev, threads: 2}
    prod: {type: duckdb, path: prod.duckdb, schema: analytics, threads: 2}
"""

MACROS = """\
{% macro cents_to_units(column) -%}
    cast({{ column }} / 100.0 as decimal(16, 2))
{%- endmacro %}
"""


def models(d: str, other: str | None, extras: list[str]) -> dict[str, tuple[str, str]]:
    """Map each model's path to its SQL and its key column."""
    carried = "".join(f",\n        {name}" for name in extras)
    peer_cte = f",\n\npeers as (\n    select * from {{{{ ref('dim_{other}_customers') }}}}\n)" if other else ""
    peer_col = ",\n    peers.segment as peer_segment" if other else ""
    peer_join = "\nleft join peers on customers.customer_id = peers.customer_id" if other else ""
    return {
        f"staging/{d}/stg_{d}_customers": (
            f"""\
with source as (
    select * from {{{{ source('raw_{d}', '{d}_customers') }}}}
),

renamed as (
    select
        id as customer_id,
        full_name,
        email,
        segment,
        created_at{carried}
    from source
)

select * from renamed
""",
            "customer_id",
        ),
        f"staging/{d}/stg_{d}_orders": (
            f"""\
with source as (
    select * from {{{{ source('raw_{d}', '{d}_orders') }}}}
)

select
    id as order_id,
    customer_id,
    status,
    {{{{ cents_to_units('amount_cents') }}}} as amount,  -- the source stores cents
    ordered_at
from source
where amount_cents >= {{{{ var('min_amount') }}}}
""",
            "order_id",
        ),
        f"staging/{d}/stg_{d}_payments": (
            f"""\
select
    id as payment_id,
    order_id,
    method,
    {{{{ cents_to_units('paid_cents') }}}} as paid
from {{{{ source('raw_{d}', '{d}_payments') }}}}
""",
            "payment_id",
        ),
        f"intermediate/{d}/int_{d}_order_payments": (
            f"""\
{{% set methods = ['card', 'transfer', 'voucher'] %}}

select
    order_id,
    {{% for method in methods -%}}
    sum(case when method = '{{{{ method }}}}' then paid else 0 end) as {{{{ method }}}}_paid,
    {{% endfor -%}}
    sum(paid) as total_paid
from {{{{ ref('stg_{d}_payments') }}}}
group by order_id
""",
            "order_id",
        ),
        f"intermediate/{d}/int_{d}_customer_orders": (
            f"""\
select
    customer_id,
    count(*) as order_count,
    sum(amount) as lifetime_amount,
    min(ordered_at) as first_ordered_at
from {{{{ ref('stg_{d}_orders') }}}}
where status <> 'cancelled'
group by 1
""",
            "customer_id",
        ),
        f"marts/{d}/fct_{d}_orders": (
            f"""\
with orders as (
    select * from {{{{ ref('stg_{d}_orders') }}}}
),

payments as (
    select * from {{{{ ref('int_{d}_order_payments') }}}}
)

select
    orders.*,
    coalesce(payments.total_paid, 0) as total_paid,
    payments.card_paid,
    row_number() over (partition by orders.customer_id order by orders.ordered_at, orders.order_id) as order_seq
from orders
left join payments on orders.order_id = payments.order_id
""",
            "order_id",
        ),
        f"marts/{d}/dim_{d}_customers": (
            f"""\
with customers as (
    select * from {{{{ ref('stg_{d}_customers') }}}}
),

totals as (
    select * from {{{{ ref('int_{d}_customer_orders') }}}}
){peer_cte}

select
    customers.customer_id,
    customers.segment,
    customers.created_at,
    coalesce(totals.order_count, 0) as order_count,
    totals.lifetime_amount{peer_col}
from customers
left join totals on customers.customer_id = totals.customer_id{peer_join}
""",
            "customer_id",
        ),
        f"marts/{d}/agg_{d}_daily": (
            f"""\
select
    cast(ordered_at as date) as order_date,
    count(*) as orders,
    sum(amount) as revenue
from {{{{ ref('fct_{d}_orders') }}}}
where status = 'completed'
group by 1
""",
            "order_date",
        ),
        f"marts/{d}/agg_{d}_segments": (
            f"""\
select
    c.segment,
    count(distinct o.customer_id) as buyers,
    sum(o.amount) as revenue
from {{{{ ref('fct_{d}_orders') }}}} as o
join {{{{ ref('dim_{d}_customers') }}}} as c on o.customer_id = c.customer_id
group by c.segment
""",
            "segment",
        ),
        f"marts/{d}/rpt_{d}_unpaid": (
            f"""\
select order_id, customer_id, amount - total_paid as outstanding
from {{{{ ref('fct_{d}_orders') }}}}
where amount > total_paid
""",
            "order_id",
        ),
    }


def load(db: duckdb.DuckDBPyConnection, d: str, rows: int, extras: list[str]) -> None:
    """Create one domain's raw tables; a tenth of the customers have no orders."""
    customers = max(rows // 5, 10)
    wide = "".join(f", (i * {n + 3}) % 97 as {name}" for n, name in enumerate(extras))
    db.execute(f"""
        create table raw.{d}_customers as
        select i as id, 'Customer ' || i as full_name, 'c' || i || '@example.com' as email,
               ['retail', 'smb', 'enterprise'][i % 3 + 1] as segment,
               timestamp '2024-01-01' + to_hours(i % 9000) as created_at{wide}
        from range({customers}) t(i);
        create table raw.{d}_orders as
        select i as id, (i * 7919) % {customers * 9 // 10} as customer_id,
               ['completed', 'completed', 'completed', 'placed', 'returned', 'cancelled', 'completed'][i % 7 + 1] as status,
               500 + (i * 37) % 20000 as amount_cents,
               timestamp '2025-01-01' + to_minutes((i * 131) % 525600) as ordered_at
        from range({rows}) t(i);
        create table raw.{d}_payments as
        select i as id, (i * 3) // 4 as order_id, ['card', 'transfer', 'voucher'][i % 3 + 1] as method,
               250 + (i * 53) % 10000 as paid_cents
        from range({rows * 6 // 5}) t(i);
    """)


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dir", type=Path)
    parser.add_argument("--models", type=int, default=200)
    parser.add_argument("--rows", type=int, default=2000, help="orders per domain")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    rng = random.Random(args.seed)
    args.dir.mkdir(parents=True)
    write(args.dir / "dbt_project.yml", PROJECT)
    write(args.dir / "profiles.yml", PROFILES)
    write(args.dir / "macros/cents_to_units.sql", MACROS)

    # The peers bring older versions of DuckDB.
    with duckdb.connect(str(args.dir / "dev.duckdb"), config={"storage_compatibility_version": "v1.0.0"}) as db:
        db.execute("create schema raw")
        for index in range(max(args.models // MODELS_PER_DOMAIN, 1)):
            d = f"d{index:03}"
            other = f"d{rng.randrange(index):03}" if index else None
            extras = [f"attr_{n}" for n in range(rng.randrange(2, 30))]
            load(db, d, args.rows, extras)
            tables = "".join(f"      - name: {d}_{t}\n" for t in ("customers", "orders", "payments"))
            write(
                args.dir / f"models/staging/{d}/_sources.yml",
                f"version: 2\n\nsources:\n  - name: raw_{d}\n    schema: raw\n    tables:\n{tables}",
            )
            docs: dict[Path, str] = {}
            for stem, (sql, key) in models(d, other, extras).items():
                path = args.dir / "models" / f"{stem}.sql"
                write(path, sql)
                docs[path.parent] = docs.get(path.parent, "version: 2\n\nmodels:\n") + (
                    f"  - name: {path.stem}\n    description: One row per {key}.\n    columns:\n"
                    f"      - name: {key}  # the grain\n        data_tests: [unique, not_null]\n"
                )
            for folder, text in docs.items():
                write(folder / "_models.yml", text)


if __name__ == "__main__":
    main()
