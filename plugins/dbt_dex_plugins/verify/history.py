"""Verifies a model of status changes against the snapshot that it is derived from."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from dbt_dex import Finding, Node, QueryError, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Verification
    from dbt_dex.verify.verification import Verdict


@hookimpl
def dex_verify(verification: Verification, node: Node) -> Iterator[Finding]:
    history = verification.declared(node).get("history") if node.kind == "model" else None
    if not history or not verification.columns(node):
        return
    named = verification.project.names.find(str(history["snapshot"]), ["snapshot"])
    snapshot = verification.project.nodes[named[0]] if named else None
    yield from verification.check(
        "temporal_contracts", node, "transitions", partial(_transitions, verification, node, snapshot, history)
    )
    if snapshot and history.get("at") and history.get("time") == "business":
        stamps = {"dbt_valid_from", "dbt_valid_to", "dbt_updated_at"}
        from_dbt = any(
            parent is snapshot and name.lower() in stamps
            for parent, name, _ in verification.origins.made_from(node, history["at"])
        )
        if from_dbt and snapshot.config.get("strategy") == "check" and not snapshot.config.get("updated_at"):
            message = (
                f"In the {node.label}, `{history['at']}` is declared business time,"
                f" but it is when `{snapshot.name}` happened to run."
            )
            verification.record("temporal_contracts", node, "time", "contradicted", message)
            fix = "Declare `time: capture`, or give the snapshot an `updated_at`."
            yield Finding(
                "history_broken",
                "error",
                message,
                fix,
                column=history["at"],
                data={"subject": "time", "first_model": node.id},
                **verification.project.locate(node, history["at"]),
            )
        else:
            verification.record(
                "temporal_contracts", node, "time", "satisfied", "it is not the time of a snapshot's run"
            )


def _transitions(verification: Verification, node: Node, snapshot: Node | None, history: dict[str, Any]) -> Verdict:
    if not snapshot or not verification.columns(snapshot):
        raise QueryError(f"the snapshot `{history['snapshot']}` is not in the warehouse")
    renamed = snapshot.config.get("snapshot_meta_column_names") or {}
    entity, status, since = (
        verification.quoted(snapshot, name)
        for name in (history["entity"], history["status"], renamed.get("dbt_valid_from") or "dbt_valid_from")
    )
    window = f"over (partition by {entity} order by {since})"
    kept = f" where {status} is not null" if history.get("null_status") == "ignore" else ""
    observed = (
        f"select {entity} as dex_entity, {status} as dex_status, lag({status}) {window} as dex_previous,"
        f" row_number() {window} as dex_nth from {verification.rows_of(snapshot)}{kept}"
    )
    is_change = (
        f"case when dex_nth = 1 then {int(history.get('first_observation') == 'transition')}"
        " when dex_status = dex_previous then 0"
        " when dex_status is null and dex_previous is null then 0 else 1 end"
    )
    both = (
        f"select dex_entity, {is_change} as due, 0 as held, 1 as known from ({observed}) as dex_observed"
        f" union all select {verification.quoted(node, history['entity'])}, 0, 1, 0 from {verification.rows_of(node)}"
    )
    # With `entities: all`, an entity that never changed still has one row.
    least = int(history.get("entities") == "all")
    expected = f"case when sum(due) = 0 and sum(known) > 0 then {least} else sum(due) end"
    wrong = verification.number(
        f"select count(*) from (select dex_entity from ({both}) as dex_both group by"
        f" dex_entity having sum(held) <> {expected}) as dex_wrong"
    )
    if not wrong:
        shown = verification.shown(f"each entity has one row for each change of `{history['status']}`")
        return shown if verification.counts(snapshot).rows else "the snapshot has no rows"
    message = (
        f"The {node.label} should have one row for each change of `{history['status']}` in"
        f" `{snapshot.name}`, but for {wrong:,} entities it does not."
    )
    fix = "Check how it treats the first observation, null statuses, and versions in which something else changed."
    return Finding(
        "history_broken",
        "error",
        message,
        fix,
        data={"subject": "transitions", "entities": wrong, "affected": wrong, "first_model": node.id},
        **verification.project.locate(node),
    )
