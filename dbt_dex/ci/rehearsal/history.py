"""Counts the rows that production keeps, and that a rebuild could not make again."""

from collections.abc import Collection, Iterator, Mapping

from dbt_dex.base.errors import QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.ci.rehearsal import wording
from dbt_dex.ci.rehearsal.next_run import NextRun
from dbt_dex.rows.attribution import reason_in
from dbt_dex.rows.column_origins import Origins
from dbt_dex.rows.increments import Increments, keeps_rows
from dbt_dex.rows.tally import Tally
from dbt_dex.rows.versions import Version


def history_lost(run: NextRun, rebuilt: Mapping[Node, str], reached: Collection[Node]) -> Iterator[Finding]:
    """`rebuilt` has production's table for each model that starts anew.

    It goes by the base's code, since what the branch's leaves out is meant to go.
    """
    base = run.base.project
    anew = {node.id for node in reached if node in rebuilt or not keeps_rows(node)}
    for node, table in rebuilt.items():
        was = base.nodes.get(node.id)
        try:
            database = run.stage.reading(table)
            if not (was and base.bind(was).sql):
                raise QueryError("the base's version of it cannot be run as a query")
            increments = Increments(Origins(base), was)
            sides = {"p": f"select * from {table}", "m": Version(base, anew).computing(was)}
            tally = Tally(database, sides, increments.key, increments.unstable)
            if rows := int(tally.ask("sum(case when p > m then p - m else 0 end)")[0][0] or 0):
                yield wording.history_lost(run.project, node, rows, "A rebuild")
        except QueryError as error:
            subject = f"Whether a rebuild of the {node.label} loses history"
            yield Finding.unchecked("rehearsal", subject, f"{reason_in(error)}.", **run.project.locate(node))
