"""The closing lines of each command's text output, made from its report's `data`."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator

from dbt_dex.findings import counted, some
from dbt_dex.render.data import unmeasured_changes
from dbt_dex.render.style import styled, table
from dbt_dex.report import Report


def _verdict(report: Report, text: str) -> str:
    return styled(text, fg={"ok": "green", "error": "red"}.get(report.status, "yellow"), bold=True)


def _errors(report: Report) -> str:
    return counted(sum(finding.severity == "error" for finding in report.findings), "error")


def _named(key: str) -> str:
    """A metric or a semantic model often has the name of a model."""
    kind, _, name = key.split(".", 2)
    return name if kind == "model" else f"{kind.replace('_', ' ')} {name}"


def _reach(report: Report) -> Iterator[str]:
    yield from unmeasured_changes(report)
    kinds = Counter(key.partition(".")[0].replace("_", " ") for key in report.data.get("checked", ()))
    if kinds and not report.data.get("unchecked"):
        yield f"Checked {', '.join(counted(count, kind) for kind, count in kinds.most_common())}."
    if affected := report.data.get("affected"):
        models_first = sorted(affected, key=lambda key: not key.startswith("model."))
        yield styled(f"Downstream: {some([_named(key) for key in models_first])}.")


def _plan(report: Report) -> Iterator[str]:
    yield from _reach(report)
    plan_id = report.data.get("plan_id")
    if not plan_id:
        yield _verdict(report, f"Refused, with {_errors(report)}. Nothing was stored or written.")
    elif report.needs_confirmation and any(finding.code == "guard_loosened" for finding in report.findings):
        yield _verdict(report, f"This loosens a guard. To agree: dbt-dex transform apply {plan_id} --confirm")
    else:
        partly = ", but not all of it could be checked" if report.data.get("unchecked") else ""
        yield f"{_verdict(report, f'Plan {plan_id} is ready{partly}.')} Write it: dbt-dex transform apply {plan_id}"


def _setup(report: Report) -> Iterator[str]:
    if not report.diffs and report.ok:
        yield "This project is already set up."
        return
    if folder := report.data.get("copied_package"):
        yield f"The plan also copies the dbt package to {folder}, so that nothing is downloaded."
    yield from _plan(report)
    if report.ok:
        yield "Then install the package: dbt-dex transform deps"


def _macros(report: Report) -> Iterator[str]:
    yield from table([[styled(macro["name"], bold=True), macro["description"]] for macro in report.data["macros"]])
    yield "Copy one into the project with: dbt-dex transform macro NAME"


def _review(report: Report) -> Iterator[str]:
    yield from _reach(report)
    if not report.diffs:
        yield "No dbt file has changed."
    elif report.needs_confirmation and any(finding.code == "guard_loosened" for finding in report.findings):
        yield _verdict(report, "This change loosens a guard. If you mean that, pass --confirm.")
    elif report.exit_code == 1:
        yield _verdict(report, f"This change has {_errors(report)}.")
    else:
        partly = report.data.get("unchecked")
        refresh = any(finding.code == "incremental_schema_change" for finding in report.findings)
        builds = f"This change will build{' after a --full-refresh' * refresh}."
        if any(finding.code == "already_broken" for finding in report.findings):
            builds = "This change breaks nothing, but the project was broken before it."
        moved = {finding.node for finding in report.findings if finding.code in ("rows_changed", "values_changed")}
        effect = f" It changes the data of {counted(len(moved), 'model')}." if moved else ""
        yield _verdict(report, ("No errors, but not all of it could be checked." if partly else builds) + effect)


def _show(report: Report) -> Iterator[str]:
    yield from _reach(report)
    yield styled(f"Plan {report.data['plan_id']} ({report.data['status']}): {report.data['intent']}", bold=True)


def _apply(report: Report) -> Iterator[str]:
    data = report.data
    if not report.ok:
        yield _verdict(report, "Nothing was written." + " To go ahead, pass --confirm." * report.needs_confirmation)
        return
    yield from (styled(f"{diff.op}d {diff.path}") for diff in report.diffs)
    done = "Applied" if data["status"] == "applied" else "Undid"
    yield _verdict(
        report, f"{done} plan {data['plan_id']} ({data['intent']}): {counted(len(data['written']), 'file')} changed."
    )


def _plans(report: Report) -> Iterator[str]:
    rows = [
        [
            plan["plan_id"],
            plan["status"],
            plan["created_at"][:16].replace("T", " "),
            str(len(plan["paths"])),
            plan["intent"],
        ]
        for plan in report.data["plans"]
    ]
    header = [styled(name, bold=True) for name in ("id", "status", "created (UTC)", "files", "intent")]
    yield from table([header, *([styled(cell) for cell in row] for row in rows)]) if rows else ["There are no plans."]


def _discard(report: Report) -> Iterator[str]:
    yield styled(f"Discarded plan {report.data['plan_id']}.")


def _run(report: Report) -> Iterator[str]:
    statuses = Counter(node["status"] for node in report.data["nodes"])
    if statuses and report.data["command"] not in ("compile", "show", "docs generate"):
        tally = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
        ending = report.data["status"].replace("timeout", "ran out of time")
        yield _verdict(report, f"dbt-dex: {report.data['command']} on `{report.data['target']}` {ending} ({tally}).")


def _plugins(report: Report) -> Iterator[str]:
    yield from table(
        [
            [
                styled(plugin["name"], bold=True),
                "always on" if plugin["guard"] else "on" if plugin["enabled"] else styled("off", fg="yellow"),
                styled(plugin["origin"]),
                styled(plugin["summary"]),
            ]
            for plugin in report.data["plugins"]
        ]
    )


def _doctor(report: Report) -> Iterator[str]:
    colours = {"ok": "green", "warning": "yellow", "failed": "red"}
    checks = report.data["checks"]
    yield from table([[styled(c["status"], fg=colours[c["status"]]), c["check"], styled(c["detail"])] for c in checks])


def _demo(report: Report) -> Iterator[str]:
    yield ""
    yield styled("The project is yours to play with. Try next:", bold=True)
    yield styled(f"  cd {shlex.quote(report.data['path'])}")
    yield from table(
        [
            ["  dbt-dex transform undo", "# take the edit back"],
            ["  git init -q && git add . && git commit -qm demo", "# then edit a model in your editor, and"],
            ["  dbt-dex review", "# see whether it will build"],
            ["  dbt-dex doctor", "# in a project of your own, too"],
        ]
    )


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {
    "apply": _apply,
    "completion": lambda report: iter(report.data["script"].splitlines()),
    "demo": _demo,
    "discard": _discard,
    "doctor": _doctor,
    "macros": _macros,
    "plan": _plan,
    "plans": _plans,
    "plugins": _plugins,
    "review": _review,
    "run": _run,
    "setup": _setup,
    "show": _show,
}
