"""Every part of dbt that dbt-dex replaces or wraps."""

from dbt_dex.engine.patches.patch import Patch, Rewrite, Speedup

_ADAPTER = "dbt.adapters.sql:SQLAdapter"
_CONNECTIONS = "dbt.adapters.sql:SQLConnectionManager"
_LOADER = "dbt.parser.manifest:ManifestLoader"
_LINKER = "dbt.compilation:Linker"
_MANIFEST = "dbt.contracts.graph.manifest:Manifest"
_PARTIAL = "dbt.parser.partial:PartialParsing"

# Every command.
LOCKS = Patch("dbt.mp_context", "_MP_CONTEXT")
CLOSING_EVENTS = Patch("dbt.cli.requires", "fire_event", "_, ...")
PROGRAM_NAME = Patch("dbt.cli.main:cli", "name")
DBT_PLUGINS = Patch("dbt.plugins.manager:PluginManager", "get_prefixed_modules", "")
PROJECT_FILE = Patch("dbt.config.project", "_load_yaml", "path, ...")
VARS_FILE = Patch("dbt.config.project", "load_yml_dict", "_")
GIVEN_VARS = Patch("dbt.cli.option_types", "parse_cli_yaml_string", "_, _")
CREDENTIALS = Patch("dbt.config.profile:Profile", "_credentials_from_profile", "...")
TEXT_FILTERS = Patch("dbt_common.clients.jinja", "TEXT_FILTERS")

# The gate, the logins and the masking of errors.
EXECUTE = Patch(_CONNECTIONS, "execute", "sql, ...")
# Some adapters' `execute` never reaches `add_query`; BigQuery has `raw_execute` in its place.
SENDING_SQL = (
    EXECUTE,
    *(Patch(_CONNECTIONS, name, "sql, ...", optional=True) for name in ("add_query", "raw_execute")),
)
SQL_FOR_TESTS = Patch(_ADAPTER, "run_sql_for_tests", "sql, ...", optional=True)  # It goes straight to the driver.
PYTHON_JOB = Patch(_ADAPTER, "submit_python_job", "...")
OPAQUE_WRITES = {
    PYTHON_JOB: "Python code",
    Patch(_ADAPTER, "store_relation", "...", optional=True): "a DuckDB plugin's write",
}
# These may write through a vendor's API rather than SQL. The parameters with a name are what they write to.
API_WRITES = {
    Patch(_ADAPTER, "drop_relation", "relation, ..."): "drop",
    Patch(_ADAPTER, "truncate_relation", "relation, ..."): "truncate",
    Patch(_ADAPTER, "rename_relation", "from_relation, to_relation, ..."): "alter",
    Patch(_ADAPTER, "create_schema", "relation, ..."): "create",
    Patch(_ADAPTER, "drop_schema", "relation, ..."): "drop",
    Patch(_ADAPTER, "copy_table", "_, destination, ...", optional=True): "copy",
    Patch(_ADAPTER, "update_columns", "relation, ...", optional=True): "alter",
    Patch(_ADAPTER, "alter_table_add_columns", "relation, ...", optional=True): "alter",
    Patch(_ADAPTER, "alter_table_add_remove_columns", "relation, ...", optional=True): "alter",
    Patch(_ADAPTER, "sync_struct_columns", "_, _, target_relation, ...", optional=True): "alter",
    Patch(_ADAPTER, "persist_starburst_docs", "relation, ...", optional=True): "comment",
    Patch(_ADAPTER, "upload_file", "_, database, table_schema, table_name, ...", optional=True): "load",
    Patch(_ADAPTER, "update_table_description", "database, schema, identifier, ...", optional=True): "comment",
    Patch(_ADAPTER, "load_dataframe", "database, schema, table_name, ...", optional=True): "load",
    Patch(_ADAPTER, "grant_access_to", "_, _, _, grant_target_dict, ...", optional=True): "grant",
}
OPEN = Patch(_CONNECTIONS, "open", "connection")
CLOSE = Patch(_CONNECTIONS, "close", "connection")
CLEAR = Patch(_CONNECTIONS, "clear_thread_connection", "")
RELEASE = Patch(_CONNECTIONS, "release", "")
CANCEL = Patch(_CONNECTIONS, "cancel_open", "...")
ERROR_HANDLER = Patch(_CONNECTIONS, "exception_handler", "sql, ...")
QUERY_COMMENT = Patch(_CONNECTIONS, "query_header")

# The parser.
LOADER = Patch("dbt.parser.manifest", "ManifestLoader", "root_project, ...")
LOADER_METHODS = (
    Patch(_LOADER, "read_manifest_for_partial_parse", ""),
    Patch(_LOADER, "write_manifest_for_partial_parse", ""),
    Patch(_LOADER, "safe_update_project_parser_files_partially", "project_parser_files"),
)
DECODE = Patch(_MANIFEST, "from_msgpack", "_, ...")

