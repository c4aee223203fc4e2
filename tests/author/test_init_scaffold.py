"""From an empty folder to built staging models, and staging that looks like the project's own."""

import importlib
import json
import re
import subprocess

import pytest
import yaml

from dbt_dex import Dex, Edit
from dbt_dex.settings.config import Pinned
from dbt_dex.setup.skeleton import CONNECTORS, Skeleton
from dbt_dex.testing import Sandbox
from tests.support.common import BIN, RAW, assert_clean, codes, only

AWKWARD = """
create table raw."Order Items" (id integer, "Order" integer, "unitPrice" double, "E-Mail" varchar, "größe" integer, "{{ x }}" integer, "2nd" integer);
insert into raw."Order Items" values (1, 1, 2.5, 'ada@example.com', 3, 4, 5);
create table raw.order_tags as select * from (values (1, 1), (1, 2), (2, 1)) t(order_id, tag_id);
create table raw.log as select * from (values (1, 'a'), (1, 'b')) t(id, line);
"""


@pytest.fixture
def no_connection_settings(monkeypatch):
    for connector in CONNECTORS:
        for variable in Skeleton("shop", connector, Pinned(), False).variables:
            monkeypatch.delenv(variable.name, raising=False)


def test_init_scaffold_apply_and_build_on_duckdb(tmp_path, cli):
    project = Sandbox(tmp_path)
    project.sql(RAW + AWKWARD + "create schema marts_dev; create table marts_dev.theirs as select 1 as a")
    project.write({".gitignore": "*.pyc\r\nlogs/\r\n"})
    code, made = cli(
        tmp_path, *"transform init shop --connector duckdb --path dev.duckdb --layered-schemas --json".split()
    )
    assert code == 0 and [(f["code"], f["data"]["schema"]) for f in made["findings"]] == [
        ("dev_schema_in_use", "marts_dev")
    ]
    assert project.read(".gitignore").startswith("*.pyc\r\nlogs/\r\ntarget/\r\n")
    tables = [word for table in ("customers", "raw.Order Items", "order_tags", "log") for word in ("--scaffold", table)]
    code, planned = cli(tmp_path, "transform", "plan", "stage", *tables, "--json")
    assert code == 0 and [finding["code"] for finding in planned["findings"]] == ["key_unclear"]
    assert [(model["primary_key"], model["personal_data"]) for model in planned["data"]["scaffolded"]] == [
        (["customer_id"], ["email"]),
        (["order_item_id"], ["e_mail"]),
        (["order_id", "tag_id"], []),
        ([], []),
    ]
    assert cli(tmp_path, "transform", "apply")[0] == 0 and cli(tmp_path, "transform", "build")[0] == 0
    assert project.sql("select order_item_order, unit_price, größe from staging_dev.stg_order_items") == [(1, 2.5, 3)]
    assert "ada@example.com" not in json.dumps(planned)

    # Plain dbt is guarded too, with nothing installed by hand.
    project.write({"profiles.yml": project.read("profiles.yml").replace("dev:", "live:")})
    plain = subprocess.run([BIN / "dbt", "run", "--target", "live"], cwd=tmp_path, capture_output=True, text=True)
    assert plain.returncode and "dbt-dex refused" in plain.stdout
    code, again = cli(tmp_path / "models", *"transform init other --connector duckdb --path x.duckdb --json".split())
    assert code == 1 and again["findings"][0]["code"] == "project_exists"


def test_init_scaffold_apply_and_build_on_postgres(postgres, tmp_path, cli, monkeypatch):
    server = json.loads(postgres.project().read("profiles.yml"))["sandbox"]["outputs"]["dev"]
    for name, key in {"HOST": "host", "PORT": "port", "USER": "user", "PASSWORD": "password"}.items():
        monkeypatch.setenv(f"PG{name}", str(server[key]))
    code, made = cli(
        tmp_path,
        *f"transform init shop --connector postgres --database postgres --schema {postgres.dev} --json".split(),
    )
    assert (code, made["findings"], made["warnings"]) == (0, [], [])
    assert not any(server["password"] in file.read_text() for file in tmp_path.rglob("*.yml"))
    scaffold = ("transform", "plan", "stage", "--scaffold", f"{postgres.raw}.orders", "--json")
    code, free = cli(tmp_path, *scaffold)
    assert code == 0 and [f["code"] for f in free["findings"]] == ["unchecked"]
    assert free["data"]["scaffolded"][0]["key_confirmed"] is False
    code, paid = cli(tmp_path, *scaffold, "--confirm", "--budget", "60")
    assert code == 0 and paid["data"]["scaffolded"][0]["key_confirmed"] and paid["cost"]["spent"] > 0
    assert cli(tmp_path, "transform", "apply")[0] == 0
    assert cli(tmp_path, "transform", "build", "--confirm", "--budget", "60")[0] == 0
    assert postgres.sql(f"select sum(order_id) from {postgres.dev}.stg_orders") == [(6,)]


