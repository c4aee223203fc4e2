"""The names in dbt's semantic YAML on one side of a change, read from the text so that no parse has to succeed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.files.inputs import read_text
from dbt_dex.files.layout import Layout
from dbt_dex.semantic.dbt_yaml import Written, written_in
from dbt_dex.semantic.time_spine import LEGACY_NAME
from dbt_dex.yaml.document import Entry

NAMED = ("semantic model", "metric", "saved query")
_TELLING = ("semantic_model", "metrics", "saved_queries", "time_spine")
_MEASURE_KEYS = ("measure", "base_measure", "conversion_measure")
_METRIC_KEYS = ("numerator", "denominator", "metrics", "metric", "input_metrics", "input_metric")
_METRIC_KEYS_OF_A_CONVERSION = ("base_metric", "conversion_metric")


def model_files(root: Path) -> dict[str, str]:
    """The YAML under the model paths of a project and its packages, and any model with the time spine's name."""
    found = {}
    packages = [path.parent for path in sorted((root / Layout.at(root).packages).glob("*/dbt_project.yml"))]
    for home in (root, *packages):
        for file in (
            file for folder in Layout.at(home).folders["model"] for file in sorted((home / folder).rglob("*"))
        ):
            if (file.suffix in (".yml", ".yaml") or file.stem == LEGACY_NAME) and file.is_relative_to(root):
                with suppress(DexError, OSError):  # dbt's parse says what is wrong with such a file.
                    path = file.relative_to(root).as_posix()
                    found[path] = read_text(root, path) or ""
    return found


class Names:
    def __init__(self, files: Mapping[str, str | None]) -> None:
        texts = {path: text for path, text in files.items() if text is not None}
        telling = (
            path for path in texts if path.endswith((".yml", ".yaml")) and any(w in texts[path] for w in _TELLING)
        )
        self.written = [(path, each) for path in telling for each in written_in(texts[path])]
        self.has_time_spine = bool(self.of("time spine")) or any(Path(path).stem == LEGACY_NAME for path in texts)

    def of(self, kind: str) -> set[str]:
        return {each.name.rpartition(".")[2] for _, each in self.written if each.kind == kind}

    def unresolved(self) -> Iterator[Finding]:
        """Each input of a metric that names nothing of the kind that it needs, or that leads back to itself."""
        known = {kind: self.of(kind) for kind in ("measure", "metric")}
        metrics = {each.name: (path, each) for path, each in self.written if each.kind == "metric"}
        for path, metric in metrics.values():
            for kind, given in _inputs(metric):
                name = given.value
                if name and name not in known[kind] and "{{" not in name:
                    message = f"The metric `{metric.name}` reads the {kind} `{name}`, which does not exist."
                    fix = _fix(kind, name, known)
                    yield Finding("metric_input_unknown", "error", message, fix, path, given.line)
        graph = {
            name: [given.value for kind, given in _inputs(metric) if kind == "metric"]
            for name, (_, metric) in metrics.items()
        }
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            path, first = metrics[error.args[1][0]]
            message = f"These metrics are made from each other in a circle: {' -> '.join(error.args[1])}."
            yield Finding("cycle", "error", message, "Make one of them from a measure instead.", path, first.line)


def _inputs(metric: Written) -> Iterator[tuple[str, Entry]]:
    params = metric.entry["type_params"] or metric.entry
    for holder in (params, params["conversion_type_params"], params["cumulative_type_params"]):
        for kind, keys in (("measure", _MEASURE_KEYS), ("metric", _METRIC_KEYS + _METRIC_KEYS_OF_A_CONVERSION)):
            given = (item for key in keys for item in list(holder[key]) or [holder[key]])
            yield from ((kind, item["name"] or item) for item in given)


def _fix(kind: str, name: str, known: Mapping[str, set[str]]) -> str:
    if kind == "metric" and name in known["measure"]:
        return f"`{name}` is a measure. Give it `create_metric: true`, or define a simple metric on it."
    if kind == "measure" and name in known["metric"]:
        return did_you_mean(name, known[kind]) or f"`{name}` is a metric. To build on it, use `type: derived`."
    return did_you_mean(name, known[kind]) or f"Define the {kind} in the same change."
