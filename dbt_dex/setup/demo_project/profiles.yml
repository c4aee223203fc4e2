bike_shop:
  target: dev
  outputs:
    dev:
      type: duckdb
      path: dev.duckdb
      schema: dbt_dev
      threads: 2
    prod:
      type: duckdb
      path: prod.duckdb
      schema: analytics
