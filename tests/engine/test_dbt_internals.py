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

from dbt_dex.engine.patches import declared
from dbt_dex.engine.patches.fit import declared_patches, imports_of_dbt
from dbt_dex.engine.patches.patch import MISSING

REPO = Path(__file__).resolve().parents[2]
LOADER = "dbt.parser.manifest:ManifestLoader"
CONNECTION = "dbt.adapters.contracts.connection:Connection"
MANAGER = "dbt.adapters.sql:SQLConnectionManager"

PATCHES = declared_patches()
# What we call or read, and do not patch: where it is, and for a function the first parameters, as we pass them.
INTERNALS = f"""
dbt.compilation:Compiler._compile_code(node, manifest, extra_context)
dbt.compilation:Compiler.compile_node(node, manifest, extra_context, write)
dbt.contracts.graph.semantic_manifest:SemanticManifest._get_pydantic_semantic_manifest()
dbt.parser.unit_tests:UnitTestManifestLoader.__init__(manifest, root_project, selected)
dbt_common.clients.jinja:template_cache.get_node_template(node)
dbt.selected_resources:SELECTED_RESOURCES
{LOADER}.saved_manifest
{MANAGER}.add_query(sql, auto_begin)
{CONNECTION}.credentials
{CONNECTION}.handle
{CONNECTION}.transaction_open
dbt.adapters.duckdb.connections:DuckDBConnectionManager._ENV
dbt.adapters.duckdb.environments.local:LocalEnvironment.close()
dbt.adapters.duckdb.connections:DuckDBConnectionManager.close_all_connections()
dbt.adapters.bigquery.connections:BigQueryConnectionManager.get_bq_table(database, schema, identifier)
dbt.adapters.bigquery.impl:BigQueryAdapter.nest_column_data_types
dbt.adapters.bigquery.connections:BigQueryConnectionManager.jobs_by_thread
dbt.adapters.bigquery.connections:BigQueryConnectionManager.raw_execute(sql, use_legacy_sql, limit, dry_run)
networkx:DiGraph._adj
networkx:DiGraph._node
networkx:DiGraph._pred
dbt.parser.manifest:extended_mashumaro_encoder
dbt.parser.manifest:extended_mashumuro_decoder
""".split("\n")[1:-1]
ADAPTERS = ["bigquery", "clickhouse", "databricks", "duckdb", "postgres", "redshift", "snowflake", "trino"]
PYTHONS_OWN = {"_replace", "_asdict", "_fields", "_make", "_exit", "_getframe", "_run_exitfuncs"}
PYTHONS_OWN |= {"_args_from_interpreter_flags", "_current_frames", "_shutdown", "_xoptions"}


def label(patch):
    return f"{type(patch).__name__} {patch.owner}.{patch.name}"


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
    listed |= {patch.name for patch in PATCHES}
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
        r"(.*database\.|self\._)?adapter": members(resolve_name("dbt.adapters.sql:SQLAdapter"))
        | {"nest_column_data_types"},
        r"(.*adapter\.)?connections|self\._connections": members(resolve_name(MANAGER))
        | {"get_bq_table", "jobs_by_thread", "raw_execute"},
    }
    uses = set(attribute_uses(syntax()))
    for pattern, names in known.items():
        read = {use for use in uses if re.fullmatch(pattern, use[1])}
        assert read and sorted(use for use in read if use[2] not in names) == []


@pytest.mark.parametrize("patch", sorted(PATCHES, key=label), ids=label)
def test_each_patch_fits_the_installed_dbt(patch):
    assert patch.misfit_as_declared() in (None, patch.optional and MISSING)


def test_a_newer_dbt_is_examined_for_every_import_that_we_make():
    made = {
        (node.module, alias.name) if isinstance(node, ast.ImportFrom) else (alias.name, "")
        for file, node in syntax()
        if isinstance(node, ast.Import | ast.ImportFrom) and file != "dbt_dex/engine/__init__.py"
        for alias in node.names
    }
    assert {each for each in made if re.match(r"dbt(_common)?\b", each[0])} == set(imports_of_dbt())


@pytest.mark.parametrize("name", ADAPTERS)
def test_each_patch_fits_each_adapter_down_to_the_names_of_its_arguments(name):
    if not find_spec(f"dbt.adapters.{name}"):
        pytest.skip("runs in `make test-engines`")
    adapter = import_module(f"dbt.adapters.{name}").Plugin.adapter
    owners = {"dbt.adapters.sql:SQLAdapter": adapter, MANAGER: adapter.ConnectionManager}
    for patch in PATCHES:
        if patch.owner in owners and patch.parameters is not None:
            assert patch.misfit(owners[patch.owner]) in (None, patch.optional and MISSING), label(patch)


def undeclared_patches(nodes):
    """Where code outside patches/ sets an attribute of dbt's modules, classes or adapters, or declares a patch."""
    from_dbt = {
        (file, alias.asname or alias.name.partition(".")[0])
        for file, node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
        if re.match(r"dbt(_common)?\b", getattr(node, "module", None) or alias.name)
    }
    for file, node in (each for each in nodes if "engine/patches/" not in each[0]):
        called = ast.unparse(node.func).rpartition(".")[2] if isinstance(node, ast.Call) else None
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            owner = ast.unparse(node.value)
        elif called in ("swapped", "setattr", "__setattr__", "delattr", "vars") and node.args:
            owner = ast.unparse(node.args[0])
        else:
            owner = ""
        theirs = (file, re.match(r"\w*", owner)[0]) in from_dbt or re.search(r"(adapter|connections)$", owner)
        # An adapter's config is its data, which dbt sets too.
        if (theirs and ast.unparse(node) != "adapter.config") or called in ("Patch", "Rewrite", "Speedup"):
            yield file, ast.unparse(node)


def test_dbt_is_patched_only_through_the_declarations():
    assert list(undeclared_patches(syntax())) == []


@pytest.mark.parametrize(
    "source",
    [
        "from dbt.cli import requires\nrequires.setup_manifest = ours",
        "import dbt.mp_context\ndbt.mp_context._MP_CONTEXT = ours",
        "from dbt.flags import get_flags\nswapped(get_flags(), 'WHICH', 'run')",
        "setattr(database.adapter.connections, name, ours)",
        "self._adapter.execute = ours",
        "Patch('dbt.flags', 'get_flags')",
    ],
)
def test_an_undeclared_patch_is_found(source):
    assert list(undeclared_patches([("f", node) for node in ast.walk(ast.parse(source))]))


def test_each_declaration_is_used_and_each_override_of_the_loader_is_declared():
    used = {name for _, owner, name in attribute_uses(syntax()) if owner == "declared" and name.isupper()}
    assert {name for name in vars(declared) if re.fullmatch("[A-Z][A-Z_]+", name)} == used
    (loader,) = (node for _, node in syntax() if isinstance(node, ast.ClassDef) and node.name == "Loader")
    overrides = {node.name for node in loader.body if isinstance(node, ast.FunctionDef) and node.name[0] != "_"}
    assert overrides == {patch.name for patch in declared.LOADER_METHODS}
