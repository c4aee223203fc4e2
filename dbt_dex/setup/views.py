"""The text output of the commands that set a project up."""

import shlex
from collections.abc import Callable, Iterator

from dbt_dex.base.report import Report
from dbt_dex.base.style import styled, table
from dbt_dex.plans.views import plan_lines


def _setup(report: Report) -> Iterator[str]:
    if not report.diffs and report.ok:
        yield "This project is already set up."
        return
    if folder := report.data.get("copied_package"):
        yield f"The plan also copies the dbt package to {folder}, so that nothing is downloaded."
    yield from plan_lines(report)
    if report.ok:
        yield "Then install the package: dbt-dex transform deps"


def _macros(report: Report) -> Iterator[str]:
    yield from table([[styled(macro["name"], bold=True), macro["description"]] for macro in report.data["macros"]])
    yield "Copy one into the project with: dbt-dex transform macro NAME"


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
            ["  dbt-dex transform undo", "# take the edit back; then edit a model in your editor, and"],
            ["  dbt-dex review", "# see whether it will build, and what it does to the rows"],
            ["  dbt-dex build --changed", "# build what it needs"],
            ["  dbt-dex doctor", "# in a project of your own, too"],
        ]
    )


def _init(report: Report) -> Iterator[str]:
    data = report.data
    yield styled(f"Created the {data['connector']} project `{data['name']}` in {data['path']}.", fg="green", bold=True)
    yield styled(f"Its one target, dev, builds in {', '.join(data['schemas'])}. Any other target is refused.")
    if data["unset"]:
        optional = [name for name in data["environment"] if name not in data["unset"]]
        yield (
            f"To connect, set {', '.join(data['unset'])}"
            + (f" (and if needed {', '.join(optional)})" if optional else "")
            + "."
        )
    yield from filter(None, [data["sign_in"]])
    yield 'Next: dbt-dex transform plan "stage my first table" --scaffold SCHEMA.TABLE'


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {
    "init": _init,
    "setup": _setup,
    "macros": _macros,
    "doctor": _doctor,
    "demo": _demo,
}
