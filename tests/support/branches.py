"""Git repositories with a base and a branch, for the tests of `ci`."""

from dbt_dex.ci.classification import ClassedModel
from dbt_dex.ci.verdict import conclude
from dbt_dex.files.state import GITIGNORE
from tests.support.common import git

IGNORED = {".gitignore": "target/\nlogs/\ndbt_packages/\n*.duckdb\n.user.yml\n", ".dex/.gitignore": GITIGNORE}


def commit(project, files=None, message="edit"):
    """`None` deletes a file."""
    for path, text in (files or {}).items():
        project.write({path: text}) if text is not None else (project.root / path).unlink()
    git(project.root, "add", "-A")
    git(project.root, "commit", "--allow-empty", "-m", message)
    return project


def start(project):
    git(project.root, "init", "-b", "main")
    return commit(project, IGNORED, "start")


def branch(project, files):
    git(project.root, "switch", "-C", "feature", "main")
    return commit(project, files)


def classes(report):
    return {model["name"]: model["class"] for model in report.data["models"]}


def fail_on(report, level):
    """Judge a finished review by another level."""
    conclude(report, [ClassedModel(*model.values()) for model in report.data["models"]], level)


def reasons(report, name):
    return " ".join(next(model["reasons"] for model in report.data["models"] if model["name"] == name))


def ran(report, kinds=("model", "seed", "snapshot")):
    return {node["node"].split(".")[2] for node in report.data["nodes"] if node["node"].startswith(kinds)}


def contents(sql, *schemas):
    """Every schema, and every row of the given ones."""
    listed = ", ".join(f"'{schema}'" for schema in schemas)
    tables = sql(f"select table_schema, table_name from information_schema.tables where table_schema in ({listed})")
    rows = {table: sorted(map(str, sql(f"select * from {'.'.join(table)}"))) for table in tables}
    return sorted(sql("select schema_name from information_schema.schemata where schema_name not like 'pg_%'")), rows
