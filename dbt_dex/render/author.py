"""The text output of the authoring commands."""

from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from dbt_dex.findings import counted, has_errors, some
from dbt_dex.render import views
from dbt_dex.render.style import styled, table
from dbt_dex.report import Report

_STATUS_COLOURS = {"killed": "green", "survived": "red", "equivalent": "yellow"}


def _rows(*rows: tuple[str, Any]) -> list[str]:
    return table([[styled(f"{label}:", bold=True), styled(value)] for label, value in rows if value])


def _verdict(report: Report) -> Iterator[str]:
    if report.data.get("plan_id") or has_errors(report.findings):
        yield from views.VIEWS["plan"](report)
    elif report.needs_confirmation:
        yield styled("This needs your answer. Nothing was stored or written.", fg="yellow", bold=True)
    else:
        yield "The project already has all of this."


def _init(report: Report) -> Iterator[str]:
    data = report.data
    yield styled(f"Created the {data['connector']} project `{data['name']}` in {data['path']}.", fg="green", bold=True)
    yield styled(f"Its one target, dev, builds in {', '.join(data['schemas'])}. Any other target is refused.")
    if data["unset"]:
        optional = [name for name in data["environment"] if name not in data["unset"]]
        yield (
            f"To connect, set {', '.join(data['unset'])}"
            + f" (and if needed {', '.join(optional)})" * bool(optional)
            + "."
        )
    yield from filter(None, [data["sign_in"]])
    yield 'Next: dbt-dex transform plan "stage my first table" --scaffold SCHEMA.TABLE'


def _scaffold(report: Report) -> Iterator[str]:
    for model in report.data.get("scaffolded", ()):
        how = "unique in the data" if model["key_confirmed"] else "not confirmed"
        key = f"key {', '.join(model['primary_key'])} ({how})" if model["primary_key"] else "no key"
        personal = f"; personal data in {some(model['personal_data'])}" if model["personal_data"] else ""
        yield styled(f"{model['model']}: {key}{personal}.")
    yield from _verdict(report)


def _new(report: Report) -> Iterator[str]:
    data = report.data
    if "primary_key" in data and (data.get("applied") or not has_errors(report.findings)):
        key, how = data["primary_key"], "inherited" if data["materialization_inherited"] else "overridden"
        yield from _rows(
            ("Model", data["model"]),
            ("Layer", data["layer"]),
            ("File", data["path"]),
            ("Materialization", f"{data['materialized']} ({how})"),
            ("Primary key", f"{', '.join(key)} (rule: {data['key_rule']})" if key else "none"),
            ("Foreign keys", ", ".join(data["foreign_keys"]) or "none detected"),
            ("New sources", ", ".join(data["sources_declared"])),
            ("YAML", data["yaml_path"]),
            ("Tests", "; ".join(data["tests"])),
            ("Holds nulls, so no not_null", ", ".join(data["nullable"])),
            ("dbt run", data.get("build")),
            ("dbt test", data.get("test")),
            ("Physical table", data.get("build") == "passed" and data["relation"]),
        )
    if not data.get("applied"):
        yield from _verdict(report)
    elif report.ok:
        yield styled(f"Created and built {data['model']}.", fg="green", bold=True)
    else:
        yield styled("The files are written, but the build did not pass. To take them back: dbt-dex transform undo")


def _unit_test(report: Report) -> Iterator[str]:
    if test := report.data.get("unit_test"):
        inputs = f"{counted(sum(test['inputs'].values()), 'made-up row')} in {counted(len(test['inputs']), 'input')}"
        yield styled(f"{test['name']}: {inputs}, {counted(test['expected_rows'], 'expected row')}.")
        yield "The expected rows are what the model gives today. Review them, then remove `needs_review`."
    yield from _verdict(report)


def _mutants(report: Report) -> Iterator[str]:
    if "mutants" not in report.data:
        yield from _verdict(report)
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


def _cdm(report: Report) -> Iterator[str]:
    if tables := report.data.get("tables"):
        header = [styled(name, bold=True) for name in ("table", "kind", "rows", "sources")]
        rows = [
            [t["name"], t["kind"], "?" if t.get("rows") is None else f"{t['rows']:,}", ", ".join(t["sources"])]
            for t in tables
        ]
        yield from table([header, *([styled(cell) for cell in row] for row in rows)])
        if report.data.get("key_type"):
            yield f"Every key is {report.data['key_type']}, and every column's type is held by a contract."
    for source, columns in report.data.get("skipped_columns", {}).items():
        yield styled(f"Skipped in {source}, as no table of the model uses them: {some(columns)}.")
    if template := report.data.get("mapping_template"):
        yield styled(f"\nFill in each ? and add this to {report.data['mapping_path']}:\n\n{template}")
    yield from _verdict(report)


def _metabase(report: Report) -> Iterator[str]:
    for each in report.data.get("transforms", ()):
        yield styled(f"{each['transform']}: {'updates' if each['updated'] else 'becomes'} the model {each['model']}.")
    yield from _verdict(report)


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {
    "init": _init,
    "transform import cdm": _cdm,
    "transform import metabase": _metabase,
    "transform new": _new,
    "transform plan --scaffold": _scaffold,
    "transform test --mutate": _mutants,
    "transform test --scaffold": _unit_test,
}
