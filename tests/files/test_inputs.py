"""Files as people and Windows tools save them: the result of a clean file, or the cause and the fix."""

import json
import subprocess

import pytest

from dbt_dex import Config, DexError, Edit, FileChange
from dbt_dex.imports import metabase_files
from dbt_dex.imports.cdm import files as cdm_files
from dbt_dex.plans.payload import parse_payload, resolve
from dbt_dex.testing import Sandbox
from dbt_dex_plugins import files as file_rules
from dbt_dex_plugins import seeds
from tests.support.common import assert_clean, git, only

SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: f"{text}\n\n\n".encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
}
NOT_UTF8 = {
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "windows-1252": lambda text: text.encode("cp1252"),
}
DBML = "// café\nTable dim_a {\n  id bigint [pk, note: 'clé']\n  Note: '''\n  scd_type:2\n  grain:id\n  '''\n}\n"


def native(sql, tags=None):
    query = {"native": {"query": sql, "template-tags": tags}}
    return {"name": "Café", "source": {"query": query}, "target": {"name": "t"}}


def read_cdm(file):
    (file.parent / "Taxonomy.JSON").write_text("{}")
    return cdm_files.read(file.parent, None).tables["dim_a"]


def read_metabase(file):
    return metabase_files.read(file.parent, None).transforms


KINDS = {
    "payload": (
        "edits.json",
        '{"edits": [\n{"path": "models/é.sql", "content": "select 1"}]}\n',
        lambda file: parse_payload(file.read_bytes()),
    ),
    "config": (
        ".dex/config.yml",
        "jobs:\n  daily:\n    description: Café\n",
        lambda file: Config.load(file.parent.parent),
    ),
    "dbml": ("cdm.DBML", DBML, read_cdm),
    "metabase json": ("A.JSON", json.dumps(native("select 1"), indent=1, ensure_ascii=False), read_metabase),
    "metabase yaml": ("a.Yml", "name: Café\nsource: {}\ntarget:\n  name: t\n", read_metabase),
}


@pytest.mark.parametrize("form", [*SAVED, *NOT_UTF8])
@pytest.mark.parametrize("kind", KINDS)
def test_our_own_inputs_read_the_same_however_they_are_saved(tmp_path, kind, form):
    path, text, read = KINDS[kind]
    Sandbox(tmp_path).write({path: text})
    clean = read(tmp_path / path)
    assert "é" in repr(clean)
    Sandbox(tmp_path).write({path: (SAVED | NOT_UTF8)[form](text)})
    if form == "windows-1252" or (form, kind) == ("powershell", "dbml"):
        with pytest.raises(DexError, match=r"is not UTF-8 text \(line \d\)\. Save it as UTF-8"):
            read(tmp_path / path)
    else:
        assert read(tmp_path / path) == clean


@pytest.mark.parametrize(
    ("kind", "text", "said"),
    [
        ("config", "budget: {ceiling: 1}\nbudget: {}\n", "config.yml:2 .* `budget` is there twice"),
        ("config", "jobs:\n\tdaily: {}\n", "config.yml:2 .* spaces, not tabs"),
        ("config", 'plugins: ["plugins\\my.py"]\n', "single quotes"),
        ("config", "dbt_target: 2024-13-45\n", "put it in quotes"),
        ("config", "Budget: {}\n", "Did you mean `budget`"),
        ("config", "j\0o\0b\0s\0", "Save it as UTF-8"),
        ("payload", '{"edits": [{"path": "models\\orders.sql"}]}', "backslash twice"),
        ("payload", '{"edits": [], "edits": []}', "`edits` twice"),
    ],
)
def test_a_slip_is_named_with_its_fix(tmp_path, kind, text, said):
    path, _, read = KINDS[kind]
    Sandbox(tmp_path).write({path: text})
    with pytest.raises(DexError, match=said):
        read(tmp_path / path)


