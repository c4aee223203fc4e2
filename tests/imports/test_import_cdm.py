"""A real dlt pipeline loads two nested sources; the star schema is imported, built and read."""

import json
import shutil

import pytest

from tests.support.common import assert_clean, codes, only

CONTACTS = [
    {
        "id": 1,
        "email": "ada@example.com",
        "first_name": "Ada",
        "company_id": 10,
        "properties": {"tier": "gold"},
        "fax": "1",
    },
    {"id": 2, "email": "bo@example.com", "first_name": None, "company_id": 99, "properties": {"tier": "basic"}},
    {
        "id": 3,
        "employers": [10, 99],
        "email": None,
        "first_name": "Cy",
        "company_id": None,
        "properties": {"tier": "basic"},
    },
    {"id": 4, "email": "", "first_name": "Di", "company_id": 10, "properties": {"tier": "basic"}},
]
COMPANIES = [{"id": 10, "name": "Acme", "offices": [{"city": "Delft"}]}]
EVENTS = [
    {
        "id": 1,
        "title": "Launch",
        "guests": [
            {"email": "ada@example.com", "first_name": "A.", "registered_at": "2024-05-01T10:00:00Z", "paid": 10.5},
            {"email": "bo@example.com", "first_name": "Bo", "registered_at": "2024-05-02T10:00:00Z", "paid": 0.0},
        ],
    },
    {
        "id": 2,
        "title": "Workshop",
        "guests": [
            {"email": "ada@example.com", "first_name": "A.", "registered_at": "2024-06-01T10:00:00Z", "paid": 20.0},
            {"email": "eve@example.com", "first_name": "Eve", "registered_at": "2024-06-02T10:00:00Z", "paid": 5.0},
        ],
    },
]


def concept(*tables, **more):
    listed = [table.split(".") for table in tables]
    roles = ["primary"] + ["secondary"] * len(listed)
    return {
        "tables": [{"table": t, "source_pipeline": p, "role": r} for (p, t), r in zip(listed, roles, strict=False)],
        **more,
    }


TAXONOMY = {
    "_version": "1.0",
    "_name": "person_interactions",
    "Person": concept(
        "crm_pipeline.contacts", "luma.events__guests", natural_key="email", description="Anyone {{ at all"
    ),
    "Company": concept("crm_pipeline.companies", natural_key=None),
    "Event": concept("luma.events"),
    "EventAttendance": concept("luma.events__guests"),
    "_excluded": [{"table": "companies__offices", "reason": "not needed"}],
}
CDM = """
Table dim_person [note: 'table_type:dimension; surrogate_key:person_sk; scd_type:1; conformed:true'] {
  person_sk bigint [pk, note: 'surrogate key']
  source_id varchar
  source_pipeline varchar
  email varchar
  first_name varchar
  tier varchar
  company_sk bigint [ref: > dim_company.company_sk]
}
Table dim_company [note: 'table_type:dimension; surrogate_key:company_sk; scd_type:1; conformed:true'] {
  company_sk bigint [pk]
  company_name varchar [not null]
}
Table dim_event [note: 'table_type:dimension; surrogate_key:event_sk; scd_type:1; conformed:false'] {
  event_sk bigint [pk]
  title text
}
Table fact_event_attendance [note: 'table_type:fact; grain:one row per person per event attended'] {
  attendance_sk bigint [pk]
  person_sk bigint [ref: > dim_person.person_sk]
  event_sk bigint [ref: > dim_event.event_sk]
  event_id bigint
  registered_at timestamp
  paid decimal(10,2)
}
"""
ATTENDANCE = """
select p.email, p.first_name, c.company_name, e.title, f.event_id, cast(f.paid as double)
from dbt_dev.fact_event_attendance f join dbt_dev.dim_person p using (person_sk)
join dbt_dev.dim_event e using (event_sk) join dbt_dev.dim_company c using (company_sk) order by 1, 4
"""


