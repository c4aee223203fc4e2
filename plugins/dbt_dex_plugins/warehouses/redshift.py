"""Redshift: billed for the time that compute is active."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from dbt_dex import Estimate, PostgresFamily, Warehouse, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Database

_BYTES_PER_SECOND = 500e6


class Redshift(PostgresFamily):
    dialect = "redshift"
    text_type = "varchar(65535)"
    estimated_distinct = "approximate count(distinct {0})"

    def estimate(self, database: Database, sql: str) -> Estimate | None:
        # Redshift's plan costs hold huge penalties for moving data, so the scans say more about time.
        plan = "\n".join(row[0] for row in database.rows(f"explain {sql}"))
        scans = re.findall(r"Seq Scan .*rows=(\d+) width=(\d+)", plan)
        return Estimate(sum(int(rows) * int(width) for rows, width in scans) / _BYTES_PER_SECOND, "explain")


@hookimpl
def dex_warehouse(adapter_type: str) -> Warehouse | None:
    return Redshift() if adapter_type == "redshift" else None
