"""The text output of the authoring commands."""

from collections.abc import Callable, Iterator

from dbt_dex.base.findings import has_errors, some
from dbt_dex.base.report import Report
from dbt_dex.base.style import labelled, styled
from dbt_dex.plans.views import plan_lines


def outcome_lines(report: Report) -> Iterator[str]:
    if report.data.get("plan_id") or has_errors(report.findings):
        yield from plan_lines(report)
    elif report.needs_confirmation:
        yield styled("This needs your answer. Nothing was stored or written.", fg="yellow", bold=True)
    else:
        yield "The project already has all of this."


def _scaffold(report: Report) -> Iterator[str]:
    for model in report.data.get("scaffolded", ()):
        how = "unique in the data" if model["key_confirmed"] else "not confirmed"
        key = f"key {', '.join(model['primary_key'])} ({how})" if model["primary_key"] else "no key"
        personal = f"; personal data in {some(model['personal_data'])}" if model["personal_data"] else ""
        yield styled(f"{model['model']}: {key}{personal}.")
    yield from outcome_lines(report)


def _new(report: Report) -> Iterator[str]:
    data = report.data
    if "primary_key" in data and (data.get("applied") or not has_errors(report.findings)):
        key, how = data["primary_key"], "inherited" if data["materialization_inherited"] else "overridden"
        yield from labelled(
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
        yield from outcome_lines(report)
    elif report.ok:
        yield styled(f"Created and built {data['model']}.", fg="green", bold=True)
    else:
        yield styled("The files are written, but the build did not pass. To take them back: dbt-dex transform undo")


VIEWS: dict[str, Callable[[Report], Iterator[str]]] = {
    "transform new": _new,
    "transform plan --scaffold": _scaffold,
}
