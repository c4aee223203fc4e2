"""`review` judges what git sees, through the same pipeline as a plan."""

import shutil

import pytest

from dbt_dex import Dex
from tests.support.common import SHOP, assert_clean, codes, git, only

STAGING = "models/stg_orders.sql"
NO_STATUS = {STAGING: SHOP[STAGING].replace("    status,\n", "")}


@pytest.fixture
def repo(shop):
    project = shop({".gitignore": "target/\n*.duckdb\n"})
    git(project.root, "init", "-b", "main")
    git(project.root, "add", ".")
    git(project.root, "commit", "-m", "start")
    return project


def test_uncommitted_edits_are_judged(repo, cli):
    repo.write({"README.md": "not dbt's"})
    assert cli(repo, "review") == (0, "No dbt file has changed.\n")
    repo.write(NO_STATUS)
    code, output = cli(repo, "review")
    assert code == 1 and "models/revenue.sql:5: error[unknown_column]" in output and "-    status," in output
    repo.write({STAGING: SHOP[STAGING], "models/untracked.sql": "select amount from {{ ref('stg_orders') }}"})
    report = repo.dex.review()
    assert_clean(report)
    assert [(diff.op, diff.path) for diff in report.diffs] == [("create", "models/untracked.sql")]
    assert repo.dex.plans().data["plans"] == []
    assert git(repo.root, "status", "--short", "-uall").split()[1::2] == [
        ".dex/.gitignore",
        "README.md",
        "models/untracked.sql",
    ]


def test_a_deleted_file_is_judged(repo):
    (repo.root / STAGING).unlink()
    assert only(repo.dex.review(), "dangling_reference").path == "models/revenue.sql"


def test_a_branch_is_judged_from_where_it_left_its_base(repo):
    git(repo.root, "branch", "feature")
    repo.write({"models/later.sql": "select 1 as a"})
    git(repo.root, "add", "."), git(repo.root, "commit", "-m", "main moves on")
    git(repo.root, "switch", "feature")
    repo.write(NO_STATUS)
    git(repo.root, "commit", "-am", "drop status")
    assert repo.dex.review().diffs == []
    report = repo.dex.review("main")
    assert [diff.path for diff in report.diffs] == [STAGING] and codes(report, "error") == ["unknown_column"]
    assert "git fetch" in repo.dex.review("--nope").errors[0]
    assert "Did you mean" not in repo.dex.review("--nope").errors[0]
    assert "Did you mean `main`?" in repo.dex.review("master").errors[0]
    assert "Did you mean `feature`?" in repo.dex.review("featrue").errors[0]


def test_a_project_in_a_subfolder_with_windows_line_ends(shop, tmp_path):
    root = tmp_path / "data stack" / "transförm"
    shutil.copytree(shop({path: text.replace("\n", "\r\n") for path, text in SHOP.items()}).root, root)
    assert "not in a git repository" in Dex(root).review().errors[0]
    git(tmp_path, "init"), git(tmp_path, "config", "core.autocrlf", "true")
    git(tmp_path, "add", "."), git(tmp_path, "commit", "-m", "start")
    (root / STAGING).write_bytes(NO_STATUS[STAGING].replace("\n", "\r\n").encode())
    report = Dex(root).review()
    assert codes(report, "error") == ["unknown_column"] and report.diffs[0].unified.count("\n-") == 1


def test_a_project_that_was_broken_is_not_said_to_build(repo, cli):
    repo.write({"models/broken.sql": "select {{ 1 + }}"})
    git(repo.root, "add", ".")
    git(repo.root, "commit", "-m", "break")
    repo.write({"models/fine.sql": "select 1 as id"})
    code, output = cli(repo, "review")
    assert code == 0 and "was broken before" in output and "will build" not in output
