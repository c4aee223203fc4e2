"""Collects the edits of one refactoring, and any reasons to refuse it."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath

from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.base.nodes import Node
from dbt_dex.engine.project import Project
from dbt_dex.files.inputs import read_leniently, read_text
from dbt_dex.files.layout import Layout
from dbt_dex.files.paths import why_unsafe
from dbt_dex.lineage import files
from dbt_dex.lineage.mentions import Mention
from dbt_dex.lineage.tracing import Tracer
from dbt_dex.sql.queries import line_at
from dbt_dex.sql.splices import Overlap, Splice, splice
from dbt_dex.sql.templates import whole_word
from dbt_dex.yaml.document import Document
from dbt_dex.yaml.splices import SharedEntry

_YAML_WORDS = ("true", "false", "yes", "no", "on", "off", "null")
_TURN_IT_ON = "Run the rename with the --vars or the --target that make it run, or take it out first."

Place = tuple[str, int]
"""A file, and an offset in it."""


class Draft:
    def __init__(self, project: Project, given: Mapping[str, str | None] | None = None) -> None:
        """`given` holds earlier edits, such as the user's own, which `project` has laid over it already."""
        self.project, self.tracer, self.layout = project, Tracer(project), Layout.at(project.root)
        self.given = given or {}
        self._mentions: dict[str, list[Mention]] = {}
        self._texts = {path: text or "" for path, text in self.given.items()}
        self.start_over()

    def start_over(self) -> None:
        self.refusals: list[Finding] = []
        self.suspects: list[Finding] = []
        """Reasons to give for a node if its proof fails, since the proof can tell only what would differ."""
        self.not_run: dict[Place, Finding] = {}
        """Places that may name what changes and did not run, each with its refusal unless some run reaches it."""
        self.ran: set[Place] = set()
        self.advice: list[Finding] = []
        self.notes: list[str] = []
        self.splices: dict[str, dict[Splice, str]] = {}
        self.moves: dict[str, str | None] = {}
        """The new path of a file, or `None` to delete it."""
        self.created: dict[str, str] = {}

    def read(self, path: str) -> str:
        if path not in self._texts:
            self._texts[path] = read_leniently(self.project.root / path)
        return self._texts[path]

    @cached_property
    def paths(self) -> list[str]:
        return sorted({*files.paths(self.project.root), *self.given})

    def is_own(self, path: str) -> bool:
        return not path.startswith(f"{self.layout.packages}/")

    def mentions(self, *texts: str) -> Iterator[tuple[str, Mention]]:
        """The mentions in every file that holds one of these texts."""
        wanted = re.compile("|".join(map(re.escape, texts)), re.IGNORECASE)
        for path in self.paths:
            if files.is_scanned(path) and "/fixtures/" not in path and wanted.search(self.read(path)):
                yield from ((path, mention) for mention in self.mentions_in(path))

    def mentions_in(self, path: str) -> list[Mention]:
        if path not in self._mentions:
            self._mentions[path] = files.scan(path, self.read(path))
        return self._mentions[path]

    def column(self, name: str) -> tuple[Node, str]:
        """The node and the column that `model.column` means."""
        owner, _, column = name.rpartition(".")
        if not owner:
            word, nodes = whole_word(column), self.project.nodes.values()
            naming = [n for n in nodes if n.kind in ("model", "snapshot") and word.search(n.code)][:40]
            naming += [node for node in nodes if node.kind == "seed"]
            holders = [f"{node.name}.{found}" for node in naming if (found := self.column_of(node, column))]
            choices = f": {', '.join(holders[:12])}" if holders else ", such as orders.status"
            raise DexError(f"`{column}` alone could be a column of any model.", f"Name it as model.column{choices}.")
        node = self.project.node(owner)
        columns = self.project.columns(node)
        if found := self.column_of(node, column):
            return node, found
        if columns is None:
            binding = self.project.bind(node)
            reason = binding.problem.message if binding.problem else binding.unchecked
            raise DexError(f"The columns of the {node.label} are unknown: {reason}.", "Make it build first.")
        names = [each.name for each in columns]
        hint = did_you_mean(column, names) or f"It has: {', '.join(names)}."
        raise DexError(f"The {node.label} has no column `{column}`.", hint)

    def column_of(self, node: Node, name: str) -> str | None:
        names = [column.name for column in self.project.columns(node) or ()]
        return name if name in names else next((found for found in names if found.lower() == name.lower()), None)

    def edit(self, path: str, change: Splice, form: str) -> None:
        if self._may_write(path, change.start):
            self.splices.setdefault(path, {}).setdefault(change, form)

    def edit_yaml(self, path: str, offset: int, make: Callable[[], Splice], form: str) -> None:
        try:
            self.edit(path, make(), form)
        except SharedEntry:
            self.refuse_shared(path, offset)

    def move(self, path: str, new_path: str | None) -> None:
        if new_path and (self.project.root / new_path).exists():
            self.refuse("name_taken", f"The file {new_path} exists already.", "Choose another name.", new_path)
        elif self._may_write(path, None):
            self.moves[path] = new_path

    def create(self, path: str, text: str) -> None:
        if (self.project.root / path).exists():
            self.refuse("name_taken", f"The file {path} exists already.", "Give that file another name first.", path)
        elif self._may_write(path, None):
            self.created[path] = text

    def replace(self, chosen: list[tuple[str, Mention]], new_text: Callable[[str], str]) -> None:
        """Give mentions a new name, unless that would change another place through a YAML anchor."""
        places = Counter((path, mention.start) for path, mention in chosen)
        for path, mention in chosen:
            text = self.read(path)
            anchored = path.endswith((".yml", ".yaml")) and re.search(r"[\s\[,]\*\w", text)
            if mention.start == mention.end:
                fix = "Write it plainly, without escapes."
                self.refuse("not_editable", f"`{mention.name}` cannot be replaced here.", fix, path, mention.start)
            elif anchored and len(Document(text).scalars_at(mention.start)) > places[path, mention.start]:
                self.refuse_shared(path, mention.start)
            else:
                new = new_text(text[mention.start : mention.end])
                self.edit(path, Splice(mention.start, mention.end, new), mention.form)

    def refuse(
        self, code: str, message: str, fix: str, path: str, offset: int | None = None, node: Node | None = None
    ) -> None:
        line = None if offset is None else line_at(self.read(path), offset)
        self.refuse_at(code, message, fix, path, line, node)

    def refuse_at(
        self, code: str, message: str, fix: str, path: str, line: int | None, node: Node | None = None
    ) -> None:
        finding = Finding(code, "error", message, fix, path, line, node.id if node else None)
        self.refusals += [] if finding in self.refusals else [finding]

    def suspect(self, code: str, message: str, fix: str, path: str, offset: int, node: Node) -> None:
        self.suspects.append(Finding(code, "error", message, fix, path, line_at(self.read(path), offset), node.id))

    def explained(self, findings: list[Finding]) -> list[Finding]:
        """With its likely cause before a node's error, and no `unproven` for a node that has a better one."""
        failed = {finding.node for finding in findings if finding.severity == "error"}
        suspects = (each for at, each in enumerate(self.suspects) if each not in (*self.suspects[:at], *findings))
        causes = [each for each in suspects if each.node in failed]
        fixes = {cause.node: cause.fix for cause in causes}
        findings = [*causes, *(replace(each, fix=each.fix or fixes.get(each.node)) for each in findings)]
        better = {f.node for f in findings if f.severity == "error" and f.code != "unproven" and f.node}
        return [finding for finding in findings if not (finding.code == "unproven" and finding.node in better)]

    def note_not_run(self, place: Place, message: str, offset: int, node: Node | None = None) -> None:
        path, line = place[0], line_at(self.read(place[0]), offset)
        finding = Finding("branch_not_run", "error", message, _TURN_IT_ON, path, line, node.id if node else None)
        self.not_run.setdefault(place, finding)

    def refuse_shared(self, path: str, offset: int) -> None:
        message = "This text also serves another place, which must not change."
        self.refuse("shared_definition", message, "Give each place its own copy first.", path, offset)

    def advise(self, node: Node, message: str, fix: str) -> None:
        """Name something that the user must still do in the warehouse."""
        self.advice.append(Finding("warehouse_step", "warning", message, fix, self.project.path_of(node), node=node.id))

    @property
    def sites(self) -> dict[str, int]:
        return dict(Counter(form for splices in self.splices.values() for form in splices.values() if form))

    def changes(self) -> list[FileChange]:
        after = {**self.given, **self.created}
        for path, splices in self.splices.items():
            try:
                after[path] = splice(self.read(path), splices)
            except Overlap as overlap:
                message = "This text runs more than once, and would need a different edit each time."
                self.refuse("not_editable", message, "Write those cases out, and try again.", path, overlap.offset)
        for path, new_path in self.moves.items():
            after |= {new_path: after.get(path) or self.read(path), path: None} if new_path else {path: None}
        befores = {path: read_text(self.project.root, path) for path in sorted(after)}
        return [
            FileChange(path, self.layout.kinds_at(path)[0], before, after[path])
            for path, before in befores.items()
            if before != after[path]
        ]

    def _may_write(self, path: str, offset: int | None) -> bool:
        if not self.is_own(path):
            package = PurePosixPath(path).relative_to(self.layout.packages).parts[0]
            message = f"This would have to change, but it belongs to the installed package `{package}`."
            self.refuse("in_package", message, "Change the package, or keep the name.", path, offset)
        elif reason := why_unsafe(self.project.root, path) or (not self.layout.kinds_at(path) and "dbt skips it"):
            self.refuse("unsafe_path", f"This file cannot be written: {reason}.", "Edit it by hand first.", path)
        else:
            return True
        return False


def require_plain_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise DexError(f"`{name}` is not a plain name.", "Use letters, digits and underscores, with no digit first.")
    if name.lower() in _YAML_WORDS:
        raise DexError(f"YAML would not read `{name}` as a name.", "Choose another.")