@pytest.mark.parametrize("connector", sorted(set(CONNECTORS) - {"duckdb"}))
def test_each_profile_has_one_dev_target_and_no_secret(connector, tmp_path, no_connection_settings):
    report = Dex(tmp_path).init("shop", connector)
    assert report.ok and report.data["unset"] and "Could not check" in report.warnings[0]
    profile = yaml.safe_load((tmp_path / "profiles.yml").read_text())["shop"]
    assert list(profile["outputs"]) == ["dev"] and (tmp_path / "dbt_packages/dbt_dex/dbt_project.yml").is_file()
    target = profile["outputs"]["dev"]
    assert "env_var" in target.get("password", "env_var") and "dbt_dev" in (target.get("schema"), target.get("dataset"))
    if importlib.util.find_spec(f"dbt.adapters.{connector}"):
        # Only the adapter's schema is consulted: making its credentials could look some up.
        credentials = importlib.import_module(f"dbt.adapters.{connector}").Plugin.credentials
        filled = {
            key: re.sub(r"{{ env_var\('\w+'(?:, '(.*?)')?.*", lambda m: m[1] or "x", str(value))
            for key, value in target.items()
        }
        filled = {key: yaml.safe_load(value) for key, value in filled.items() if key not in ("type", "threads")}
        credentials.validate(credentials.translate_aliases(filled))


@pytest.mark.parametrize(
    ("args", "said"),
    [
        ("shop", "No connector is named"),
        ("shop --connector postgress", "Did you mean `postgres`?"),
        ("shop --connector duckdb", "Pass --path"),
        ("my-shop --connector duckdb --path a.duckdb", "`my_shop`"),
        ("shop --connector duckdb --path md:db?motherduck_token=abc", "holds a credential"),
        ("shop --connector trino --path a.duckdb", "--path is for DuckDB"),
    ],
)
def test_a_refused_init_writes_nothing(args, said, tmp_path, cli):
    code, printed = cli(tmp_path, "transform", "init", *args.split())
    assert code == 2 and said in printed and not list(tmp_path.iterdir())


def test_init_takes_the_committed_connector_and_overwrites_nothing(tmp_path, no_connection_settings):
    project = Sandbox(tmp_path)
    project.write(
        {
            ".dex/config.yml": "# ours\nconnector: snowflake\nsnowflake: {dev_database: DEV, warehouse: XS}\n",
            "profiles.yml": "mine",
        }
    )
    assert only(project.dex.init("shop"), "project_exists").path == "profiles.yml"
    (tmp_path / "profiles.yml").unlink()
    assert project.dex.init("shop").ok and project.read(".dex/config.yml").startswith("# ours\n")
    target = yaml.safe_load(project.read("profiles.yml"))["shop"]["outputs"]["dev"]
    assert (target["database"], target["warehouse"]) == ("DEV", "XS")


def test_scaffold_follows_the_names_files_and_style_of_the_project(dex_project):
    sources = "\ufeffsources:\r\n- name: shop  # ours\r\n  schema: raw\r\n  tables:\r\n  - name: orders\r\n"
    models = "models:\n  - name: stg_shop__orders\n    columns:\n      - name: id\n        tests: [unique]\n"
    project = dex_project(
        {
            "models/staging/shop/_shop__sources.yml": sources,
            "models/staging/shop/_shop__models.yml": models,
            "models/staging/shop/stg_shop__orders.sql": "select id, status from {{ source('shop', 'orders') }}",
            ".dex/config.yml": "pii_overrides: [customers.email]",
        },
        RAW
        + "create schema crm; create table crm.leads as select 1 as id, 'x' as phone; create table crm.orders (id int)",
    )
    reader = Edit("models/leads.sql", "select id from {{ ref('stg_crm__leads') }}")
    report = project.dex.scaffold("customers", "leads", edits=[reader])
    assert_clean(report)
    assert project.dex.apply().ok and project.dex.build("--quiet").ok
    assert project.read("models/staging/shop/_shop__sources.yml") == f"{sources}  - name: customers\r\n"
    assert project.read("models/staging/shop/stg_shop__customers.sql").startswith("select\n    id,\n")
    described = project.read("models/staging/shop/_shop__models.yml")
    assert described.startswith(models) and "data_tests" not in described and "contains_pii" not in described
    assert "contains_pii" in project.read("models/staging/crm/_crm__models.yml")
    assert "schema: crm" in project.read("models/staging/crm/_crm__sources.yml")
    for table, said in {
        "orders": "could be crm.orders or raw.orders",
        "raw.orders": "already staged",
        "custmers": "`customers`?",
    }.items():
        assert said in project.dex.scaffold(table).errors[0]
    assert codes(project.dex.scaffold("crm.orders")) == []


def test_a_new_source_gets_a_folder_of_its_own_where_the_others_have_one(dex_project):
    files = {
        "models/staging/webshop/_sources.yml": "sources: [{name: shop, schema: raw, tables: [{name: orders}]}]",
        "models/staging/webshop/stg_orders.sql": "select id from {{ source('shop', 'orders') }}",
    }
    report = dex_project(files, RAW + "create schema crm; create table crm.leads (id int)").dex.scaffold(
        "leads", "customers"
    )
    assert [model["path"] for model in report.data["scaffolded"]] == [
        "models/staging/crm/stg_leads.sql",
        "models/staging/webshop/stg_customers.sql",
    ]
    assert "models/staging/crm/_sources.yml" in [diff.path for diff in report.diffs]


def test_a_seed_is_staged_even_while_another_file_is_broken(shop):
    project = shop({"seeds/raw_rates.csv": "code,rate\nNL,21\n", "models/broken.sql": "select {{ oops( }}"})
    report = project.dex.scaffold("raw_rates")
    assert report.ok and codes(report) == ["already_broken"]
    assert [report.data["scaffolded"][0][key] for key in ("model", "reads", "primary_key")] == [
        "stg_rates",
        "ref('raw_rates')",
        ["code"],
    ]
