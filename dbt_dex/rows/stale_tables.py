"""What a stored relation may hold that the project's code does not show. dbt keeps the SQL that it last ran."""

import re
from pathlib import Path

from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.files.inputs import read_leniently
from dbt_dex.privacy import is_personal


def is_behind(project: Project, node: Node) -> bool:
    """Whether a model was edited after dbt last built it."""
    ran, file = _ran(project) / node.package / node.path, project.root / node.path
    if node.kind != "model" or not (ran.is_file() and file.is_file()) or file.stat().st_mtime <= ran.stat().st_mtime:
        return False
    return "".join((project.bind(node).sql or "\0").split()) not in "".join(read_leniently(ran).split())


def named_personal_data(project: Project, relation_name: str) -> bool:
    """Whether SQL that once built a relation of this name, for a model that may be gone, named a personal column."""
    files = (file for file in _ran(project).rglob("*.sql") if file.stem.lower() == relation_name.lower())
    return any(is_personal(word) for file in files for word in set(re.findall(r"\w+", read_leniently(file))))


def _ran(project: Project) -> Path:
    return project.root / "target" / "run"
