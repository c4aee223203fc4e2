name: consumer
version: "1.0"
profile: consumer

flags:
  send_anonymous_usage_stats: false

query-comment: "{{ dbt_dex.guard_connection(node) }}{{ dbt_dex.default_comment(node, connection_name) }}"

vars:
  dex_protected_schemas: [analytics, "*_finance"]
  dex_run_seconds: 600
  dex_max_nodes: 50

seeds:
  consumer:
    order_lines:
      # dbt 2 would ask Postgres for `double`, which it does not have.
      +column_types: {discount: "decimal(3, 2)"}
