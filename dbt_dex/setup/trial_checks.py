"""What `doctor --deep` asks of a warehouse. Each check runs real commands, knows their answer, and says what works."""

from collections.abc import Callable

from dbt_dex.base.report import Report
from dbt_dex.ci.commands import ci
from dbt_dex.drift.commands import check, snapshot
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.explore.commands import profile
from dbt_dex.plans.commands import review
from dbt_dex.refactor.commands import rename
from dbt_dex.runs.commands import dbt
from dbt_dex.setup.trial import Failed, NotTried, Trial
from dbt_dex.verify.commands import verify

_EVENTS = "models/events.sql"


def _expect(holds: object, report: Report, what: str) -> None:
    if not holds:
        said = next((f" It said: {f.message}" for f in report.findings if f.severity == "error"), "")
        raise Failed(f"{what}.{said}")


def _sums(report: Report, model: str) -> list[tuple[float, ...]]:
    sizes = report.data.get("value_diff", {}).get(f"model.dex_trial.{model}", {}).get("sizes", {})
    return [tuple(size["sum"] or ()) for size in sizes.values()]


def _needs(trial: Trial, what: str, *selected: str) -> None:
    if not trial.run(dbt, "build", "--quiet", "--select", *selected).ok:
        raise NotTried(f"dbt itself cannot build {what} here")


def build(trial: Trial) -> str:
    report = trial.run(dbt, "build", "--quiet", "--select", "+totals", "+looking")
    _expect(report.ok, report, "A seed, a view, a table and a test did not build")
    cap = {"server": "; the server caps each statement", "client": "; only dbt-dex caps statements"}
    return f"a seed, a view, a table and a test{cap.get((report.cost or {}).get('capped_by', ''), '')}"


def types(trial: Trial) -> str:
    built = (trial.root / "target/compiled/dex_trial/models/looking.sql").read_text(encoding="utf-8")
    with Parser.opened(trial.scope, "doctor") as parser:
        project = parser.parse({}).project
        planned = project.bind(project.nodes["model.dex_trial.looking"]).sql if project else None
    if other := set(built.splitlines()) - set((planned or "").splitlines()):
        raise Failed(f"In a plan, a macro does not see this column as the adapter gives it: {min(other).lstrip('- ')}.")
    return "in a plan, macros see the columns that the adapter gives"


def rows(trial: Trial) -> str:
    report = trial.run(profile, "events")
    found = [(table["rows"], table["columns"][1].get("values")) for table in report.data["tables"]]
    _expect(found == [(6, {"k0": 3, "k1": 3})], report, "A profile gave other counts than the table has")
    for command, args in ((verify, ("events", "totals")), (snapshot, ()), (check, ("events", "totals"))):
        report = trial.run(command, *args)
        _expect(report.ok, report, f"`{command.__name__}` found a fault in sound tables")
    return "profiles, `verify` and drift"


def binding(trial: Trial) -> str:
    with trial.editing(_EVENTS, "cents,", "cnets as cents,"):
        report = trial.run(review, "main")
    found = [(f.code, f.line) for f in report.findings if f.severity == "error"]
    _expect(found == [("unknown_column", 4)], report, "A misspelt column was not named, with its line")
    report = trial.run(rename, "column", "events.cents", "amount")
    _expect(report.data.get("proven"), report, "A rename was not proved")
    return "a misspelt column is refused with its line, and a rename is proved"


def comparison(trial: Trial) -> str:
    with trial.editing(_EVENTS, "cents,", "cents + id as cents,"):
        report = trial.run(review, "main")
    _expect(_sums(report, "totals") == [(60, 81)], report, "A sum that goes from 60 to 81 was not reported so")
    with trial.editing(_EVENTS, "}}", "}} where id > 0"):
        report = trial.run(review, "main")
    _expect(report.data["verdict"] == "same", report, "Equal rows were not called the same")
    with trial.editing("models/typed.sql", "as date)", "as {{ dbt.type_timestamp() }})"):
        report = trial.run(review, "main")
    _expect(
        report.ok and "values_changed" not in {f.code for f in report.findings}, report, "A day was not its midnight"
    )
    return "changed rows are measured, and equal ones are the same, also across types"


def recursion(trial: Trial) -> str:
    _needs(trial, "a recursive model", "counting")
    with trial.editing("models/counting.sql", "< 8", "< 9"):
        report = trial.run(review, "main")
    found = [f.data["delta"] for f in report.findings if f.code == "rows_changed"]
    _expect(found == [1], report, "One more row of a recursive model was not reported")
    return "a recursive model is bound and compared"


def changed(trial: Trial) -> str:
    with trial.editing("models/totals.sql", "sum(cents)", "sum(cents) + 1"):
        report = trial.run(dbt, "build", "--changed", "--quiet")
    built = [entry["node"] for entry in report.data.get("plan", ())]
    _expect(report.ok and built == ["model.dex_trial.totals"], report, "It did not build just the edited model")
    return "builds one model, and reads its parent from production"


def stored_tables(trial: Trial) -> str:
    for _ in range(2):
        _needs(trial, "an incremental model and a snapshot twice", "facts", "kept")
    return "an incremental model and a snapshot, twice"


def rehearsal(trial: Trial) -> str:
    with trial.editing("models/facts.sql", "* 1", "* 2"), trial.editing("snapshots/kept.sql", "kind", "kind as sort"):
        report = trial.run(ci, "main")
    found = {finding.code for finding in report.findings}
    _expect(found >= {"backfill_needed", "snapshot_rewritten"}, report, "It missed what the next run does")
    steps = report.data["deploy"]
    _expect(steps and all(step["rehearsed"] for step in steps), report, "Its deploy steps did not work on the copies")
    return "copies an incremental model and a snapshot, runs them, and takes the deploy steps"


Checks = dict[str, tuple[Callable[[Trial], str], str | None]]
"""By name, each with the one that it needs."""
BEFORE_DEPLOYING: Checks = {
    "build": (build, None),
    "column types": (types, "build"),
    "rows": (rows, "build"),
    "stored tables": (stored_tables, "build"),
}
AFTER_DEPLOYING: Checks = {
    "binding": (binding, "build"),
    "comparison": (comparison, "build"),
    "recursion": (recursion, "build"),
    "build --changed": (changed, "build"),
    "rehearsal": (rehearsal, "stored tables"),
}
