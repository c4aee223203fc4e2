"""Arguments and help texts of the authoring commands."""

from typing import IO, Any

import click

from dbt_dex.cli.options import Options
from dbt_dex.report import Report


@click.command()
@click.argument("name")
@click.option(
    "--connector",
    metavar="WAREHOUSE",
    help="bigquery, clickhouse, databricks, duckdb, postgres, redshift, snowflake or trino.",
)
@click.option("--path", metavar="FILE", help="The DuckDB file that holds the raw tables.")
@click.option("--database", metavar="NAME", help="The database, catalog or BigQuery project to build in.")
@click.option("--schema", metavar="NAME", help="The schema for dev builds; dbt_dev by default.")
@click.option("--layered-schemas", is_flag=True, help="Build in staging_dev, intermediate_dev and marts_dev.")
@click.pass_obj
def init(options: Options, /, name: str, connector: str | None, **flags: Any) -> Report:
    """Create a guarded dbt project in the current folder, with one dev target and no secrets.

    Example: dbt-dex transform init shop --connector duckdb --path warehouse.duckdb
    """
    from dbt_dex.commands import init

    return init.init(options.scope, name, connector, **flags)


@click.command()
@click.argument("name")
@click.option("--layer", metavar="LAYER", help="Such as silver or gold; staging or marts.")
@click.option("--sql", "file", type=click.File("rb"), metavar="FILE", help="The select, or - for standard input.")
@click.option("--bridge", metavar="TABLE.COLUMN", help="Make a bridge from a JSON array; for objects, add [].FIELD.")
@click.option("--key", metavar="A,B", help="The primary key, or `none`.")
@click.option("--if-exists", metavar="HOW", help="overwrite, or edit to keep its place and its YAML entry.")
@click.option("--description", metavar="TEXT", help="For the model's YAML entry.")
@click.option("--build", is_flag=True, help="Also apply the plan, build the model and run its tests.")
@click.pass_obj
def new(options: Options, /, name: str, file: IO[bytes] | None, **flags: Any) -> Report:
    """Plan a model in a layer, with its sources declared and its keys tested.

    Tables that the SQL names directly become ref() and source().

    Example: dbt-dex transform new silver_deals --layer silver --sql deals.sql --build
    """
    from dbt_dex.commands import new
    from dbt_dex.inputs import decode, read_stream

    sql = decode(read_stream(file, file.name), file.name) if file else None
    return new.new(options.scope, name, sql=sql, **flags)


@click.command()
@click.option("--scaffold", metavar="MODEL", help="Plan a unit test with made-up inputs and computed results.")
@click.option("--mutate", metavar="MODEL", help="Plant faults in the model's SQL, and see which its tests miss.")
@click.option("--max-mutants", type=click.IntRange(1), metavar="N", help="Try at most N faults; 100 by default.")
@click.pass_obj
def test(options: Options, /, **flags: Any) -> Report:
    """Write a unit test for a model, or measure how good its tests are.

    Example: dbt-dex transform test --mutate orders
    """
    from dbt_dex.commands import model_tests

    return model_tests.test(options.scope, **flags)


@click.group("import")
def import_() -> None:
    """Plan models from what another tool describes."""


@import_.command()
@click.argument("folder", metavar="DIR")
@click.option("--mapping", metavar="FILE", help="Answers about sources and columns; DIR/mapping.yml by default.")
@click.pass_obj
def cdm(options: Options, folder: str, mapping: str | None) -> Report:
    """Plan a star schema from a dlt canonical data model: taxonomy.json and DBML files.

    Example: dbt-dex transform import cdm .schema/person_interactions
    """
    from dbt_dex.commands import imports

    return imports.cdm(options.scope, folder, mapping=mapping)


@import_.command()
@click.argument("file")
@click.option("--tags", metavar="FILE", help="Metabase's list of transform tags, to name the tag ids.")
@click.option("--skip-unsupported", is_flag=True, help="Import the rest when some transforms are refused.")
@click.pass_obj
def metabase(options: Options, file: str, tags: str | None, skip_unsupported: bool) -> Report:
    """Plan table models from Metabase's native SQL transforms.

    FILE holds one transform or a list, as JSON or YAML. It may be a folder of such files.

    Example: dbt-dex transform import metabase transforms.json
    """
    from dbt_dex.commands import imports

    return imports.metabase(options.scope, file, tags=tags, skip_unsupported=skip_unsupported)


COMMANDS: list[click.Command] = [init, new, test, import_]
