"""The findings that say how a model's rows change."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from math import log10

from dbt_dex.base.findings import Finding, some
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.rows.attribution import Attribution, describe_change
from dbt_dex.rows.comparison import Difference
from dbt_dex.rows.sizes import Size

_MOST_VALUES = 4


def findings_for(
    project: Project, node: Node, found: Difference, sizes: Mapping[str, Size], why: Attribution | None = None
) -> Iterator[Finding]:
    if found.rows_moved:
        causes = [each for each in why.edits if each.delta] if why else []
        emptied = not found.rows_after
        message = f"The {node.label} {'is emptied: it ' if emptied else ''}goes from {found.rows_before:,} to"
        message += f" {found.rows_after:,} rows ({found.delta:+,})"
        message += f": {found.added:,} added, {found.removed:,} removed." if found.added and found.removed else "."
        message += "".join(f" {cause.delta:+,} from {describe_change(cause.edit)}." for cause in causes)
        if why and why.interaction:
            message += f" {why.interaction:+,} from their interplay, or from upstream."
        line = max(causes, key=lambda cause: abs(cause.delta or 0)).line if causes else None
        data = {name: getattr(found, name) for name in ("delta", "rows_before", "rows_after", "added", "removed")}
        where = replace(project.locate(node), line=line)
        yield Finding("rows_changed", "warning" if why or emptied else "info", message, data=data, **where)
    for column, count in found.columns.items():
        size = sizes.get(column)
        message = f"In the {node.label}, {column_change(column, found, size)}"
        data = {"changed": count, **(asdict(size) if size else {})}
        yield Finding("values_changed", "info", message, column=column, data=data, **project.locate(node, column))


def column_change(column: str, found: Difference, size: Size | None) -> str:
    changes, details = f"changes in {found.columns[column]:,} of {found.rows_after:,} rows", []
    if size and size.sum and size.mean:
        (was, now), means = size.sum, [_number(each) for each in size.mean]
        if was is not None and now is not None and now != was:
            share = f" ({_percent((now - was) / abs(was))})" if was else ""
            changes = f"{'rises' if now > was else 'falls'} by {_number(abs(now - was))}{share}, and {changes}"
            details += [f"its sum goes from {_number(was)} to {_number(now)}"]
        elif was is not None and now is not None:
            details += [f"its sum stays {_number(now)}"]
        details += [f"its mean from {means[0]} to {means[1]}"] if details and means[0] != means[1] else []
    if size and size.values:
        moves = [f"'{value}' from {old:,} to {new:,}" for value, (old, new) in size.values.items()]
        details += [f"rows with {some(moves, _MOST_VALUES)}"]
    if size and size.nulls[0] != size.nulls[1]:
        details += [f"nulls from {size.nulls[0]:,} to {size.nulls[1]:,}"]
    return f"`{column}` {changes}: {', '.join(details)}." if details else f"`{column}` {changes}."


def _number(value: float | None) -> str:
    if not value or not 1 <= abs(value) < 1e18:
        return "null" if value is None else f"{value:.3g}"
    return f"{value:,.2f}".removesuffix(".00")


def _percent(share: float) -> str:
    """With enough decimals to be more than zero."""
    decimals = 1 if abs(share) >= 0.001 else min(int(-log10(abs(share))) - 1, 10)
    return f"{share:+,.{decimals}%}"