def test_the_config_takes_backslashes_in_paths():
    config = Config.model_validate({"plugins": ["a\\b.py"], "semantic_folders": {"cube": ["c\\d"]}})
    assert (config.plugins, config.semantic_folders) == (["a/b.py"], {"cube": ["c/d"]})


def test_metabases_optional_clauses_nest_and_odd_shapes_are_unsupported():
    def sql_of(body):
        return metabase_files.Transform.model_validate(body).native_sql("duckdb")

    tags = {"set": {"type": "number", "default": 1}, "unset": {"type": "text"}}
    assert sql_of(native("select [[1]] [[a {{ set }} [[b {{unset}}]] c]]", tags)) == "select [[1]] a 1  c"
    for body in (native("{{a}}", {"a": 1}), native("{{#1}}", 5), native("") | {"source": {"query": {"stages": 1}}}):
        with pytest.raises(metabase_files.Unsupported):
            sql_of(body)


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        ("sep=,\na,b\n1,2\n", 1, "`sep=`"),
        ("Rates\n\na,b\n1,2\n", 1, "Remove any title"),
        ("Rates,,\na,b,c\n1,2,3\n", 1, "Remove any title"),
        ("\na,b\n1,2\n", 1, "blank lines above the header"),
        ("a,b,\n1,2,\n", 1, "at the end of a line"),
        ("a,b\n1,2\n  \n", 3, "only spaces"),
        ("a,b\n1,2\n".encode("utf-16-le").decode(), 1, "UTF-16"),
    ],
)
def test_a_spreadsheets_habits_are_named(text, line, said):
    [finding] = seeds.dex_validate_files([FileChange("seeds/s.csv", "seed_csv", None, text)], None, Config())
    assert finding.line == line and said in f"{finding.message} {finding.fix}"


@pytest.mark.parametrize("form", SAVED)
def test_an_edit_keeps_a_files_way_of_being_saved(tmp_path, form):
    Sandbox(tmp_path).write({"dbt_project.yml": "name: a", "models/a.sql": SAVED[form]("select\n1,\n2\n")})
    [file], refusals = resolve(tmp_path, [Edit("models\\a.sql", old="1,\r\n2", new="1,\n3,\n2")])
    assert not refusals and file.after.encode() == SAVED[form]("select\n1,\n3,\n2\n")


@pytest.mark.parametrize(("encoding", "count"), [("utf-16-le", 1), ("utf-16-be", 1), ("utf-8", 0)])
def test_utf16_with_no_byte_order_mark_is_named(encoding, count):
    file = FileChange("models/a.sql", "model_sql", None, "select 1".encode(encoding).decode())
    assert [finding.fix for finding in file_rules.dex_validate_files([file])] == ["Save it as UTF-8."] * count


def dbt_files(n):
    return {
        f"seeds/rates{n}.csv": "code;rate\nZürich;1\n",
        f"models/top{n}.sql": "-- café\nselect\n    {% if true %}revenue{% endif %} as r\nfrom {{ ref('revenue') }}\n",
        f"models/top{n}.yml": f"""\
seeds:
  - name: rates{n}
    config: {{delimiter: ";"}}
models:
  - name: top{n}  # café
    columns:
      - name: r
        data_tests:
          - relationships:
              arguments:
                to: ref('revenue')
                field: revenue
""",
    }


def test_a_rename_keeps_each_files_way_of_being_saved(shop):
    files = [(path, text, save) for n, save in enumerate(SAVED.values()) for path, text in dbt_files(n).items()]
    project = shop({path: save(text) for path, text, save in files})
    assert_clean(project.dex.rename("column", "revenue.revenue", "total"))
    assert project.dex.apply().ok and project.dex.build("--quiet").ok
    for path, text, save in files:
        renamed = text.replace("}revenue{", "}total{").replace("field: revenue", "field: total")
        assert (project.root / path).read_bytes() == save(renamed), path
    for n in range(len(SAVED)):
        assert project.sql(f"select code, rate from dbt_dev.rates{n}") == [("Zürich", 1)]


