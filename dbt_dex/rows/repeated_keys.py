"""Finds the declared keys that a change makes repeat, which a build would only tell by a failed test."""

from collections.abc import Iterator

from dbt_dex.base.findings import Finding, counted
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.files.dbt_package import repeated_keys
from dbt_dex.rows.comparison import Comparison, Difference, Side
from dbt_dex.rows.declared import Key, keys_of


def newly_repeated(project: Project, node: Node, compared: Comparison, found: Difference) -> Iterator[Finding]:
    changed = {name.lower() for name in (*found.columns, *compared.unshared["columns_added"])}
    for key in keys_of(project, node):
        shown_unique = not found.unkeyed_rows and {name.lower() for name in found.key} == set(key.columns)
        if shown_unique or not (found.added or key.where or changed.intersection(key.columns)):
            continue
        now = _repeating(project, compared.sides[1], key)
        if now and now > (was := _repeating(project, compared.sides[0], key)):
            message = f"In the {node.label}, {counted(now, 'value')} of the key `{', '.join(key.columns)}` will repeat"
            message += f", where {was:,} did." if was else "."
            fails = key.test.id if key.test and key.binds else None
            message += f" The test `{key.test.name}` will fail." if key.test and fails else ""
            data = {"key": list(key.columns), "duplicate_keys": now, "before": was, "failing_test": fails}
            fix = "Look for a join that multiplies rows, or correct the key."
            yield Finding("key_repeats", "warning", message, fix, data=data, **project.locate(node))


def _repeating(project: Project, side: Side, key: Key) -> int:
    spelled = {column.name.lower(): project.database.quote(column.name) for column in side.columns}
    if not spelled.keys() >= set(key.columns):
        return 0
    quoted = [spelled[name] for name in key.columns]
    repeated = repeated_keys(f"({side.sql}\n) as dex_side", quoted, key.condition(quoted))
    return int(project.database.scan(f"select count(*) from {repeated}")[0][0])
