"""The public API. Names load on first use, because plain dbt imports every installed `dbt_*` module."""

__version__ = "0.2.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from dbt_dex.amounts import Estimate as Estimate
    from dbt_dex.api import Dex as Dex
    from dbt_dex.author.layers import Layers as Layers
    from dbt_dex.author.layers import Timestamps as Timestamps
    from dbt_dex.config import Config as Config
    from dbt_dex.data.declared import Key as Key
    from dbt_dex.data.drafts import draft_declarations as draft_declarations
    from dbt_dex.data.effects import RowEffects as RowEffects
    from dbt_dex.data.joins import JoinCounts as JoinCounts
    from dbt_dex.data.scanning import Scanning as Scanning
    from dbt_dex.data.verification import Verification as Verification
    from dbt_dex.drift.baseline import TableState as TableState
    from dbt_dex.drift.comparison import Drift as Drift
    from dbt_dex.drift.comparison import Pair as Pair
    from dbt_dex.edits import Edit as Edit
    from dbt_dex.edits import FileChange as FileChange
    from dbt_dex.engine.bindings import Binding as Binding
    from dbt_dex.engine.bindings import Problem as Problem
    from dbt_dex.engine.database import Database as Database
    from dbt_dex.engine.gate import Invocation as Invocation
    from dbt_dex.engine.gate import Statement as Statement
    from dbt_dex.engine.project import Project as Project
    from dbt_dex.errors import DexError as DexError
    from dbt_dex.errors import QueryError as QueryError
    from dbt_dex.findings import Finding as Finding
    from dbt_dex.findings import Severity as Severity
    from dbt_dex.findings import counted as counted
    from dbt_dex.findings import did_you_mean as did_you_mean
    from dbt_dex.findings import some as some
    from dbt_dex.guard.seed_tables import SeedTables as SeedTables
    from dbt_dex.nodes import Column as Column
    from dbt_dex.nodes import Node as Node
    from dbt_dex.nodes import NodeResult as NodeResult
    from dbt_dex.nodes import Relation as Relation
    from dbt_dex.package import helper_macros as helper_macros
    from dbt_dex.plans.change import Change as Change
    from dbt_dex.plugin_manager import hookimpl as hookimpl
    from dbt_dex.policy import Policy as Policy
    from dbt_dex.privacy import is_personal as is_personal
    from dbt_dex.privacy import is_secret_name as is_secret_name
    from dbt_dex.report import Report as Report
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
    from dbt_dex.sql.blocks import Block as Block
    from dbt_dex.sql.blocks import Input as Input
    from dbt_dex.sql.blocks import Join as Join
    from dbt_dex.sql.blocks import Outline as Outline
    from dbt_dex.sql.tables import tables_named as tables_named
    from dbt_dex.warehouse import Destination as Destination
    from dbt_dex.warehouse import PostgresFamily as PostgresFamily
    from dbt_dex.warehouse import Warehouse as Warehouse
    from dbt_dex.writes import Target as Target
    from dbt_dex.yaml_text import Document as Document
    from dbt_dex.yaml_text import Entry as Entry

_HOMES = {
    "amounts": "Estimate",
    "api": "Dex",
    "author.layers": "Layers Timestamps",
    "config": "Config",
    "data.declared": "Key",
    "data.drafts": "draft_declarations",
    "data.effects": "RowEffects",
    "data.joins": "JoinCounts",
    "data.scanning": "Scanning",
    "data.verification": "Verification",
    "drift.baseline": "TableState",
    "drift.comparison": "Drift Pair",
    "edits": "Edit FileChange",
    "engine.bindings": "Binding Problem",
    "engine.database": "Database",
    "engine.gate": "Invocation Statement",
    "engine.project": "Project",
    "errors": "DexError QueryError",
    "findings": "Finding Severity counted did_you_mean some",
    "guard.seed_tables": "SeedTables",
    "yaml_text": "Document Entry",
    "nodes": "Column Node NodeResult Relation",
    "package": "helper_macros",
    "plans.change": "Change",
    "plugin_manager": "hookimpl",
    "policy": "Policy",
    "privacy": "is_personal is_secret_name",
    "report": "Report",
    "semantic.dbt_layer": "dbt_layer",
    "semantic.dbt_rules": "broken_semantic_rules",
    "semantic.metric_changes": "MetricChanges",
    "semantic.expressions": "Expression",
    "semantic.model": "Dataset Definition Field Layer Metric SemanticJoin",
    "semantic.reader": "LayerReader",
    "sql.blocks": "Block Input Join Outline",
    "sql.tables": "tables_named",
    "warehouse": "Destination PostgresFamily Warehouse",
    "writes": "Target",
}


def __getattr__(name: str) -> object:
    from importlib import import_module

    for module, names in _HOMES.items():
        if name in names.split():
            return getattr(import_module(f"dbt_dex.{module}"), name)
    raise AttributeError(f"module 'dbt_dex' has no attribute {name!r}")