def load(folder, pipeline, dataset, **tables):
    import dlt

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RUNTIME__DLTHUB_TELEMETRY", "false")
        patch.setenv("DLT_DATA_DIR", str(folder / "dlt"))
        destination = dlt.destinations.duckdb(str(folder / "dev.duckdb"))
        loader = dlt.pipeline(pipeline, str(folder / "dlt"), destination=destination, dataset_name=dataset)
        loader.run([dlt.resource(rows, name=name, primary_key="id") for name, rows in tables.items()])
    (folder / "cdm").mkdir(exist_ok=True)
    (folder / "cdm" / f"{pipeline}.dbml").write_text(loader.default_schema.to_dbml())


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dlt")
    stale = CONTACTS[0] | {"email": "old@example.com"}
    load(folder, "crm_pipeline", "crm_data", contacts=[stale], companies=COMPANIES)
    load(folder, "crm_pipeline", "crm_data", contacts=CONTACTS)
    # Both loads append, so the first event and its guests are there twice.
    load(folder, "luma", "events_raw", events=EVENTS[:1])
    load(folder, "luma", "events_raw", events=EVENTS)
    return folder


@pytest.fixture
def star(shop, loaded):
    def create(cdm=CDM, mapping=None, taxonomy=TAXONOMY, files=None):
        project = shop(sql="")
        shutil.rmtree(project.root / "models")
        shutil.copy(loaded / "dev.duckdb", project.root)
        shutil.copytree(loaded / "cdm", project.root / "cdm")
        project.write({"cdm/CDM.dbml": cdm, "cdm/taxonomy.json": json.dumps(taxonomy), **(files or {})})
        project.write({"cdm/mapping.yml": mapping} if mapping else {})
        return project

    return create


def imported(project):
    return project.dex.cdm(project.root / "cdm")


def built(project):
    report = imported(project)
    assert_clean(report)
    assert project.dex.apply().ok
    assert_clean(project.dex.build("--quiet"))
    return report


def test_two_nested_sources_become_a_star_schema_with_the_right_rows(star):
    project = star()
    report = built(project)
    assert project.sql(ATTENDANCE) == [
        ("ada@example.com", "Ada", "Acme", "Launch", 1, 10.5),
        ("ada@example.com", "Ada", "Acme", "Workshop", 2, 20.0),
        ("bo@example.com", "Bo", None, "Launch", 1, 0.0),
        ("eve@example.com", "Eve", None, "Workshop", 2, 5.0),
    ]
    people = project.sql("select first_name, source_pipeline, tier from dbt_dev.dim_person order by 1")
    assert [row[0] for row in people] == ["Ada", "Bo", "Cy", "Di", "Eve"]
    assert (people[0], people[-1]) == (("Ada", "crm_pipeline", "gold"), ("Eve", "luma", None))
    key_types = "select distinct data_type from duckdb_columns() where column_name like '%\\_sk' escape '\\'"
    assert project.sql(key_types) == [("BIGINT",)]
    assert report.data["skipped_columns"] == {"crm_pipeline.contacts": ["fax"]}
    assert [table["name"] for table in report.data["tables"]][-1] == "fact_event_attendance"
    assert "3 of 5" in only(report, "cdm_unmatched").message
    assert "ref('dim_" not in project.read("models/marts/person_interactions/fact_event_attendance.sql")
    assert "enforced: true" in project.read("models/marts/person_interactions/dim_person.yml")
    assert "contains_pii" in project.read("models/marts/person_interactions/dim_person.yml")
    assert imported(project).data["plan_id"] is None

    # The grain test can fail, and a column that leaves the model leaves its contract.
    project.write({"cdm/CDM.dbml": CDM.replace("  tier varchar\n", "")})
    built(project)
    project.sql("update events_raw.events__guests set email = 'ada@example.com'")
    failed = [node["node"] for node in project.dex.build("--quiet").data["nodes"] if node["status"] == "fail"]
    assert failed == ["test.sandbox.fact_event_attendance_grain"]


def test_a_type_2_dimension_keeps_history_and_facts_see_the_version_of_their_time(star):
    cdm = CDM.replace("person_sk; scd_type:1", "person_sk; scd_type:2").replace("_sk bigint", "_sk varchar")
    project = star(
        cdm.replace("  tier varchar", "  tier varchar\n  valid_from timestamp\n  valid_to timestamp\n  is_current bool")
    )
    built(project)
    project.sql(
        "update crm_data.contacts set properties__tier = 'platinum' where id = 1;"
        "update events_raw.events__guests set registered_at = '2999-01-01' where paid = 20"
    )
    assert_clean(project.dex.build("--quiet"))
    seen = "select e.title, p.tier, p.is_current from dbt_dev.fact_event_attendance join dbt_dev.dim_person p using (person_sk)"
    seen += " join dbt_dev.dim_event e using (event_sk) where email like 'ada%' order by 1"
    assert project.sql(seen) == [("Launch", "gold", False), ("Workshop", "platinum", True)]


