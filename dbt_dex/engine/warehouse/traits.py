"""What a dbt adapter says of its warehouse, without a connection."""

from typing import Any


class AdapterTraits:
    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter

    @property
    def strategies(self) -> list[str]:
        """The incremental strategies that it implements."""
        return list(self._adapter.valid_incremental_strategies())

    @property
    def dbt_strategies(self) -> list[str]:
        return list(self._adapter.builtin_incremental_strategies())

    @property
    def longest_name(self) -> int | None:
        relation = self._adapter.Relation
        return relation.create().relation_max_name_length() if hasattr(relation, "relation_max_name_length") else None

    @property
    def quotes_schemas(self) -> bool:
        return bool(self._adapter.config.quoting.get("schema"))

    def contract_columns(self, declared: dict[str, Any]) -> dict[str, Any]:
        """BigQuery's adapter makes one struct of the columns `s.a` and `s.b`."""
        return dict(getattr(self._adapter, "nest_column_data_types", dict)(declared))

    def translate_type(self, name: str) -> str:
        return str(self._adapter.Column.translate_type(name))
