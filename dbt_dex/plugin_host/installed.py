"""What is installed in this environment. Looking takes tens of milliseconds, so it is done once for each change."""

import os
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from importlib.metadata import entry_points
from typing import Any, TypeVar

Found = TypeVar("Found")


def _until_the_path_changes(look: Callable[[], Found]) -> Callable[[], Found]:
    remembered = lru_cache(1)(lambda _: look())

    def current() -> Found:
        folders = filter(os.path.isdir, map(os.path.abspath, sys.path))
        return remembered(tuple((folder, os.stat(folder).st_ctime_ns) for folder in folders))

    return current


@_until_the_path_changes
def installed_plugins() -> Mapping[str, tuple[str, Callable[[], Any]]]:
    """Each plugin's package and loader, by its name."""
    name_of = cache(lambda package: package.name)
    points = entry_points(group="dbt_dex")
    return {point.name: (name_of(point.dist) if point.dist else point.value, point.load) for point in points}


@_until_the_path_changes
def installed_modules() -> Sequence[pkgutil.ModuleInfo]:
    return list(pkgutil.iter_modules())
