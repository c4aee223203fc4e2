"""A small table's stamp is exact. A large one's is from the server's counters, which can be ten seconds behind."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dbt_dex import Database

_SMALL_BYTES = 64 << 20
_RELATIONS = """
select name, relkind = 'v', pg_relation_size(c.oid), concat_ws(' ', c.oid, relfilenode, relnatts),
    case when relkind = 'v' then md5(pg_get_viewdef(c.oid))
        when current_setting('track_counts')::bool and not pg_is_in_recovery() and n_tup_ins > 0
        then concat_ws(' ', n_tup_ins, n_tup_upd, n_tup_del) end
from unnest(array[{0}]) as name join pg_class as c on c.oid = to_regclass(name)
left join pg_stat_all_tables as s on s.relid = c.oid
where relkind in ('r', 'm', 'v') and not relhassubclass and not relrowsecurity"""
# A write gives a row a later transaction. Ages are counted from now, and so are taken from that of a fixed one.
_ROWS = "concat_ws(' ', count(*), count(*) * age('3'::xid) - sum(age(xmin)))"


def stamps(database: Database, names: Sequence[str]) -> dict[str, str]:
    listed = database.cursor(_RELATIONS.format(", ".join(map(database.literal, names)))).fetchall()
    found, scans = {}, []
    for name, is_view, size, identity, detail in listed:
        if not is_view and size <= _SMALL_BYTES:
            scans.append(f"select {database.literal(name)}, '{identity} ' || {_ROWS} from {name}")
        elif detail:
            found[name] = f"{'view ' if is_view else ''}{identity} {detail}"
    return found | (dict(database.scan(" union all ".join(scans))) if scans else {})
