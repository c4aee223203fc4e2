"""The plugin contract. A plugin takes only the arguments that it needs and returns a list of findings, or nothing."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from pathlib import Path

    import click

    from dbt_dex import (
        Change,
        Column,
        Config,
        Drift,
        Estimate,
        FileChange,
        Finding,
        Invocation,
        Layer,
        Node,
        Project,
        Report,
        Statement,
        Verification,
        Warehouse,
    )

hookspec = pluggy.HookspecMarker("dbt_dex")


@hookspec
def dex_add_commands(cli: click.Group) -> None:
    """Add commands to the command line. A command that returns a `Report` gets `--json` and the exit codes."""


@hookspec(firstresult=True)
def dex_warehouse(adapter_type: str) -> Warehouse | None:
    """Describe the warehouse behind a dbt adapter type, or return nothing to leave it to another plugin."""


@hookspec
def dex_validate_files(files: Sequence[FileChange], project: Project | None, config: Config) -> list[Finding] | None:
    """Judge the text of a change's files. `project` is the nearest state that dbt could parse, if any."""


@hookspec(firstresult=True)
def dex_is_private(path: str, kind: str, text: str, config: Config) -> bool | None:
    """Return `True` if this text holds secrets or personal data, so that no diff shows it and no plan stores it."""


@hookspec
def dex_validate(project: Project, nodes: Sequence[Node], change: Change | None) -> list[Finding] | None:
    """Judge a parsed project: the changed nodes of a plan, or the selected nodes of a build, where `change` is `None`.

    An error on a node that the change did not edit is tried again on the earlier project. If it is there too, it
    becomes an `already_broken` warning.
    """


@hookspec
def dex_diff(
    project: Project,
    before: Mapping[str, Sequence[Column]],
    after: Mapping[str, Sequence[Column]],
    change: Change | None,
    data: dict[str, object],
) -> list[Finding] | None:
    """Report what a plan will change, or what a build did. Columns are by node id; `data` is the report's."""


@hookspec
def dex_before_invoke(invocation: Invocation) -> list[Finding] | None:
    """dbt has parsed the project and selected nodes, and has sent nothing yet. An error stops the command."""


@hookspec
def dex_preflight(invocation: Invocation) -> list[Finding] | None:
    """The guards allow a writing command, and nothing is spent yet. Free queries are fine. An error stops it."""


@hookspec(firstresult=True)
def dex_estimate_cost(project: Project, node: Node) -> Estimate | None:
    """Price a node in the warehouse's unit, or return nothing to leave it to a dry run, history or EXPLAIN."""


@hookspec
def dex_start(invocation: Invocation) -> list[Finding] | None:
    """A writing command is allowed and paid for, and dbt has built nothing yet: the moment to note how things stand."""


@hookspec
def dex_verify(verification: Verification, node: Node) -> list[Finding] | None:
    """Judge one node's rows, for `maintain verify` and after a build. Scan inside `verification.check`."""


@hookspec
def dex_before_statement(statement: Statement, invocation: Invocation) -> list[Finding] | None:
    """A statement is about to be sent, perhaps on one of dbt's threads. An error keeps it from running."""


@hookspec
def dex_after_invoke(invocation: Invocation) -> list[Finding] | None:
    """The dbt command has ended, well or badly. `invocation.results` holds what ran."""


@hookspec
def dex_semantic_layer(project: Project) -> Layer | None:
    """Read one format's semantic layer, or return nothing if the project has none in that format."""


@hookspec
def dex_snapshot(project: Project) -> dict[str, object] | None:
    """Add JSON values to the baseline, under a key of your own. It is committed: no row values, and no clock."""


@hookspec
def dex_drift(drift: Drift) -> list[Finding] | None:
    """Compare the project and the warehouse with the baseline. What you added is in `drift.baseline.plugins`."""


@hookspec(firstresult=True)
def dex_reconcile(project: Project, finding: Finding) -> dict[str, str] | None:
    """Answer one finding of drift with the new text of files, by path, or return nothing to leave it to dbt-dex."""


@hookspec
def dex_report(report: Report, folder: Path) -> list[Finding] | None:
    """Write a command's answer in a format of your own, into the folder of `--report-dir`. Secrets are masked in it."""
