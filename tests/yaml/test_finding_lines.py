"""A finding about a node that YAML describes is on that node's own lines."""

from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.session import open_session

SCHEMA = """\
sources:
  - name: old
    tables:
      - name: orders
        columns: [{name: id}]
  - name: raw
    tables:
      - name: orders  # source
        columns:
          - name: id  # source column
            data_tests: [unique]
models:
  - name: customers
    description: "orders: one for each id"
    columns: &listed
      - name: orders
      - name: id  # anchored
  - name: aliasing
    columns: *listed  # alias
  - name: orders  # model
    description: |
      id: the key
    config:
      materialized: table  # config
    columns:
      - name: ID  # column
        data_tests: [not_null]
  - {name: flowing,  # flow
     columns: [{name: total, description: "id: none"},
               {name: id}]}  # flow column
  - name: prices
    columns:
      - name: id  # shared column
    versions:
      - v: 1
        columns: [{include: all}, {name: amount}]
      - v: 2  # version
        columns:
          - include: all
          - name: amount  # version column
"""


def test_each_place_is_in_the_entry_of_its_own_node(dex_project):
    models = ("customers", "aliasing", "orders", "flowing", "prices_v1", "prices_v2")
    sandbox = dex_project({"models/schema.yml": SCHEMA} | {f"models/{name}.sql": "select 1 as id" for name in models})
    with open_session(sandbox.dex.scope) as session:
        project = Parser(session, "test").parse({}).project

        def marker(start, *names):
            node = next(node for node in project.nodes.values() if node.name.startswith(start))
            line = project.locate(node, *names, in_yaml=True)["line"]
            return SCHEMA.split("\n")[line - 1].partition("# ")[2]

        expected = {
            ("orders",): "model",
            ("orders", "id"): "column",
            ("orders", "materialized"): "config",
            ("orders", "amount"): "model",
            ("not_null_orders",): "column",
            ("customers", "id"): "anchored",
            ("aliasing", "id"): "alias",
            ("flowing",): "flow",
            ("flowing", "id"): "flow column",
            ("prices.v2",): "version",
            ("prices.v2", "amount"): "version column",
            ("prices.v2", "id"): "shared column",
            ("raw.orders",): "source",
            ("raw.orders", "id"): "source column",
            ("source_unique_raw",): "source column",
        }
        assert {asked: marker(*asked) for asked in expected} == expected