def test_a_column_with_no_evident_source_is_asked_for_and_the_mapping_answers(star, cli):
    cdm = CDM.replace("paid decimal(10,2)", "fee_cents bigint\n  payer_sk varchar [ref: > dim_person.person_sk]")
    project = star(cdm)
    code, printed = cli(project, "transform", "import", "cdm", "cdm")
    assert code == 3 and "`fact_event_attendance.fee_cents` has no evident source" in printed
    report = imported(project)
    assert codes(report) == ["cdm_source_needed"] * 3 and not (project.root / ".dex/plans").exists()
    project.write({"cdm/mapping.yml": report.data["mapping_template"]})
    assert len(imported(project).findings) == 3
    answers = "key_type: text\ntables:\n  fact_event_attendance:\n    columns:\n      fee_cents: paid * 100\n"
    project.write({"cdm/mapping.yml": f"{answers}      payer_sk: email -> email\n"})
    assert built(project).warnings == []
    assert project.sql("select sum(fee_cents), bool_and(payer_sk = person_sk) from dbt_dev.fact_event_attendance") == [
        (3550, True)
    ]
    project.write({"cdm/mapping.yml": f"{answers}      payer_sk:\n"})
    assert "fact_event_attendance.payer_sk" in imported(project).warnings[0]


def test_a_foreign_key_can_come_from_an_association_table(star):
    project = star(CDM.replace("  tier varchar", "  employer_sk bigint [ref: > dim_company.company_sk]"))
    assert imported(project).findings[0].data["choices"][0] == "contacts__employers.value"
    project.write(
        {"cdm/mapping.yml": "tables: {dim_person: {columns: {employer_sk: {contacts: contacts__employers.value}}}}"}
    )
    built(project)
    employed = "select first_name, company_name from dbt_dev.dim_person join dbt_dev.dim_company c on c.company_sk = employer_sk"
    assert project.sql(f"{employed} where company_name is not null") == [("Cy", "Acme")]


def test_the_data_can_refuse_a_grain_and_a_link_that_never_matches_is_named(star):
    mapping = "tables: {fact_event_attendance: {grain: person_sk}, dim_person: {columns: {company_sk: {contacts: id}}}}"
    report = imported(star(mapping=mapping))
    assert only(report, "key_repeats").severity == "error" and only(report, "cdm_unmatched").severity == "warning"
    assert report.data["plan_id"] is None


def test_rows_are_counted_and_a_table_that_would_have_none_is_named(star):
    project = star()
    project.sql("delete from events_raw.events__guests")
    report = imported(project)
    assert "fact_event_attendance" in only(report, "cdm_empty").message and report.data["plan_id"]
    rows = {table["name"]: table["rows"] for table in report.data["tables"]}
    assert (rows["fact_event_attendance"], rows["dim_event"]) == (0, 2)


def test_dbml_is_held_against_the_warehouse_and_gold_reads_silver(star):
    project = star(files={".dex/config.yml": "layers: medallion\n"})
    project.write(
        {"cdm/luma.dbml": project.read("cdm/luma.dbml").replace('"title" text', '"title" text\n"venue" text')}
    )
    report = imported(project)
    assert codes(report, "error") == [] and only(report, "cdm_column_absent").data["columns"] == ["venue"]
    paths = {diff.path for diff in report.diffs}
    assert {"models/bronze/schema.yml", "models/silver/base_luma__events.sql", "models/gold/schema.yml"} <= paths


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"cdm/CDM.dbml": "Table a {\n  x int\n  y !\n}"}, "CDM.dbml:3 is not valid DBML"),
        ({"cdm/taxonomy.json": "{"}, "not valid JSON"),
        ({"cdm/taxonomy.json": json.dumps({"A": concept("crm.contacts")})}, "there is no crm.dbml"),
        ({"cdm/mapping.yml": "table: {}"}, "Did you mean `tables`?"),
        ({"cdm/mapping.yml": "tables: {dim_event: {columns: {title: titel}}}"}, "Did you mean `title`?"),
        ({"cdm/CDM.dbml": CDM.replace("title text", "title prose")}, "the type `prose`"),
        ({"models/dim_event.sql": "select 1 as a"}, "did not come from this import"),
    ],
)
def test_bad_input_names_its_cause(star, files, said):
    assert said in imported(star(files=files)).errors[0]


