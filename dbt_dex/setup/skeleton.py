"""The files of a new project: one dev target for each warehouse, with every secret left to the environment."""

import re
from dataclasses import dataclass
from typing import Any

from dbt_dex.base.errors import DexError
from dbt_dex.files.dbt_package import helper_macros
from dbt_dex.settings.config import Pinned
from dbt_dex.sql.tables import as_plain_text
from dbt_dex.yaml.dump import dump

DEV_SCHEMA = "dbt_dev"
LAYERS = {"staging": "view", "intermediate": "view", "marts": "table"}


@dataclass(frozen=True)
class Variable:
    """A profile value that is read from the environment."""

    name: str
    default: str | None = None
    cast: str = ""

    def __str__(self) -> str:
        default = "" if self.default is None else f", '{self.default}'"
        return f"{{{{ env_var('{self.name}'{default}){f' | {self.cast}' if self.cast else ''} }}}}"


@dataclass(frozen=True)
class Connector:
    keys: dict[str, Any]
    database: tuple[str, str] | None = None
    """The key for the database in the profile, and in our config."""
    schema: tuple[str, str] = ("schema", "dev_schema")
    sign_in: str = ""


def _server(prefix: str, host: str | None, port: str, user: str | None = None) -> dict[str, Variable]:
    return {
        "host": Variable(f"{prefix}HOST", host),
        "port": Variable(f"{prefix}PORT", port, "as_number"),
        "user": Variable(f"{prefix}USER", user),
        "password": Variable(f"{prefix}PASSWORD", ""),
    }


CONNECTORS = {
    "bigquery": Connector(
        {
            "method": "oauth",
            "project": Variable("GOOGLE_CLOUD_PROJECT"),
            "location": Variable("BIGQUERY_LOCATION", "US"),
        },
        ("project", "project"),
        ("dataset", "dev_dataset"),
        "Sign in with `gcloud auth application-default login`.",
    ),
    "clickhouse": Connector(
        _server("CLICKHOUSE_", None, "8123", "default") | {"secure": Variable("CLICKHOUSE_SECURE", "False", "as_bool")},
        schema=("schema", "dev_database"),
    ),
    "databricks": Connector(
        {
            "host": Variable("DATABRICKS_HOST"),
            "http_path": Variable("DATABRICKS_HTTP_PATH"),
            "auth_type": "oauth",
            "catalog": Variable("DATABRICKS_CATALOG"),
        },
        ("catalog", "dev_catalog"),
        sign_in="dbt signs in through your browser.",
    ),
    "duckdb": Connector({}),
    "postgres": Connector(_server("PG", None, "5432") | {"dbname": Variable("PGDATABASE")}, ("dbname", "dev_database")),
    "redshift": Connector(
        {"method": Variable("REDSHIFT_METHOD", "database"), "cluster_id": Variable("REDSHIFT_CLUSTER_ID", "")}
        | _server("REDSHIFT_", None, "5439")
        | {"dbname": Variable("REDSHIFT_DATABASE")},
        ("dbname", "dev_database"),
        sign_in="To sign in with your AWS credentials and no password, set REDSHIFT_METHOD to iam or iam_role.",
    ),
    "snowflake": Connector(
        {
            "account": Variable("SNOWFLAKE_ACCOUNT"),
            "user": Variable("SNOWFLAKE_USER"),
            "authenticator": Variable("SNOWFLAKE_AUTHENTICATOR", "externalbrowser"),
            "password": Variable("SNOWFLAKE_PASSWORD", ""),
            "role": Variable("SNOWFLAKE_ROLE", ""),
            "warehouse": Variable("SNOWFLAKE_WAREHOUSE"),
            "database": Variable("SNOWFLAKE_DATABASE"),
        },
        ("database", "dev_database"),
        sign_in="dbt signs in through your browser, unless SNOWFLAKE_AUTHENTICATOR says otherwise.",
    ),
    "trino": Connector(
        {"method": Variable("TRINO_METHOD", "none")}
        | _server("TRINO_", None, "8080")
        | {"database": Variable("TRINO_CATALOG")},
        ("database", "dev_catalog"),
    ),
}


@dataclass(frozen=True)
class Skeleton:
    name: str
    connector: str
    pinned: Pinned
    layered: bool

    @property
    def schema(self) -> str:
        return getattr(self.pinned, CONNECTORS[self.connector].schema[1]) or DEV_SCHEMA

    @property
    def target(self) -> dict[str, Any]:
        connector, pinned = CONNECTORS[self.connector], self.pinned
        chosen = {"path": pinned.path if self.connector == "duckdb" else None}
        chosen |= {"warehouse": pinned.warehouse} if "warehouse" in connector.keys else {}
        chosen |= {connector.database[0]: getattr(pinned, connector.database[1])} if connector.database else {}
        chosen[connector.schema[0]] = self.schema
        given = {key: as_plain_text(value) for key, value in chosen.items() if value}
        return {"type": self.connector, **connector.keys, **given, "threads": 4}

    @property
    def variables(self) -> list[Variable]:
        return [value for value in self.target.values() if isinstance(value, Variable)]

    @property
    def schemas(self) -> list[str]:
        """Where dev builds will go."""
        return [self.schema, *(f"{layer}_dev" for layer in LAYERS if self.layered)]

    def files(self, query_comment: str) -> dict[str, str]:
        if self.connector == "duckdb" and not self.pinned.path:
            raise DexError("DuckDB needs the file that holds the raw tables.", "Pass --path FILE.")
        if re.search(r"(?i)token=|password=|://[^/]*@", self.pinned.path or ""):
            raise DexError("That path holds a credential.", "Leave it out; DuckDB reads it from the environment.")
        layers = {layer: kind for layer, kind in LAYERS.items() if self.layered or layer != "intermediate"}
        settings = {
            layer: {"+materialized": kind} | ({"+schema": layer} if self.layered else {})
            for layer, kind in layers.items()
        }
        sections: list[dict[str, Any]] = [
            {"name": self.name, "version": "1.0.0", "profile": self.name},
            {"vars": {"dex_dev_targets": ["dev"]}},
            {"query-comment": query_comment},
            {"models": {self.name: settings}},
        ]
        target = {key: str(value) if isinstance(value, Variable) else value for key, value in self.target.items()}
        files = {
            "dbt_project.yml": "\n".join(map(dump, sections)),
            "profiles.yml": dump({self.name: {"target": "dev", "outputs": {"dev": target}}}),
            **{f"models/{layer}/.gitkeep": "" for layer in layers},
        }
        if self.layered:
            files["macros/generate_schema_name.sql"] = helper_macros()["generate_schema_name"]
        return files
