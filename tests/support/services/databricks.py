"""Apache Spark in the place of Databricks's driver. Parquet stands in for Delta, so a change rewrites its table."""

import logging
import os
import re
import uuid
from contextlib import contextmanager
from unittest.mock import MagicMock

import duckdb
import pytest
import sqlglot
from databricks.sql.exc import ServerOperationError
from dbt.adapters.databricks import connections, credentials, handle
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from tests.support.services import dml

CATALOG = "spark_catalog"
_NAME = r"((?:`[^`]+`|\w+)(?:\.(?:`[^`]+`|\w+))*)"
_VIEWS = {
    "schemata": "catalog_name, schema_name",
    "tables": "table_catalog, table_schema, table_name, table_type, data_source_format, table_owner",
    "columns": "table_catalog, table_schema, table_name, column_name, full_data_type, ordinal_position, is_nullable",
}


@contextmanager
def in_place_of_the_driver(folder):
    """Yields a function that connects."""
    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.master": "local[1]",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.memory": "2g",
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:ReservedCodeCacheSize=400m",
        "spark.sql.warehouse.dir": str(folder),
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.autoBroadcastJoinThreshold": "-1",
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.filesourceTableRelationCacheSize": "0",
        "spark.sql.hive.filesourcePartitionFileCacheSize": "0",
        "spark.sql.artifact.isolation.enabled": "false",
    }
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    spark.sparkContext.setLogLevel("OFF")
    logging.getLogger("SQLQueryContextLogger").disabled = True
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(handle.dbsql, "connect", lambda **_: Connection(spark.newSession()))
            # These would ask the workspace, or look for credentials.
            patch.setattr(connections, "check_spog_preconditions", lambda **_: None)
            patch.setattr(credentials.DatabricksCredentials, "authenticate", lambda _: MagicMock())
            patch.setattr(credentials.DatabricksCredentialManager, "create_from", classmethod(lambda *_: None))
            yield handle.dbsql.connect
    finally:
        spark.stop()


class Connection:
    open = True

    def __init__(self, spark):
        self.spark = spark

    def cursor(self):
        return Cursor(self)

    def get_session_id_hex(self):
        return "s"

    def close(self):
        pass


