"""The GitHub Action's steps and the pre-commit hook, run as those platforms run them."""

import json
import os
import re
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from dbt_dex.testing import Sandbox
from tests.support.branches import branch, start
from tests.support.common import BIN, REPO, SHOP, git

ACTION = yaml.safe_load((REPO / "action.yml").read_text())
STEPS = {step["name"]: step for step in ACTION["runs"]["steps"]}
WORKFLOW = (REPO / "docs/examples/github-workflow.yml").read_text()
PATH = f"{BIN}{os.pathsep}{os.environ['PATH']}"
NO_STATUS = {"models/stg_orders.sql": SHOP["models/stg_orders.sql"].replace("    status,\n", "")}


def run_step(name, folder, values, **environment):
    step = STEPS[name]
    known = {f"inputs.{key}": entry.get("default", "") for key, entry in ACTION["inputs"].items()} | values
    given = {key: known[text.strip("${} ")] for key, text in step.get("env", {}).items()}
    argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
    return subprocess.run(
        argv, cwd=folder, env=os.environ | {"PATH": PATH} | environment | given, capture_output=True, text=True
    )


def test_actionlint_accepts_the_example_and_the_actions_own_steps(tmp_path):
    if not shutil.which("actionlint"):
        assert not os.environ.get("DBT_DEX_REQUIRE_TOOLS"), "actionlint is required here"
        pytest.skip("actionlint is not installed")
    git(tmp_path, "init")
    shutil.copy(REPO / "action.yml", tmp_path)
    workflows = tmp_path / ".github/workflows"
    workflows.mkdir(parents=True)
    # actionlint checks how an action is called, and not its steps. As a workflow's, it checks those too.
    inputs = {name: {"type": "string"} for name in ACTION["inputs"]}
    inlined = {
        "on": {"workflow_call": {"inputs": inputs}},
        "jobs": {"steps": {"runs-on": "ubuntu-latest", "steps": ACTION["runs"]["steps"]}},
    }
    (workflows / "steps.yml").write_text(yaml.safe_dump(inlined))

    def lint(workflow):
        (workflows / "example.yml").write_text(workflow.replace("OWNER/dbt-dex@REVISION", "./"))
        return subprocess.run(["actionlint"], cwd=tmp_path, capture_output=True, text=True)

    assert (done := lint(WORKFLOW)).returncode == 0, done.stdout + done.stderr
    assert 'input "tarket" is not defined' in lint(WORKFLOW.replace("target:", "tarket:")).stdout


def test_no_expression_is_written_into_a_script_and_the_docs_have_every_input():
    assert [name for name, step in STEPS.items() if "${{" in step["run"]] == []
    page = (REPO / "docs/ci.md").read_text()
    assert WORKFLOW in page and [name for name in ACTION["inputs"] if f"`{name}`" not in page] == []


def test_a_review_of_the_base_against_itself_is_refused(shop, monkeypatch):
    project = start(shop())
    for event, code in (("pull_request_target", 2), ("pull_request", 0)):
        assert run_step("Refuse pull_request_target", project.root, {}, GITHUB_EVENT_NAME=event).returncode == code
        monkeypatch.setenv("GITHUB_EVENT_NAME", event)
        assert project.dex.ci("main").exit_code == code


@pytest.fixture
def github():
    """As much of the API as comments need. The first page is full of a person's, which copy the marker."""
    comments = []

    class Api(BaseHTTPRequestHandler):
        def answer(self):
            sent = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
            allowed = self.headers["Authorization"] == "Bearer writer" and self.path.startswith("/repos/a/b/issues/")
            found = {}
            if allowed and self.command == "GET":
                page = int(re.search(r"&page=(\d+)", self.path)[1])
                found = comments[(page - 1) * 100 : page * 100]
            elif allowed and self.command == "POST":
                comments.append({"id": len(comments), "user": {"type": "Bot"}, **sent})
            elif allowed:
                comments[int(self.path.rpartition("/")[2])] |= sent
            self.send_response(200 if allowed else 403)
            self.end_headers()
            self.wfile.write(json.dumps(found).encode())

        do_GET = do_POST = do_PATCH = answer

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Api) as server:
        threading.Thread(target=server.serve_forever).start()
        yield (
            comments,
            {"GITHUB_API_URL": f"http://127.0.0.1:{server.server_port}", "GITHUB_REPOSITORY": "a/b", "no_proxy": "*"},
        )
        server.shutdown()


