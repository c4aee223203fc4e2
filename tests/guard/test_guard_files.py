"""Dev builds leave alone the files that production writes and that sources are read from."""

import duckdb
import pytest

from dbt_dex.sql.files import files_read
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE
from dbt_dex_plugins.guard.paths import touches
from tests.support.common import assert_clean, codes, git, only, plain_dbt
from tests.support.guarding import OPERATION, operate, refusals

IN_MEMORY = PROFILES_FILE.replace("dev.duckdb", "':memory:'").replace("prod.duckdb", "':memory:'")
OWN_ROOT = PROFILES_FILE.replace("schema: dbt_dev", "schema: dbt_dev, external_root: mine")
ROWS = "select range as id, 1 as part from range({{ 9 if target.name == 'prod' else 2 }})"
not_on_dbt_2 = pytest.mark.not_on_dbt_2


def model(config):
    return {"models/m.sql": f"{{{{ config({config}) }}}} {ROWS}"}


def external(config=""):
    return model(f"materialized='external', {config}")


def source(location, key="config"):
    return {
        "models/s.yml": f'sources: [{{name: lake, {key}: {{external_location: "{location}"}}, tables: [{{name: events}}]}}]'
    }


def contents(project):
    data = (file for kind in ("parquet", "csv") for file in project.root.rglob(f"*.{kind}") if file.is_file())
    return {file: file.read_bytes() for file in data}


def lake(dex_project, files):
    project = dex_project({**OPERATION, **files})
    for folder in ("lake", "mine", "dev", "prod"):
        (project.root / folder).mkdir()
    duckdb.connect().execute(f"copy (select 1 as id) to '{project.root}/lake/events.parquet'")
    return project


@pytest.mark.parametrize(
    ("files", "refused"),
    [
        (external(), True),
        (external() | {"profiles.yml": IN_MEMORY}, True),
        (external("location='lake/m.csv'"), True),
        (external("location='lake/{{ this.name }}.csv'") | {"profiles.yml": IN_MEMORY}, True),
        pytest.param(
            external("options={'partition_by': 'part', 'overwrite': true}"), True, marks=not_on_dbt_2("no `options`")
        ),
        (external("location=env_var('LAKE', 'lake') ~ '/m.csv'"), True),
        (model("post_hook=\"copy {{ this }} to 'lake/m.csv'\""), True),
        (
            model("post_hook='{{ export() }}'")
            | {
                "macros/e.sql": "{% macro export() %}{% if execute %}{% do run_query(\"copy (select 1) to 'lake/m.csv'\") %}{% endif %}{% endmacro %}"
            },
            True,
        ),
        (model("") | {"dbt_project.yml": f"{PROJECT_FILE}on-run-end: \"copy (select 1) to 'lake/m.csv'\""}, True),
        (external("location=var('dir', 'lake') ~ '/m.csv'") | {"profiles.yml": IN_MEMORY}, True),
        (external("location='lake/' ~ this.schema ~ '.csv'"), False),
        (external() | {"profiles.yml": OWN_ROOT}, False),
        (external("location=target.name ~ '/m.csv'"), False),
        (external("location='lake/{{ this.schema }}.csv'"), False),
        (model("post_hook=\"copy {{ this }} to '{{ target.name }}/m.csv'\""), False),
    ],
)
def test_productions_files(dex_project, files, refused):
    project = lake(dex_project, {name: text.replace("config()", "config(tags=[])") for name, text in files.items()})
    assert plain_dbt(project, "run", "-t", "prod")[0].success
    before = contents(project)
    assert refusals(project.dex.dbt("run", "--quiet", "--no-verify")) == ["protected_path"] * refused
    assert before.items() <= contents(project).items() and len(before) > 1


