"""`demo`: a small project in a new folder, and a tour of real commands on it."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib.resources import as_file, files
from importlib.util import find_spec
from pathlib import Path
from shutil import copyfile, rmtree, which

from dbt_dex.base.errors import DexError
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope, StrPath
from dbt_dex.base.style import styled
from dbt_dex.ci.commands import ci
from dbt_dex.files import git
from dbt_dex.files.layout import CONFIG_PATH
from dbt_dex.lineage.commands import lineage
from dbt_dex.plans.commands import apply, plan
from dbt_dex.plans.payload import parse_payload
from dbt_dex.refactor.commands import rename
from dbt_dex.runs.commands import dbt
from dbt_dex.settings.dbt_program import LIBRARY

DEFAULT_FOLDER = "dbt-dex-demo"
_UNFINISHED = ".dex-demo-unfinished"
_MODEL = "models/marts/orders.sql"
_INCREMENTAL = "models/marts/daily_sales.sql"
_STAGING = "models/staging/stg_orders.sql"


@dataclass(frozen=True)
class Step:
    title: str
    command: str
    run: Callable[[], Report]
    shows: str | None = None
    """The finding that the step is there to show."""


def demo(folder: StrPath | None, show: Callable[[Report | str], None]) -> Report:
    if not all(map(find_spec, ("dbt", "duckdb"))) or not find_spec("dbt.adapters.duckdb"):
        raise DexError(
            "The demo needs dbt-duckdb.", "Install dbt-dex with its `demo` extra, or `pip install dbt-duckdb`."
        )
    root = Path(folder or DEFAULT_FOLDER).expanduser().resolve()
    if root.exists() and (not root.is_dir() or any(root.iterdir())) and not (root / _UNFINISHED).exists():
        raise DexError(
            f"{root} already exists, and the demo overwrites nothing.", "Name a new folder: dbt-dex demo DIR"
        )
    root.mkdir(parents=True, exist_ok=True)
    (root / _UNFINISHED).touch()  # While it is there, the folder holds only what an interrupted demo left.
    create_project(root)
    (root / CONFIG_PATH).parent.mkdir(exist_ok=True)
    # dbt 2 would download a driver, and that may not open this DuckDB's files.
    (root / CONFIG_PATH).write_text(f"dbt: {LIBRARY}\n", encoding="utf-8")
    _deploy(root)
    (root / _UNFINISHED).unlink()
    shown = []
    for step in _steps(root):
        show(f"\n{styled(step.title, bold=True)}\n{styled(f'$ {step.command}', fg='blue')}")
        report = step.run()
        show(report)
        shown.append({"title": step.title, "command": step.command, "status": report.status})
        if not (any(f.code == step.shows for f in report.findings) if step.shows else report.ok):
            report.errors.append(f"The demo stopped, because `{step.command}` did not go as it should.")
            return report
    return Report({"path": str(root), "steps": shown}, view="demo")


def create_project(root: Path) -> None:
    import duckdb

    root.mkdir(parents=True, exist_ok=True)
    for name in ("dev.duckdb", "dev.duckdb.wal", "prod.duckdb.wal"):
        (root / name).unlink(missing_ok=True)
    with as_file(files("dbt_dex.setup") / "demo_project") as template:
        for file in filter(Path.is_file, template.rglob("*")):
            copy = root / file.relative_to(template)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(file.read_bytes())
    (root / ".gitignore").write_text(f"target/\nlogs/\n*.duckdb\n.user.yml\n{_UNFINISHED}\n", encoding="utf-8")
    try:
        with duckdb.connect(str(root / "dev.duckdb")) as warehouse:
            warehouse.execute((root / "raw_data.sql").read_text(encoding="utf-8"))
    except duckdb.OperationalError as error:
        raise DexError(f"The demo's database could not be written: {error}") from error


def _deploy(root: Path) -> None:
    """As a team has it: production is built from what is committed, by plain dbt."""
    from dbt_dex.engine.drivers.library import run_without_project
    from dbt_dex.engine.session import open_session

    copyfile(root / "dev.duckdb", root / "prod.duckdb")
    with open_session(Scope(project_dir=str(root), profiles_dir=str(root))) as session:
        flags = [*session.location_flags(), *session.quiet_flags(), "--exclude-resource-type", "test"]
        code, error = run_without_project(["build", "--target", "prod", *flags])
    if code:
        raise DexError(f"The demo's production could not be built: {error or 'a node failed'}")
    if which("git"):
        rmtree(root / ".git", ignore_errors=True)
        git.commit_all(root, "Start the demo")


def _steps(root: Path) -> list[Step]:
    scope = Scope(project_dir=str(root), profiles_dir=str(root), target="dev")

    def planning(title: str, intent: str, name: str, path: str, old: str, new: str, shows: str | None = None) -> Step:
        payload = {"edits": [{"path": path, "content": (root / path).read_text(encoding="utf-8").replace(old, new)}]}
        file = root / "edits" / f"{name}.json"
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps(payload, indent=2), encoding="utf-8")
        command = f'dbt-dex transform plan "{intent}" --edits-file edits/{name}.json'
        return Step(title, command, lambda: plan(scope, intent, parse_payload(file.read_bytes())), shows)

    def running(title: str, *args: str, shows: str | None = None) -> Step:
        return Step(title, f"dbt-dex {' '.join(args)}", lambda: dbt(scope, *args), shows)

    def shorter_lookback() -> Report:
        file = root / _INCREMENTAL
        written = file.read_bytes()
        try:
            file.write_bytes(written.replace(b"'2 days'", b"'36 hours'"))
            return ci(scope, "main")
        finally:
            file.write_bytes(written)

    title = "A shorter lookback builds, and its full refresh is the same. CI rehearses production's next run on a copy."
    rehearsal = Step(title, "dbt-dex ci --base main", shorter_lookback, "incremental_diverges")
    last = "    orders.amount,\n"
    misspelt, net = (f"{last}    orders.amount - orders.{name} as net_amount,\n" for name in ("discont", "discount"))
    return [
        planning(
            "Production is built, and dev is empty. A misspelt column is refused before any file is written.",
            "add net amount",
            "typo",
            _MODEL,
            last,
            misspelt,
            "unknown_column",
        ),
        planning(
            "So is an edit that is fine in itself but breaks what reads it.",
            "drop status",
            "drop",
            _STAGING,
            "    status,\n",
            "",
            "unknown_column",
        ),
        planning(
            "An edit that builds can still lose rows. The plan counts them, and names the line.",
            "only paid orders",
            "inner",
            _MODEL,
            "left join payments",
            "inner join payments",
            "rows_changed",
        ),
        *([rehearsal] if which("git") else []),
        planning("The first edit, corrected, becomes a plan.", "add net amount", "net", _MODEL, last, net),
        Step("Apply writes the plan, all of it or none.", "dbt-dex transform apply", lambda: apply(scope)),
        running(
            "Build only what the change needs, and read the rest from production. Any dbt command works, guarded.",
            "build",
            *(["--changed"] if which("git") else ["--select", "orders"]),
            "--quiet",
        ),
        Step(
            "Every column is traced, from its source to the last model that it feeds.",
            "dbt-dex transform lineage orders.amount",
            lambda: lineage(scope, "orders.amount"),
        ),
        Step(
            "A rename follows the column through SQL and YAML, and proves that nothing else changes.",
            "dbt-dex transform rename column stg_orders.status order_status",
            lambda: rename(scope, "column", "stg_orders.status", "order_status"),
        ),
        running(
            "Production is refused, and no flag overrides that.",
            "build",
            "--quiet",
            "--target",
            "prod",
            shows="production_target",
        ),
    ]
