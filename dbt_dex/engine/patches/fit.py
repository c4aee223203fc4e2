"""Whether a dbt that is newer than any tested one still has all that dbt-dex relies on."""

import ast
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from dbt_dex.base.findings import some
from dbt_dex.engine.patches import declared
from dbt_dex.engine.patches.patch import MISSING, Misfit, Patch, Speedup
from dbt_dex.engine.patches.versions import TESTED, dotted, is_untested

_IMPORT_OF_DBT = re.compile(r"^(?:from|import) dbt(?:_common)?\b[^(\n]*(?:\([^)]*\))?", re.MULTILINE)


@contextmanager
def loading(version: str) -> Iterator[None]:
    """Around the import of dbt. The tests vouch for the versions that they run on, so only a newer one is examined."""
    try:
        yield
    except ImportError as error:
        if is_untested(version):
            raise _refusal(version, [f"it cannot be imported ({error})"]) from None
        raise Misfit(f"dbt-core {version} cannot be imported: {error}.", "Reinstall it and its adapter.") from None
    if is_untested(version) and (faults := [*missing_imports(), *misfits()]):
        raise _refusal(version, faults)


def declared_patches() -> list[Patch]:
    groups = (value if isinstance(value, tuple | dict) else [value] for value in vars(declared).values())
    return list(dict.fromkeys(each for group in groups for each in group if isinstance(each, Patch)))


def misfits() -> Iterator[str]:
    """Some are applied only late in a few commands, which is no time to find out."""
    for patch in declared_patches():
        why = None if isinstance(patch, Speedup) else patch.misfit_as_declared()
        if why and not (patch.optional and why == MISSING):
            yield f"`{patch.owner.replace(':', '.')}.{patch.name}` {why}"


def missing_imports() -> Iterator[str]:
    for module, name in imports_of_dbt():
        try:
            if not hasattr(import_module(module), name) and name:
                import_module(f"{module}.{name}")
        except ImportError:
            yield f"`{module}{name and '.'}{name}` {MISSING}"


def imports_of_dbt() -> list[tuple[str, str]]:
    """Each module, and the name taken from it, if any. Our source is read, since the engine is loaded piecemeal."""
    found = set()
    for file in Path(__file__).parents[1].rglob("*.py"):
        for statement in ast.parse("\n".join(_IMPORT_OF_DBT.findall(file.read_text("utf-8")))).body:
            if isinstance(statement, ast.ImportFrom):
                found |= {(statement.module or "", alias.name) for alias in statement.names}
            elif isinstance(statement, ast.Import):
                found |= {(alias.name, "") for alias in statement.names}
    return sorted(found)


def _refusal(version: str, faults: list[str]) -> Misfit:
    fix = f"Upgrade dbt-dex, or install dbt-core {dotted(TESTED[-1])} or earlier beside it."
    return Misfit(f"dbt-dex cannot work with dbt-core {version}: {some(faults, 10)}.", fix)
