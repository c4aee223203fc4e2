"""The worker, through the real command line. A user can tell that it is there only by the speed."""

import json
import os
import pickle
import pty
import random
import re
import select
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import mkdtemp

import pytest

from dbt_dex.testing import Sandbox
from tests.support.common import BIN, git

PROBE = """
import json, os, pathlib, sys, threading, time
import click
from dbt_dex import hookimpl

@hookimpl
def dex_add_commands(cli):
    @cli.command()
    @click.argument("then", default="")
    def probe(then):
        mask = os.umask(0)
        warm = "dbt.cli.main" in sys.modules
        print(json.dumps({"warm": warm, "pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ), "umask": mask,
                          "state": getattr(sys, "left_behind", None)}), flush=True)
        sys.left_behind = 1
        if then == "ask":
            click.secho("got " + input("name? "), fg="red")
        if then == "sleep":
            with pathlib.Path("started").open("a") as file:
                file.write("x")
            time.sleep(60)
        if then == "leave":
            import helper
            sys.unclosed = open("left", "w")
            threading.Timer(0.1, sys.unclosed.write, [helper.WORD]).start()
            sys.exit("bye")
        if then == "interleave":
            print("a", end="")
            os.write(1, b"b")
        return 7
"""
SLOW = "select count(*) as n from range(100000000000) as t(i) where hash(i) = 1\n"


