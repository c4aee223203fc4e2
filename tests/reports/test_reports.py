"""`--report-dir` on real projects."""

import json
from xml.etree import ElementTree

import pytest

from dbt_dex import Dex, DexError, Edit
from dbt_dex.plans import pipeline
from tests.support.common import SHOP, git

FILES = ["junit.xml", "report.html", "report.json", "report.md"]
WITHOUT_STATUS = SHOP["models/stg_orders.sql"].replace("    status,\n", "")
FORMAT = """
from dbt_dex import hookimpl

@hookimpl
def dex_report(report, folder):
    (folder / "own.txt").write_text({text})
"""


def read(folder):
    page = (folder / "report.html").read_text()
    data = json.loads(page.partition('id="data">')[2].partition("</script>")[0])
    return (folder / "report.md").read_text(), ElementTree.parse(folder / "junit.xml").getroot(), data


def committed(project, subfolder=False):
    top = project.root
    project.write({".gitignore": "target\nlogs\n*.duckdb\n.user.yml\n"})
    if subfolder:
        contents = list(top.iterdir())
        project.root = top / "dbt, inc"
        project.root.mkdir()
        for path in contents:
            path.rename(project.root / path.name)
    git(top, "init", "-qb", "main")
    git(top, "add", "-A")
    git(top, "commit", "-qm", "base")
    return project


def with_format(text):
    return {"own.py": FORMAT.format(text=text), ".dex/config.yml": "plugins: [own.py]\n"}


@pytest.fixture
def actions(monkeypatch, tmp_path):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(tmp_path / "summary.md"))
    return tmp_path / "summary.md"


def test_a_breaking_review_in_a_subfolder_under_actions(shop, cli, tmp_path, actions, monkeypatch):
    project = committed(shop(with_format("report.status + report.diffs[0].unified")), subfolder=True)
    monkeypatch.setenv("DBT_ENV_SECRET_KEY", "hunter2-hunter2")
    comment = "/*\n::add-mask::a ##[error]b */\n-- hunter2-hunter2, ada@example.com\n"
    project.write({"models/stg_orders.sql": comment + WITHOUT_STATUS})
    out = tmp_path / "new" / "out"
    code, printed = cli(project, "--report-dir", out, "review")

    assert code == 1 and "##[" not in printed and "##\\[error]b" in printed
    commands = [line for line in printed.splitlines() if line.lstrip().startswith("::")]
    assert commands[0].startswith("::error file=dbt%2C inc/models/revenue.sql,line=5,title=dbt-dex unknown_column::")
    markdown, junit, page = read(out)
    assert markdown.startswith("<!-- dbt-dex review dbt%2C%20inc -->\n## ❌ This change has errors\n")
    assert markdown in actions.read_text() and "`dbt, inc/models/revenue.sql:5`" in markdown
    assert (
        junit.get("failures") == "2" and junit.find(".//*[@name='revenue.status: unknown_column']/failure") is not None
    )
    assert (out / "own.txt").read_text().startswith("error--- a/models/stg_orders.sql")
    written = "".join(path.read_text() for path in (*out.iterdir(), actions))
    assert "hunter2" not in written and "ada@" not in written and "+-- *****, *****" in markdown

    boxes = {box["name"]: box for box in page["graph"]}
    states = {name: box["state"] for name, box in boxes.items()}
    assert states == {"shop.orders": "upstream", "stg_orders": "changed", "revenue": "downstream"}
    assert [column["name"] for column in boxes["stg_orders"]["columns"] if column.get("gone")] == ["status"]
    assert ["model.sandbox.stg_orders", "status"] in boxes["revenue"]["filters"]


def test_a_plan_is_the_same_with_reports_and_draws_nothing_without(shop, cli, tmp_path, actions, monkeypatch):
    project, payload = shop(), tmp_path / "edits.json"
    content = SHOP["models/revenue.sql"].replace("= 'paid'", "is not null")
    payload.write_text(json.dumps({"edits": [{"path": "models/revenue.sql", "content": content}]}))
    args = ["transform", "plan", "##[error]all", "--edits-file", payload, "--json"]

    code, envelope = cli(project, *args, "--report-dir=out")  # The fixture fails unless stdout is JSON alone.
    assert code == 0 and sorted(path.name for path in (project.root / "out").iterdir()) == FILES
    assert json.loads((project.root / "out/report.json").read_text()) == envelope
    markdown, junit, _ = read(project.root / "out")
    assert "The plan is ready, and it changes data" in markdown and "| `revenue` | 1 | 2 | +1 (+100.0%) |" in markdown
    assert junit.get("failures") == "0"

    actions.unlink()
    monkeypatch.delattr(pipeline, "picture_of_change")
    plain = cli(project, *args)[1]
    assert plain | {"data": plain["data"] | {"plan_id": envelope["data"]["plan_id"]}} == envelope
    assert not actions.exists()


