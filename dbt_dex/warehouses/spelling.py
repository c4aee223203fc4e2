"""How a warehouse spells SQL, types and names. It is the part of `Warehouse` that writes text."""

import re
from typing import Any

from dbt_dex.base.nodes import Column
from dbt_dex.warehouses.database import Database


class Spelling:
    dialect: str | None = None
    """sqlglot's name for the dialect."""
    exact_types = False
    """Whether `describe` gives type names that `cast` accepts. If not, a parent's SQL stands in for its columns."""

    text_type = "varchar"
    float_type = "double precision"
    free_scale_type: str | None = None
    """A type in which 1.5 equals 1.50, and is written in another way."""
    uncollated = "{0}"
    """The text `{0}`, such that it equals only the same characters, whatever collation it had."""
    epoch_seconds: str | None = None
    """A timestamp `{0}` as seconds with a fraction."""
    row_hash: str | None = None
    """A cheap 64-bit hash of the columns `{0}`, for a warehouse that also has DuckDB's semi joins."""
    summed_hash: str | None = None
    """An aggregate of the columns `{0}` that tells any two multisets of rows apart, but by rare chance."""
    estimated_distinct = "count(distinct {0})"
    union = "union"
    """The one that removes duplicates."""
    types_take_null = True
    star_rename = False
    star_exclude: str | None = None
    """The keyword that leaves columns out of a `*`."""
    star_exclude_qualified = False
    json_elements: tuple[str, str, str] | None = None
    """How to join to the elements of the array `{json}`; an element as text; its `{field}` as text."""
    as_json = ("{}", "{}")
    """A column as JSON: from text, and from any other type."""

    folds_upper = False
    """Whether a name without quotes means its upper case."""
    case_matters = False
    """Whether two names of a column that differ only in letter case are two names."""
    ignores_case = False
    """Whether names that differ only in letter case are the same, even in quotes."""
    unicode_names = False
    unnamed_column: str | None = None
    """A pattern for the name that it gives an expression in a query, and refuses in a table."""
    hidden_columns: tuple[str, ...] = ()
    """Those that a stored table has, and its select does not."""
    recursion_on_top = False
    """Whether `with recursive` may only start a statement."""
    runs_scripts = False
    """Whether dbt builds in BigQuery's scripts, with their variables, temporary functions and partitions."""

    copying: tuple[str, ...] = ()
    """Statements that clone the table `{source}` as `{target}`, or that copy it with its rules."""
    converts_columns = True
    """Whether `alter column` can convert a column's values to another type."""
    updates_from = True
    """Whether `update` takes a `from`. If not, `merge` is used."""
    before_column_changes: tuple[str, str] | None = None
    """What the table `{0}` needs before a column is renamed or dropped, and why."""

    def folded(self, name: str) -> str:
        """How the warehouse stores a lower-case name that was written without quotes."""
        return name.upper() if self.folds_upper else name

    def spelled_type(self, name: str) -> str:
        """A type as sqlglot writes it, as it should stand in a model."""
        return name.lower()

    def as_text(self, expression: str, type_name: str) -> str:
        return f"cast({expression} as {self.text_type})"

    def exact_text(self, expression: str, type_name: str) -> str:
        """Text that no other value of the type shares."""
        return self.uncollated.format(self.as_text(expression, type_name))

    def as_float(self, expression: str) -> str:
        return f"cast({expression} as {self.float_type})"

    def ways_to_copy(self, database: Database, source: str, target: str) -> list[list[str]]:
        """The statements of each, the best first."""
        ways = [[each.format(source=source, target=target) for each in self.copying]] if self.copying else []
        return [*ways, [f"create table {target} as select * from {source}"]]

    def hashable(self, expression: str, type_name: str) -> str:
        """A value as `row_hash` must be given it."""
        return expression

    def typed_null(self, type_name: str) -> str:
        """An expression of a type, whose value does not matter."""
        return f"cast(null as {type_name})"

    def as_moment(self, expression: str) -> str:
        """A date or a timestamp, such that it can be compared with any other."""
        return expression

    def adapter_column(self, database: Database, column: Column) -> Any:
        """What the adapter's `get_columns_in_relation` would give for a column that `describe` gave."""
        sized = re.fullmatch(r"(character varying|character|numeric)\((\d+)(?:,(\d+))?\)", column.type)
        if not sized:
            return database.adapter.Column(column.name, column.type)
        kind, size, scale = sized[1], int(sized[2]), int(sized[3] or 0)
        return database.adapter.Column(column.name, kind, *((None, size, scale) if kind == "numeric" else (size,)))
