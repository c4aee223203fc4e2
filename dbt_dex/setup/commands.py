"""The commands that start a project with dbt-dex, and check that all is in place."""

from __future__ import annotations

from collections.abc import Callable
from os import fspath

import click

from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope, StrPath
from dbt_dex.command import A_PERSONS_DECISION, Offer, command, settling

_CONNECTORS = ("bigquery", "clickhouse", "databricks", "duckdb", "postgres", "redshift", "snowflake", "trino")


@command("demo", tool=A_PERSONS_DECISION)
@click.argument("folder", metavar="[DIR]", required=False)
def demo(folder: StrPath | None = None, *, show: Callable[[Report | str], None] | None = None) -> Report:
    """Create a small project in a new folder and take a tour of it.

    Example: dbt-dex demo ~/bike-shop
    """
    from dbt_dex.setup import demo

    return demo.demo(folder, show or (lambda _: None))


@command("setup", tool=A_PERSONS_DECISION)
@click.option("--git", metavar="URL", help="Install the dbt package from this repository.")
@click.option("--revision", metavar="REF", help="The tag or commit to install, with --git.")
@click.option("--skill", is_flag=True, help="Also add a skill file that teaches coding agents the loop.")
def setup(scope: Scope, git: str | None = None, revision: str | None = None, *, skill: bool = False) -> Report:
    """Plan what protects this project under plain dbt too.

    Production jobs then need DBT_DEX_DEPLOY=<target name>, except in dbt Cloud.

    Example: dbt-dex setup
    """
    from dbt_dex.setup import installing

    return installing.setup(scope, git, revision, skill=skill)


@command("doctor", tool=Offer("reads"), reads_project=False)
@click.option(
    "--deep",
    is_flag=True,
    help="Also try each feature in a throwaway schema. It spends at most 10min or 10GB, or the --budget.",
)
def doctor(scope: Scope, *, deep: bool = False, progress: Callable[[str], None] | None = None) -> Report:
    """Check dbt, the profile, the connection and the guards.

    Example: dbt-dex doctor --target dev
    """
    from dbt_dex.setup import doctor

    return doctor.doctor(scope, progress or (lambda _: None), deep=deep)


@command("transform init", tool=A_PERSONS_DECISION, reads_project=False, completes={"connector": _CONNECTORS})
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
def init(
    scope: Scope,
    name: str,
    connector: str | None = None,
    *,
    path: StrPath | None = None,
    database: str | None = None,
    schema: str | None = None,
    layered_schemas: bool = False,
) -> Report:
    """Create a guarded dbt project in the current folder, with one dev target and no secrets.

    Example: dbt-dex transform init shop --connector duckdb --path warehouse.duckdb
    """
    from dbt_dex.setup import init

    file = None if path is None else fspath(path)
    return init.init(scope, name, connector, file, database, schema, layered_schemas=layered_schemas)


@command("transform macro", tool=A_PERSONS_DECISION, reads_project=False)
@click.argument("name", required=False)
def macro(scope: Scope, name: str | None = None) -> Report:
    """List the macros that dbt-dex ships, or plan a copy of one for this project.

    Example: dbt-dex transform macro unpivot_json_object
    """
    from dbt_dex.setup import helper_macros

    return settling(scope, lambda: helper_macros.copy(scope, name)) if name else helper_macros.available()
