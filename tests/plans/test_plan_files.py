"""The payload, and the rules that each kind of file has for itself."""

import json

import pytest

from dbt_dex import Edit
from dbt_dex.testing import PROFILES_FILE
from tests.support.common import SHOP, assert_clean, codes, only

SNAPSHOT = "{% snapshot s %}{{ config(unique_key='order_id', strategy='check', check_cols='all') }}select * from {{ ref('stg_orders') }}{% endsnapshot %}"


@pytest.mark.parametrize(
    ("payload", "complaint"),
    [
        (b"", "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b'{"edits": []}', "no edits"),
        (b'{"edit": []}', "Did you mean `edits`?"),
        (b'{"edits": [{"path": "a", "contents": ""}]}', "Did you mean `content`?"),
        (b'{"edits": [{"path": 1}]}', "`edits[0].path`"),
        (b'{"edits": [{"path": "models/a.sql", "op": "remove"}]}', "'upsert' or 'delete'"),
        (b'{"edits": [{"path": "models/a.sql", "content": "\\ud800"}]}', "payload"),
        (b'{"edits": [{"path": "models/a.sql", "content": "\xe9"}]}', "UTF-8"),
        (b"[" * 100_000, "nested too deeply"),
    ],
)
def test_a_bad_payload_names_its_fault(shop, cli, payload, complaint):
    project = shop({"edits.json": payload})
    code, envelope = cli(project, "transform", "plan", "x", "--edits-file", "edits.json", "--json")
    assert code == 2 and complaint in envelope["errors"][0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_payload_saved_by_powershell_is_read(shop, cli, encoding):
    payload = json.dumps({"edits": [{"path": "models\\é.sql", "content": "select 'é' as a"}]}, ensure_ascii=False)
    project = shop({"edits.json": payload.encode(encoding)})
    code, envelope = cli(project, "transform", "plan", "x", "--edits-file", "edits.json", "--json")
    assert (code, envelope["diffs"][0]["path"]) == (0, "models/é.sql")


@pytest.mark.parametrize(
    ("edit", "code", "hint"),
    [
        (Edit("models/../../x.sql", "select 1"), "unsafe_path", ""),
        (Edit("/etc/x.sql", "select 1"), "unsafe_path", ""),
        (Edit("C:\\x.sql", "select 1"), "unsafe_path", ""),
        (Edit("models/outside/x.sql", "select 1"), "unsafe_path", ""),
        (Edit("models/revenue.sql/x.sql", "select 1"), "unsafe_path", ""),
        (Edit(".dex/config.yml", "plugins: []"), "wrong_path_family", "models/"),
        (Edit("dbt_packages/p/models/x.sql", "select 1"), "wrong_path_family", "models/"),
        (
            Edit("macros/x.sql", "select 1", "model_sql"),
            "wrong_path_family",
            "under models/, or set its kind to `macro_sql`",
        ),
        (Edit("models/x.sql", "select 1", "modle_sql"), "invalid_edit", "`model_sql`"),
        (Edit("models/x.sql"), "invalid_edit", "content"),
        (Edit("models/revenu.sql", op="delete"), "invalid_edit", "`revenue.sql`"),
        (Edit("dbt_project.yml", op="delete"), "invalid_edit", ""),
    ],
)
def test_an_edit_outside_its_place_is_refused(shop, tmp_path, edit, code, hint):
    project = shop()
    (project.root / "models/outside").symlink_to(tmp_path)
    assert hint in only(project.dex.plan("x", [edit]), code).fix


def test_one_file_cannot_be_edited_twice(shop):
    assert codes(shop().dex.plan("x", [Edit("models/a.sql", "select 1"), Edit("./models/A.sql", "select 2")])) == [
        "invalid_edit"
    ]


def test_paths_follow_the_project_file_even_when_the_plan_changes_it(shop):
    project = shop()
    settings = project.read("dbt_project.yml") + "model-paths: [models, src/more]\n"
    report = project.plan({"dbt_project.yml": settings, "src/more/a.sql": "select nope from {{ ref('revenue') }}"})
    assert only(report, "unknown_column").path == "src/more/a.sql"


@pytest.mark.parametrize(
    ("path", "content", "code"),
    [
        ("macros/m.sql", "{% macro m() %}1{% endmacro %}\nselect 1", "invalid_file"),
        ("macros/m.sql", "{% macro m() %}1", "invalid_file"),
        ("snapshots/s.sql", "select 1", "invalid_file"),
        ("snapshots/s.sql", SNAPSHOT + SNAPSHOT.replace("snapshot s", "snapshot t"), "invalid_file"),
        ("snapshots/s.sql", SNAPSHOT.replace("unique_key='order_id', ", ""), "parse_failed"),
        ("snapshots/s.sql", SNAPSHOT.replace("'check', check_cols='all'", "'timestamp'"), "parse_failed"),
        ("snapshots/s.sql", SNAPSHOT.replace("select *", "delete"), "not_a_select"),
        ("tests/generic/t.sql", "{% test t(model) %}select 1{% endtest %} select 2", "invalid_file"),
        ("tests/t.sql", "{% test t(model) %}select 1{% endtest %}", "invalid_file"),
        ("tests/t.sql", "update {{ ref('revenue') }} set revenue = 0", "not_a_select"),
        ("analyses/a.sql", "drop table {{ ref('revenue') }}", "not_a_select"),
        ("models/a.sql", "-- nothing", "not_a_select"),
        ("models/a.yml", "models:\n  - name: revenue\n   columns: []\n", "parse_failed"),
        ("dbt_project.yml", "profile: sandbox\n", "invalid_file"),
        ("profiles.yml", "other: {}\n", "invalid_file"),
    ],
)
def test_a_file_of_the_wrong_shape_is_refused(shop, path, content, code):
    report = shop().plan({path: content})
    assert codes(report, "error") == [code] and only(report, code).path == path


def test_files_of_the_right_shape_are_accepted(shop):
    files = {
        "macros/m.sql": "{# About m. #}\n-- and more\n{%- macro m() -%}{% raw %}{% endmacro %}{% endraw %}{%- endmacro -%}\n",
        "snapshots/s.sql": SNAPSHOT,
        "tests/generic/t.sql": "{% test t(model) %}select 1{% endtest %}",
        "tests/t.sql": "select * from {{ ref('revenue') }} where revenue < 0",
        "tests/fixtures/f.csv": "a\n1\n",
        "seeds/ok.csv": '\ufeffproduct_name,email_count\r\n"two\r\nlines",1\r\n\r\n',
    }
    assert_clean(shop().plan(files))


def test_a_test_that_reads_nothing_is_warned_about(shop):
    report = shop().plan({"tests/t.sql": "select 1 where false"})
    assert report.ok and codes(report) == ["test_reads_nothing"]


@pytest.mark.parametrize(
    ("content", "code", "line"),
    [
        ("", "seed_invalid", 1),
        ("a,,b\n1,2,3\n", "seed_invalid", 1),
        ("a,A\n1,2\n", "seed_invalid", 1),
        ('a,b\n"1\n",2\n3\n', "seed_invalid", 4),
        ('a,b\n"1,2\n', "seed_invalid", 2),
        ("a;b\n1;2\n", "seed_invalid", 1),
        ("a\n" + "1\n" * 5001, "seed_too_large", None),
        ("a\n" + "x" * 2**20, "seed_too_large", None),
    ],
    ids=["empty", "unnamed", "twice", "ragged", "unclosed", "delimiter", "rows", "bytes"],
)
def test_a_malformed_seed_is_refused(shop, content, code, line):
    assert only(shop().plan({"seeds/s.csv": content}), code).line == line


def test_a_large_seed_may_be_moved(shop):
    rows = "a\n" + "1\n" * 5001
    assert shop({"seeds/s.csv": rows}).plan({"seeds/s.csv": None, "seeds/t.csv": rows}).ok


def test_personal_data_in_a_seed_is_refused_and_never_shown(shop):
    project = shop({"seeds/s.yml": "seeds: [{name: people, config: {delimiter: '|'}}]"})
    seed = {"seeds/people.csv": "\ufeffE-Mail|team\nada@example.com|a,b\n"}
    report = project.plan(seed)
    assert "`people.E-Mail`" in only(report, "seed_personal_data").fix
    assert codes(report) == ["seed_personal_data", "unchecked"]
    assert "ada@" not in json.dumps(report.envelope())
    project.write({".dex/config.yml": "pii_overrides:\n  - {column: people.e-mail, reason: shared mailboxes}\n"})
    assert_clean(project.plan(seed))


def test_deleting_a_seed_of_personal_data_neither_shows_nor_stores_it(shop):
    project = shop({"seeds/people.csv": "email\nada@example.com\n"})
    report = project.plan({"seeds/people.csv": None})
    assert report.ok and project.dex.apply().ok
    assert "ada@" not in json.dumps(report.envelope()) + project.read(f".dex/plans/{report.data['plan_id']}.json")
    assert codes(project.dex.undo()) == ["not_kept"]


def with_target(line):
    return f"{PROFILES_FILE}    extra:\n      type: duckdb\n      {line}\n"


@pytest.mark.parametrize(
    "line",
    [
        "password: hunter2hunter2",
        "Pass: 'hunter2hunter2'",
        "password: \"{{ env_var('P', 'hunter2hunter2') }}\"",
        "secrets: [{type: s3, secret: hunter2hunter2}]",
        "path: md:db?motherduck_token=hunter2hunter2",
        "path: postgres://me:hunter2hunter2@host/db",
        "# password: hunter2hunter2",
        "password: {{ hunter2hunter2",
    ],
)
def test_a_literal_secret_is_refused_and_never_shown(shop, line):
    report = shop().plan({"profiles.yml": with_target(line)})
    assert report.exit_code == 1 and report.findings[0].line in (8, 9)
    assert "hunter2" not in json.dumps(report.envelope())


def test_moving_a_secret_to_the_environment_does_not_leak_the_old_one(shop):
    project = shop({"profiles.yml": with_target("password: hunter2hunter2")})
    report = project.plan(
        {"profiles.yml": with_target("password: \"{{ env_var('P') }}\"\n      private_key_path: /k.p8")}
    )
    assert_clean(report)
    stored = b"".join(path.read_bytes() for path in (project.root / ".dex").rglob("*") if path.is_file())
    assert "hunter2" not in json.dumps(report.envelope()) and b"hunter2" not in stored


def test_line_ends_and_the_byte_order_mark_are_kept(shop):
    saved = "\ufeff-- größe\r\nselect\r\n  1 as a\r\nfrom {{ ref('revenue') }}"
    project = shop({"models/w.sql": saved})
    report = project.plan({"models/w.sql": "-- größe\nselect\n  2 as a\nfrom {{ ref('revenue') }}\n"})
    assert [line for line in report.diffs[0].unified.splitlines()[2:] if line[0] in "+-"] == ["-  1 as a", "+  2 as a"]
    assert project.dex.apply().ok and project.read("models/w.sql") == saved.replace("1", "2")


def test_a_file_that_is_not_utf8_is_named(shop):
    project = shop({"models/w.sql": "select 'é'".encode("cp1252")})
    assert "models/w.sql is not UTF-8" in project.plan({"models/w.sql": "select 1"}).errors[0]
    assert (
        only(project.plan({"models/revenue.sql": SHOP["models/revenue.sql"] + "\n"}), "already_broken").path
        == "models/w.sql"
    )
