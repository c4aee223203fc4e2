"""How a rehearsed table stands to production's, to its full refresh, and to what the base's code does."""

from dataclasses import dataclass
from datetime import date

from dbt_dex.base.nodes import Node
from dbt_dex.ci.stage import Stage
from dbt_dex.lineage.tracing import snapshot_columns
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.declared import plain_columns
from dbt_dex.rows.increments import Increments, is_microbatch
from dbt_dex.rows.tally import Tally

# The sides are f, the branch's full refresh; n, its next run; p, production; b, the base's run; and m, its refresh.
_OFF, _BASE_OFF = "all_f_n = 1", "b_m = 1"
_WRONG = f"{_OFF} and case when {_BASE_OFF} then n_p * n_b * (1 - f_m * p_b) else all_n_p end = 1"
_MISSED = f"{_OFF} and all_n_p = 0 and p_b = 1 and b_m = 0 and f > 0"
_STALE = f"{_OFF} and (b_m = 0 or f_m = 1 or f_n = 0)"


@dataclass(frozen=True)
class Tables:
    """By their names in SQL."""

    full: str
    next: str
    production: str
    base: str
    base_full: str

    def sides(self, columns: str = "*") -> dict[str, str]:
        return {
            side: f"select {columns} from {name} as dex_table"
            for side, name in zip("fnpbm", vars(self).values(), strict=True)
        }


@dataclass(frozen=True)
class Gap:
    """In rows."""

    wrong: int = 0
    """The run writes them, or removes them, and a full refresh does not."""
    missed: int = 0
    """The base's run takes them in, and this one does not."""
    stale: int = 0
    """They stay as the old code made them."""
    off: int = 0
    """Unlike a full refresh for any reason, on either side."""
    history: int = 0
    """The run removes them, the base's does not, and no full refresh gives them."""
    lacking: tuple[str, ...] = ()
    """The columns that the table does not get."""
    days: tuple[date, date] | None = None
    """The first and the last with a row that the branch would have otherwise."""


def incremental_gap(stage: Stage, origins: Origins, node: Node, tables: Tables) -> Gap:
    database, increments = stage.reading(*set(vars(tables).values())), Increments(origins, node)
    stored = {column.name.lower() for column in database.columns_of(tables.next) or ()}
    lacking = tuple(each.name for each in database.columns_of(tables.full) or () if each.name.lower() not in stored)
    ignore = increments.unstable | set(map(str.lower, lacking))
    time = increments.time if is_microbatch(node) else None
    tally = Tally(database, tables.sides(), increments.key, ignore, time)
    # Without a key, a changed row is one that only one side has, unless it differs in a new column alone.
    surplus = "case when {0} > {1} then {0} - {1} when n = f then n else 0 end"
    sizes = ("n", "f") if tally.key else (surplus.format("n", "f"), surplus.format("f", "n"))
    conditions = (_WRONG, _MISSED, f"{_STALE} and not ({_WRONG}) and not ({_MISSED})")
    counts = [f"sum(case when {each} then {size} else 0 end)" for each in conditions for size in sizes]
    counts += [f"sum(case when {_OFF} or {_BASE_OFF} then 1 else 0 end)"]
    counts += ["sum(case when b > m and b > n then b - case when m > n then m else n end else 0 end)"]
    ours = f"({_WRONG}) or ({_STALE})"
    ends = f"min(case when {ours} then first_at end), max(case when {ours} then last_at end)"
    ((*found, first, last),) = tally.ask(f"{', '.join(counts)}, {ends}")
    *numbers, off, history = (int(number or 0) for number in found)
    wrong, missed, stale = map(max, numbers[::2], numbers[1::2])
    return Gap(wrong, missed, stale, off, history, lacking, (first, last) if isinstance(first, date) else None)


def is_current(snapshot: Node, alias: str) -> str:
    end, current = f"{alias}.{meta_column(snapshot, 'dbt_valid_to')}", snapshot.config.get("dbt_valid_to_current")
    return f"({end} is null or {end} = {current})" if current else f"{end} is null"


def _follows_deletes(snapshot: Node) -> bool:
    return bool(
        snapshot.config.get("invalidate_hard_deletes") or snapshot.config.get("hard_deletes") not in (None, "ignore")
    )


def meta_column(snapshot: Node, role: str) -> str:
    return str((snapshot.config.get("snapshot_meta_column_names") or {}).get(role) or role)


def snapshot_gap(stage: Stage, origins: Origins, node: Node, was: Node, tables: Tables) -> Gap:
    """`wrong` are the versions that only the branch's run closes, or opens again under another key."""
    database = stage.reading(*set(vars(tables).values()))
    full, stored, *_ = columns = [
        {each.name.lower(): each.name for each in database.columns_of(name) or ()}
        for name in (tables.full, tables.production, tables.next, tables.base, tables.base_full)
    ]
    everywhere = set(full).intersection(*columns)

    def tally(names: list[str], key: list[str]) -> Tally | None:
        listed = ", ".join(database.quote(full[name]) for name in names if name in everywhere)
        return Tally(database, tables.sides(listed), key) if names and everywhere.issuperset(names) else None

    version, end = (meta_column(node, role).lower() for role in ("dbt_scd_id", "dbt_valid_to"))
    key, wrong = list(plain_columns(node.config.get("unique_key"))), 0
    if versions := tally([version, end], [version]):
        wrong += int(versions.ask("sum(case when p > 0 and n_p = 1 and p_b = 0 then 1 else 0 end)")[0][0] or 0)
    if entities := tally(key, key):
        kinds = ("p > 0 and m > 0 and f = 0", "p = 0 and m = 0 and f > 0", "p > 0 and m + f = 0")
        counts = entities.ask(", ".join(f"sum(case when {each} then 1 else 0 end)" for each in kinds))[0]
        left, come, deleted = (int(count or 0) for count in counts)
        wrong -= deleted if _follows_deletes(node) and not _follows_deletes(was) else 0
        wrong = max(wrong, min(left, come))
    stale = 0
    if entities and end in everywhere:
        named = (("f", tables.full), ("n", tables.next), ("m", tables.base_full))
        current = {side: f"select * from {name} as t where {is_current(node, 't')}" for side, name in named}
        values = Tally(database, current, key, snapshot_columns(node) | origins.reading_the_clock(node))
        stale = int(values.ask("sum(case when f * n * m > 0 then f_n * f_m else 0 end)")[0][0] or 0)
    new = [name for key, name in full.items() if key not in stored and key in columns[2]]
    filled = ", ".join(f"count({database.quote(name)})" for name in new)
    had, has = (
        database.scan(f"select {filled} from {name} as dex_table")[0] if new else ()
        for name in (tables.full, tables.next)
    )
    empty = tuple(name for name, wanted, got in zip(new, had, has, strict=True) if got < wanted)
    return Gap(wrong, stale=stale, off=1, lacking=empty)
