"""What we use of dbt beyond its public runner: found in our source, kept in engine/, and checked on the installed dbt."""

import ast
import inspect
import re
from dataclasses import fields, is_dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name

import pytest

from dbt_dex.engine import gate

REPO = Path(__file__).resolve().parents[2]
LOADER = "dbt.parser.manifest:ManifestLoader"
CONNECTION = "dbt.adapters.contracts.connection:Connection"
MANAGER = "dbt.adapters.sql:SQLConnectionManager"

# To use one more, add a line: where it is, and for a function the first parameters, as we pass them.
INTERNALS = f"""
dbt.compilation:Compiler._compile_code(node, manifest, extra_context)
dbt.compilation:Compiler.compile_node(node, manifest, extra_context, write)
dbt.contracts.graph.semantic_manifest:SemanticManifest._get_pydantic_semantic_manifest()
dbt.parser.unit_tests:UnitTestManifestLoader.__init__(manifest, root_project, selected)
dbt.contracts.graph.manifest:Manifest.build_flat_graph()
dbt.contracts.graph.manifest:Manifest.from_msgpack
dbt.mp_context:_MP_CONTEXT
dbt.parser.manifest:_check_resource_uniqueness(manifest, config)
dbt.parser.search:find_matching
dbt.plugins.manager:pkgutil
dbt_common.clients.jinja:MacroFuzzEnvironment.compile(source)
dbt_common.clients.system:json
dbt_common.dataclass_schema:dbtClassMixin.validate(data)
dbt_common.clients.jinja:template_cache.file_cache
dbt_common.clients.jinja:template_cache.get_node_template(node)
dbt_common.dataclass_schema:build_json_schema
dbt.selected_resources:SELECTED_RESOURCES
dbt_common.behavior_flags:BehaviorFlagRendered._default_source()
{LOADER}.__init__(root_project)
{LOADER}.safe_update_project_parser_files_partially(project_parser_files)
{LOADER}.saved_manifest
{LOADER}.write_manifest_for_partial_parse()
{MANAGER}.add_query(sql, auto_begin)
{MANAGER}.close(connection)
{MANAGER}.execute(sql)
{MANAGER}.open(connection)
{MANAGER}.query_header
{CONNECTION}.credentials
{CONNECTION}.handle
{CONNECTION}.transaction_open
dbt.adapters.duckdb.connections:DuckDBConnectionManager._ENV
dbt.adapters.duckdb.environments.local:LocalEnvironment.close()
dbt.adapters.duckdb.connections:DuckDBConnectionManager.close_all_connections()
dbt.adapters.bigquery.connections:BigQueryConnectionManager.jobs_by_thread
dbt.adapters.bigquery.connections:BigQueryConnectionManager.raw_execute(sql, use_legacy_sql, limit, dry_run)
""".split("\n")[1:-1]
ADAPTERS = ["bigquery", "clickhouse", "databricks", "duckdb", "postgres", "redshift", "snowflake", "trino"]
PYTHONS_OWN = {"_replace", "_asdict", "_fields", "_make", "_exit", "_getframe", "_run_exitfuncs"}
PYTHONS_OWN |= {"_args_from_interpreter_flags", "_current_frames", "_shutdown", "_xoptions"}


@cache
def syntax():
    """Every node of our source, with its file."""
    files = [file for folder in ("dbt_dex", "plugins") for file in (REPO / folder).rglob("*.py")]
    return [
        (file.relative_to(REPO).as_posix(), node) for file in files for node in ast.walk(ast.parse(file.read_text()))
    ]


def attribute_uses(nodes):
    """File, what it is taken from, and name: by a dot, or by `getattr` and its kind."""
    for file, node in nodes:
        if isinstance(node, ast.Attribute):
            yield file, ast.unparse(node.value), node.attr
        elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "setattr", "hasattr", "swapped"):
            if isinstance(node.args[1], ast.Constant):
                yield file, ast.unparse(node.args[0]), node.args[1].value
        elif isinstance(node, ast.ImportFrom):
            yield from ((file, node.module, alias.name) for alias in node.names)