def until(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def state_and_parent(pid):
    if not os.path.isdir("/proc/self"):
        return subprocess.run(
            ["ps", "-o", "stat=,ppid=", "-p", str(pid)], capture_output=True, text=True
        ).stdout.split()
    with suppress(OSError):  # A bare Linux has no `ps`.
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[:2]
    return []


def alive(pid):
    return "".join(state_and_parent(pid))[:1].replace("Z", "")


class Shell:
    """A user's terminal, with sockets of its own."""

    def __init__(self, **variables):
        self.runtime = Path(mkdtemp(prefix="dex"))
        self.env = os.environ | {"XDG_RUNTIME_DIR": str(self.runtime), "DBT_DEX_WORKER": "1"} | variables

    def start(self, project, *args, env=None, **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        options = {"cwd": project.root} | streams | options
        return subprocess.Popen([BIN / "dbt-dex", *args], env=self.env | (env or {}), **options)

    def run(self, project, *args, **options):
        process = self.start(project, *args, **options)
        out, err = process.communicate(timeout=120)
        return process.returncode, out, err

    def probe(self, project, **options):
        return json.loads(self.run(project, "probe", **options)[1])

    def workers(self, project):
        return json.loads(self.run(project, "worker", "status", "--json")[1])["data"]["workers"]

    def settle(self, project):
        return until(lambda: [each for each in self.workers(project) if each["state"] == "ready"])[0]

    def warm(self, project):
        assert self.run(project, "ls", "--quiet")[0] == 0
        return self.settle(project)

    def close(self):
        subprocess.run([BIN / "dbt-dex", "worker", "stop"], env=self.env, capture_output=True, check=True)
        shutil.rmtree(self.runtime)


@pytest.fixture
def project(shop):
    return shop({"probe.py": PROBE, ".dex/config.yml": "plugins: [probe.py]\n", "models/slow.sql": SLOW})


@pytest.fixture(scope="module")
def shared_shell():
    shell = Shell()
    yield shell
    shell.close()


@pytest.fixture
def shell(shared_shell, project):
    shared_shell.warm(project)
    return shared_shell


@pytest.fixture
def new_shell():
    shells = []
    yield lambda **variables: shells.append(Shell(**variables)) or shells[-1]
    for shell in shells:
        shell.close()


def test_a_command_gets_its_own_clients_surroundings_and_leaves_nothing_behind(shell, project):
    options = {"cwd": project.root / "models", "umask": 0o027, "env": {"GREETING": "h\u00e9 \udcff"}}
    warm = shell.probe(project, **options)
    cold = shell.probe(project, **options | {"env": options["env"] | {"DBT_DEX_WORKER": "0"}})
    assert warm["warm"] and not cold["warm"]
    assert (warm["cwd"], warm["umask"], warm["env"]) == (cold["cwd"], 0o027, cold["env"] | {"DBT_DEX_WORKER": "1"})
    again = shell.probe(project)
    assert again["state"] is None and "GREETING" not in again["env"] and again["pid"] != warm["pid"]
    assert shell.run(project, "probe")[0] == 7

    reading, writing = os.pipe()
    os.write(writing, json.dumps({"edits": [{"path": "models/one.sql", "content": "select 1 as id"}]}).encode())
    os.close(writing)
    plan = ("transform", "plan", "one", "--edits-file", f"/dev/fd/{reading}")
    code, out, _ = shell.run(project, *plan, pass_fds=[reading])
    os.close(reading)
    assert code == 0 and "is ready" in out
    assert shell.run(project, "build", "--select", "+revenue")[0] == 0
    assert project.sql("create table unlocked as from dbt_dev.revenue") == [(1,)]


def test_prompts_and_colours_work_at_a_terminal(shell, project):
    ours, theirs = pty.openpty()
    process = shell.start(project, "probe", "ask", stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    seen = b""
    while b"name? " not in seen:
        seen += os.read(ours, 65536)
    os.write(ours, b"ada\n")
    with suppress(OSError):
        while more := os.read(ours, 65536):
            seen += more
    os.close(ours)
    assert process.wait() == 7 and b'"warm": true' in seen and b"\x1b[31mgot ada" in seen


def test_a_background_job_never_takes_what_is_typed_for_the_shell(shell, project):
    ours, theirs = pty.openpty()
    at_terminal = "import os; os.login_tty(0); os.execvp('bash', ['bash', '--norc', '-ib'])"
    environment = shell.env | {"HISTFILE": os.devnull}
    bash = subprocess.Popen([sys.executable, "-c", at_terminal], stdin=theirs, cwd=project.root, env=environment)
    os.close(theirs)

    def typed(keys, awaited):
        os.write(ours, keys.encode())
        seen = ""
        while awaited not in seen:
            assert select.select([ours], [], [], 30)[0], seen
            seen += os.read(ours, 65536).decode()
        return seen

    try:
        typed(f"{BIN}/dbt-dex probe ask &\n", "Stopped")
        typed("fg\nada\n", "got ada")
        assert '"warm": true' in typed(f"{BIN}/dbt-dex probe ask\n", "name? ")
        typed("\x1a", "Stopped")
        typed("bg\n", "Stopped")
        typed("echo $((6 * 7))nd\n", "42nd")
        typed("fg\nbob\n", "got bob")
    finally:
        os.close(ours)
        bash.wait(30)


def test_a_schedule_keeps_no_worker_and_a_closed_stream_is_no_fault(shell, project):
    project.write({"probe.py": "import sys\nopen('warm', 'w').write(str('dbt_dex.worker.server' in sys.modules))\n"})
    project.write({".dex/config.yml": "plugins: [probe.py]\njobs: {daily: {}}\n"})
    assert shell.run(project, "jobs", "run", "daily", "--due")[0] == 0 and project.read("warm") == "False"
    assert shell.run(project, "runs", "list", preexec_fn=lambda: os.close(0))[0] == 0
    assert "not a number" in shell.run(project, "worker", "status", env={"DBT_DEX_WORKER_IDLE_SECONDS": "15m"})[1]
    assert (
        "short" in shell.run(project, "worker", "status", env={"XDG_RUNTIME_DIR": str(shell.runtime / ("x" * 90))})[2]
    )


def test_the_env_file_counts_from_the_start_where_dbt_reads_it(shell, project):
    project.write({".env": "FROM_FILE=1\n"})
    expected = None if version("dbt-core").startswith("1.11.") else "1"
    assert [shell.probe(project, env={"DBT_DEX_WORKER": on})["env"].get("FROM_FILE") for on in "01"] == [expected] * 2


def test_local_modules_load_and_a_command_ends_as_python_would(new_shell, project):
    shell = new_shell(PYTHONPATH=".", PYTHONUNBUFFERED="1")
    # dbt-duckdb's `module_paths` does this too.
    project.write({"helper.py": "WORD = 'kept'\n", "probe.py": PROBE + "sys.path.append('elsewhere')\n"})
    worker = shell.warm(project)
    project.write({"notes.txt": ""})
    code, out, err = shell.run(project, "probe", "leave")
    assert json.loads(out)["warm"] and (code, err, project.read("left")) == (1, "bye\n", "kept")
    out = shell.run(project, "probe", "interleave")[1]
    assert '"warm": true' in out and out.endswith("ab")
    if sys.platform == "linux":
        parent = int(state_and_parent(worker["pid"])[1])
        assert parent == os.getpgid(worker["pid"])
    project.write({"reports/notes.txt": ""})
    assert shell.probe(project)["warm"]
    project.write({"reports/__init__.py": ""})
    assert not shell.probe(project)["warm"]


def sleeping(shell, project):
    (project.root / "started").unlink(missing_ok=True)
    client = shell.start(project, "probe", "sleep", process_group=0)
    child = json.loads(client.stdout.readline())["pid"]
    until((project.root / "started").exists)
    assert child != client.pid
    return client, child


def test_signals_reach_the_command(shell, project):
    client, child = sleeping(shell, project)
    client.send_signal(signal.SIGINT)
    assert "Canceled" in client.communicate()[1] and client.returncode == 2

    client, child = sleeping(shell, project)
    client.terminate()
    assert "Canceled" in client.communicate()[1] and client.returncode == 2

    client, child = sleeping(shell, project)
    client.send_signal(signal.SIGTSTP)
    until(lambda: alive(child) == "T" and alive(client.pid) == "T")
    client.send_signal(signal.SIGCONT)
    until(lambda: alive(child) == "S")
    client.kill()
    client.communicate()
    until(lambda: not alive(child))


def test_killing_the_client_stops_a_builds_statement_and_frees_the_database(shell, project):
    client = shell.start(project, "run", "--select", "slow", "--debug")
    next(line for line in client.stdout if "hash(i)" in line)
    time.sleep(0.3)
    client.kill()
    client.communicate()
    until(lambda: shell.run(project, "run", "--select", "stg_orders")[0] == 0)


def test_a_run_in_the_worker_can_be_canceled_and_is_known_to_be_dead(shell, project):
    for how, status in (("cancel", "canceled"), ("hang up", "canceled"), ("kill", "failed")):
        end_a_run(shell, project, how, status)
        assert (
            shell.run(project, "transform", "drop-table", "slow", "--yes")[0] == 0
        )  # Or the next run would measure it first.


def end_a_run(shell, project, how, status):
    client = shell.start(project, "run", "--select", "slow", "--debug")
    # The view is quick to make. It is the check of its rows, after dbt has finished, that takes for ever.
    next(line for line in client.stdout if 'count("n")' in line)
    run = json.loads(shell.run(project, "runs", "show", "--json")[1])["data"]
    assert run["status"] == "running" and run["pid"] != client.pid
    if how == "hang up":
        client.send_signal(signal.SIGHUP)
    elif how == "cancel":
        assert shell.run(project, "runs", "cancel", run["run_id"])[0] == 0
    else:
        os.kill(run["pid"], signal.SIGKILL)
    client.communicate(timeout=60)
    assert client.returncode == (2 if status == "canceled" else 137)
    assert json.loads(shell.run(project, "runs", "show", "--wait", "--json")[1])["data"]["status"] == status


def test_a_command_that_was_killed_is_not_run_again(shell, project):
    client, child = sleeping(shell, project)
    os.kill(child, signal.SIGKILL)
    assert "not run again" in client.communicate()[1] and client.returncode == 137
    assert project.read("started") == "x" and shell.probe(project)["warm"]


def test_only_the_owner_can_reach_it_and_it_is_off_where_it_should_be(shell, project):
    (folder,) = shell.runtime.iterdir()
    assert folder.stat().st_mode & 0o777 == 0o700
    assert not shell.probe(project, env={"DBT_DEX_WORKER": "", "CI": "true"})["warm"]
    assert "CI is set" in shell.run(project, "worker", "status", env={"DBT_DEX_WORKER": "", "CI": "1"})[1]
    folder.chmod(0o755)
    try:
        assert not shell.probe(project)["warm"]
        assert "only you" in shell.run(project, "worker", "status")[2]
    finally:
        folder.chmod(0o700)
    assert shell.probe(project)["warm"]


@pytest.mark.stress
def test_a_worker_that_is_out_of_date_hung_or_dead_gives_way(new_shell, project, tmp_path):
    shell = new_shell(PYTHONPATH=str(tmp_path))
    assert shell.workers(project) == [] and not shell.probe(project)["warm"]

    def start():
        assert shell.run(project, "ls", "--quiet")[0] == 0
        until(lambda: shell.probe(project)["warm"])

    start()
    (tmp_path / "acme.py").write_text('"""Checks by Acme."""\n')
    (tmp_path / "acme-1.dist-info").mkdir()
    (tmp_path / "acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    (tmp_path / "acme-1.dist-info/entry_points.txt").write_text("[dbt_dex]\nacme = acme\n")
    assert not shell.probe(project)["warm"] and "Checks by Acme" in shell.run(project, "plugins")[1]

    start()
    group = int(next(shell.runtime.glob("*/*.lock")).read_text())
    os.killpg(group, signal.SIGSTOP)
    assert not shell.probe(project)["warm"] and shell.workers(project) == []
    assert "No worker" in shell.run(project, "worker", "stop")[1]


def test_it_notices_changed_code_and_variables_that_were_read_on_import(tmp_path, monkeypatch):
    from dbt_dex.worker.preload import Origins

    module = tmp_path / "reads_a_variable.py"
    module.write_text("import os\nMODE = os.environ.get('ACME_MODE')\nALL = dict(os.environ.items())\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("UNRELATED", "1")
    time.sleep(0.02)
    with (origins := Origins()).watching():
        __import__("reads_a_variable")
    assert origins.hold_in(os.environ | {"UNRELATED": "2"}) and not origins.hold_in(os.environ | {"ACME_MODE": "x"})
    module.write_text("")
    assert not origins.hold_in(os.environ)


@pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="with one processor it starts when the command has ended")
def test_it_starts_while_the_first_command_still_runs(new_shell, project):
    shell = new_shell()
    project.write({"models/slow.sql": "{{ config(materialized='table') }}" + SLOW})
    with shell.start(project, "run", "--quiet", "-s", "slow") as first:
        try:
            until(lambda: shell.probe(project)["warm"])
            assert first.poll() is None
        finally:
            first.terminate()


def test_it_leaves_when_idle(new_shell, project):
    shell = new_shell(DBT_DEX_WORKER_IDLE_SECONDS="0.5")
    shell.run(project, "ls", "--quiet")
    (lock,) = shell.runtime.glob("*/*.lock")
    until(lambda: not alive(int(lock.read_text())))
    assert not shell.workers(project)


def test_one_that_is_never_idle_retires(tmp_path):
    busy = """
import socket
from dbt_dex.worker import preload, server
preload.code, server._MOST_LOADS = list, 3
server.Server._want = lambda self, _: self._steps.extend([lambda: print("loaded", flush=True)] * 9)
told, tell = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
tell.send(b"{}")
server.Server("socket", 0, told.detach(), tell.detach()).serve()
"""
    options = {"cwd": tmp_path, "env": os.environ | {"DBT_DEX_WORKER_IDLE_SECONDS": "20"}, "start_new_session": True}
    output = subprocess.run([sys.executable, "-c", busy], capture_output=True, **options)
    assert output.stdout == b"loaded\n" * 2


VARIED = {
    "models/tagged.sql": "select *, 1 as {{ var('name', 'a') }}, 2 as {{ env_var('COLUMN', 'b') }} from {{ ref('revenue') }}\n",
    "models/schema.yml": "models:\n  - name: revenue\n    columns:\n      - name: revenue\n        data_tests: [not_null]\n",
    ".gitignore": "target\nlogs\n*.duckdb\n.dex\n.user.yml\n",
}
CHANGES = [
    ("models/stg_orders.sql", "as amount", "as amounts"),
    ("models/revenue.sql", "as revenue", "as income_"),
    ("models/schema.yml", "not_null", "unique  "),
    ("macros/to_units.sql", "decimal(12, 2)", "decimal(14, 4)"),
    ("profiles.yml", "dbt_dev", "dbt_two"),
    ("dbt_project.yml", "version: '1.0'", "vars: {name: z}"),
]


@pytest.mark.stress
def test_its_answers_equal_the_in_process_ones_whatever_changes(shared_shell, shop, cli, monkeypatch, tmp_path):
    ours, chance, shell = shop(VARIED), random.Random(9), shared_shell
    git(ours.root, "init", "-q", "-b", "main")
    git(ours.root, "add", "-A")
    git(ours.root, "commit", "-qm", "first")
    twin = Sandbox(Path(shutil.copytree(ours.root, tmp_path / "twin")))
    commits, answers = [git(ours.root, "rev-parse", "HEAD").strip()], set()
    dated = {f"GIT_{who}_DATE": "2025-01-01T00:00:00Z" for who in ("AUTHOR", "COMMITTER")}
    for name, value in dated.items():
        monkeypatch.setenv(name, value)
    edits = tmp_path / "edits.json"
    edits.write_text(json.dumps({"edits": [{"path": "models/new.sql", "content": "from {{ ref('tagged') }}"}]}))
    commands = [
        ("review",),
        ("transform", "plan", "new", "--edits-file", str(edits)),
        ("transform", "lineage", "tagged"),
        ("build", "--threads", "1"),
        ("build", "--threads", "1", "--select", "stg_customers"),
        ("ls", "--output", "json", "--output-keys", "unique_id", "schema", "checksum"),
    ]

    def comparable(envelope, project):
        text = json.dumps(envelope).replace(str(project.root), "")
        return re.sub(r'"(plan_id|run_id|seconds|built_at|\w+_at)": ("[^"]*"|[\d.e-]+)', "", text)

    def artifacts_of(project):
        manifest = json.loads(project.read("target/manifest.json")) | {"metadata": None}
        graph = pickle.loads((project.root / "target/graph.gpickle").read_bytes())
        # The order of the nodes is that in which partial parsing met them.
        whole = json.dumps([manifest, dict(graph.nodes(data=True)), sorted(graph.edges)], sort_keys=True)
        return comparable(json.loads(whole), project).split(", ")

    shell.warm(ours)
    compared = 0
    for step in range(36):
        action, (path, old, new) = chance.choice(["edit", "edit", "commit", "checkout"]), chance.choice(CHANGES)
        commit, column = chance.choice(commits), chance.choice("bc")
        for project in (ours, twin):
            if action == "checkout":
                git(project.root, "checkout", "-qf", commit)
                continue
            text, times = project.read(path), (project.root / path).stat()
            project.write({path: text.replace(old, new) if old in text else text.replace(new, old)})
            if step % 2:
                os.utime(project.root / path, ns=(times.st_atime_ns, times.st_mtime_ns))
            if action == "commit":
                git(project.root, "commit", "-qam", "next", "--allow-empty")
        commits.append(git(ours.root, "rev-parse", "HEAD").strip())
        args = [*commands[step % len(commands)], "--json", *chance.choice([[], [], ["--vars", "name: v"]])]
        monkeypatch.setenv("COLUMN", column)
        code, out, _ = shell.run(ours, *args, env={"COLUMN": column})
        expected_code, expected = cli(twin, *args)
        assert (code, comparable(json.loads(out), ours)) == (expected_code, comparable(expected, twin)), (step, args)
        if "build" in args and not code:
            assert artifacts_of(ours) == artifacts_of(twin), step
            compared += 1
        answers.add(code)
        assert shell.settle(ours)["project"] == str(ours.root)
    assert answers >= {0, 1} and compared > 3
