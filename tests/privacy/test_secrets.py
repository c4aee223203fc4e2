"""Secrets in columns, in the environment and in the profile, and rows that a warehouse's error passes off as names."""

import base64

import pytest

from dbt_dex.engine.parsing import parser
from dbt_dex.privacy import is_personal, is_secret_variable, redact, without_unsaid_names
from dbt_dex.testing import PROFILES_FILE, PROJECT_FILE
from tests.privacy.test_leaks import PASSWORD, PERSON, leaks
from tests.support.common import RAW, codes, git

WITHHELD = """
api_token accessToken APITOKEN refresh_tokens token password_hash passwordhash pwd hashed_password password_reset_key
client_secret webhook_secret stripeapikey APIKey api_key_v2 private_key session_id SessionID otp_code cvv cookie
billing_name BillingName BILLINGNAME shipping_name ship_to_name billing_detail_name cardholder card_holder_name
name_on_card cust_nm custname owner_name name_first email_raw raw_email customeremail homephone browser_ip email__c
customers_raw.name users_v2.name raw_users.NAME stg_crm__contacts.name dim_customer.name DimCustomer.Name
dimcustomer.name users__history.name customers_20240101.name users_2024_q1.name customers_emea.name customer.c_name
tblEmployees.name_raw customer_details.display_name users_with_orders.name api_keys.key oauth_tokens_raw.value sessions.id
"""
VISIBLE = """
product_name token_count primary_key foreign_key unique_key surrogate_key customer_key key token_type token_id
input_tokens total_tokens tokens_used token_expires_at token_symbol tokenization_method password_changed_at
has_password password_length api_key_id api_key_name secretary pass_rate bypass session_count session_duration
cookie_consent_level shipping_method_name billing_plan_name company_name user_role_name hostname filename username_count
microphone voicemail hotel zip ownership email_campaign count_customer_emails products_raw.name products_v2.name
customer_segments.name user_roles.name dim_user_role.name customers_orders.name user_agents.name stg_customers__plans.name
customers_raw.status customers_raw.id settings.key settings.value recipes.salt api_keys.name api_keys.id
"""


def test_names_are_read_as_they_are_really_written():
    def withheld(name):
        table, _, column = name.rpartition(".")
        return is_personal(column, table)

    assert [name for name in WITHHELD.split() if not withheld(name)] == []
    assert [name for name in VISIBLE.split() if withheld(name)] == []
    assert not withheld("no" * 5000) and not withheld(f"{'by_' * 100}.name")
    secret = "PGPASSWORD DBPASS DB_PW APITOKEN HASH_SALT STRIPE_KEY GITHUB_PAT".split()
    plain = "PWD OLDPWD BYPASS_CHECKS MAX_TOKENS UNIQUE_KEY PRIVATE_KEY_PATH DBT_SCHEMA".split()
    assert [name for name in secret + plain if is_secret_variable(name)] == secret


def test_a_value_may_be_a_secret_by_its_shape():
    tail = "Zelda0123456789abcdefghij"
    secret = [f"{start}{tail}" for start in ("sk_live_", "ghp_", "xoxb-1-", "whsec_", "$2b$12$", "Bearer ", "sk-proj-")]
    secret += [f"eyJ{tail}.{tail}.x", "-----BEGIN RSA PRIVATE KEY-----\nZelda", '{"a": 1, "api_token": "Zelda"}']
    assert [value for value in secret if "Zelda" in redact(value)] == []
    plain = ["sk-learn", "npm_downloads_by_month_2024", "Bearer bonds", "$25.00", '{"product_name": "Zelda"}', tail]
    assert [redact(value) for value in plain] == plain


