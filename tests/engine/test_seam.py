"""Only the engine knows dbt's objects, so that a new version of dbt is met in one folder."""

import ast

from tests.support.common import REPO

DBTS = {"dbt", "dbt_config", "manifest", "adapter"}
# A warehouse's description speaks to its own adapter.
MAY = ("dbt_dex/engine/", "dbt_dex/base/nodes.py", "dbt_dex/warehouses/", "plugins/dbt_dex_plugins/warehouses/")


def reaches(code):
    parts = list(ast.walk(ast.parse(code)))
    called = {part.func for part in parts if isinstance(part, ast.Call)}  # `run.dbt(...)` runs a command.
    return [
        part.lineno
        for part in parts
        if isinstance(part, ast.Attribute) and part.attr in DBTS and part not in called
        if ast.unparse(part) not in ("baseline.warehouse.adapter", "config.dbt")  # Our own records.
    ]


def test_no_other_code_reaches_dbts_objects():
    assert reaches("node.dbt.name\nrun.dbt(args)\nf(project.manifest)") == [1, 3]
    files = [path for top in ("dbt_dex", "plugins") for path in (REPO / top).rglob("*.py")]
    names = {path.relative_to(REPO).as_posix(): path for path in files}
    outside = {name: path.read_text(encoding="utf-8") for name, path in names.items() if not name.startswith(MAY)}
    assert len(outside) > 100
    assert [f"{name}:{line}" for name, code in outside.items() for line in reaches(code)] == []
