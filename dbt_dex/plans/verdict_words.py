"""A verdict as sentences."""

from dbt_dex.base.findings import counted, some
from dbt_dex.base.report import Report

_CHECKS = {
    "binding": "some SQL",
    "parse": "the project's files",
    "build": "part of the build",
    "dbt_2": "whether dbt 2 loads it",
    "set_aside": "what only dbt 2 understands",
    "semantic_yaml": "the semantic models that are written on models",
}


def about_the_data(report: Report) -> str:
    data = report.data
    if "compared" not in data:
        return ""
    models, rows = data["compared"]["models"], data["compared"]["rows"]
    compared = f"{counted(rows, 'row')} in {counted(models, 'model')} compared" if models else "no rows compared"
    if data["verdict"] == "same":
        noisy = any(found["noisy"] for found in data.get("value_diff", {}).values())
        apart = ", but for noise in its last digits" if noisy else ""
        what = "existing data" if any(each["added"] for each in data.get("columns", {}).values()) else "data"
        return f"The {what} stays the same{apart} ({compared if models else 'shown by the code alone'})."
    if data["verdict"] == "unknown":
        return f"Whether the data changes is unknown ({compared})."
    kinds = [key.partition(".")[0] for key in data["altered"]]
    altered = [counted(count, noun) for noun, count in _by_noun(kinds).items() if count]
    return f"It changes the data of {' and '.join(altered)} ({compared})."


def _by_noun(kinds: list[str]) -> dict[str, int]:
    return {"model": len(kinds) - kinds.count("metric"), "metric": kinds.count("metric")}


def left_unchecked(report: Report) -> str:
    data = report.data
    unknown = [f"`{key.split('.', 2)[-1]}`" for key in data.get("unknown", ())]
    left = [f"the data of {some(unknown, 3)}"] if unknown else []
    left += [
        _CHECKS.get(name, name.replace("_", " ")) for name in data.get("unchecked", ()) if name != "rows" or not left
    ]
    left += [f"{counted(count, 'test')} that only a build runs"] if (count := data.get("tests_not_run")) else []
    return f"Not checked: {'; '.join(left)}." if left else ""
