"""The rules of dbt's semantic layer, as the installed dbt and its semantic interfaces state them."""

from typing import Any

from dbt.contracts.graph import semantic_manifest as dbt_semantics
from dbt.contracts.graph import unparsed
from dbt.exceptions import ParsingError

from dbt_dex.engine.dbt_errors import dbt_message
from dbt_dex.engine.project import Project

_SHAPES = {"semantic model": "UnparsedSemanticModel", "metric": "UnparsedMetric", "saved query": "UnparsedSavedQuery"}
_METRIC_TYPES = ("simple", "ratio", "derived", "cumulative", "conversion")


def semantic_manifest(project: Project) -> Any:
    return dbt_semantics.SemanticManifest(project.manifest)._get_pydantic_semantic_manifest()


def lacks_time_spine(project: Project) -> bool:
    try:
        semantic_manifest(project)
    except ParsingError as error:
        return "time spine" in str(error)
    return False


def unreported_faults(project: Project) -> list[tuple[str | None, str]]:
    """dbt validates semantic models only once there is a metric. Each fault comes with its semantic model's name."""
    if project.manifest.metrics or not project.manifest.semantic_models or lacks_time_spine(project):
        return []
    # dbt imports the validator from dbt-semantic-interfaces, or from MetricFlow since 1.12.
    errors = dbt_semantics.SemanticManifestValidator().validate_semantic_manifest(semantic_manifest(project)).errors
    return [
        (_owner(error.context), " ".join(error.message.split()))
        for error in errors
        if "No metrics present" not in error.message
    ]


def _owner(context: Any) -> str | None:
    reference = getattr(context, "semantic_model_element", None) or getattr(context, "semantic_model", None)
    return getattr(reference, "semantic_model_name", None)


def reads_yaml_on_models() -> bool:
    return hasattr(unparsed, "UnparsedMetricV2")


def shape_fault(kind: str, written: dict[str, Any]) -> str | None:
    """What the schema of one definition says against it. Jinja is not rendered, so a fault in it is let pass."""
    newer = kind == "metric" and "type_params" not in written and reads_yaml_on_models()
    try:
        getattr(unparsed, f"{_SHAPES[kind]}V2" if newer else _SHAPES[kind]).validate(written)
    except Exception as error:
        message = getattr(error, "message", None) or dbt_message(error)
        return None if "{{" in str(getattr(error, "instance", "")) else str(message)[:300]
    if kind == "metric" and (given := str(written.get("type", "simple"))) not in _METRIC_TYPES and "{{" not in given:
        return f"its type is `{given}`, and the types are {', '.join(_METRIC_TYPES)}"
    return None
