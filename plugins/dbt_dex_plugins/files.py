"""Checks that macro, snapshot, test and project files have the shape that their kind calls for."""

import re
from collections.abc import Iterator, Sequence

import yaml

from dbt_dex import FileChange, Finding, hookimpl

_IGNORED = re.compile(r"\{#.*?#\}|\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\}", re.DOTALL)
_SQL_COMMENT = re.compile(r"/\*.*?\*/|--[^\n]*|\ufeff", re.DOTALL)
_MACRO_BLOCKS = ("macro", "materialization", "test", "data_test")


def _blanked(pattern: re.Pattern[str], text: str) -> str:
    return pattern.sub(lambda found: "\n" * found[0].count("\n"), text)


def _blocks(names: Sequence[str]) -> re.Pattern[str]:
    return re.compile(rf"\{{%[-+]?\s*({'|'.join(names)})\s.*?\{{%[-+]?\s*end\1\s*[-+]?%\}}", re.DOTALL)


def _stray_line(text: str, names: Sequence[str]) -> int | None:
    """The first line that is neither in one of these blocks nor a comment."""
    rest = _blanked(_SQL_COMMENT, _blanked(_blocks(names), text))
    return next((number for number, line in enumerate(rest.split("\n"), 1) if line.strip()), None)


@hookimpl
def dex_validate_files(files: Sequence[FileChange]) -> Iterator[Finding]:
    for file in files:
        if file.after is not None and (fault := _fault(file, _blanked(_IGNORED, file.after))):
            message, fix, line = fault
            yield Finding("invalid_file", "error", message, fix, file.path, line)


def _fault(file: FileChange, text: str) -> tuple[str, str, int | None] | None:
    if file.kind != "seed_csv" and re.match(r"(?s)(.\0){4}|(\0.){4}", text):
        return "This file holds NUL characters, as text in UTF-16 does.", "Save it as UTF-8.", 1
    defines_tests = file.kind == "test_sql" and re.search(r"\{%[-+]?\s*(end)?(data_)?test\b", text)
    if file.kind == "macro_sql" and (line := _stray_line(text, _MACRO_BLOCKS)):
        fix = "Put it between {% macro %} and {% endmacro %}, or in a {# comment #}."
        return "A macro file holds only complete definitions and comments; dbt would never run this.", fix, line
    if defines_tests and (line := _stray_line(text, _MACRO_BLOCKS)):
        fix = "Close each {% test %} block, and give a singular test a file of its own."
        return "A file of generic tests holds only complete {% test %} blocks and comments.", fix, line
    if defines_tests and "/generic/" not in file.path:
        folder, _, name = file.path.rpartition("/")
        return "dbt reads {% test %} blocks only under generic/.", f"Move it to {folder}/generic/{name}.", 1
    if file.kind == "snapshot_sql":
        if len(_blocks(["snapshot"]).findall(text)) != 1:
            return "A snapshot file holds exactly one complete {% snapshot %} block.", "Give each snapshot a file.", 1
        if line := _stray_line(text, ["snapshot"]):
            return "dbt ignores text outside the {% snapshot %} block.", "Move it inside the block.", line
    if file.kind == "project_yml":
        try:
            settings = yaml.safe_load(file.after or "")
        except yaml.YAMLError:
            return None  # dbt's parser says where.
        if not (isinstance(settings, dict) and settings.get("name")):
            return "dbt_project.yml must keep a `name`.", "Add `name: <your project>`.", 1
    return None
