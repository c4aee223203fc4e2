consumer:
  target: dev
  outputs:
    dev: {type: duckdb, path: dev.duckdb, schema: dbt_dev}
    prod: {type: duckdb, path: prod.duckdb, schema: analytics}
    postgres:
      type: postgres
      host: "{{ env_var('PGHOST', '127.0.0.1') }}"
      port: "{{ env_var('PGPORT', '5432') | int }}"
      user: "{{ env_var('PGUSER', 'postgres') }}"
      password: "{{ env_var('PGPASSWORD', '') }}"
      dbname: "{{ env_var('PGDATABASE', 'postgres') }}"
      schema: dbt_dex_integration
      threads: 4