def test_columns_with_secrets_and_names_are_withheld_everywhere(shop, cli):
    who, token = f"'{PERSON}' || range % 2", f"'{PASSWORD}' || range % 2"
    rows = f"""{RAW}; create table raw.customers_raw as select range as id, {who} as name, {who} as billing_name,
        {token} as api_token, {token} as "accessToken", 'ghp_{PASSWORD}0123456789' as note, 'Anvil' as product_name,
        7 as token_count from range(30);
        create table raw.users_v2 as select id, name from raw.customers_raw;
        create table raw.products_v2 as select id, product_name as name from raw.customers_raw"""
    copy = "select id, upper(api_token) as a, name as b, note, product_name from {{ source('crm', 'customers_raw') }}"
    tables = "[{name: customers_raw}, {name: feed, identifier: users_v2}]"
    files = {"models/crm.yml": f"sources: [{{name: crm, schema: raw, tables: {tables}}}]", "models/copy.sql": copy}
    project = shop(files | {".gitignore": "*.duckdb\ntarget\nlogs\nout\n"}, sql=rows)
    git(project.root, "init"), git(project.root, "add", "."), git(project.root, "commit", "-m", "start")

    _, profiled = cli(
        project, "explore", "profile", "crm.customers_raw", "crm.feed", "raw.products_v2", "--report-dir", "out"
    )
    assert profiled.count("Anvil") == 2 and "7 to 7" in profiled
    refused = project.dex.query("select api_token from raw.customers_raw")
    shown = project.dex.query("select note, token_count, count(api_token) from raw.customers_raw group by all")
    assert codes(refused) == ["personal_data"] and shown.data["rows"] == [["*****", 7, 30]]
    jinja = "{% if execute %}select 1 as \"{{ run_query('select max(api_token) from raw.customers_raw')[0][0] }}\"{% endif %}"
    plan = project.plan({"models/more.sql": copy, "models/asks.sql": jinja})
    assert plan.data["declarations"]["more"]["drafted"]["domains"] == {"product_name": ["Anvil"]}
    seed = project.plan({"seeds/hooks.csv": f"id,webhook_secret\n1,{PASSWORD}\n"})
    project.write({"models/copy.sql": f"{copy} where id > 3"})
    sampled = project.dex.diff("copy", sample=5)
    assert "seed_personal_data" in codes(seed) and sampled.data["withheld"] == ["a", "b"]
    assert leaks(project, profiled + str([each.envelope() for each in (refused, plan, seed, sampled)])) == []


READ = "env_var('LAKE_PASSWORD')"
READERS = {
    "dbt_project.yml": PROJECT_FILE
    + f"""on-run-start: ["select '{{{{ {READ} }}}}'"]\nmodels: {{+meta: {{m: "{{{{ {READ} | upper }}}}"}}}}\n""",
    "macros/login.sql": f"{{% macro login() %}}{{{{ return({READ}) }}}}{{% endmacro %}}",
    "models/cut.sql": "{{ config(post_hook='select ' ~ login()[:9] | tojson | replace('\"', \"'\"), alias='a' ~ login() | length) }}"
    "select id, '{{ login()[:9] }}' as cut, '{{ login() | reverse }}' as turned, 'same' as kept"
    " from {{ source('shop', 'orders') }}",
    "models/cut.yml": f"""models: [{{name: cut, description: "{{{{ {READ} }}}}"}}]""",
    "models/merged.sql": "{{ config(materialized='incremental', incremental_predicates=[\"'\" ~ login() ~ \"' <> ''\"]) }} select 1 as a",
    "models/failing.sql": "{{ config(materialized='table') }} select cast('{{ login()[:9] }}' as int) as n",
    "models/untraceable.sql": "select ( '{{ login()[:9] }}' '{{ login() | reverse }}' from",
}


def holding(project, *texts):
    stored = {path: path.read_bytes().lower() for path in project.root.glob(".dex/**/*") if path.is_file()}
    return [(path.name, text) for path, content in stored.items() for text in texts if text.encode() in content]


@pytest.fixture
def reused(monkeypatch):
    """Whether each of our parses started from a saved one."""
    seen, loader = [], parser.loader_class

    def noting(*args):
        class Noting(loader(*args)):
            def load(self):
                seen.append(bool(self.saved_manifest))
                return super().load()

        return Noting

    monkeypatch.setattr(parser, "loader_class", noting)
    return seen


def test_no_stored_file_holds_a_variable_that_is_a_secret(shop, monkeypatch, reused):
    monkeypatch.setenv("LAKE_PASSWORD", PASSWORD)
    project = shop(READERS)
    dex = project.dex
    built = dex.dbt("run", "-s", "cut", "failing", "--quiet")
    reports = [built, dex.profile("cut"), dex.lineage("cut"), dex.snapshot()]
    reports.append(project.plan({"models/more.sql": "select * from {{ ref('cut') }}"}))
    assert "node_failed" in codes(built) and all(reused[1:]) and len(reused) > 3
    assert reports[-1].data["declarations"]["more"]["drafted"]["domains"] == {"kept": ["same"]}
    forms = (PASSWORD[:9], PASSWORD[::-1])
    assert holding(project, *forms) == []
    assert not any(form in str(report.envelope()) for form in forms for report in reports)

    monkeypatch.setenv("LAKE_PASSWORD", "another0ne")
    assert "a10" in dex.profile("cut").errors[0]
    assert holding(project, "another0ne", *forms) == []