def private_uses(nodes):
    """The private names that we use and never define."""
    ours = {node.name for _, node in nodes if isinstance(node, ast.FunctionDef | ast.ClassDef)}
    ours |= {node.id for _, node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    ours |= {
        node.attr
        for _, node in nodes
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    }
    return {
        (file, name)
        for file, _, name in attribute_uses(nodes)
        if re.match("_[^_]", name) and name not in ours | PYTHONS_OWN
    }


@cache
def members(*classes):
    """Those of their instances too."""
    names = {name for each in classes for name in dir(each)}
    names |= {field.name for each in classes if is_dataclass(each) for field in fields(each)}
    inits = {vars(base).get("__init__") for each in classes for base in getattr(each, "__mro__", ())}
    return names | {name for init in inits if inspect.isfunction(init) for name in init.__code__.co_names}


def test_a_private_use_is_found():
    source = "class A:\n def _own(self): self._kept = other._own, other._kept, other._theirs, getattr(other, '_named')"
    assert private_uses([("f", node) for node in ast.walk(ast.parse(source))]) == {("f", "_theirs"), ("f", "_named")}


def test_private_attributes_are_used_only_in_the_engine_and_are_listed():
    uses = private_uses(syntax())
    assert uses and [use for use in uses if not use[0].startswith("dbt_dex/engine/")] == []
    listed = {line.partition("(")[0].replace(":", ".").rpartition(".")[2] for line in INTERNALS}
    assert [use for use in uses if use[1] not in listed] == []


@pytest.mark.parametrize("line", INTERNALS)
def test_the_installed_dbt_has_it(line):
    path, called, parameters = line.rstrip(")").partition("(")
    module, _, inner = path.partition(":")
    if "bigquery" in module:
        pytest.importorskip(module, reason="runs in `make test-engines`")
    *owners, name = inner.split(".")
    owner = resolve_name(f"{module}:{'.'.join(owners)}")
    assert name in members(owner)
    if called:
        passed = re.findall(r"\w+", parameters)
        taken = [each for each in inspect.signature(getattr(owner, name)).parameters.values() if each.name != "self"]
        assert [each.name for each in taken[: len(passed)]] == passed
        assert name == "__init__" or all(each.default is not each.empty for each in taken[len(passed) :])


def test_each_attribute_that_we_read_from_dbts_objects_exists():
    """Most are read on few paths, or by `getattr` with a default, where a new name would pass unnoticed."""
    resources = vars(import_module("dbt.contracts.graph.nodes")).values()
    known = {
        r".+\.dbt": members(*(each for each in resources if isinstance(each, type) and is_dataclass(each))),
        r".*project\.manifest": members(resolve_name("dbt.contracts.graph.manifest:Manifest")),
        r".*(dbt_config|adapter\.config)": members(resolve_name("dbt.config.runtime:RuntimeConfig")),
        r"(.*database\.|self\._)?adapter": members(resolve_name("dbt.adapters.sql:SQLAdapter")),
        r"(.*adapter\.)?connections|self\._connections": members(resolve_name(MANAGER))
        | {"jobs_by_thread", "raw_execute"},
    }
    uses = set(attribute_uses(syntax()))
    for pattern, names in known.items():
        read = {use for use in uses if re.fullmatch(pattern, use[1])}
        assert read and sorted(use for use in read if use[2] not in names) == []


@pytest.mark.parametrize("name", ADAPTERS)
def test_the_gate_knows_the_arguments_of_each_adapters_writes(name):
    if not find_spec(f"dbt.adapters.{name}"):
        pytest.skip("runs in `make test-engines`")
    adapter = import_module(f"dbt.adapters.{name}").Plugin.adapter
    for method, (_, *wanted) in gate._API_WRITES.items():
        if hasattr(adapter, method):
            taken = list(inspect.signature(getattr(adapter, method)).parameters)[1 : len(wanted) + 1]
            assert [theirs if ours else "" for ours, theirs in zip(wanted, taken, strict=True)] == wanted, method
