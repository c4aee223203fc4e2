"""The public API. Names load on first use, because plain dbt imports every installed `dbt_*` module."""

from dbt_dex.base.version import __version__ as __version__

__all__ = [
    "Change",
    "Column",
    "Config",
    "Database",
    "Destination",
    "Dex",
    "DexError",
    "Drift",
    "Edit",
    "Estimate",
    "FileChange",
    "Finding",
    "Invocation",
    "Layer",
    "LayerReader",
    "Node",
    "PostgresFamily",
    "Project",
    "QueryError",
    "Relation",
    "Report",
    "Statement",
    "Target",
    "Verification",
    "Warehouse",
    "counted",
    "did_you_mean",
    "hookimpl",
    "is_secret_name",
    "some",
]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dbt_dex.api import Dex
    from dbt_dex.base.amounts import Estimate
    from dbt_dex.base.edits import Edit, FileChange
    from dbt_dex.base.errors import DexError, QueryError
    from dbt_dex.base.findings import Finding, counted, did_you_mean, some
    from dbt_dex.base.nodes import Column, Node, Relation
    from dbt_dex.base.report import Report
    from dbt_dex.drift.comparison import Drift
    from dbt_dex.engine.gate import Statement
    from dbt_dex.engine.project import Invocation, Project
    from dbt_dex.plans.change import Change
    from dbt_dex.plugin_host.manager import hookimpl
    from dbt_dex.privacy import is_secret_name
    from dbt_dex.semantic.model import Layer
    from dbt_dex.semantic.reader import LayerReader
    from dbt_dex.settings.config import Config
    from dbt_dex.verify.verification import Verification
    from dbt_dex.warehouses.database import Database
    from dbt_dex.warehouses.description import Destination, Warehouse
    from dbt_dex.warehouses.postgres_family import PostgresFamily
    from dbt_dex.warehouses.writes import Target

_HOMES = {
    "api": "Dex",
    "base.amounts": "Estimate",
    "base.edits": "Edit FileChange",
    "base.errors": "DexError QueryError",
    "base.findings": "Finding counted did_you_mean some",
    "base.nodes": "Column Node Relation",
    "base.report": "Report",
    "drift.comparison": "Drift",
    "engine.gate": "Statement",
    "engine.project": "Invocation Project",
    "plans.change": "Change",
    "plugin_host.manager": "hookimpl",
    "privacy": "is_secret_name",
    "semantic.model": "Layer",
    "semantic.reader": "LayerReader",
    "settings.config": "Config",
    "verify.verification": "Verification",
    "warehouses.database": "Database",
    "warehouses.description": "Destination Warehouse",
    "warehouses.postgres_family": "PostgresFamily",
    "warehouses.writes": "Target",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"dbt_dex.{module}"), name)
    raise AttributeError(f"module 'dbt_dex' has no attribute {name!r}")
