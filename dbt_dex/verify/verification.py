"""The `Verification` object that `dex_verify` hooks receive: queries on a node's rows, and each check's result."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from dbt_dex.base.errors import DexError, QueryError
from dbt_dex.base.findings import Finding
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.rows.scanning import Scanning
from dbt_dex.verify import accepted
from dbt_dex.verify.causes import Causes
from dbt_dex.verify.grouping import EffectKind, folded, merged, with_effect
from dbt_dex.verify.model_rows import ModelRows

Status = Literal["satisfied", "contradicted", "not_applicable", "unchecked"]
_CODE_OF_EFFECT = {"null_column": "fully_null_column", "no_rows": "row_loss", "no_match": "join_zero_overlap"}


@dataclass(frozen=True)
class Shown:
    """What a check that found no fault has shown."""

    reason: str


Verdict = Finding | Shown | str | None


class Verification(ModelRows):
    """Judges stored relations or, given the ids that are `planned`, the rows that their code would give."""

    def __init__(
        self,
        project: Project,
        scanning: Scanning | None = None,
        *,
        compiled: Mapping[str, str] | None = None,
        planned: Iterable[str] = (),
    ) -> None:
        super().__init__(project, compiled, planned)
        self.scanning = scanning or Scanning(project, "--verify")
        self.after_build = compiled is not None
        self.records: dict[str, list[dict[str, Any]]] = {}
        self.suppressed: list[dict[str, Any]] = []
        self.accepted: list[Finding] = []
        """What was found, and is not reported because the team has accepted it."""
        self.causes = Causes(self)

    def run(self, nodes: Sequence[Node]) -> list[Finding]:
        """The findings to report, one for each cause."""
        try:
            known, notes = accepted.load(self.project.session.config.root), []
        except DexError as error:  # The rows are still worth checking.
            known, notes = {}, [Finding("invalid_file", "warning", str(error), path=accepted.PATH)]
        return self.to_report(self.gather(nodes), known) + notes

    def gather(self, nodes: Sequence[Node]) -> list[Finding]:
        """Run every check, and leave out what a model's meta accepts or what harms nothing."""
        project, findings = self.project, []
        # A branch under review could add the meta that silences it. What its base has too is excused there anyway.
        under_review = project.session.policy_vars is not None
        with self.scanning.limited():
            for node in nodes:
                for finding in project.session.plugins.findings("dex_verify", verification=self, node=node):
                    if not under_review and _meta_accepts(finding, node, project.nodes.get(finding.node or "", node)):
                        self.suppress(finding.code, node, "the model's meta accepts it")
                    else:
                        findings.append(finding)
            findings = merged(findings)
            unused = [each for each in findings if each.code == "source_empty" and self._only_unused(each)]
        for finding in unused:
            self.suppress(finding.code, project.nodes[str(finding.node)], "no other rows are lost by that")
        return [finding for finding in findings if finding not in unused]

    def to_report(self, findings: Sequence[Finding], known: accepted.Accepted) -> list[Finding]:
        reported, quiet = accepted.sift(findings, known)
        self.accepted += folded(quiet)
        return folded(reported)

    def summary(self) -> dict[str, Any]:
        quiet = [{"code": each.code, "node": each.node, "message": each.message} for each in self.accepted]
        return {**self.records, "suppressed": self.suppressed, "accepted": quiet}

    def check(self, name: str, node: Node, subject: str, judge: Callable[[], Verdict]) -> list[Finding]:
        """Run a scanning check and record it.

        `judge` gives a finding, what it has `shown`, or as text why there is nothing to judge.
        """
        try:
            if self.scanning.why_not:
                raise QueryError(self.scanning.why_not)
            verdict = judge()
        except QueryError as error:
            self.record(name, node, subject, "unchecked", str(error).splitlines()[0])
            return []
        if isinstance(verdict, Finding):
            self.record(name, node, subject, "contradicted", verdict.message)
            return [verdict]
        if isinstance(verdict, str):
            self.record(name, node, subject, "not_applicable", verdict)
        else:
            self.record(name, node, subject, "satisfied", verdict.reason if verdict else "it found no fault")
        return []

    @staticmethod
    def shown(reason: str) -> Shown:
        return Shown(reason)

    @staticmethod
    def following(cause: Finding, node: Node, kind: EffectKind, name: str = "") -> Finding:
        """The finding of a cause, with one thing that follows from it in a node."""
        return with_effect(cause, node, kind, name)

    def record(self, name: str, node: Node, subject: str, status: Status, reason: str) -> None:
        self.records.setdefault(name, []).append(
            {"node": node.id, "subject": subject, "status": status, "reason": reason}
        )

    def suppress(self, check: str, node: Node, reason: str) -> None:
        self.suppressed.append({"check": check, "node": node.id, "reason": reason})

    def _only_unused(self, empty_source: Finding) -> bool:
        """Whether it only empties models that have no other rows to work on, as an optional table does."""
        project, effects = self.project, empty_source.data["effects"]
        if any(effect["kind"] != "no_rows" for effect in effects):
            return False
        inputs = (parent for effect in effects for parent in project.parents(project.nodes[effect["node"]]))
        try:
            return not any(self.counts(each).rows for each in inputs if self.columns(each))
        except QueryError:
            return False


def _meta_accepts(finding: Finding, checked: Node, at_fault: Node) -> bool:
    """The meta of the checked model may name the effect, and that of the model at fault the cause."""
    effects = {each["kind"] for each in finding.data.get("effects", ()) if each["node"] == checked.id}
    codes = {finding.code, *(_CODE_OF_EFFECT[kind] for kind in effects)}
    return finding.severity != "error" and (
        finding.code in (at_fault.dex_meta.get("accept") or ())
        or any(code in (checked.dex_meta.get("accept") or ()) for code in codes)
    )
