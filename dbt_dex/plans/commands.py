"""The commands that validate, store and apply a change."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any

import click

from dbt_dex.base.edits import Edit
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import counted
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.command import A_PERSONS_DECISION, GROUPS, Offer, command

if TYPE_CHECKING:
    from dbt_dex.command import Values

GROUPS["transform"] = "Plan, apply and build changes to the project."


def edits_file(help: str, *, required: bool = False, declares: bool = False) -> Callable[[Any], Any]:
    """`--edits-file`, as the parameter `edits`, and for a command that `declares` also as `declarations`."""

    def read(context: click.Context, _: click.Parameter, file: IO[bytes] | None) -> Sequence[Edit] | None:
        from dbt_dex.plans.payload import MAX_PAYLOAD_BYTES, read_payload

        edits, declarations = read_payload(file.read(MAX_PAYLOAD_BYTES + 1)) if file else (None, [])
        if declarations and not declares:
            raise DexError("This command takes no `declarations`.", "Give them to `dbt-dex transform plan`.")
        context.params |= {"declarations": declarations} if declarations else {}
        return edits

    kind = click.File("rb")
    return click.option("--edits-file", "edits", type=kind, metavar="FILE", required=required, help=help, callback=read)


def _plans_that_are(*statuses: str) -> Values:
    def values(scope: Scope, _: Sequence[str]) -> dict[str, str]:
        from dbt_dex.plans.store import PlanStore

        plans = PlanStore(scope.root()).all()[0]
        return {plan.id: plan.intent for plan in plans if plan.status in statuses or not statuses}

    return values


@command("review", tool=Offer("reads", "base select verify"))
@click.option("--base", metavar="REF", help="Judge all that the branch changed since it left REF.")
@click.option("--select", "-s", metavar="SELECTOR", multiple=True, help="Compare the rows of these models only.")
def review(scope: Scope, base: str | None = None, *, select: Sequence[str] = (), confirm: bool = False) -> Report:
    """Say whether your uncommitted edits, or your branch, will build.

    Example: dbt-dex review --base main
    """
    from dbt_dex.plans import planning

    return planning.review(scope, base, [select] if isinstance(select, str) else select, confirm=confirm)


@command(
    "transform plan",
    tool=Offer(
        "plans",
        "intent edits tables verify",
        {
            "intent": "What the change is for, in a few words.",
            "scaffold": "Raw tables, as schema.table, to add staging models for.",
        },
        "Check edits against dbt and the warehouse: what would break downstream, and which rows would change. "
        "Stores a plan, and writes no file until transform_apply.",
    ),
)
@click.argument("intent")
@edits_file("The JSON payload, or - for standard input.", declares=True)
@click.option("--scaffold", "tables", metavar="TABLE", multiple=True, help="Add a staging model for this raw table.")
def plan(
    scope: Scope,
    intent: str,
    edits: Sequence[Edit] | None = None,
    declarations: Sequence[Mapping[str, Any]] = (),
    *,
    tables: Sequence[str] = (),
    confirm: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Check edits against dbt and the warehouse, and store them as a plan.

    No project file is written. The payload looks like this:

    \b
      {"edits": [{"path": "models/orders.sql", "content": "select ..."},
                 {"path": "models/old.sql", "op": "delete"}]}

    Example: dbt-dex transform plan "add net amount" --edits-file edits.json
    """
    if edits is None and not (tables or declarations):
        raise DexError("Give --edits-file, --scaffold or both.", "Try `dbt-dex transform plan --help`.")
    if tables and declarations:
        raise DexError("Declare models in a second plan, once the scaffold is applied.")
    if declarations:
        from dbt_dex.declarations.planning import plan_declarations

        return plan_declarations(scope.confirming(confirm), intent, edits or (), declarations)
    if tables:
        from dbt_dex.author.authoring import plan_scaffold

        return plan_scaffold(scope, intent, tables, edits or ())
    from dbt_dex.plans import planning

    if progress and sys.stderr.isatty():
        progress(f"Checking {counted(len(edits or ()), 'file')} with dbt and the warehouse")
    return planning.plan(scope, intent, edits or (), confirm=confirm)


@command(
    "transform apply",
    tool=Offer("destructive", "plan_id", summary="Write a plan's files, all or none.", required=("plan_id",)),
    completes={"plan_id": _plans_that_are("pending", "undone")},
)
@click.argument("plan_id", metavar="[ID]", required=False)
def apply(scope: Scope, plan_id: str | None = None, *, confirm: bool = False) -> Report:
    """Write a plan's files, all or none. Without ID, the latest pending plan.

    Example: dbt-dex transform apply p1a2b3c4d
    """
    from dbt_dex.plans import applying

    return applying.apply(scope, plan_id, confirm=confirm)


@command(
    "transform undo",
    tool=Offer("destructive", "plan_id", summary="Put back the files of a plan that you made.", required=("plan_id",)),
    completes={"plan_id": _plans_that_are("applied")},
)
@click.argument("plan_id", metavar="[ID]", required=False)
def undo(scope: Scope, plan_id: str | None = None, *, confirm: bool = False) -> Report:
    """Put back the files of an applied plan. Without ID, the last one applied.

    Example: dbt-dex transform undo
    """
    from dbt_dex.plans import applying

    return applying.undo(scope, plan_id, confirm=confirm)


@command("transform plans", tool=Offer("reads"))
def plans(scope: Scope) -> Report:
    """List stored plans, newest first.

    Example: dbt-dex transform plans
    """
    from dbt_dex.plans import applying

    return applying.plans(scope)


@command("transform show", tool=Offer("reads", "plan_id"), completes={"plan_id": _plans_that_are()})
@click.argument("plan_id", metavar="ID")
def show(scope: Scope, plan_id: str) -> Report:
    """Show a stored plan's diffs and findings.

    Example: dbt-dex transform show p1a2b3c4d
    """
    from dbt_dex.plans import applying

    return applying.show(scope, plan_id)


@command("transform discard", tool=A_PERSONS_DECISION, completes={"plan_id": _plans_that_are()})
@click.argument("plan_id", metavar="ID")
def discard(scope: Scope, plan_id: str) -> Report:
    """Forget a stored plan. The project's files stay as they are.

    Example: dbt-dex transform discard p1a2b3c4d
    """
    from dbt_dex.plans import applying

    return applying.discard(scope, plan_id)
