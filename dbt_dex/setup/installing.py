"""`setup`: one plan with all that an existing project needs to be protected under plain dbt too."""

from __future__ import annotations

import json
from collections.abc import Iterator
from importlib import resources
from importlib.metadata import distribution
from typing import TYPE_CHECKING

from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.files.dbt_package import package_files
from dbt_dex.files.inputs import load_yaml_mapping, read_text
from dbt_dex.files.layout import CONFIG_PATH, Layout
from dbt_dex.plans.planning import propose, refused
from dbt_dex.yaml.key_edits import append_item, set_key

if TYPE_CHECKING:
    from dbt_dex.engine.project import Project

COPY_FOLDER = "vendor/dbt_dex"
SKILL_PATH = ".claude/skills/dbt-dex/SKILL.md"
DEPLOY_FIRST = (
    "Before you merge this: once the package is installed, plain dbt refuses to build on production. Set "
    "DBT_DEX_DEPLOY=<target name> in every production job first. dbt Cloud's deployment jobs need nothing."
)
GUARD = "{{ dbt_dex.guard_connection(node) }}"
DEFAULT_COMMENT = "{{ dbt_dex.default_comment(node, connection_name) }}"
ROOT_MACRO_FILE = "dbt_dex_statement.sql"
ROOT_MACRO = """\
{# Sends every statement through dbt-dex's caps. dbt takes this override only from the root project. #}
{% macro statement() %}{{ dbt_dex.capped_statement(caller, *varargs, **kwargs) }}{% endmacro %}
"""
NEW_CONFIG = """\
# dbt-dex's settings. Commit this file. Amounts are in the warehouse's unit: seconds, or bytes on BigQuery.
budget:
  # ceiling: 10min         # for one command; it stands in for --confirm --budget
  # session_ceiling: 2h    # for one UTC day
"""


def setup(scope: Scope, git: str | None = None, revision: str | None = None, *, skill: bool = False) -> Report:
    if bool(git) != bool(revision):
        raise DexError(
            "--git and --revision go together.", "Name a tag or a commit, so that the guard cannot change unseen."
        )

    from dbt_dex.engine.parsing.parser import Parser

    with Parser.opened(scope, "setup") as parser:
        parsed = parser.parse({})
        if not parsed.project:
            return refused(parsed.findings)
        warnings = [DEPLOY_FIRST]
        origin = {"git": git, "revision": revision} if git and revision else _installed_from()
        wanted = [*_package(parsed.project, origin), *_guards(parsed.project, warnings)]
        if skill:
            wanted.append((SKILL_PATH, "skill", (resources.files("dbt_dex.agents") / "SKILL.md").read_text("utf-8")))
        files = [FileChange(path, kind, read_text(parser.session.root, path), text) for path, kind, text in wanted]
        files = [file for file in files if file.before != file.after]
        report = (
            propose(parser, "set up dbt-dex", files, confirm=scope.spend.confirm)
            if files
            else Report({"plan_id": None})
        )
    report.warnings[:0], report.view = warnings, "setup"
    report.data["copied_package"] = f"{COPY_FOLDER}/" if any(file.kind == "package_file" for file in files) else None
    return report


def _installed_from() -> dict[str, str] | None:
    """The repository and commit that pip installed dbt-dex from, if others can reach it too."""
    record = json.loads(distribution("dbt-dex").read_text("direct_url.json") or "{}")
    if record.get("vcs_info", {}).get("vcs") != "git" or record["url"].startswith("file:"):
        return None
    return {"git": record["url"], "revision": record["vcs_info"]["commit_id"]}


def _package(project: Project, origin: dict[str, str] | None) -> Iterator[tuple[str, str, str]]:
    has_copy = (project.root / COPY_FOLDER / "dbt_project.yml").is_file()
    if "dbt_dex" not in project.packages:
        in_dependencies = "packages" in load_yaml_mapping(project.read("dependencies.yml"), "dependencies.yml")
        path = "dependencies.yml" if in_dependencies else "packages.yml"
        yield path, "packages_yml", append_item(project.read(path), path, "packages", origin or {"local": COPY_FOLDER})
        has_copy = not origin
    for path, text in package_files().items() if has_copy else ():
        yield f"{COPY_FOLDER}/{path}", "package_file", text


def _guards(project: Project, warnings: list[str]) -> Iterator[tuple[str, str, str]]:
    own = project.macros.get(f"macro.{project.name}.statement")
    if not own:
        yield f"{Layout.at(project.root).folders['macro'][0]}/{ROOT_MACRO_FILE}", "macro_sql", ROOT_MACRO
    elif "capped_statement" not in own.code:
        warnings.append(f"{own.path} overrides `statement`. For caps, have it call dbt_dex.capped_statement.")

    text = project.read("dbt_project.yml")
    setting = load_yaml_mapping(text, "dbt_project.yml").get("query-comment", DEFAULT_COMMENT)
    keys, comment = ["query-comment"], setting
    if isinstance(setting, dict):
        keys, comment = ["query-comment", "comment"], setting.get("comment", DEFAULT_COMMENT)
    if "guard_connection" not in (comment or ""):
        yield "dbt_project.yml", "project_yml", set_key(text, "dbt_project.yml", keys, f"{GUARD}{comment or ''}")
    if not (project.root / CONFIG_PATH).exists():
        yield CONFIG_PATH, "dex_config", NEW_CONFIG
