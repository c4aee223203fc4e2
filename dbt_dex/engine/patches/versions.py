"""Which dbt this environment holds, by its metadata alone."""

import re
from importlib.metadata import distributions

from dbt_dex.base.errors import DexError

TESTED = ((1, 11), (1, 12), (1, 13))
# `dbt` before 2 is another program, the dbt Cloud CLI, or an old name for dbt-core.
_NAMES_OF_DBT_2 = ("dbt", "dbt-oss", "dbt-core")
_INSTALL = "as in `uv tool install 'dbt-dex[snowflake]'` or `pipx install 'dbt-dex[snowflake]'`"


def dbt_version() -> str:
    """That of dbt-core. Raises unless it is a dbt 1 that is new enough."""
    for name in _NAMES_OF_DBT_2:
        if found := next((each for each in _versions_of(name) if _series(each) >= (2, 0)), None):
            raise DexError(
                f"This environment holds dbt 2 ({name} {found}). dbt-dex needs dbt 1 as a library, "
                "and the two cannot share an environment.",
                f"Install dbt-dex in one of its own, with your warehouse's extra, {_INSTALL}. "
                "It then finds your dbt 2 on PATH.",
            )
    fix = f"Install dbt-dex with your warehouse's extra, {_INSTALL}."
    if not (installed := next(iter(_versions_of("dbt-core")), None)):
        raise DexError("dbt is not installed in this environment.", fix)
    if _series(installed) < TESTED[0]:
        raise DexError(f"dbt-core {installed} is not supported; dbt-dex needs {dotted(TESTED[0])} or later.", fix)
    return installed


def is_untested(version: str) -> bool:
    return _series(version) > TESTED[-1]


def dotted(series: tuple[int, ...]) -> str:
    return ".".join(map(str, series))


def _versions_of(name: str) -> list[str]:
    """In the order of the path. A package installed over another may leave the metadata of both."""
    return [version for found in distributions(name=name) for version in found.metadata.get_all("Version", [])]


def _series(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version)[:2])
