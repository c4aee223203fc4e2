"""Has MetricFlow write the SQL of a metric. It gets no connection: running the SQL is left to our guards."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

from dbt_dex.base.errors import DexError
from dbt_dex.engine.project import Project
from dbt_dex.engine.semantic_rules import semantic_manifest
from dbt_dex.privacy import redact

INSTALL = "Install it with: pip install 'dbt-dex[metrics]'"
_MODULES = {"bigquery": "big_query", "duckdb": "duckdb_renderer"}
_HEADING = re.compile(r"(?m)^\s*(Error #\d+|Message|Suggestions|Query Input|Issue Location|Got exception):$")


class Unanswerable(DexError):
    """MetricFlow cannot answer this query from these definitions."""


def why_no_metricflow(project: Project) -> str | None:
    if not find_spec("metricflow"):
        return "MetricFlow is not installed"
    kind = project.database.type
    return None if find_spec(_renderer_module(kind)) else f"MetricFlow writes no SQL for {kind}"


def _renderer_module(adapter_type: str) -> str:
    return f"metricflow.sql.render.{_MODULES.get(adapter_type, adapter_type)}"


class MetricFlow:
    def __init__(self, project: Project) -> None:
        if reason := why_no_metricflow(project):
            raise DexError(f"{reason}.", "" if find_spec("metricflow") else INSTALL)
        self._project = project

    def sql(
        self,
        metrics: Sequence[str],
        group_by: Sequence[str] = (),
        where: Sequence[str] = (),
        order_by: Sequence[str] = (),
    ) -> str:
        from metricflow.engine.metricflow_engine import MetricFlowQueryRequest

        request = MetricFlowQueryRequest.create(
            metric_names=metrics, group_by_names=group_by, where_constraints=where, order_by_names=order_by
        )
        with _explained():
            return str(self._engine.explain(request).sql_statement.without_descriptions.sql)

    @cached_property
    def _engine(self) -> Any:
        from metricflow.engine.metricflow_engine import MetricFlowEngine
        from metricflow.protocols.sql_client import SqlEngine
        from metricflow_semantics.model.dbt_manifest_parser import parse_manifest_from_dbt_generated_manifest
        from metricflow_semantics.model.semantic_manifest_lookup import SemanticManifestLookup

        kind = self._project.database.type
        module = import_module(_renderer_module(kind))
        own = {name: item for name, item in vars(module).items() if getattr(item, "__module__", "") == module.__name__}
        renderer = next(item for name, item in own.items() if name.endswith("PlanRenderer"))
        client = SimpleNamespace(sql_engine_type=SqlEngine[kind.upper()], sql_plan_renderer=renderer())
        # By way of JSON, as `mf` reads it: under dbt 1.11 the classes are those of another library.
        manifest = parse_manifest_from_dbt_generated_manifest(semantic_manifest(self._project).json())
        return MetricFlowEngine(SemanticManifestLookup(manifest), client)


@contextmanager
def _explained() -> Iterator[None]:
    """MetricFlow raises errors of any class for what a person wrote, and logs them as well."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        yield
    except Exception as error:
        raise _unanswerable(str(error)) from error
    finally:
        logging.disable(level)


def _unanswerable(text: str) -> Unanswerable:
    """The first fault in one line, without MetricFlow's tracebacks and object dumps."""
    pieces = _HEADING.split(text.partition("Error #2:")[0])
    parts = {name: " ".join(body.split()) for name, body in zip(pieces[1::2], pieces[2::2], strict=True)}
    message = parts.get("Message") or " ".join(text.partition("Traceback")[0].split())
    given = parts.get("Query Input", "").rpartition("Object Builder Input: ")[2]
    close = [found[1] for found in re.findall(r"""(["'])(.+?)\1(?=,|\s*\])""", parts.get("Suggestions", ""))]
    fix = f"The nearest names are {', '.join(close)}." if close else ""
    if "available group-by-items" in message:
        message = f"`{given}` is no dimension or entity that exactly one join path leads to"
    elif "metric_time" in message and re.search("do(es)? not include", message):
        message, fix = "it looks back in time, so it has no total", "Add --group-by metric_time__month, or any grain."
    elif "Got exception" in parts:
        fix = """Write a filter like this: {{ Dimension('order__status') }} = 'paid'."""
        fix += " Over two joins, write Dimension('customer__region', entity_path=['order'])."
    return Unanswerable(redact(f"{message[:500].rstrip('.')}."), fix)
