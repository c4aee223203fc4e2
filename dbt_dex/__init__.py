"""The public API. Names load on first use, because plain dbt imports every installed `dbt_*` module."""

from dbt_dex.base.version import __version__ as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dbt_dex.api import Dex as Dex
    from dbt_dex.author.layers import Layers as Layers
    from dbt_dex.author.layers import Timestamps as Timestamps
    from dbt_dex.base.amounts import Estimate as Estimate
    from dbt_dex.base.edits import Edit as Edit
    from dbt_dex.base.edits import FileChange as FileChange
    from dbt_dex.base.errors import DexError as DexError
    from dbt_dex.base.errors import QueryError as QueryError
    from dbt_dex.base.findings import Finding as Finding
    from dbt_dex.base.findings import Severity as Severity
    from dbt_dex.base.findings import counted as counted
    from dbt_dex.base.findings import did_you_mean as did_you_mean
    from dbt_dex.base.findings import some as some
    from dbt_dex.base.nodes import Column as Column
    from dbt_dex.base.nodes import Node as Node
    from dbt_dex.base.nodes import NodeResult as NodeResult
    from dbt_dex.base.nodes import Relation as Relation
    from dbt_dex.base.report import Report as Report
    from dbt_dex.declarations.drafts import draft_declarations as draft_declarations
    from dbt_dex.drift.baseline import TableState as TableState
    from dbt_dex.drift.comparison import Drift as Drift
    from dbt_dex.drift.comparison import Pair as Pair
    from dbt_dex.engine.binding.results import Binding as Binding
    from dbt_dex.engine.binding.results import Problem as Problem
    from dbt_dex.engine.gate import Statement as Statement
    from dbt_dex.engine.project import Invocation as Invocation
    from dbt_dex.engine.project import Project as Project
    from dbt_dex.files.dbt_package import helper_macros as helper_macros
    from dbt_dex.plans.change import Change as Change
    from dbt_dex.plugin_host.manager import hookimpl as hookimpl
    from dbt_dex.privacy import is_personal as is_personal
    from dbt_dex.privacy import is_secret_name as is_secret_name
    from dbt_dex.rows.attribution import RowEffects as RowEffects
    from dbt_dex.rows.declared import Key as Key
    from dbt_dex.rows.join_counts import JoinCounts as JoinCounts
    from dbt_dex.rows.scanning import Scanning as Scanning
    from dbt_dex.rows.seed_tables import SeedTables as SeedTables
    from dbt_dex.semantic.dbt_layer import dbt_layer as dbt_layer
    from dbt_dex.semantic.dbt_rules import broken_semantic_rules as broken_semantic_rules
    from dbt_dex.semantic.expressions import Expression as Expression
    from dbt_dex.semantic.metric_changes import MetricChanges as MetricChanges
    from dbt_dex.semantic.model import Dataset as Dataset
    from dbt_dex.semantic.model import Definition as Definition
    from dbt_dex.semantic.model import Field as Field
    from dbt_dex.semantic.model import Layer as Layer
    from dbt_dex.semantic.model import Metric as Metric
    from dbt_dex.semantic.model import SemanticJoin as SemanticJoin
    from dbt_dex.semantic.reader import LayerReader as LayerReader
    from dbt_dex.settings.config import Config as Config
    from dbt_dex.settings.policy import Policy as Policy
    from dbt_dex.sql.blocks import Block as Block
    from dbt_dex.sql.blocks import Input as Input
    from dbt_dex.sql.blocks import Join as Join
    from dbt_dex.sql.blocks import Outline as Outline
    from dbt_dex.sql.tables import tables_named as tables_named
    from dbt_dex.verify.verification import Verification as Verification
    from dbt_dex.warehouses.database import Database as Database
    from dbt_dex.warehouses.description import Destination as Destination
    from dbt_dex.warehouses.description import PostgresFamily as PostgresFamily
    from dbt_dex.warehouses.description import Warehouse as Warehouse
    from dbt_dex.warehouses.writes import Target as Target
    from dbt_dex.yaml.document import Document as Document
    from dbt_dex.yaml.document import Entry as Entry

_HOMES = {
    "base.amounts": "Estimate",
    "api": "Dex",
    "author.layers": "Layers Timestamps",
    "settings.config": "Config",
    "rows.declared": "Key",
    "declarations.drafts": "draft_declarations",
    "rows.attribution": "RowEffects",
    "rows.join_counts": "JoinCounts",
    "rows.scanning": "Scanning",
    "verify.verification": "Verification",
    "drift.baseline": "TableState",
    "drift.comparison": "Drift Pair",
    "base.edits": "Edit FileChange",
    "engine.binding.results": "Binding Problem",
    "warehouses.database": "Database",
    "engine.gate": "Statement",
    "engine.project": "Invocation Project",
    "base.errors": "DexError QueryError",
    "base.findings": "Finding Severity counted did_you_mean some",
    "rows.seed_tables": "SeedTables",
    "yaml.document": "Document Entry",
    "base.nodes": "Column Node NodeResult Relation",
    "files.dbt_package": "helper_macros",
    "plans.change": "Change",
    "plugin_host.manager": "hookimpl",
    "settings.policy": "Policy",
    "privacy": "is_personal is_secret_name",
    "base.report": "Report",
    "semantic.dbt_layer": "dbt_layer",
    "semantic.dbt_rules": "broken_semantic_rules",
    "semantic.metric_changes": "MetricChanges",
    "semantic.expressions": "Expression",
    "semantic.model": "Dataset Definition Field Layer Metric SemanticJoin",
    "semantic.reader": "LayerReader",
    "sql.blocks": "Block Input Join Outline",
    "sql.tables": "tables_named",
    "warehouses.description": "Destination PostgresFamily Warehouse",
    "warehouses.writes": "Target",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"dbt_dex.{module}"), name)
    raise AttributeError(f"module 'dbt_dex' has no attribute {name!r}")
