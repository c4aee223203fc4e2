"""Names each node that failed in a dbt command, and each failed test with its count."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from dbt_dex import Finding, counted, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Invocation


@hookimpl
def dex_after_invoke(invocation: Invocation) -> Iterator[Finding]:
    project = invocation.project
    for result in invocation.results if project else ():
        node, count = result.node, result.failures
        if (
            not project
            or result.status in ("success", "pass", "skipped", "no-op")
            or "dbt-dex refused: " in result.message
        ):
            continue  # A refused statement has a finding of its own.
        where = project.locate(node) if node.path else {"node": node.id}
        if node.kind == "test" and result.status in ("fail", "warn"):
            message = f"The {node.label} found {counted(count or 0, 'failing row')}."
            column = node.tested_column
            failed = result.status == "fail"
            yield Finding(
                "test_failed",
                "error" if failed else "warning",
                message,
                column=column,
                data={"failures": count},
                **where,
            )
        elif node.kind == "unit_test" and result.status == "fail":
            yield Finding(
                "test_failed",
                "error",
                f"The {node.label} gave other rows than it expects.",
                data={"failures": count},
                **where,
            )
        elif invocation.stopped and (
            re.search(r"(?i)cancel|interrupt|terminating connection", result.message)
            or project.database.warehouse.is_cut(result.message)
        ):
            continue  # We stopped it, and have said why.
        elif result.status != "warn":
            # dbt's first line repeats the node's name, and the warehouse's last ones quote the SQL.
            lines = [line.strip() for line in result.message.split("\n\n")[0].splitlines()]
            # That file may be a temporary one, which would make the same failure read differently on each run.
            lines = [line for line in lines if not line.startswith("compiled code at ")]
            cause = " ".join(lines[1:3] or lines)[:400] or result.status
            if project.database.warehouse.is_cut(cause):
                message = f"The connection to the warehouse was lost while the {node.label} ran: {cause}"
                fix = "Once the warehouse answers, `dbt-dex retry` goes on from here."
                yield Finding("connection_lost", "error", message, fix, data={"interrupted": node.id})
            else:
                yield Finding("node_failed", "error", f"The {node.label} failed: {cause}", **where)
