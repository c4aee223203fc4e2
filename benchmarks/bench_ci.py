"""`ci` for a change to one leaf model, beside dbt's own slim CI. Each starts from a fresh clone, as a CI job does."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Cost, Row, compare, generated_project, git, run

MODELS = 2000


def measure(scratch: Path) -> Iterator[Row]:
    source, origin, checkout = generated_project(scratch, MODELS), scratch / "ci-origin", scratch / "ci-checkout"
    shutil.copytree(source, origin, ignore=shutil.ignore_patterns("target", "logs", ".dex"))
    # Production is another schema of the same file, so that plain dbt can defer to it.
    profiles = origin / "profiles.yml"
    profiles.write_text(profiles.read_text().replace("prod.duckdb", "dev.duckdb"))
    (origin / ".gitignore").write_text("target/\nlogs/\n*.duckdb\n.user.yml\n")
    run(origin, "dbt", "run", "--target", "prod", "--select", "*.d000.*")
    git(origin, "init", "-b", "main")
    git(origin, "add", ".")
    git(origin, "commit", "-m", "base")
    git(origin, "switch", "-c", "feature")
    leaf = _leaf(origin)
    leaf.write_text(f"select *, 1 as added from (\n{leaf.read_text()}\n) as model\n")
    git(origin, "commit", "-am", "add a column")

    def clone() -> None:
        shutil.rmtree(checkout, ignore_errors=True)
        git(scratch, "clone", origin, checkout)
        shutil.copy(origin / "dev.duckdb", checkout)

    def ours() -> Cost:
        clone()
        return run(checkout, "dbt-dex", "ci", "--base", "origin/main")

    def slim_ci() -> Cost:
        clone()
        git(checkout, "switch", "main")
        base = run(checkout, "dbt", "parse", "--target", "prod", "--target-path", "target/base")
        git(checkout, "switch", "feature")
        build = run(checkout, "dbt", "build", "--select", "state:modified+", "--defer", "--state", "target/base")
        return Cost(base.seconds + build.seconds, max(base.megabytes, build.megabytes))

    reviewed, plain = compare(ours, slim_ci, rounds=3)
    yield Row(
        "`ci` for one leaf model", MODELS, reviewed, "`dbt parse` and `build -s state:modified+ --defer`", plain, 1.0
    )


def _leaf(project: Path) -> Path:
    models = sorted(project.glob("models/**/*.sql"))
    code = "".join(model.read_text() for model in models)
    return next(model for model in models if model.match("marts/d000/*") and f"'{model.stem}'" not in code)