class Cursor:
    query_id, active_command_id, description = "q", None, None

    def __init__(self, connection):
        self.connection, self._spark, self._rows = connection, connection.spark, []

    def execute(self, sql, values=None):
        try:
            self._answer(sql, re.sub(r"(?s)^(\s*(/\*.*?\*/|--[^\n]*))*", "", sql).strip(), values)
        except PySparkException as error:
            raise ServerOperationError(re.split(r";\n\W?[A-Z]|\s*JVM stacktrace", str(error))[0]) from None
        return self

    def schemas(self, *_):
        return self.execute("show schemas")

    def fetchall(self):
        return self._rows

    def fetchmany(self, size):
        return self._rows[:size]

    def fetchone(self):
        return self._rows[0] if self._rows else None

    def close(self):
        pass

    cancel = close

    def _answer(self, sql, bare, values):
        def starts(pattern):
            return re.match(pattern, bare, re.I | re.S)

        if "information_schema" in bare.lower():
            return self._from_the_catalog(bare)
        if clone := starts(rf"create\s+(?:or replace\s+)?table\s+{_NAME}\s+(?:shallow|deep) clone {_NAME}"):
            return self._replace(clone[1], f"select * from {clone[2]}")
        if made := starts(rf"create\s+(?:or replace\s+)?table\s+{_NAME}(.*?using\s+)delta(.*)"):
            return self._create(made[1], f"{made[2]}parquet{made[3]}")
        if kept := starts(
            rf"insert into (?:table )?{_NAME}\s+(?:by name\s+)?replace where(.*?)\b(table \S+|select .*)$"
        ):
            return self._replace(
                kept[1], f"select * from {kept[1]} where not coalesce({kept[2]}, false) union all {kept[3]}"
            )
        if starts(r"update\b.*\bfrom\b"):  # "UPDATE" has no such clause.
            raise ServerOperationError("[PARSE_SYNTAX_ERROR] Syntax error at or near 'from'.")
        if changed := starts(rf"(?:merge\s+into|delete\s+from|update)\s+{_NAME}"):
            return self._change(changed[1], bare)
        if altered := starts(rf"alter table {_NAME}\s+(rename|drop|alter) columns?\s+(.*)"):
            return self._alter(*altered.groups())
        frame = self._spark.sql(sql.replace("%s", "?") if values else sql, args=list(values) if values else None)
        self._rows = [tuple(row) for row in frame.collect()] if (fields := frame.schema.fields) else []
        self.description = [(each.name, each.dataType.typeName(), *[None] * 5) for each in fields] or None
        return None

    def _create(self, name, definition):
        draft = re.sub(r"(`[^`]+`|\w+)$", f"t{uuid.uuid4().hex}", name)
        self._spark.sql(f"create table {draft} {definition}")
        self._spark.sql(f"drop table if exists {name}")
        self._spark.sql(f"alter table {draft} rename to {name.replace(f'`{CATALOG}`.', '')}")

    def _replace(self, name, select):
        properties = self._properties(name)
        self._create(name, f"using parquet tblproperties ({properties}) as {select}")

    def _properties(self, name):
        rows = self._spark.sql(f"show tblproperties {name}").collect() if self._spark.catalog.tableExists(name) else []
        return ", ".join(f"'{key}' = '{value}'" for key, value in rows) or "'dex' = 'test'"

    def _change(self, name, sql):
        try:
            self._spark.sql(sql)
        except PySparkException as error:  # Spark resolves all the names before it finds that parquet cannot.
            if "UNSUPPORTED_FEATURE" not in str(error):
                raise
        columns = [(each.name, each.dataType.simpleString()) for each in self._spark.table(name).schema.fields]
        after, twice = dml.rows_after(sql, "spark", columns)
        if twice and self._spark.sql(twice).first()[0]:
            raise ServerOperationError("[DELTA_MULTIPLE_SOURCE_ROW_MATCHING_TARGET_ROW_IN_MERGE] Cannot perform Merge")
        self._replace(name, after)

    def _alter(self, name, verb, rest):
        # "Rename and drop columns with Delta Lake column mapping", and "ALTER TABLE ... COLUMN clause".
        if verb.lower() == "alter":
            raise ServerOperationError(
                "[DELTA_UNSUPPORTED_ALTER_TABLE_CHANGE_COL_OP] ALTER TABLE CHANGE COLUMN is not supported"
            )
        if "'delta.columnMapping.mode' = 'name'" not in self._properties(name):
            raise ServerOperationError(f"[DELTA_UNSUPPORTED_{verb.upper()}_COLUMN] Enable column mapping first.")
        old, *new = re.findall(r"`[^`]+`|\w+", rest.replace(" to ", " "))
        columns = [f"`{column}`" for column in self._spark.table(name).columns]
        if verb.lower() == "rename":
            listed = [f"{each} as {new[0]}" if each.strip("`") == old.strip("`") else each for each in columns]
        else:
            listed = [each for each in columns if each.strip("`") not in {gone.strip("`") for gone in (old, *new)}]
        self._replace(name, f"select {', '.join(listed)} from {name}")

    def _from_the_catalog(self, sql):
        """Spark has no information schema. There are no tags, masks or constraints."""
        statement, spark = sqlglot.parse_one(sql, "databricks"), self._spark
        tables = [each for each in statement.find_all(sqlglot.exp.Table) if each.db.lower() == "information_schema"]
        if any(each.name.lower() not in _VIEWS for each in tables):
            self.description, self._rows = [(name, "string", *[None] * 5) for name in statement.named_selects], []
            return
        schemas = [row[0] for row in spark.sql("show schemas").collect()]
        rows = {"schemata": [(CATALOG, name) for name in schemas], "tables": [], "columns": []}
        for schema in (name for name in schemas if f"'{name}'" in sql):
            views = {row[1] for row in spark.sql(f"show views in {schema}").collect()}
            for _, name, _ in (row for row in spark.sql(f"show tables in {schema}").collect() if not row[2]):
                rows["tables"].append((CATALOG, schema, name, "VIEW" if name in views else "MANAGED", "DELTA", "admin"))
                if tables[0].name.lower() == "columns":
                    columns = spark.catalog.listColumns(f"{schema}.{name}")
                    rows["columns"] += [
                        (CATALOG, schema, name, c.name, c.dataType, f"{n:05}", "YES") for n, c in enumerate(columns)
                    ]
        with duckdb.connect() as local:
            for table in tables:
                view = table.name.lower()
                local.execute(f"create or replace table {view} ({_VIEWS[view].replace(',', ' text,')} text)")
                for row in rows[view]:
                    local.execute(f"insert into {view} values ({', '.join('?' * len(row))})", row)
                table.set("db", None)
                table.set("catalog", None)
            self._rows = local.execute(statement.sql("duckdb")).fetchall()
            self.description = [(name, "string", *[None] * 5) for name, *_ in local.description]
