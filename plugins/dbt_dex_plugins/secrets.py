"""Keeps literal credentials in profiles.yml and in package URLs out of plans and diffs."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import yaml

from dbt_dex import FileChange, Finding, hookimpl, is_secret_name

if TYPE_CHECKING:
    from dbt_dex import Project

_FROM_ENVIRONMENT = re.compile(r"""\{\{-?\s*env_var\(\s*(['"])\w+\1\s*(,\s*(''|""))?\s*\)(\s*\|\s*\w+)*\s*-?\}\}""")
_INSIDE_A_VALUE = re.compile(
    r"(?i)://[^\s/:@]+:[^\s/@]+@|(password|pwd|token|secret|key|sig)=[^\s&;]|BEGIN [A-Z ]*PRIVATE KEY"
)
_IN_A_URL = re.compile(r"(?i)://[^\s/:@]+:[^\s/@]+@|https?://[^\s/:@]{20,}@")
_IN_A_COMMENT = re.compile(r"(?:^|\s)#.*?([\w-]+)\s*[:=]\s*(\S.*)")
_SETTINGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:bool")


@hookimpl
def dex_validate_files(files: Sequence[FileChange], project: Project | None) -> Iterator[Finding]:
    for file in files:
        if file.kind == "packages_yml" and (line := _line_with_token(file.after or "")):
            fix = "Write {{ env_var('DBT_ENV_SECRET_GIT_TOKEN') }} in its place, and set that variable."
            yield Finding("literal_secret", "error", "This URL holds a literal credential.", fix, file.path, line)
        if file.kind != "profiles_yml" or file.after is None:
            continue
        try:
            literals = _literals(file.after)
            profiles = yaml.safe_load(file.after)
        except yaml.YAMLError as error:
            # PyYAML's own words may quote a password.
            line = (
                error.problem_mark.line + 1 if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark else None
            )
            fix = "Correct it. A value that starts with {{ needs quotes around it."
            yield Finding("invalid_file", "error", "profiles.yml is not valid YAML.", fix, file.path, line)
            continue
        for key, line in literals:
            variable = "DBT_ENV_SECRET_" + re.sub(r"\W", "_", key).upper()
            fix = f"Write \"{{{{ env_var('{variable}') }}}}\", with no default, and set that variable."
            yield Finding("literal_secret", "error", f"`{key}` holds a literal credential.", fix, file.path, line)
        if not literals and project and (fault := project.why_unusable(profiles)):
            yield Finding("invalid_file", "error", f"dbt could not use this profiles.yml: {fault}", None, file.path)


@hookimpl
def dex_is_private(kind: str, text: str) -> bool | None:
    if kind == "packages_yml" and _line_with_token(text):
        return True
    try:
        return True if kind == "profiles_yml" and _literals(text) else None
    except yaml.YAMLError:
        return True


def _line_with_token(text: str) -> int | None:
    lines = enumerate(_FROM_ENVIRONMENT.sub(" ", text).split("\n"), 1)
    return next((number for number, line in lines if _IN_A_URL.search(line)), None)


def _literals(text: str) -> list[tuple[str, int]]:
    """The key and line of each credential that is written out."""
    found, seen = [], set[tuple[int, str]]()

    def visit(node: yaml.Node | None, key: str) -> None:
        if (id(node), key) in seen:
            return
        seen.add((id(node), key))
        if isinstance(node, yaml.MappingNode):
            for name, value in node.value:
                visit(value, str(name.value))
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                visit(item, key)
        elif isinstance(node, yaml.ScalarNode) and node.tag not in _SETTINGS and _is_literal(key, node.value):
            found.append((key, node.start_mark.line + 1))

    visit(yaml.compose(text, yaml.SafeLoader), "")
    for number, line in enumerate(text.split("\n"), 1):
        if (comment := _IN_A_COMMENT.search(line)) and _is_literal(comment[1], comment[2].strip("\"' \r")):
            found.append((comment[1], number))
    return found


def _is_literal(key: str, value: str) -> bool:
    written = _FROM_ENVIRONMENT.sub("", value).strip()
    return (
        written not in ("", "Bearer")
        if is_secret_name(key)
        else bool(_INSIDE_A_VALUE.search(_FROM_ENVIRONMENT.sub(" ", value)))
    )
