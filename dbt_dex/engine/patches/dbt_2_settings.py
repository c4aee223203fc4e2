"""Lets dbt 1 load a dbt_project.yml that was written for dbt 2, and read vars as dbt 2 does."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from dbt.events import ALL_EVENT_NAMES
from dbt_common.exceptions import SemverError
from dbt_common.semver import VersionSpecifier, versions_compatible

from dbt_dex.engine.patches import declared
from dbt_dex.yaml.newer_scalars import load_as_dbt_2

# None of these bears on any row.
_ONLY_IN_DBT_2 = ("require-dbt-version", "sync")
_WITH_VARS = ("dbt_project.yml", "vars.yml")
_BOOLS = {"true": True, "True": True, "false": False, "False": False}
_GROUPS = ("all", "*", "Deprecations")


@contextmanager
def dbt_2_settings(user_has_dbt_2: Callable[[], object], *, or_required: bool = False) -> Iterator[list[str]]:
    """With `or_required` also for a user of dbt 1, in the projects that require dbt 2. It lists their names."""
    requiring: list[str] = []

    def load(usual: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> Any:
        settings = usual(path, *args, **kwargs)
        if os.path.basename(path) != "dbt_project.yml" or not isinstance(settings, dict):
            return settings
        if or_required and _requires_dbt_2(settings.get("require-dbt-version")):
            requiring.append(str(settings.get("name")))
            return _for_dbt_1(settings)
        return plain if (plain := _for_dbt_1(settings)) != settings and user_has_dbt_2() else settings

    with declared.PROJECT_FILE.applied(lambda usual: partial(load, usual)):
        yield requiring


@contextmanager
def dbt_2_values(user_has_dbt_2: Callable[[], object]) -> Iterator[None]:
    """Otherwise a var of `no`, or `'false' | as_bool`, would take one branch here and the other on dbt 2."""

    def with_its_vars(usual: Callable[..., Any], path: str, *args: Any, **kwargs: Any) -> Any:
        settings = usual(path, *args, **kwargs)
        if isinstance(settings, dict) and settings.get("vars") and os.path.basename(path) in _WITH_VARS:
            theirs = load_as_dbt_2(Path(path).read_bytes())["vars"]
            return settings | {"vars": theirs} if theirs != settings["vars"] and user_has_dbt_2() else settings
        return settings

    def given_vars(usual: Callable[..., Any], text: str, option: str) -> Any:
        ours = usual(text, option)
        return theirs if option == "vars" and (theirs := load_as_dbt_2(text)) != ours and user_has_dbt_2() else ours

    def as_bool(value: Any) -> Any:
        return _BOOLS.get(value, value) if isinstance(value, str) and user_has_dbt_2() else value

    def as_number(value: Any) -> Any:
        return int(value) if isinstance(value, str) and re.fullmatch(r"[-+]?\d+", value) and user_has_dbt_2() else value

    with (
        declared.PROJECT_FILE.applied(lambda usual: partial(with_its_vars, usual)),
        declared.VARS_FILE.applied(lambda usual: partial(with_its_vars, usual)),
        declared.GIVEN_VARS.applied(lambda usual: partial(given_vars, usual)),
        declared.TEXT_FILTERS.applied(lambda usual: usual | {"as_bool": as_bool, "as_number": as_number}),
    ):
        yield


def _requires_dbt_2(written: Any) -> bool:
    parts = written.split(",") if isinstance(written, str) else written if isinstance(written, list) else []
    with suppress(SemverError):
        wanted = [VersionSpecifier.from_version_string(str(part).strip()) for part in parts]
        any_dbt_1 = VersionSpecifier.from_version_string("<1.999.0")
        return bool(wanted and versions_compatible(*wanted) and not versions_compatible(any_dbt_1, *wanted))
    return False


def _for_dbt_1(settings: dict[str, Any]) -> dict[str, Any]:
    plain = {key: value for key, value in settings.items() if key not in _ONLY_IN_DBT_2}
    flags = plain.get("flags")
    if isinstance(flags, dict) and isinstance(options := flags.get("warn_error_options"), dict):
        plain["flags"] = flags | {"warn_error_options": {key: _known(names) for key, names in options.items()}}
    return plain


def _known(names: Any) -> Any:
    """dbt 2 has warnings of its own."""
    return [name for name in names if str(name) in (*ALL_EVENT_NAMES, *_GROUPS)] if isinstance(names, list) else names
