"""The SQL of a bridge model: one row for each pair of a row's key and an id in its JSON array."""

import re

from dbt_dex.author.layers import Timestamps
from dbt_dex.author.naming import entity, matching, own_id_names, require_plain, snake
from dbt_dex.author.sources import Sources
from dbt_dex.author.workbench import Workbench
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.inflection import singular


def bridge_sql(
    bench: Workbench, sources: Sources, model: str, given: str, key: tuple[str, ...]
) -> tuple[str, tuple[str, str]]:
    """`given` is `table.column`, or `table.column[].field` for an array of objects. Also returns the two ids' names."""
    place, _, field = given.partition("[].")
    *table, wanted = place.split(".")
    if not table or len(key) not in (0, 2):
        raise DexError(
            "--bridge takes TABLE.COLUMN, and with it --key takes two columns.", "For example: deals.company_ids"
        )
    if not (ways := bench.warehouse.json_elements):
        raise DexError(f"There is no bridge template for {bench.database.type}.", "Write the SQL, and pass --sql.")
    if field:
        require_plain(field, "a field")
    parent = sources.find(tuple(table), models=True, but=model)
    columns = sources.columns(parent)
    types = {column.name: column.type for column in columns}
    if not (array := matching(wanted, types)):
        raise DexError(f"`{'.'.join(table)}` has no column `{wanted}`.", did_you_mean(wanted, types) or "")
    own = next(filter(None, (matching(name, types) for name in key[:1] or ("id", *own_id_names(table[-1])))), None)
    left = snake(own) if own and own.lower() != "id" else f"{entity(table[-1])}_id"
    right = key[1] if key else singular(re.sub(r"_?ids$", "", snake(array)).rpartition("__")[2] or "item") + "_id"
    if not own or left == right:
        raise DexError(
            f"It is not evident what identifies a row of `{'.'.join(table)}` and an element of `{array}`.",
            "Pass --key PARENT_COLUMN,NAME_FOR_THE_ELEMENT.",
        )
    require_plain(right, "a column")
    join, whole, part = ways
    is_text = bool(re.fullmatch(r"(?i)(nullable\()?(n?varchar|character|text|string)[^\[]*", types[array]))
    as_json = bench.warehouse.as_json[not is_text].format(bench.identifier(array))
    moment = Timestamps.best(columns)
    moment = bench.identifier(moment) if moment else None
    element = part.format(field=field) if field else whole.format()
    first = [left if bench.identifier(own) == left else f"{bench.identifier(own)} as {left}", f"{as_json} as items"]
    second = [f"parents.{left}", f"{element} as {right}"]
    last = [left, right]
    if moment:
        first, second, last = [*first, moment], [*second, f"parents.{moment}"], [*last, f"max({moment}) as {moment}"]
    elements = join.format(json="parents.items")
    elements = elements if elements.startswith(",") else f"\n    {elements}"
    inner, outer = ",\n        ", ",\n    "
    return (
        f"with parents as (\n\n    select\n        {inner.join(first)}\n    from {parent.jinja}\n\n),\n\n"
        f"pairs as (\n\n    select\n        {inner.join(second)}\n    from parents{elements}\n\n)\n\n"
        f"select\n    {outer.join(last)}\nfrom pairs\nwhere {right} is not null\ngroup by {left}, {right}\n"
    ), (left, right)
