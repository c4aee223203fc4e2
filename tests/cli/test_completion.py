"""Completion in real shells, and what the command line says to someone who guesses."""

import os
import shutil
import subprocess
import sys

import pytest
from dbt.cli.main import cli as dbt_cli

from dbt_dex.cli.completion import DBT_FLAGS
from dbt_dex.cli.main import main
from dbt_dex.plans.store import Plan, PlanStore
from dbt_dex.runs.history import History
from tests.support.common import BIN, git

FILES = {
    "dbt_project.yml": "{name: shop, profile: sandbox, model-paths: [sql]}",
    "sql/marts/orders.sql": "",
    "sql/order_lines.py": "",
    "sql/orders.yml": "",
    "sql/order$(id).sql": "",
    "seeds/countries.csv": "",
}


@pytest.fixture
def project(dex_project):
    project = dex_project(FILES)
    PlanStore(project.root).save(Plan("add\ta\x1b column", [], [], {}, id="p1"))
    PlanStore(project.root).save(Plan("done", [], [], {}, id="p2", status="applied"))
    return project


def test_each_place_on_the_line_gets_its_own_candidates(project, capsys, monkeypatch):
    def offered(line):
        capsys.readouterr()
        assert main(["__complete", *line.split(" ")]) == 0
        return " ".join(row.partition("\t")[0] for row in capsys.readouterr().out.splitlines())

    git(project.root, "init", "-b", "trunk")
    git(project.root, "commit", "--allow-empty", "-m", "start")
    run = History(project.root).file("20260302-091500-4f3a2c1")
    run.parent.mkdir(exist_ok=True)
    run.write_text("{}")
    monkeypatch.chdir(project.root)
    expected = {
        "r": "retry review run run-operation runs",
        "--json --target dev transform re": "references remove rename",
        "--report-dir out docs ": "generate serve",
        "explore semantic ": "list query",
        "review --b": "--base --budget",
        "review --base ": "trunk",
        "build --f": "--fail-fast --full-refresh",
        "compile --de": "--defer",
        "transform build --de": "--defer --detach",
        "build -s countries +ord": "+order_lines +orders",
        "run --select=orders,c": "--select=orders,countries",
        "build -t ": "dev prod",
        "diff --against p": "prod",
        "diff --sample 3 c": "countries",
        "diff orders ": "",
        "maintain verify orders c": "countries",
        "transform rename m": "model macro",
        "transform rename seed ": "countries",
        "transform rename seed countries ": "",
        "transform apply ": "p1",
        "transform undo ": "p2",
        "runs show ": "20260302-091500-4f3a2c1",
        "ci --fail-on b": "breaking",
        "transform plan why --edits-file ": "",
        "nonsense ": "",
        "--project-dir /nowhere diff ": "",
    }
    assert {line: offered(line) for line in expected} == expected
    main(["__complete", "transform", "show", "p1"])
    assert capsys.readouterr().out == "p1\tadd a column\n"


def test_the_flags_offered_for_dbt_are_dbts():
    commands = dbt_cli.commands | dbt_cli.commands["docs"].commands | dbt_cli.commands["source"].commands
    for flag, names in DBT_FLAGS.items():
        assert [name for name in names.split() if not any(flag in p.opts for p in commands[name].params)] == [], flag


def test_completing_loads_nothing_heavy(project):
    script = "import sys; from dbt_dex.cli.main import main\n"
    script += "for line in ('diff ', 'transform apply ', 'runs show ', '-t '): main(['__complete', *line.split(' ')])\n"
    script += "assert not {'dbt', 'sqlglot', 'pydantic'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=project.root, check=True, capture_output=True)


# zsh completes only at a terminal, so it gets one, and the line that it made is run to print itself.
ZSH = r"""
zmodload zsh/zpty; zpty z zsh -f
zpty -w z 'autoload -U compinit; compinit -u -D; eval "$(dbt-dex completion zsh)"'
zpty -w z $'dbt-dex build --select=+coun\t\C-aprint -r -- GOT""IT '
zpty -r -m z out '*GOTIT*'$'\n'; print -r -- ${out##*GOTIT}
"""
BASH = """eval "$(dbt-dex completion bash)"; COMP_LINE='dbt-dex build --select=+coun'; COMP_POINT=${#COMP_LINE}
_dbt_dex dbt-dex +coun =; echo "--select=${COMPREPLY[*]}"
"""
FISH = "dbt-dex completion fish | source; complete -C 'dbt-dex build --select=+coun'"


@pytest.mark.parametrize(
    ("shell", "script"), [("bash", BASH), ("zsh", ZSH), ("fish", FISH)], ids=["bash", "zsh", "fish"]
)
def test_a_real_shell_completes_a_name(project, tmp_path, shell, script):
    if not shutil.which(shell):
        assert not os.environ.get("DBT_DEX_REQUIRE_TOOLS"), f"{shell} is not installed"
        pytest.skip(f"{shell} is not installed")
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "HOME": str(tmp_path)}
    done = subprocess.run(
        [shell, "-c", script], cwd=project.root, env=environment, capture_output=True, text=True, timeout=60
    )
    assert "--select=+countries" in done.stdout.split(), done


def test_a_guess_at_a_command_leads_to_the_real_one(project, cli):
    assert "`dbt-dex transform plan`" in cli(project, "plan")[1]
    assert "`dbt-dex maintain verify`" in cli(project, "verify")[1]
    assert "`build`" in cli(project, "biuld")[1]
    code, listing = cli(project, "transform")
    assert (
        code == 0
        and listing.startswith("Usage: dbt-dex transform")
        and "...\n  " not in listing.partition("Commands:")[2]
    )
    code, envelope = cli(project, "transform", "--json")
    assert code == 2 and "dbt-dex transform --help" in envelope["errors"][0] and "\n" not in envelope["errors"][0]
