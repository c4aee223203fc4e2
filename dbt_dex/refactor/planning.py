"""Runs `transform rename`, `remove` and `place`: generates edits, verifies them, and stores them as a plan."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from dbt_dex.base.deploy import Step
from dbt_dex.base.edits import Edit
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, require_choice
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.engine.parsing.parser import Parser
from dbt_dex.engine.project import Project
from dbt_dex.plans.change import Change
from dbt_dex.plans.payload import resolve
from dbt_dex.plans.pipeline import judge
from dbt_dex.plans.planning import refused, store
from dbt_dex.plans.remembering_parser import RememberingParser
from dbt_dex.plans.set_aside import SET_ASIDE, UNREAD
from dbt_dex.refactor import column, names
from dbt_dex.refactor.boundaries import Boundaries
from dbt_dex.refactor.draft import Draft
from dbt_dex.refactor.other_vars import WithVars
from dbt_dex.refactor.placement import Placement
from dbt_dex.refactor.proof import Intent, Proof
from dbt_dex.refactor.removal import remove_definition
from dbt_dex.refactor.through import RenameThrough
from dbt_dex.sql.templates import whole_word

KINDS = ("column", "model", "seed", "snapshot", "source", "macro", "var")
# What a plan would say of a rename, which it takes for one column lost and another gained.
_SAID_BETTER = ("column_added", "column_removed", "incremental_schema_change", "columns_affected", "metrics_affected")
_BY_HAND = "Write the edits yourself for `dbt-dex transform plan`."


def rename(scope: Scope, kind: str, old: str, new: str, *, through: bool = False, confirm: bool = False) -> Report:
    require_choice(kind, KINDS, "a kind that can be renamed")
    if through and kind != "column":
        raise DexError(f"--through is for a column, and this is a {kind}.", "Leave it out.")

    with _drafting(scope, "transform rename") as (parser, draft):
        by_kind = {"source": names.rename_source, "macro": names.rename_macro, "var": names.rename_var}
        others: list[WithVars] = []
        steps = None
        if through:
            going = RenameThrough(parser, draft, old, new)
            going.run()
            draft, intent, others, steps = going.draft, going.intent, going.others, going.steps
        elif kind == "column":
            intent, others = column.rename_column(parser, draft, *column.renamable(draft, old, new), Boundaries())
        else:
            intent = by_kind[kind](draft, old, new) if kind in by_kind else names.rename_node(draft, kind, old, new)
        title = f"rename {kind} {old} to {intent.new}"
        return _offer(parser, draft, title, intent, confirm, about=(kind, old), others=others, steps=steps)


def remove(scope: Scope, kind: str, name: str, edits: Sequence[Edit] = (), *, confirm: bool = False) -> Report:
    require_choice(kind, KINDS, "a kind that can be removed")
    files, refusals = resolve(scope.root(), edits)
    if refusals:
        return refused(refusals)

    with _drafting(scope, "transform remove", {file.path: file.after for file in files}) as (parser, draft):
        report = _offer(
            parser, draft, f"remove {kind} {name}", remove_definition(draft, kind, name), confirm, about=(kind, name)
        )
    report.data |= {"proven": False} if files else {}
    return report


def place(scope: Scope, column: str, targets: Sequence[str], expr: str, *, explain: bool, confirm: bool) -> Report:
    with _drafting(scope, "transform place") as (parser, draft):
        placement = Placement(draft, column, targets, expr)
        data = placement.decide()
        if explain:
            return Report({"plan_id": None, "explain": True, **data}, draft.refusals, view="refactor")
        return _offer(parser, draft, f"place column {column}", placement.intent, confirm, data, placement.faults)


@contextmanager
def _drafting(
    scope: Scope, command: str, given: dict[str, str | None] | None = None
) -> Iterator[tuple[RememberingParser, Draft]]:
    with RememberingParser.opened(scope, command) as parser:
        yield parser, Draft(parser.loadable(given or {}), given)


def _unread_mentions(draft: Draft, kind: str, name: str, findings: Sequence[Finding]) -> Iterator[Finding]:
    """A file that dbt cannot parse was set aside, and would keep the old name."""
    is_node = draft.project.names.find(name, (kind,))
    word = draft.project.node(name, (kind,)).bare_name if is_node else name.rpartition(".")[2]
    broken = (f.path for f in findings if f.code == "already_broken" and f.data.get("code") == "parse_failed")
    unread = dict.fromkeys(broken, ("dbt cannot parse it", "Correct the file first."))
    unread |= {path: (reason, _BY_HAND) for path, reason in draft.project.set_aside.items()}
    unread |= {f.path: (f.data["reason"].rstrip("."), _BY_HAND) for f in findings if f.data.get("check") == UNREAD}
    for path, (reason, fix) in unread.items():
        text = draft.read(path).replace("\0", "") if path else ""  # Without its NULs, UTF-16 shows its names.
        if not whole_word(word).search(text):
            continue
        holders = [owner := draft.column(name)[0], *draft.project.downstream([owner])] if kind == "column" else []
        if not holders or any(whole_word(node.bare_name).search(text) for node in holders):
            message = f"This file holds `{word}`, and {reason}, so its uses could not be followed."
            yield Finding("unproven", "error", message, fix, path)


def _unproven_beside_dbt_2(findings: Sequence[Finding]) -> Iterator[Finding]:
    told = {finding.path for finding in findings if finding.severity == "error"}
    for finding in findings:
        if finding.data.get("check") == SET_ASIDE and finding.path not in told:
            message = f"This is not provably safe, since it meets a file that is set aside: {finding.data['reason']}"
            yield Finding("unproven", "error", message, _BY_HAND, finding.path)


def _offer(
    parser: Parser,
    draft: Draft,
    title: str,
    intent: Intent,
    confirm: bool,
    data: dict[str, object] | None = None,
    also: Callable[[Change], Iterator[Finding]] | None = None,
    about: tuple[str, str] | None = None,
    others: Sequence[WithVars] = (),
    steps: Callable[[Project], list[Step]] | None = None,
) -> Report:
    proven, deploy = False, list[Step]()

    def proof(change: Change) -> list[Finding]:
        nonlocal proven
        findings = [*Proof(draft.tracer, intent, change).findings(), *(also(change) if also else ())]
        proven = not findings
        deploy[:] = steps(change.after) if steps and proven else []
        return findings

    files = draft.changes()
    # These come first, so that what the last parse leaves behind is the project's own.
    with_other_vars = [] if draft.refusals else [fault for other in others for fault in other.faults(files)]
    report = (
        Report(findings=draft.refusals)
        if draft.refusals
        else judge(parser, files, proof=proof, keeps_values=intent.renames or not draft.given)
    )
    report.findings[:0] = with_other_vars if report.ok else []
    if report.ok and not proven:
        message = "The project does not load after these edits, so nothing could be proven."
        report.findings.insert(0, Finding("unproven", "error", message, "Make `dbt parse` pass first."))
    report.findings[:0] = list(_unread_mentions(draft, *about, report.findings)) if about else []
    report.findings[:0] = list(_unproven_beside_dbt_2(report.findings))
    report.findings = draft.explained(report.findings)
    if intent.renames:
        report.findings = [finding for finding in report.findings if finding.code not in _SAID_BETTER]
        report.data.pop("impact", None)
    if report.ok:
        report.findings += draft.advice
        report.data |= {"sites": draft.sites, "notes": list(dict.fromkeys(draft.notes))}
        report.data |= {"deploy": [step.described() for step in deploy]} if steps else {}
    report.data |= {"proven": report.ok, **(data or {})}
    report = store(parser, title, files, report, confirm=confirm)
    report.view = "refactor"
    return report
