"""The dbt package that ships inside dbt-dex: its files, and those of its macros that Python calls."""

import re
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from types import SimpleNamespace
from typing import Any, NoReturn

from jinja2 import Environment

from dbt_dex.base.errors import QueryError

_RULES = ("guards/policy.sql", "guards/timeouts.sql")
_TESTS = ("generic_tests/keys.sql", "generic_tests/values.sql")


def package_files() -> dict[str, str]:
    """Every file of the package, by its path in the package."""
    found = {"dbt_project.yml": files("dbt_dex.files").joinpath("package_project.yml").read_text(encoding="utf-8")}
    folders = [("macros", files("dbt_dex.macros"))]
    for prefix, folder in folders:
        for entry in sorted(folder.iterdir(), key=lambda entry: entry.name):
            if entry.is_dir():
                folders.append((f"{prefix}/{entry.name}", entry))
            elif entry.name.endswith((".sql", ".yml")):
                found[f"{prefix}/{entry.name}"] = entry.read_text(encoding="utf-8")
    return found


def helper_macros() -> dict[str, str]:
    """The macros that stand alone, so that a project can take a copy, by name."""
    helpers = files("dbt_dex.macros").joinpath("helpers").iterdir()
    return dict(sorted((entry.name.removesuffix(".sql"), entry.read_text(encoding="utf-8")) for entry in helpers))


class _Return(Exception):
    """How dbt's `return()` leaves a macro."""


def macros() -> SimpleNamespace:
    """The rules that plain dbt and the wrapper share. They load from our own copy, so no project can override them."""
    return _load(_RULES, "")


def generic_test_sql(name: str, adapter_type: str, **arguments: Any) -> str:
    """The select that one of the package's generic tests runs."""
    return str(getattr(_load(_TESTS, adapter_type), f"test_{name}")(**arguments))


def aliased(rows: str) -> str:
    """A table, or a subquery with its alias. BigQuery takes a column that is named like its table for the whole row."""
    return rows if rows.startswith("(") or rows.endswith(" as dex_table") else f"{rows} as dex_table"


def repeated_keys(rows: str, columns: Sequence[str], where: str = "") -> str:
    """Something to put after `from`: each value of a key that is on several rows, with its `row_count`."""
    names = [f"dex_key_{at}" for at in range(len(columns))]  # A key's own column may be called `row_count`.
    listed = ", ".join(map("{} as {}".format, columns, names))
    kept = f"(select * from {rows} where {where}) as dex_kept" if where else aliased(rows)
    keys = f"(select {listed} from {kept}) as dex_keys"
    return f"({generic_test_sql('grain', '', model=keys, columns=names)}) as dex_repeated"


def rows_by_key_sql(model: str, other: str, key: dict[str, str]) -> str:
    return str(_load(_TESTS, "").rows_by_key(aliased(model), aliased(other), key))


@cache
def _load(paths: tuple[str, ...], adapter_type: str) -> SimpleNamespace:
    def leave(value: Any) -> NoReturn:
        raise _Return(value)

    def returning(macro: Any) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                return macro(*args, **kwargs)
            except _Return as returned:
                return returned.args[0]

        return call

    def refuse(message: str) -> NoReturn:
        raise QueryError(message)

    package = SimpleNamespace()
    source = "".join(files("dbt_dex.macros").joinpath(path).read_text(encoding="utf-8") for path in paths)
    source = source.replace("{% test ", "{% macro test_").replace("{% endtest", "{% endmacro")
    context = {"return": leave, "modules": {"re": re}, "dbt_dex": package}
    context |= {"target": {"type": adapter_type}, "exceptions": {"raise_compiler_error": refuse}}
    module = Environment(extensions=["jinja2.ext.do"]).from_string(source, globals=context).module
    vars(package).update({name: returning(macro) for name, macro in vars(module).items() if callable(macro)})
    return package
