"""The text output of `transform test`."""

from collections import Counter
from collections.abc import Callable, Iterator

from dbt_dex.author.views import outcome_lines
from dbt_dex.base.findings import counted, some
from dbt_dex.base.report import Report
from dbt_dex.base.style import styled

_SCENES = {"again": "a second run", "slices": "history in slices", "late": "a late row", "updated": "an updated row"}
_STATUS_COLOURS = {"killed": "green", "survived": "red", "equivalent": "yellow"}


def _unit_test(report: Report) -> Iterator[str]:
    if test := report.data.get("unit_test"):
        inputs = f"{counted(sum(test['inputs'].values()), 'made-up row')} in {counted(len(test['inputs']), 'input')}"
        yield styled(f"{test['name']}: {inputs}, {counted(test['expected_rows'], 'expected row')}.")
        yield "The expected rows are what the model gives today. Review them, then remove `needs_review`."
    yield from outcome_lines(report)


def _mutants(report: Report) -> Iterator[str]:
    if "mutants" not in report.data:
        yield from outcome_lines(report)
        return
    data, mutants = report.data, report.data["mutants"]
    for mutant in mutants:
        status = styled(mutant["status"].ljust(10), fg=_STATUS_COLOURS.get(mutant["status"]), bold=True)
        yield f"{status} " + styled(f"{data['path']}:{mutant['line']}  {mutant['before']}  ->  {mutant['after']}")
        if mutant["killed_by"]:
            yield styled(f"{'':11}by {some(mutant['killed_by'], 2)}", dim=True)
        elif mutant["suggested_test"]:
            yield styled(f"{'':11}{mutant['suggested_test']}")
    tally = Counter(mutant["status"] for mutant in mutants)
    listed = ", ".join(f"{tally[status]} {status}" for status in _STATUS_COLOURS)
    tried = f"{counted(len(mutants), 'mutant')} of {data['model']} against {counted(len(data['tests']), 'test')}"
    yield styled(f"{tried}: {listed}." if mutants else f"{data['model']} has no logic to mutate.", bold=True)
    if tally["equivalent"]:
        yield "Equivalent means the same rows on this target's data. Other data may tell them apart."
    if tally["survived"] + tally["equivalent"] and not data["has_unit_test"]:
        yield styled(f"A unit test kills most of them: dbt-dex transform test --scaffold {data['model']}")


def _replay(report: Report) -> Iterator[str]:
    tried = report.data["tried"]
    yield from [f"Tried: {', '.join(_SCENES[name] for name in tried)}."] if tried else []
    if tried == ["again"] and report.ok:
        yield "Its history was not replayed: its filter has no column of an input to slice by, or that has one value."
    verdict = "What was tried gives the table of a full build." if report.ok else "It is not safe to run incrementally."
    yield from [styled(verdict, fg="green" if report.ok else "red", bold=True)] if tried else []


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {
    "replay": _replay,
    "transform test --mutate": _mutants,
    "transform test --scaffold": _unit_test,
}
