sandbox:
  target: dev
  outputs:
    dev: {type: duckdb, path: dev.duckdb, schema: dbt_dev}
    prod: {type: duckdb, path: prod.duckdb, schema: analytics}