def test_the_action_passes_a_budget_that_agrees_to_nothing_else(postgres, tmp_path):
    project = branch(start(postgres.project(budget="{}")), {"models/a.sql": "select 1 as a"})
    runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "output")}

    def review(budget):
        return run_step("Review", project.root, {"inputs.base": "main", "inputs.budget": budget}, **runner)

    assert (review("").returncode, review("2min").returncode) == (3, 0)
    branch(project, {".dex/config.yml": "disabled_plugins: [contracts]\n"})
    assert (done := review("2min")).returncode == 3 and "guard_loosened" in done.stdout


def test_the_action_fetches_reviews_and_keeps_one_comment(shop, tmp_path, github):
    base, (comments, api) = "a$(touch${IFS}ran);'b", github
    origin, checkout = branch(start(shop()), NO_STATUS), tmp_path / "checkout"
    git(origin.root, "branch", base, "main")
    git(tmp_path, "clone", "--depth", "1", origin.root.as_uri(), checkout)
    shutil.copy(origin.root / "dev.duckdb", checkout)
    shutil.copytree(origin.root / "target", checkout / "target")
    runner = {"RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(tmp_path / "output")}
    assert run_step("Fetch the base", checkout, {"inputs.base": base}).returncode == 0
    done = run_step("Review", checkout, {"inputs.base": base}, **runner)
    assert done.returncode == 1 and not (checkout / "ran").exists(), done.stderr

    reports = (tmp_path / "output").read_text().strip().removeprefix("report-dir=")
    values = {
        "steps.review.outputs.report-dir": reports,
        "github.event.pull_request.number": "7",
        "inputs.github-token": "writer",
    }
    file = tmp_path / reports / "report.md"
    first = file.read_text()
    comments += [{"id": at, "user": {"type": "User"}, "body": first} for at in range(100)]
    for body in (first, f"{first}More."):
        file.write_text(body)
        assert run_step("Comment", checkout, values, **api).stdout == ""
        assert [comment["body"] for comment in comments] == [first] * 100 + [body]
    assert "status" in first and "revenue" in first
    refused = run_step("Comment", checkout, values | {"inputs.github-token": "fork"}, **api)
    assert (
        refused.returncode == 0
        and refused.stdout.startswith("::warning::")
        and "pull-requests: write" in refused.stdout
    )


def test_the_hook_stops_a_commit_in_a_linked_worktree_with_the_project_in_a_subfolder(shop, tmp_path, monkeypatch):
    project, (hook,) = shop(), yaml.safe_load((REPO / ".pre-commit-hooks.yaml").read_text())
    shutil.copytree(project.root, tmp_path / "main/dbt")
    repository, linked = start(Sandbox(tmp_path / "main")), Sandbox(tmp_path / "linked")
    git(repository.root, "worktree", "add", linked.root)
    shutil.copytree(project.root, linked.root / "dbt", dirs_exist_ok=True)
    repository.write({".git/hooks/pre-commit": f"#!/bin/sh\nexec {hook['entry']} --project-dir dbt\n"})
    (repository.root / ".git/hooks/pre-commit").chmod(0o755)
    monkeypatch.setenv("PATH", PATH)
    linked.write({f"dbt/{path}": text for path, text in NO_STATUS.items()})
    with pytest.raises(subprocess.CalledProcessError) as stopped:
        git(linked.root, "commit", "-am", "drop status")
    assert "removes from `stg_orders`" in stopped.value.stderr
    git(linked.root, "restore", ".")
    linked.write({"README.md": "Not dbt's."})
    git(linked.root, "add", ".")
    git(linked.root, "commit", "-m", "explain")