# The compiler.
GET_RELATION = Patch(_ADAPTER, "get_relation", "database, schema, identifier")
GET_COLUMNS = Patch(_ADAPTER, "get_columns_in_relation", "relation")
RUN_QUERY = Patch(_ADAPTER, "execute", "sql, ...")
BYPASSING_RUN_QUERY = (
    SQL_FOR_TESTS,
    Patch(_ADAPTER, "add_query", "sql, ...", optional=True),
    Patch(_ADAPTER, "get_column_schema_from_query", "sql, ..."),
)
ENVIRONMENT = Patch("dbt.context.providers", "get_invocation_context", "")
EVENT_TIME_FILTER = Patch("dbt.context.providers:BaseResolver", "resolve_event_time_filter", "target")
COMMAND_NAME = Patch("dbt.cli.flags:Flags", "WHICH")

# The build in `ci`.
SETUP_MANIFEST = Patch("dbt.cli.requires", "setup_manifest", "_, ...")
TARGET = Patch("dbt.config.runtime:RuntimeConfig", "to_target_dict", "")
SELECT_NODES = Patch("dbt.graph.selector:NodeSelector", "select_nodes", "spec, ...")
TEST_EDGES = Patch(_LINKER, "add_test_edges", "manifest, ...")
BLOCKING_STATUSES = Patch("dbt.task.build:BuildTask", "MARK_DEPENDENT_ERRORS_STATUSES")

# `test` on production.
COMMENT_CONTEXT = Patch("dbt.parser.manifest", "generate_query_header_context", "...")
RUN_HOOKS = Patch("dbt.task.run:RunTask", "get_hooks_by_type", "...")
SELECTION = Patch("dbt.graph.selector:NodeSelector", "get_selected", "spec, ...")

# Speed-ups.
HELD_PARSE = Speedup(DECODE.owner, DECODE.name, DECODE.parameters)
FLAT_GRAPH = Speedup(_MANIFEST, "build_flat_graph", "")
UNIQUENESS = Speedup("dbt.parser.manifest", "_check_resource_uniqueness", "manifest, config")
FIND_FILES = Speedup("dbt.parser.search", "find_matching", "root_path, relative_paths_to_search, file_pattern, _")
FIND_PLUGINS = Speedup("dbt.plugins.manager", "pkgutil")
BUILD_SCHEMA = Speedup("dbt_common.dataclass_schema", "build_json_schema", "instance_type, ...")
VALIDATE = Speedup("dbt_common.dataclass_schema:dbtClassMixin", "validate", "data")
COMPILE_JINJA = Speedup("dbt_common.clients.jinja:MacroFuzzEnvironment", "compile", "source, ...")
COMPILED_MACROS = Speedup("dbt_common.clients.jinja:template_cache", "file_cache")
WRITE_JSON = Speedup("dbt_common.clients.system", "json")
FLAG_SOURCE = Speedup("dbt_common.behavior_flags:BehaviorFlagRendered", "_default_source", "")
NAMING = Speedup("dbt.parser.base", "RelationUpdate", "config, manifest, component")
DOCS_CONTEXT = Speedup("dbt.parser.manifest", "generate_runtime_docs_context", "config, target, manifest, _")
PARSE_JINJA = Speedup("dbt_common.clients.jinja", "parse", "string")
STATIC_JINJA = Speedup("dbt.clients.jinja_static", "get_environment", "node, ...")
EVENT_FIELDS = Speedup("dbt_common.events.base_types", "ParseDict", "js_dict, message, ...")
MACRO_RESOURCE = Speedup("dbt.contracts.graph.nodes:Macro", "to_resource", "")
FIELD_NAMES = Speedup("dbt_common.dataclass_schema:dbtClassMixin", "_get_field_names", "")
RUN_GENERATED = Speedup("mashumaro.core.meta.code.builder:CodeBuilder", "compile", "")
LAZY_SERIALIZERS = Speedup("mashumaro.config:BaseConfig", "lazy_compilation")
SCHEMA_DEFAULT = Speedup("mashumaro.jsonschema.schema", "_default", "f_type, f_value, config_cls")
FIND_CYCLES = Speedup(_LINKER, "find_cycles", "")
GRAPH_SUMMARY = Rewrite(_LINKER, "get_graph_summary", "manifest")
EDGES_FROM_TESTS = Rewrite(_LINKER, "add_test_edges_1", "manifest")
SUBSET_GRAPH = Rewrite("dbt.graph.graph:Graph", "get_subset_graph", "selected")
WRITE_GRAPH = Rewrite(_LINKER, "write_graph", "outfile, manifest")
WRITE_MANIFEST = Rewrite(_MANIFEST, "write", "path")
PARSE_MACRO_CALLERS = Rewrite(_PARTIAL, "schedule_macro_nodes_for_parsing", "unique_ids")
PARSE_READERS = Rewrite(_PARTIAL, "schedule_referencing_nodes_for_parsing", "unique_id")
NODE_EDGES = Rewrite("dbt.contracts.graph.manifest", "build_node_edges", "nodes")
