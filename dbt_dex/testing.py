"""A pytest plugin for plugin authors: the `dex_project` fixture makes throwaway DuckDB projects."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from dbt_dex import Dex, Report

PROJECT_FILE = "name: sandbox\nversion: '1.0'\nprofile: sandbox\nflags:\n  send_anonymous_usage_stats: false\n"
PROFILES_FILE = """\
sandbox:
  target: dev
  outputs:
    dev: {type: duckdb, path: dev.duckdb, schema: dbt_dev}
    prod: {type: duckdb, path: prod.duckdb, schema: analytics}
"""


class Sandbox:
    """A real dbt project named `sandbox`, with the targets `dev` and `prod`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @property
    def dex(self) -> Dex:
        from dbt_dex.api import Dex

        return Dex(self.root, profiles_dir=self.root)

    def write(self, files: Mapping[str, str | bytes]) -> None:
        for path, content in files.items():
            (self.root / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / path).write_bytes(content.encode() if isinstance(content, str) else content)

    def read(self, path: str) -> str:
        return (self.root / path).read_bytes().decode()

    def sql(self, statements: str) -> list[tuple[Any, ...]]:
        """Run SQL on the dev database, past every guard, and return the last statement's rows."""
        import duckdb

        with duckdb.connect(str(self.root / "dev.duckdb")) as connection:
            return list(connection.execute(statements).fetchall())

    def plan(self, files: Mapping[str, str | None]) -> Report:
        """Plan new content for files; `None` deletes one."""
        from dbt_dex.base.edits import Edit

        edits = [Edit(path, text, op="delete" if text is None else "upsert") for path, text in files.items()]
        return self.dex.plan("test", edits)


@pytest.fixture
def dex_project(tmp_path_factory: pytest.TempPathFactory, monkeypatch: pytest.MonkeyPatch) -> Callable[..., Sandbox]:
    """Call it with the project's files, SQL that prepares the warehouse, and paths of plugin files to load."""
    monkeypatch.setenv("DO_NOT_TRACK", "1")

    def create(files: Mapping[str, str | bytes], sql: str = "", plugins: Sequence[str | Path] = ()) -> Sandbox:
        sandbox = Sandbox(tmp_path_factory.mktemp("project"))
        sandbox.write({"dbt_project.yml": PROJECT_FILE, "profiles.yml": PROFILES_FILE})
        if plugins:
            import json

            sandbox.write({".dex/config.yml": json.dumps({"plugins": [str(Path(path).resolve()) for path in plugins]})})
        sandbox.write(files)
        if sql:
            sandbox.sql(sql)
        return sandbox

    return create
