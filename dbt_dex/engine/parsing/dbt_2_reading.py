"""How dbt 2 reads a state of the project: its nodes, and its errors as findings."""

import os
import re
from collections.abc import Callable
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.engine.dbt2.asking import Answer, Question
from dbt_dex.engine.dbt2.events import Event
from dbt_dex.engine.parsing.overlay import build_shadow
from dbt_dex.engine.parsing.packages import PACKAGE_FILES
from dbt_dex.engine.session import Session
from dbt_dex.files.inputs import load_yaml_mapping, read_leniently
from dbt_dex.files.layout import Layout
from dbt_dex.privacy import MASK
from dbt_dex.yaml.document import Document

Resource = dict[str, Any]
"""An entry of its manifest."""

_PLACE = re.compile(r"(?m)^\s*(?:--> |\(in )(.+?)(?::\d+){0,2}\)?$")
_BACKTRACE = re.compile(r"(?s)\n +0: .*")
_QUOTED = re.compile(r"""(?s)(?<!\w)["'`].*["'`]""")


class Dbt2Reading:
    """dbt 2 starts at once, and is waited for at the first question."""

    def __init__(self, session: Session, root: Path, redact: Callable[[str], str]) -> None:
        self.root, self._session, self._redact = root, session, redact
        self.shadow = build_shadow(root, _without_packages_to_fetch(root), session.new_folder())
        self._question = Question(session, ["parse"], self.shadow)

    @cached_property
    def _answer(self) -> Answer:
        return self._question.answer()

    @property
    def ok(self) -> bool:
        return self._answer.ok

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """Empty where it stopped before it had one."""
        return self._answer.manifest or {}

    @cached_property
    def nodes(self) -> dict[str, Resource]:
        """Those with a file here: not the models of other projects."""
        listed = (self.manifest.get(kind) or {} for kind in ("nodes", "sources", "functions"))
        return {key: node for nodes in listed for key, node in nodes.items() if self._has_file(node)}

    def path_of(self, resource: Resource) -> str:
        """From the project's root, in a package too."""
        path, package = str(resource.get("original_file_path")).replace("\\", "/"), resource["package_name"]
        if package == self.manifest["metadata"]["project_name"] or path.startswith(f"{self._layout.packages}/"):
            return path
        return f"{self._layout.packages}/{package}/{path}"

    def overrules(self, fault: Finding) -> bool:
        """Whether it came as far as the file of a fault that dbt 1 found, and has nothing against it."""
        if not (self.ok or (self.manifest and fault.path and self._answer.errors and fault.path not in self._blamed)):
            return False
        if fault.code != "dangling_reference" or (self.ok and str(fault.node).startswith("model.")):
            return True
        # Like dbt 1, it only warns of a test whose `ref` names nothing.
        known = [*self.manifest["nodes"].values(), *self.manifest["sources"].values()]
        names = (".".join(filter(None, (each.get("source_name"), each["name"]))) for each in known)
        return fault.data["name"] in names

    @cached_property
    def findings(self) -> list[Finding]:
        if not self.ok and not self._answer.errors:
            reason = "it stopped without naming a fault. Run `dbt parse` to see why."
            return [Finding.unchecked("dbt_2", "Whether dbt 2 loads the project", reason)]
        found = map(self._finding, self._answer.errors)
        return list({(each.path, each.line, each.message): each for each in found}.values())

    @cached_property
    def _layout(self) -> Layout:
        return Layout.at(self.root)

    @cached_property
    def _blamed(self) -> set[str | None]:
        named = (name for event in self._answer.errors for name in _PLACE.findall(event.error or ""))
        return {*map(self._in_project, named), *(finding.path for finding in self.findings)}

    def _has_file(self, resource: Resource) -> bool:
        return os.path.isfile(os.path.join(self.root, self.path_of(resource)))

    def _finding(self, event: Event) -> Finding:
        said = _BACKTRACE.sub("", event.error or "")
        places = [str(event.get("relative_path") or ""), *_PLACE.findall(said)]
        path = next(filter(None, map(self._in_project, places)), None)
        line = event.get("code_line") if path and path == self._in_project(places[0]) else None
        message = " ".join(_PLACE.sub("", said).split())
        for folder in (self.shadow, self.root, self._session.root):
            message = message.replace(f"{folder}{os.sep}", "").replace(str(folder), ".")
        message = re.sub(rf"[^\s'\"`]*{re.escape(self._session.scratch.name)}[^\s'\"`]*/", "", message)
        if not path or self._holds_rows(path, line):
            message = _QUOTED.sub(MASK, message)
        message = f"dbt 2 cannot parse the project: {self._redact(message)[:600]}"
        return Finding("parse_failed", "error", message, None, path, line, data={"dbt": 2})

    def _in_project(self, name: str) -> str | None:
        """It names a file from the project's folder, or from the working directory."""
        files = [Path(os.path.normpath(start / name)) for start in (self.shadow, Path.cwd())]
        for file, folder in product(files, (self.shadow, self.root, self._session.root)):
            path = Path(os.path.relpath(file, folder)).as_posix()
            if file.is_relative_to(folder) and path != "profiles.yml" and os.path.isfile(self.root / path):
                return path
        return None

    def _holds_rows(self, path: str, line: int | None) -> bool:
        if not path.endswith((".yml", ".yaml")):
            return "/fixtures/" in path or not path.endswith((".sql", ".py", ".md"))
        sections = Document(read_leniently(self.root / path)).root.pairs()
        begun = [each.name for each in sections if each.key and each.key.line <= (line or 0)]
        return "unit_tests" in (begun[-1:] or [each.name for each in sections]) or not sections


def _without_packages_to_fetch(root: Path) -> dict[str, str | None]:
    """Given their list, it would ask the hub and install into the project. It loads the installed ones without it."""
    overlay: dict[str, str | None] = dict.fromkeys((*PACKAGE_FILES, "package-lock.yml"))
    try:
        projects = load_yaml_mapping(read_leniently(root / "dependencies.yml"), "dependencies.yml").get("projects")
    except DexError:
        return overlay  # dbt 1 reports it.
    return overlay | ({"dependencies.yml": yaml.safe_dump({"projects": projects})} if projects else {})