@pytest.mark.parametrize(
    "files",
    [
        {"models/m.yml": "models: [{name: revenue, description: \"{{ env_var('LAKE_LOGIN') }}\"}]"},
        {
            "profiles.yml": PROFILES_FILE.replace("dbt_dev}", f"dbt_dev, config_options: {{password: {PASSWORD}}}}}"),
            "models/m.sql": "{{ config(meta={'all': target | string}) }} select 1 as a",
        },
    ],
    ids=["a description, under a neutral name", "the profile"],
)
def test_nor_a_secret_of_which_dbt_takes_no_note(shop, monkeypatch, files):
    monkeypatch.setenv("LAKE_LOGIN", PASSWORD)
    project = shop(files)
    project.dex.lineage("revenue")
    assert list(project.root.glob(".dex/cache/parse-*")) and holding(project, PASSWORD) == []


def test_a_plain_variable_keeps_partial_parsing_and_earlier_caches_go(shop, monkeypatch, reused):
    earlier = ["parse-0123456789ab.msgpack", "lineage-0123456789ab.json", f"profiles/{'0a' * 10}.json"]
    project = shop(
        {"models/m.sql": "{{ config(alias=env_var('TABLE_NAME')) }} select 1 as a"}
        | {f".dex/cache/{name}": PASSWORD for name in earlier}
    )
    for name in ("first_one", "second_one"):
        monkeypatch.setenv("TABLE_NAME", name)
        assert name in project.dex.profile("m").errors[0] and holding(project, name)
    assert reused[-1] and holding(project, PASSWORD) == []


def test_a_secret_is_masked_when_cut_or_encoded():
    secret = "analytics2024/Zq9"
    for form in (secret[4:14], secret[::-1], base64.b64encode(secret.encode()).decode(), "analytics2024%2FZq9"):
        assert redact(f"cannot use '{form}'", [secret]).rstrip("='") == "cannot use '*****"
    assert redact("schema analytics of 2024", [secret]) == "schema analytics of 2024"


def test_a_row_is_not_passed_off_as_a_name(postgres, cli):
    lookups = [
        f"cast(status as reg{kind})" for kind in ("class", "type", "proc", "role", "namespace", "config", "oper")
    ]
    lookups += ["nextval(status)", "current_setting(status)", "timezone(status, now())", "to_ascii('a', status::name)"]
    lookups += ["cast('a.b.c.' || status as regclass)", "cast('\"a\" ' || status as int)"]
    lookups += ["query_to_xml(status, true, true, '')"]
    model = "{{ config(materialized='table') }} select cast(%s as text) as x from {{ source('shop', 'orders') }}"
    files = {f"models/bad/m{at}.sql": model % sql for at, sql in enumerate(lookups)}
    files |= {
        "models/bad/typo.sql": "select * from no_such_table",
        "models/bad/literal.sql": model % "cast('no_such_literal' as regclass)",
        "models/bad/hooked.sql": "{{ config(post_hook='grant select on {{ this }} to no_such_role') }} select 1 as a",
    }
    project = postgres.project(files)
    postgres.sql(f"update {postgres.raw}.orders set status = '{PERSON}'")
    _, built = cli(project, "run", "-s", "path:models/bad", "--no-verify")
    assert built.count("error[node_failed]") == len(files) and 'relation "*****" does not exist' in built
    assert all(
        f'"no_such_{kind}" does not exist' in built.partition("error[")[2] for kind in ("table", "literal", "role")
    )
    _, queried = cli(project, "explore", "query", "select status::regclass::text as x from shop.orders", "--confirm")
    postgres.sql(f"drop schema {postgres.raw} cascade")  # Other tests map this server, and look for the same word.
    assert "does not exist" in queried and leaks(project, built + queried) == []


@pytest.mark.parametrize(
    ("message", "kept"),
    [
        (
            'relation "zelda" does not exist\nLINE 1: x\nQUERY:  from zelda\nCONTEXT:  PL/pgSQL function f() line 1 at RETURN',
            True,
        ),
        (
            'relation "zelda" does not exist\nLINE 1: x\nQUERY:  from zelda\nCONTEXT:  PL/pgSQL function f() line 1 at EXECUTE',
            False,
        ),
        ('could not open file "zelda" for reading: No such file or directory', False),
        ("Not implemented Error: Unknown TimeZone 'x'!\nCandidate time zones: zelda", False),
        ("""Conversion Error: Could not convert string 'the Jones' zelda' to INT32""", False),
        ("Catalog Error: Table with name zelda does not exist!", True),
    ],
)
def test_a_name_that_the_statement_lacks(message, kept):
    assert ("zelda" in redact(without_unsaid_names(message, "select f(v)"), sql="select f(v)")) == kept