def test_a_path_that_the_environment_decides_is_taken_for_this_targets_own(dex_project, monkeypatch):
    monkeypatch.setenv("LAKE", "mine")
    project = lake(dex_project, external("location=env_var('LAKE') ~ '/m.csv'"))
    assert_clean(project.dex.dbt("run", "--quiet"))
    project.write({"dbt_project.yml": f"{PROJECT_FILE}vars: {{dex_protected_paths: [mine]}}"})
    assert "dex_protected_paths" in only(project.dex.dbt("run", "--quiet"), "protected_path").message
    assert codes(project.plan({"dbt_project.yml": PROJECT_FILE})) == ["guard_loosened"]


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(source("lake/{name}.parquet", "meta"), marks=not_on_dbt_2("it takes `meta` only under `config`")),
        source("./lake/*.parquet"),
        source("read_parquet(['other.parquet', 'lake/**/*.parquet'], filename='mine/m.parquet')"),
        source("{{ 'lake' if target.name == 'prod' else 'dev' }}/{name}.parquet"),
    ],
)
def test_a_sources_files(dex_project, files):
    project = lake(dex_project, files | external("location='lake/events.parquet'"))
    before = contents(project)
    assert refusals(project.dex.dbt("run", "--quiet")) == ["source_write"]
    assert refusals(operate(project, "copy (select 2 as a, 1 as b) to 'mine/../lake' (partition_by a, overwrite)")) == [
        "source_write"
    ]
    assert contents(project) == before
    assert refusals(operate(project, "copy (select 2) to 'mine/m.parquet'")) == []


def test_a_writable_source_may_be_written_and_a_database_file_may_not(dex_project):
    allowed = {"dbt_project.yml": f"{PROJECT_FILE}vars: {{dex_writable_sources: [lake]}}"}
    project = lake(dex_project, source("lake/{name}.parquet") | external("location='lake/events.parquet'") | allowed)
    assert refusals(project.dex.dbt("run", "--quiet")) == []
    assert refusals(operate(project, "copy (select 1) to 'prod.duckdb'")) == ["protected_path"]


def test_the_file_under_a_source_that_is_a_view(dex_project):
    project = lake(dex_project, {"models/s.yml": "sources: [{name: raw, tables: [{name: events}]}]"})
    project.sql(f"create schema raw; create view raw.events as from '{project.root}/lake/events.parquet'")
    assert refusals(operate(project, "copy (select 2) to 'lake/events.parquet'")) == ["source_write"]


def test_a_plan_is_told_and_a_review_writes_no_file(dex_project):
    project = lake(dex_project, {".gitignore": "target\nlogs\n*.duckdb\n", "profiles.yml": OWN_ROOT})
    assert "protected_path" in codes(project.plan(external("location='lake/m.csv'")))
    for args in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "start"]):
        git(project.root, *args)
    before = contents(project)
    project.write(external("location='lake/m.csv', post_hook=\"copy {{ this }} to '{{ target.name }}/m.csv'\""))
    report = project.dex.ci("main")
    assert report.ok and "dev/m.csv" in only(report, "unchecked").message and contents(project) == before


@pytest.mark.parametrize(
    ("written", "protected", "expected"),
    [
        ("s3://b/x/new.parquet", "S3A://b/x/*.parquet", True),
        ("s3://b/x/", "s3://b/x/y/*.parquet", True),
        ("s3://b/x/y/part.parquet", "s3://b/x", True),
        ("s3://b/x.parquet", "s3://b/x.parquet/*/*.parquet", True),
        ("gcs://b//x/a.csv", "gs://b/x/{a,b}.csv", True),
        ("s3://b/x/a.csv?s3_region=eu", "s3://b/**/a.cs?", True),
        ("/dbfs/mnt/t", "dbfs:/mnt/t", True),
        ("file:///data/t", "/data/t/", True),
        ("s3://b/x_dev", "s3://b/x", False),
        ("s3://b/x/a.csv", "s3://b/x/*.parquet", False),
        ("s3://b/x/a.csv", "s3://b/**/*.parquet", False),
        ("s3://b/x/y/a.csv", "s3://b/x/*.csv", False),
        ("gs://b/x", "s3://b/x", False),
    ],
)
def test_paths(written, protected, expected):
    assert touches(written, protected) == expected


def test_a_link_is_followed(tmp_path):
    (tmp_path / "lake").mkdir()
    (tmp_path / "link").symlink_to("lake")
    assert touches(f"{tmp_path}/link/a.csv", f"{tmp_path}/lake/*.csv")


def test_the_options_of_a_reader_are_no_files():
    sql = "select 'x.csv' from read_csv(['a.csv', 'b/*.csv'], nullstr=['n.a'], sep='/') join 'c.json' on true"
    assert files_read(sql, "duckdb") == ["a.csv", "b/*.csv", "c.json"]