@pytest.mark.parametrize(
    ("path", "content", "fix"),
    [
        ("models/dé jà/it's [x].sql", NOT_UTF8["powershell"]("select revenue from {{ ref('revenue') }}"), "UTF-8"),
        ("models/a b/c d.yml", NOT_UTF8["windows-1252"]("# é\nmodels: [{name: revenue}]"), "UTF-8"),
        ("models/5% (old)/it's [x].yml", b"models:\n\t- name: revenue\n", "not tabs"),
    ],
    ids=["utf-16", "windows-1252", "tabs"],
)
def test_a_file_that_dbt_cannot_read_is_named_and_stops_a_rename_that_it_may_need(shop, path, content, fix):
    project = shop({path: content, "models/innocent.sql": "select '\ufffd' as a"})
    report = project.dex.rename("column", "revenue.revenue", "total")
    broken = only(report, "already_broken")
    assert broken.path == only(report, "unproven").path == path and fix in broken.fix
    assert report.data["plan_id"] is None
    assert project.dex.rename("column", "stg_customers.country", "land").ok


def test_a_review_passes_a_file_saved_again_as_utf8_and_holds_changed_files_to_the_limits(shop):
    project = shop({"models/w.sql": "select 'é' as a".encode("cp1252"), ".gitignore": "target\n*.duckdb\n"})
    committed(project.root)
    project.write({"models/w.sql": "select 'é' as a"})
    assert project.dex.review().ok
    project.write({"models/deep.yml": "a: &a [*a]"})
    assert "models/deep.yml:1 is nested too deeply" in project.dex.review().errors[0]


def test_a_misspelt_ref_is_not_blamed_on_the_models_readers(shop):
    report = shop().plan({"models/stg_orders.sql": "select * from {{ ref('stg_custmers') }}"})
    assert only(report, "dangling_reference").path == "models/stg_orders.sql"


def committed(root):
    git(root, "init", "-b", "main")
    git(root, "add", ".")
    git(root, "commit", "-m", "first")


def test_a_project_in_an_awkward_folder(shop, cli, tmp_path):
    model = "models/dé jà 5%s/top.sql"
    made = shop({model: "{{ config(tags='daily') }}\nselect revenue from {{ ref('revenue') }}\n"})
    root = made.root.rename(tmp_path / """Zoë's "café" 100%s %20 {x} [a] $HOME #1""")
    project = Sandbox(root)
    project.write({".gitignore": "target\nlogs\n*.duckdb\n.user.yml\n"})
    committed(root)

    def ok(*args):
        code, envelope = cli(project, *args, "--json")
        assert code == 0, envelope
        return envelope

    run = ok("build", "--detach")["data"]["run_id"]
    ok("runs", "show", run, "--wait")
    assert project.sql("from dbt_dev.top") == [(12.5,)]
    ok("maintain", "snapshot")
    assert project.dex.plan("edit", [Edit(model.replace("/", "\\"), old="select", new="select 1 as n,")]).ok
    ok("transform", "apply")
    ok("transform", "rename", "column", "revenue.revenue", "total")
    ok("transform", "apply")
    assert "1 as n, total from" in project.read(model)
    assert [diff["path"] for diff in ok("review")["diffs"]] == [model, "models/revenue.sql"]
    ok("ci", "--base", "main", "--report-dir", "re port%s")
    assert json.dumps(model) in project.read("re port%s/report.html")
    project.sql("alter table raw.orders drop column cents")
    assert "cents" in str(cli(project, "maintain", "schema", "--json")[1]["findings"])

    line = cli(project, "jobs", "export", "daily")[1].strip().splitlines()[-1]
    change_folder = line.split(" ", 5)[5].partition(" && ")[0].replace("\\%", "%")  # As cron hands it to the shell.
    assert subprocess.check_output(f"{change_folder} && pwd", shell=True, cwd="/", text=True) == f"{root}\n"
