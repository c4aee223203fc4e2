"""Commands that are killed in the middle of a write, in the resident worker."""

from contextlib import closing

import pytest

from tests.plans.test_apply import stored, tree
from tests.worker.test_worker import Shell

DIES = """
import os, sys
def hear(event, details):
    # As bytes: the worker would take a variable that is read while it writes bytecode for one that imports depend on.
    if event == "os.rename" and os.fsencode(details[1]).endswith(os.environb.get(b"DIE_BEFORE", b"\\0")):
        os.kill(os.getpid(), 9)
sys.addaudithook(hear)
"""


@pytest.mark.stress
def test_the_next_command_in_the_worker_settles_what_a_killed_one_left(shop, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(DIES)
    project = shop({".dex/config.yml": "# Ours.\n"})
    stored(project, {"models/a.sql": "select 1 as id", "models/b.sql": "select 2 as id"})
    old = tree(project)
    with closing(Shell(PYTHONPATH=str(tmp_path))) as shell:
        shell.warm(project)

        def killed(command, before):
            code, _, said = shell.run(project, *command.split(), env={"DIE_BEFORE": before})
            assert code == 137 and "not run again" in said, (command, said)

        killed("transform apply", "b.sql")
        assert "was finished" in "".join(shell.run(project, "transform", "plans")[1:])
        assert tree(project).keys() - old.keys() == {"models/a.sql", "models/b.sql"}
        for command, file in [
            ("transform undo", "journal.committed"),
            ("jobs set-active false", "config.yml"),
            ("maintain snapshot", "snapshot.json"),
        ]:
            killed(command, file)
            assert shell.run(project, *command.split())[0] == 0
        killed("build", "")
        assert shell.run(project, "build")[0] == 0
        assert tree(project) == old and project.read(".dex/config.yml") == "# Ours.\njobs_active: false\n"
        assert shell.settle(project)
