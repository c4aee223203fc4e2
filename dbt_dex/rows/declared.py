"""What a project says about a node: its `dex` meta, and the keys that its tests, configs and constraints imply."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from dbt_dex.base.inflection import singulars
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project


@dataclass(frozen=True)
class Key:
    columns: tuple[str, ...]
    """In lower case."""
    test: Node | None = None

    @property
    def where(self) -> str | None:
        return self.test.config.get("where") if self.test else None

    def condition(self, quoted: Sequence[str]) -> str:
        """The rows among which it must be unique. As for dbt's `unique`, nulls do not repeat each other."""
        conditions = [*filter(None, [self.where]), *([f"{quoted[0]} is not null"] if len(quoted) == 1 else [])]
        return " and ".join(f"({condition})" for condition in conditions)

    @property
    def binds(self) -> bool:
        """Whether a single duplicate is an error. A test may be set to warn, or to allow some."""
        config = self.test.config if self.test else {}
        return str(config.get("severity", "error")).lower() == "error" and config.get("error_if", "!= 0") == "!= 0"


def tests_of(project: Project, node: Node) -> list[tuple[str, dict[str, Any], Node]]:
    """The generic tests that are declared on a node, each with its name and arguments."""
    found = []
    for test in project.children(node):
        on_source = node.kind == "source" and node.bare_name in re.findall(
            r"\w+", str(test.test_arguments.get("model"))
        )
        if test.test_name and (test.tested_node == node.id or on_source):
            found.append((test.test_name.removeprefix("dex_"), test.test_arguments, test))
    return found


def keys_of(project: Project, node: Node) -> list[Key]:
    """Every set of plain columns that is said to identify a row, the stated grain first."""
    said: list[tuple[Any, Node | None]] = [(node.dex_meta.get("grain"), None)]
    argument = {"unique": "column_name", "grain": "columns", "unique_combination_of_columns": "combination_of_columns"}
    said += [
        (arguments.get(argument[name]), test) for name, arguments, test in tests_of(project, node) if name in argument
    ]
    unique = (each for each in node.constraints if each["type"] in ("primary_key", "unique"))
    said += [(each.get("column") or each["columns"], None) for each in unique]
    if node.kind == "snapshot":
        said.append(((node.config.get("snapshot_meta_column_names") or {}).get("dbt_scd_id") or "dbt_scd_id", None))
    keys: dict[frozenset[str], Key] = {}
    for given, test in said:
        if columns := plain_columns(given):
            keys.setdefault(frozenset(columns), Key(columns, test))
    return list(keys.values())


def unique_key_of(node: Node) -> tuple[str, ...]:
    """The plain columns by which an incremental model replaces its rows. That need not make them a key."""
    ignored = node.config.get("incremental_strategy") in ("append", "insert_overwrite", "microbatch")
    return () if node.materialized != "incremental" or ignored else plain_columns(node.config.get("unique_key"))


def plain_columns(given: Any) -> tuple[str, ...]:
    """In lower case; none if any is an expression."""
    names = given.split(",") if isinstance(given, str) else given or ()
    columns = tuple(str(name).strip(' "`').lower() for name in names)
    return columns if all(re.fullmatch(r"[\w ]+", name) for name in columns) else ()


def entities_of(name: str) -> list[str]:
    """What one row of a table may be, going by its name: `stg_shop__order_items` holds an `order_item`."""
    words = re.sub(r"^(stg|int|fct|fact|dim|raw|base|src|mart)_+", "", name.lower()).rpartition("__")[2]
    return singulars(words)


def key_names(table: str) -> list[str]:
    return [f"{entity}_{ending}" for entity in entities_of(table) for ending in ("id", "key")]


def likely_key(table: str, columns: Collection[str]) -> str | None:
    """The column that is named after a table's rows. Names are in lower case."""
    return next((name for name in ("id", *key_names(table)) if name in columns), None)
