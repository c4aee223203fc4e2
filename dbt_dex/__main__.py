from dbt_dex.cli.main import run

run()
