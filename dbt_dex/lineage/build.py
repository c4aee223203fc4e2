"""Brings the index up to date with the project."""

import os
import re
import time
from collections.abc import Iterator
from itertools import chain, filterfalse
from pathlib import Path
from typing import Any

from dbt_dex.base.scope import Scope
from dbt_dex.engine.parsing.parser import Parser, cannot_load
from dbt_dex.engine.project import Project
from dbt_dex.files import state
from dbt_dex.files.inputs import read_leniently
from dbt_dex.files.layout import Layout
from dbt_dex.lineage import cache, files
from dbt_dex.lineage.cache import Record
from dbt_dex.lineage.entries import Entries
from dbt_dex.lineage.index import Index
from dbt_dex.lineage.mentions import Mention
from dbt_dex.privacy import is_secret_name


def rebuild(scope: Scope, saved: Record | None) -> Record:
    root = scope.root()
    folders = files.folders(root)
    # Taken first, so that a file which changes meanwhile makes the index stale.
    stamp = cache.files_stamp(scope, folders, Layout.at(root).packages)
    environment = dict(os.environ)
    with Parser.opened(scope, "transform lineage") as parser:
        parsed = parser.parse({})
        if not (project := parsed.project):
            raise cannot_load(parsed.findings[0])
        record = _record(project, saved)
        variables = _variables(project)
        local = _warehouse_files(project)
        seconds = _trusted_for(project, local)
    record["watch"] = {
        "folders": folders,
        "files": stamp,
        "variables": variables,
        "environment": cache.environment_stamp(variables) if environment == os.environ else "",
        "warehouse_files": local,
        "warehouse": cache.stamp(local),
        "at": time.time(),
        "seconds": seconds,
    }
    cache.save(scope, record)
    return record


def index_of(project: Project) -> Index:
    """The index of any state of a project, for a command that has parsed it already. It is not saved."""
    return Index(_record(project, cache.saved(project.session.scope)))


def _record(project: Project, saved: Record | None) -> Record:
    entries = Entries(project, saved["nodes"] if saved else {})
    tests = ("test", "unit_test")
    nodes = [node for node in project.nodes.values() if node.kind not in tests or node.path.endswith(".sql")]
    mentions, digests = _mentions(project, saved)
    return {
        "project": project.name,
        "packages": Layout.at(project.root).packages,
        "built_at": state.now(),
        "nodes": {node.id: entries[node] for node in nodes},
        "disabled": {
            project.path_of(node): node.name for node in project.disabled if node.path.endswith((".sql", ".py"))
        },
        "macros": sorted(project.macro_names),
        "mentions": mentions,
        "digests": digests,
    }


def _mentions(project: Project, saved: Record | None) -> tuple[dict[str, list[list[Any]]], dict[str, str]]:
    root = project.folder

    def read(path: str) -> str:
        return read_leniently(root / path)

    def rows(text: str, found: list[Mention]) -> Iterator[list[Any]]:
        line_at = files.line_finder(text)
        return ([each.kind, each.name, each.form, line_at(each.start), each.owner, each.version] for each in found)

    paths, mentions, digests = [path for path in files.paths(root) if (root / path).is_file()], {}, {}
    for path in filter(files.is_scanned, paths):
        if "/fixtures/" not in path:
            digests[path] = cache.digest(text := read(path))
            known = saved["mentions"][path] if saved and saved["digests"].get(path) == digests[path] else None
            mentions[path] = list(rows(text, files.scan(path, text))) if known is None else known
    listed = chain.from_iterable(mentions.values())
    fixtures = [Mention(kind, name, form, 0, 0, owner) for kind, name, form, _, owner, _ in listed if kind == "fixture"]
    for path, found in files.in_fixtures(fixtures, paths, read):
        mentions.setdefault(path, []).extend(rows(read(path), [found]))
    return mentions, digests


def _variables(project: Project) -> list[str]:
    """The environment variables that can change what the project compiles to. Secrets cannot."""
    profile = project.session.profiles_dir / "profiles.yml"
    in_profile = re.findall(r"env_var\(\s*['\"](\w+)", read_leniently(profile))
    return sorted({*project.env_vars, *filterfalse(is_secret_name, in_profile)})


def _trusted_for(project: Project, watched: list[str]) -> float | None:
    """`None` is for as long as the watched files stay as they are."""
    if project.database.why_unreachable():
        return cache.OFFLINE_SECONDS
    if watched:
        return None
    # DuckDB's sources may be in files that cannot be watched.
    return 0 if project.database.warehouse.local_files and project.sources else cache.REMOTE_SECONDS


def _warehouse_files(project: Project) -> list[str]:
    profile = project.database.profile
    written = profile.get("path") if project.database.warehouse.local_files else None
    paths = [written, *(attached["path"] for attached in profile.get("attach") or ())] if written else []
    in_files = (
        paths
        and not any(re.match(r"(\w\w+)?:", str(path)) for path in paths)
        and all(s.relation for s in project.sources)
    )
    return [f"{Path(path).resolve()}{suffix}" for path in paths for suffix in ("", ".wal")] if in_files else []
