"""The text output of `runs` and `jobs`."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from dbt_dex.base.amounts import show_amount
from dbt_dex.base.findings import counted, some
from dbt_dex.base.report import Report
from dbt_dex.base.style import styled, table, verdict

_COLOURS = {"succeeded": "green", "failed": "red", "timeout": "red", "running": "cyan", "canceled": "yellow"}
_FINE = ("success", "pass", "no-op", "dropped")
_MOST_LINES = 30


def _status(run: Mapping[str, Any]) -> str:
    return styled("canceling" if run.get("canceling") else run["status"], fg=_COLOURS[run["status"]], bold=True)


def _when(time: str | None) -> str:
    return f"{datetime.fromisoformat(time).astimezone(UTC):%Y-%m-%d %H:%M}" if time else "-"


def _took(seconds: float | None) -> str:
    return "-" if seconds is None else show_amount(seconds, "seconds")


def _tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {status}" for status, count in Counter(counts).most_common())


def _under(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    return table([[styled(name, bold=True) for name in header], *rows])


def _runs(report: Report) -> Iterator[str]:
    rows = [
        [
            styled(run["run_id"]),
            _status(run),
            styled(f"job {run['job']}" if run["job"] else run["command"]),
            styled(run["target"] or "-"),
            _when(run["started_at"]),
            _took(run["seconds"]),
            show_amount(run["cost"]["spent"], run["cost"]["unit"]) if "spent" in (run["cost"] or {}) else "-",
            styled(_tally(run["node_counts"])),
        ]
        for run in report.data["runs"]
    ]
    header = ("id", "status", "command", "target", "started (UTC)", "took", "spent", "nodes")
    yield from _under(header, rows) if rows else ["No runs were found."]
    if report.data["next_offset"]:
        yield f"For older runs, pass --offset {report.data['next_offset']}."


def _record(report: Report) -> Iterator[str]:
    run = report.data
    counts = Counter(node["status"] for node in run["nodes"])
    counts += Counter({"to go" if run["status"] == "running" else "not finished": len(run["pending"])})
    facts = {
        "command": shlex.join(run["args"][:_MOST_LINES]) + (" ..." if len(run["args"]) > _MOST_LINES else ""),
        "job": run["job"] and f"{run['job']} ({run['trigger']})",
        "target": run["target"],
        "started": f"{_when(run['started_at'])} UTC",
        "took": run["seconds"] and _took(run["seconds"]),
        "nodes": _tally(counts),
        "message": run["message"],
        "log": run["log"],
    }
    yield f"Run {styled(run['run_id'])}: {_status(run)}"
    yield from table([[f"  {name}", styled(value)] for name, value in facts.items() if value])
    worth_a_line = [node for node in run["nodes"] if node["status"] != "pass"]
    nodes = sorted(worth_a_line, key=lambda node: (node["status"] in _FINE, -node["seconds"]))
    rows = [[styled(node["node"]), styled(node["status"]), _took(node["seconds"])] for node in nodes[:_MOST_LINES]]
    yield from ["", *_under(("node", "status", "took"), rows)] if rows else ()
    findings = [finding for finding in run["findings"] if finding["message"] != run["message"]]
    yield from [""] if findings else ()
    yield from (styled(f"{each['severity']}[{each['code']}] {each['message']}") for each in findings[:_MOST_LINES])
    if max(len(nodes), len(findings)) > _MOST_LINES:
        yield "There is more; --json lists it all."


def _canceled(report: Report) -> Iterator[str]:
    run = report.data
    if run["canceled"]:
        yield styled(f"Canceled the run {run['run_id']}.")
    elif run["status"] != "running":
        yield f"The run {styled(run['run_id'])} ended before it could be stopped: {_status(run)}."


def _detached(report: Report) -> Iterator[str]:
    run = report.data
    yield styled(f"Started the run {run['run_id']} on `{run['target']}`, in the background.", bold=True)
    yield from table(
        [
            ["  wait", styled(f"dbt-dex runs show {run['run_id']} --wait")],
            ["  stop", styled(f"dbt-dex runs cancel {run['run_id']}")],
            ["  log", styled(run["log"])],
        ]
    )


def _jobs(report: Report) -> Iterator[str]:
    rows = [
        [
            styled(job["name"], bold=True),
            styled(f"{job['schedule']} {job['timezone'] or ''}".strip()),
            styled(", ".join(job["tags"])),
            _when(job["next_run"]) if job["active"] else styled("off", fg="yellow"),
            f"{_when(last['started_at'])} {_status(last)}" if (last := job["last_run"]) else "-",
            styled(" ".join(job["description"].split())),
        ]
        for job in report.data["jobs"]
    ]
    yield from _under(("job", "schedule", "tags", "next (UTC)", "last (UTC)", ""), rows)
    if not report.data["active"]:
        yield "Every schedule is off. To switch them on: dbt-dex jobs set-active true"


def _untagged(job: Mapping[str, Any]) -> str:
    return styled(f"The job `{job['job']}` has no models: nothing is tagged {' or '.join(job['tags'])}.")


def _job_models(report: Report) -> Iterator[str]:
    models = report.data["models"]
    rows = [
        [styled(model["name"], bold=model["tagged"]), "build" if model["build"] else "skip", styled(model["reason"])]
        for model in models
    ]
    yield from _under(("node", "action", "why"), rows) if rows else [_untagged(report.data)]


def _job_outcome(run: Mapping[str, Any]) -> Iterator[str]:
    if not run.get("run_id"):
        yield from [_untagged(run)] if "tags" in run else ()
        return
    if skipped := [model["name"] for model in run.get("models", ()) if not model["build"]]:
        yield styled(
            f"Skipped as fresh: {some(skipped)}. --force-refresh builds {'them' if skipped[1:] else 'it'} too."
        )
    tally = _tally(Counter(node["status"] for node in run["nodes"])) or "nothing was built"
    yield f"The job `{styled(run.get('job'))}`: {_status(run)} ({styled(tally)}). Run {styled(run['run_id'])}."


def _jobs_due(report: Report) -> Iterator[str]:
    """Silent when nothing was due, since cron mails whatever is printed."""
    for run in report.data["jobs"]:
        yield from _job_outcome(run)


def _jobs_active(report: Report) -> Iterator[str]:
    state = "on" if report.data["active"] else "off"
    if not report.data["changed"]:
        yield f"The schedules are already {state}."
        return
    yield f"The schedules are now {state}, in .dex/config.yml."
    yield "Exported production schedules run plain dbt, and do not follow this switch."


def _drop_table(report: Report) -> Iterator[str]:
    data = report.data
    if not data["exists"]:
        yield styled(f"{data['relation']} does not exist, so there is nothing to drop.")
        return
    views, gone = data["dependent_views"], data.get("also_dropped")
    if data["dropped"]:
        yield styled(f"Dropped {data['relation']}. The next build makes it anew.")
    else:
        yield styled(f"This would drop {data['relation']}. To go ahead, pass --yes.", fg="yellow", bold=True)
    if gone:
        yield styled(f"The warehouse dropped {counted(len(gone), 'view')} with it: {some(gone)}.")
    elif views:
        yield styled(f"Views downstream, which need it: {some(views)}.")


def _run(report: Report) -> Iterator[str]:
    statuses = Counter(node["status"] for node in report.data["nodes"])
    if statuses and report.data["command"] not in ("compile", "show", "docs generate"):
        tally = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
        ending = report.data["status"].replace("timeout", "ran out of time")
        yield verdict(report, f"dbt-dex: {report.data['command']} on `{report.data['target']}` {ending} ({tally}).")


def _changed(report: Report) -> Iterator[str]:
    data = report.data
    rows = [["build", each["node"], each["reason"]] for each in data["plan"] if data["dry_run"]]
    places = {"production": "production", "dev": "reuse", "nowhere": "skip"}
    rows += [[places[each["from"]], each["node"], each["reason"]] for each in data["reused"]]
    shown = rows if data["dry_run"] else rows[:_MOST_LINES]
    yield from table(
        [
            [styled(action, dim=action != "build"), styled(key.split(".", 2)[-1]), styled(why)]
            for action, key, why in shown
        ]
    )
    yield from [f"And {len(rows) - len(shown):,} more; --json lists them all."] if rows != shown else ()
    work = f"{counted(len(data['plan']), 'node')} and {counted(data['tests'], 'test')}"
    if not (data["plan"] or data["tests"]):
        yield verdict(report, "Nothing needs building.")
    elif data["dry_run"]:
        yield verdict(report, f"This would run {work}" + (f", for {data['cost']['told']}." if "cost" in data else "."))
    else:
        yield from _run(report)


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {
    "run": _run,
    "changed": _changed,
    "canceled": _canceled,
    "detached": _detached,
    "drop_table": _drop_table,
    "job_models": _job_models,
    "job_run": lambda report: _job_outcome(report.data),
    "jobs": _jobs,
    "jobs_active": _jobs_active,
    "jobs_due": _jobs_due,
    "jobs_export": lambda report: map(styled, report.data["text"].splitlines()),
    "run_record": _record,
    "runs": _runs,
}