SHOP_CDM = """
Enum state {
  open
  closed
}
Table dim_customer [note: 'table_type:dimension; surrogate_key:customer_sk; scd_type:2; conformed:true'] {
  customer_sk bigint [pk]
  name varchar
  referrer_sk bigint [ref: > dim_customer.customer_sk]
  is_current boolean
}
Table fact_order [note: 'table_type:fact; grain:one row per order'] {
  order_sk bigint [pk]
  customer_sk bigint
  state state
  placed_at timestamp
}
Table fact_order_line [note: 'table_type:fact; grain:one row per order line'] {
  order_line_sk bigint [pk]
  order_sk bigint [ref: > fact_order.order_sk]
  placed_at date
  "order" int
  price float
}
Ref: dim_customer.customer_sk < fact_order.customer_sk
"""


def test_lookups_history_and_two_facts_on_each_engine(engine):
    project = engine.project(budget="{ceiling: 600, session_ceiling: false}")
    text, tail = engine.text, " order by tuple()" * (engine.name == "clickhouse")
    quoted = '"ORDER"' if engine.name == "snowflake" else '"order"'
    tables = {
        "buyers": ("id int, name {0}, referrer_id int", "(1, 'Ada', null, 'a'), (2, 'Bo', 1, 'b')"),
        "sales": (
            "id int, customer__id int, state {0}, placed_at timestamp",
            "(7, 2, 'open', timestamp '2024-01-02 10:00:00', 'c'), (8, 5, 'closed', timestamp '2024-01-03 10:00:00', 'd')",
        ),
        "sales__lines": (
            f"{quoted} int, price int, _dlt_parent_id {{0}}, _dlt_list_idx int",
            "(1, 3, 'c', 0, 'e'), (2, 4, 'c', 1, 'f')",
        ),
    }
    for name, (columns, rows) in tables.items():
        engine.sql(
            f"create table {engine.raw}.{name} ({columns.format(text)}, _dlt_id {text}){tail}",
            f"insert into {engine.raw}.{name} values {rows}",
            "select 1",
        )
    taxonomy = {
        "Customer": concept("shop.buyers"),
        "Order": concept("shop.shop__sales"),
        "OrderLine": concept("shop.sales__lines"),
    }
    no_history = SHOP_CDM.replace("scd_type:2", "scd_type:1").replace("  is_current boolean\n", "")
    cdm = no_history if engine.name == "trino" else SHOP_CDM  # Its memory connector cannot merge, as snapshots do.
    described = "".join(f'Table "{name}" {{\n    "_dlt_id" !string\n}}\n' for name in tables)
    project.write({"m/CDM.dbml": cdm, "m/taxonomy.json": json.dumps(taxonomy), "m/shop.dbml": described})
    key_type = "\nkey_type: text" * (engine.name == "snowflake")  # fakesnow cannot read a number from hex digits.
    project.write({"m/mapping.yml": f"schemas: {{shop: {engine.raw}}}{key_type}"})
    report = project.dex.cdm(project.root / "m", budget=120)
    assert_clean(report)
    assert project.dex.apply().ok
    assert_clean(project.dex.dbt("build", "--quiet"))
    joined = f"select c.name, r.name, o.state, l.price from {engine.dev}.fact_order o join {engine.dev}.dim_customer c on c.customer_sk = o.customer_sk"
    joined += f" join {engine.dev}.dim_customer r on r.customer_sk = c.referrer_sk left join {engine.dev}.fact_order_line l on l.order_sk = o.order_sk order by 3, 4"
    assert engine.sql(joined) == [(None, None, "closed", None), ("Bo", "Ada", "open", 3), ("Bo", "Ada", "open", 4)]
