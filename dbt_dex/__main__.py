from dbt_dex.cli.entry import run

run()