def test_a_build_verify_and_check(shop, cli, tmp_path, actions):
    noisy = "{{ log('\\n::error::forged', info=true) if execute }}select 1 as id"
    project = shop({"models/noisy.sql": noisy})
    code, printed = cli(project, "build", "--report-dir", tmp_path)
    assert code == 0 and "\n:\\:error::forged" in printed and "\n::error" not in printed
    markdown, junit, page = read(tmp_path)
    assert "**dbt ran:** 4 success" in markdown and len(junit.find("*[@name='dbt-dex dbt']")) == 4

    dex = Dex(project.root, profiles_dir=project.root, reports=True)
    assert dex.write_reports(dex.verify(), tmp_path) == tmp_path / "report.html"
    markdown, junit, page = read(tmp_path)
    assert markdown.startswith("<!-- dbt-dex maintain verify -->\n## ✅") and len(page["graph"]) == 6

    assert dex.snapshot().ok
    project.sql("alter table raw.orders drop column status")
    assert cli(project, "maintain", "check", "--report-dir", tmp_path)[0] == 1
    markdown, junit, page = read(tmp_path)
    assert "## ❌ The project has drifted" in markdown
    assert {box["name"] for box in page["graph"]} == {"shop.orders", "stg_orders", "revenue"}


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["review"], "no dbt_project.yml"),
        (["review", "--bogus"], "No such option"),
        (["review", "-t"], "needs a value"),
    ],
)
def test_a_command_that_cannot_run_replaces_the_earlier_reports(cli, tmp_path, args, cause):
    (tmp_path / "report.md").write_text("passed")
    assert cli(tmp_path, "--report-dir", ".", *args)[0] == 2
    markdown, junit, page = read(tmp_path)
    assert markdown.startswith("<!-- dbt-dex review -->\n## ❌ The command could not run")
    assert junit.get("errors") == "1" and cause in page["errors"][0]


def test_a_bad_folder_stops_the_command_before_it_starts(shop, cli, tmp_path):
    project = shop()
    code, printed = cli(project, "build", "--report-dir", "dbt_project.yml")
    assert code == 2 and "it is a file" in printed and not (project.root / ".dex").exists()
    for missing in (["--report-dir"], ["--report-dir="], ["--report-dir", "--confirm"]):
        assert "--report-dir needs a folder" in cli(project, "review", *missing)[1]
    with pytest.raises(DexError, match="Name another folder"):
        project.dex.write_reports(project.dex.plans(), project.root / "dbt_project.yml" / "out")
    cli(project, "review", "--help", "--report-dir", "out")
    assert "--report-dir=out" in cli(project, "transform", "show", "--", "--report-dir=out")[1]
    assert not (project.root / "out").exists()


def test_an_answer_outlives_a_summary_that_cannot_be_written(shop, cli, tmp_path, actions):
    actions.mkdir()
    code, envelope = cli(shop(), "transform", "plans", "--report-dir", tmp_path, "--json")
    assert code == 2 and envelope["data"] == {"plans": []} and "GITHUB_STEP_SUMMARY" in envelope["errors"][0]


def test_the_graph_has_what_is_removed_and_what_cannot_be_traced(shop):
    python = "def model(dbt, session):\n    return dbt.ref('revenue')\n"
    project = shop({"models/scored.py": python})
    dex = Dex(project.root, profiles_dir=project.root, reports=True)
    edits = [Edit("models/stg_customers.sql", op="delete"), Edit("models/revenue.sql", "select 1 as revenue")]
    boxes = {box["name"]: box for box in dex.plan("less", edits).graph}
    assert boxes["stg_customers"]["state"] == "removed" and boxes["scored"]["untraced"] == "it is Python"


def test_any_answer_is_reported_and_a_failing_format_is_named(shop, cli, tmp_path):
    assert cli(shop(with_format("1 / 0")), "transform", "plans", "--report-dir", tmp_path)[0] == 0
    markdown = read(tmp_path)[0]
    assert "There are no plans." in markdown and "The plugin `own` failed in dex_report" in markdown


def test_ci_reports_with_the_plugins_of_the_base(shop, cli, tmp_path, actions):
    project = committed(shop(with_format("'base'")))
    git(project.root, "switch", "-qc", "branch")
    project.write({"models/stg_orders.sql": WITHOUT_STATUS, **with_format("'branch'")})
    git(project.root, "commit", "-qam", "change")

    assert cli(project, "ci", "--base", "nowhere", "--report-dir", tmp_path)[0] == 2
    assert not (tmp_path / "own.txt").exists() and read(tmp_path)[0].startswith("<!-- dbt-dex ci -->\n## ❌")

    assert cli(project, "ci", "--base", "main", "--report-dir", tmp_path)[0] == 1
    markdown, _, page = read(tmp_path)
    assert markdown.startswith("<!-- dbt-dex ci -->\n## ❌ This branch fails, with 1 breaking model")
    assert "| `stg_orders` | Breaking |" in markdown and len(page["graph"]) == 3
    assert (tmp_path / "own.txt").read_text() == "base"
