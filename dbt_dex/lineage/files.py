"""Scans a project's files for mentions of models, columns, macros and vars."""

import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath

from dbt_dex.files.layout import ROOT_KINDS, Layout
from dbt_dex.lineage.mentions import Mention, calls, csv_header, in_jinja, sql_names
from dbt_dex.lineage.yaml_mentions import in_yaml

_SETTINGS = (*ROOT_KINDS["project_yml"], *ROOT_KINDS["settings_yml"])
_SCANNED = (".sql", ".py", ".yml", ".yaml")


def folders(root: Path) -> list[str]:
    """The folders that dbt reads, in the project and in its packages."""
    layout = Layout.at(root)
    packages = sorted((root / layout.packages).glob("*/dbt_project.yml"))
    theirs = [f"{layout.packages}/{p.parent.name}/{name}" for p in packages for name in Layout.at(p.parent).all_folders]
    return sorted({*layout.all_folders, *theirs})


def paths(root: Path) -> list[str]:
    found = {name for name in _SETTINGS if (root / name).is_file()}
    for folder in folders(root):
        for directory, _, names in os.walk(root / folder):
            relative = f"{folder}{directory[len(str(root / folder)) :]}".replace("\\", "/")
            found |= {f"{relative}/{name}" for name in names if not name.startswith(".")}
    return sorted(found)


def scan(path: str, text: str) -> list[Mention]:
    if path.endswith((".yml", ".yaml")):
        return list(in_yaml(path, text))
    if path.endswith(".py"):
        return [found for found in calls(text, 0, len(text)) if found.kind in ("ref", "source")]
    return list(in_jinja(text))


def is_scanned(path: str) -> bool:
    return path.endswith(_SCANNED)


def in_fixtures(
    fixtures: Iterable[Mention], all_paths: Iterable[str], read: Callable[[str], str]
) -> Iterator[tuple[str, Mention]]:
    """The columns in the files that unit tests name, each for the node that the file stands in for."""
    files = {PurePosixPath(path).name: path for path in all_paths if "/fixtures/" in path}
    for fixture in fixtures:
        if path := files.get(f"{fixture.name}.{fixture.form}"):
            names = (csv_header if fixture.form == "csv" else sql_names)(read(path))
            for name, start, end in names:
                yield path, Mention("column", name, "unit_test", start, end, fixture.owner)


def line_finder(text: str) -> Callable[[int], int]:
    starts = [0]
    for line in text.split("\n"):
        starts.append(starts[-1] + len(line) + 1)
    return lambda offset: bisect_right(starts, offset)
