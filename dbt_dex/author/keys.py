"""Proposes a model's primary and foreign keys from its column names, and checks them against its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from dbt_dex.author.naming import matching, own_id_names, stem
from dbt_dex.author.workbench import Entry, Workbench
from dbt_dex.base.inflection import singular
from dbt_dex.engine.warehouse.database import DbtDatabase
from dbt_dex.files.dbt_package import repeated_keys
from dbt_dex.sql.keys import Key

MOST_CANDIDATES = 6


def named_keys(model: str, columns: Sequence[str]) -> dict[str, Key]:
    """Keys by the rule that gives them: `id`, `entity_id` and `bridge`."""
    found: dict[str, Key] = {}
    words = stem(model).split("_")
    halves = [("_".join(words[:at]), "_".join(words[at:])) for at in range(1, len(words))]
    pairs = [(_id_among(left, columns), matching(f"{singular(right)}_id", columns)) for left, right in halves]
    bridge = next(((left, right) for left, right in pairs if left and right and left != right), None)
    if name := matching("id", columns):
        found["id"] = (name,)
    # In `deals_companies`, `company_id` is half of a bridge's key, not the model's own id.
    if name := matching(own_id_names(model)[0], columns) or (None if bridge else _id_among(model, columns)):
        found["entity_id"] = (name,)
    return found | ({"bridge": bridge} if bridge else {})


def _id_among(table: str, columns: Sequence[str]) -> str | None:
    return next(filter(None, (matching(name, columns) for name in own_id_names(table))), None)


def id_like(columns: Sequence[str]) -> list[str]:
    endings = ("id", "key", "sk", "uuid", "sku", "code")
    return [name for name in columns if name.lower().rpartition("_")[2] in endings and name != "_dlt_load_id"]


def foreign_keys(model: str, columns: Sequence[str], key: Key) -> list[str]:
    own = own_id_names(model)[0]
    return [
        name
        for name in columns
        if name.lower().endswith("_id") and not name.startswith("_") and name not in key and name.lower() != own
    ]


@dataclass(frozen=True)
class Rows:
    """Counts over a select. No value leaves the warehouse."""

    database: DbtDatabase
    sql: str

    def repeats_query(self, key: Key) -> str:
        rows = f"({self.sql}\n) as dex_rows"
        return f"select count(*) from {repeated_keys(rows, [*map(self.database.quote, key)])}"

    def nulls_query(self, columns: Sequence[str]) -> str:
        counts = "".join(f", count({self.database.quote(name)}) as dex_{at}" for at, name in enumerate(columns))
        return f"select count(*) as dex_all{counts} from ({self.sql}\n) as dex_rows"

    def repeats(self, key: Key) -> int:
        """How many values of a key are on more than one row."""
        return int(self.database.scan(self.repeats_query(key))[0][0])

    def nulls(self, columns: Sequence[str]) -> tuple[int, set[str]]:
        """The number of rows, and the columns that hold a null."""
        total, filled = self.filled(columns)
        return total, {name for name in columns if filled[name] < total}

    def filled(self, columns: Sequence[str]) -> tuple[int, dict[str, int]]:
        total, *counts = map(int, self.database.scan(self.nulls_query(columns))[0])
        return total, dict(zip(columns, counts, strict=True))


def model_entry(
    bench: Workbench, model: str, columns: Sequence[str], key: Key, filled: Sequence[str], personal: Sequence[str]
) -> Entry:
    """A model's YAML: a test of its key, `not_null` on the `filled` columns, and marks on the `personal` ones."""
    entry: Entry = {"name": model} | ({"config": {"meta": {"contains_pii": True}}} if personal else {})
    entry |= bench.grain_test(model, key) if len(key) > 1 else {}
    described = [
        bench.column(name, tests, personal=name in personal)
        for name in columns
        if (tests := (["unique"] if key == (name,) else []) + (["not_null"] if name in filled else []))
        or name in personal
    ]
    return entry | ({"columns": described} if described else {})
