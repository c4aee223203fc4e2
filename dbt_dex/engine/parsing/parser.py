"""Has dbt parse a project, as it is or under an overlay, with our own cache and never the user's `target/`."""

import hashlib
import os
import re
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from traceback import walk_tb
from typing import Any, Self

from dbt.adapters.factory import FACTORY
from dbt.cli.exceptions import DbtUsageException
from dbt.cli.main import dbtRunner
from dbt.exceptions import DbtProfileError

from dbt_dex.base import needs
from dbt_dex.base.errors import DexError, is_disk_full
from dbt_dex.base.findings import Finding, has_errors
from dbt_dex.base.scope import Scope
from dbt_dex.engine.dbt_errors import dangling_references, find_cycle, parse_error
from dbt_dex.engine.gate import Gate
from dbt_dex.engine.parsing import packages
from dbt_dex.engine.parsing.dbt_2_reading import Dbt2Reading
from dbt_dex.engine.parsing.loader import Saving, loader_class
from dbt_dex.engine.parsing.macro_callers import ReadersAreOutdated
from dbt_dex.engine.parsing.overlay import Overlay, build_shadow
from dbt_dex.engine.parsing.setting_aside import Aside
from dbt_dex.engine.patches import declared
from dbt_dex.engine.patches.dbt_2_settings import dbt_2_settings
from dbt_dex.engine.patches.lazy_graph import lazily
from dbt_dex.engine.patches.on_demand import edges_on_demand
from dbt_dex.engine.patches.patch import Misfit
from dbt_dex.engine.patches.shortcuts import walking_once
from dbt_dex.engine.project import Invocation, Project
from dbt_dex.engine.session import Session, open_session
from dbt_dex.privacy import redact
from dbt_dex.settings.dbt_program import VARIABLE

SAVED_PARSE = "partial_parse.msgpack"
# A command that parses two states has one of them to catch up on, whichever is saved. Saving costs far more than this.
_FEW_FILES = 20
_BEYOND_DOUBT = re.compile(r"No (filter|test) named|Invalid \w+ config given")


@dataclass
class Parsed:
    project: Project | None
    """`None` when dbt cannot load this state, and `findings` then says why."""
    findings: list[Finding] = field(default_factory=list)


class Parser:
    """Parses states of one project for a read-only command. All of them use the profile that is on disk."""

    def __init__(self, session: Session, command: str) -> None:
        self.session = session
        self.gate = Gate(Invocation(command, [], True, session.config, session.root), session.plugins)
        self._cache = session.root / ".dex" / "cache" / f"parse-{_cache_key(session)}.2.msgpack"
        self._has_parsed_an_overlay = False

    @classmethod
    @contextmanager
    def opened(cls, scope: Scope, command: str) -> Iterator[Self]:
        with open_session(scope) as session:
            yield cls(session, command)

    def parse(self, overlay: Overlay) -> Parsed:
        session, notes = self.session, []
        overlay = {path: text for path, text in overlay.items() if path != "profiles.yml"}
        root = session.root
        if overlay:
            root = build_shadow(root, overlay, session.new_folder(), copying=bool(session.dbt_2))
            self._has_parsed_an_overlay = True
        try:
            uninstalled = packages.missing(root)
            if overlay.keys() & packages.PACKAGE_FILES and (reason := packages.install_in_shadow(session, root)):
                notes.append(Finding.unchecked("packages", "The package list", reason, path="packages.yml"))
        except DexError:
            uninstalled = False  # The file is not valid YAML, which dbt's parse reports.
        if uninstalled and not overlay.keys() & packages.PACKAGE_FILES:
            raise DexError("The project's dbt packages are not installed.", "Run `dbt-dex transform deps` first.")
        theirs = Dbt2Reading(session, root, self._redact) if session.dbt_2 else None
        with for_either_dbt(session) as requiring:
            parsed = self._load_with_care(root, overlay, save=not overlay)
            if theirs:
                parsed = self._beside_dbt_2(parsed, theirs, overlay)
        if requiring and not theirs:
            reason = (
                f"`{requiring[0]}` requires dbt 2, and there is none here. Put it on PATH, or name it in {VARIABLE}."
            )
            notes.append(Finding.unchecked("dbt_2", "Whether dbt 2 loads the project", reason, path="dbt_project.yml"))
        parsed.findings += notes
        return parsed

    def _load_with_care(self, root: Path, edited: Collection[str], *, save: bool) -> Parsed:
        parsed = self._load(root, save=save, reuse=True)
        blamed = (f.path for f in parsed.findings if f.code == "parse_failed" and not _BEYOND_DOUBT.search(f.message))
        if any(path not in edited for path in blamed):
            # Partial parsing has faults of its own, so blame on an untouched file needs a second opinion.
            parsed = self._load(root, save=save, reuse=False)
        return parsed

    def _beside_dbt_2(self, parsed: Parsed, theirs: Dbt2Reading, overlay: Overlay) -> Parsed:
        """dbt 2 says what is a fault. What only dbt 1 stumbles over is set aside."""
        aside = Aside(theirs)
        while aside.grow(parsed.project, parsed.findings):
            shadow = build_shadow(theirs.root, aside.overlay, self.session.new_folder())
            parsed = self._load(shadow, save=not overlay, reuse=True)
        if parsed.project:
            aside.mark(parsed.project)
        # dbt 1's words for these are ours, and have a fix.
        ours = [f for f in parsed.findings if f.code != "parse_failed" and not theirs.overrules(f)]
        told = {finding.path for finding in ours}
        findings = [*ours, *(finding for finding in theirs.findings if finding.path not in told)]
        if not parsed.project and not has_errors(findings):
            fault = parsed.findings[0]
            reason = f"dbt 1, which analyses it, cannot load it, and no stand-in helps. {fault.message}"
            unchecked = Finding.unchecked("parse", "The project", reason, path=fault.path, line=fault.line)
            findings.insert(0, unchecked if theirs.ok else fault)
        return Parsed(parsed.project, findings)

    def _redact(self, message: str) -> str:
        return self.gate.database.redact(message, None) if self.gate.database else redact(message)

    def _load(self, root: Path, *, save: bool, reuse: bool) -> Parsed:
        session, loaders = self.session, list[Any]()
        saved = self._saved()
        flags = [*session.location_flags(root), *session.scope.dbt_flags(), *session.quiet_flags()]
        flags += ["--target-path", str(session.new_folder()), "--no-write-json"]
        flags += ["--partial-parse", "--partial-parse-file-path", str(saved)] if saved and reuse else []
        tolerant = self._has_parsed_an_overlay and saved == self._cache
        saving = Saving(self._cache, _FEW_FILES) if tolerant else Saving(self._cache)
        loader = partial(loader_class, saving if save else None, session.root, loaders, self._guard)
        details: list[str] = []

        def listen(event: Any) -> None:
            # dbt says what is wrong with the semantic layer only in its log.
            if event.info.name == "SemanticValidationFailure" and event.info.level == "error":
                details.append(event.info.msg)

        with walking_once(), edges_on_demand(), declared.LOADER.applied(loader), declared.FLAT_GRAPH.applied(lazily):
            outcome = dbtRunner(callbacks=[listen]).invoke(["parse", *flags])
        if self.gate.database and (saved := self._saved()):
            needs.note(project=session.root, adapter=self.gate.database.type, our_parse=saved)
        error = outcome.exception
        if isinstance(error, ReadersAreOutdated):
            return self._load(root, save=save, reuse=False)
        if isinstance(error, KeyboardInterrupt | Misfit) or is_disk_full(error):
            raise error
        if isinstance(error, DbtProfileError | DbtUsageException) or _about_the_profile(error):
            raise profile_error(error, session.profiles_dir)
        manifest = outcome.result or (loaders[-1].manifest if loaders else None)
        dangling = dangling_references(manifest, root) if manifest and _resolved_references(error) else []
        if error:
            return Parsed(None, dangling or [parse_error(error, root, details)])
        project = Project(session, self.gate, loaders[-1].root_project, manifest)
        if cycle := find_cycle(project):
            return Parsed(None, [cycle])
        self.gate.invocation.project = project
        return Parsed(project, dangling)

    def _saved(self) -> Path | None:
        return next(filter(Path.is_file, (self._cache, self.session.root / "target" / SAVED_PARSE)), None)

    def _guard(self, adapter_type: str) -> None:
        """Gate each parse's adapter before any Jinja runs. The first one serves every query afterwards."""
        adapter = FACTORY.adapters[adapter_type]
        (Gate(self.gate.invocation, self.session.plugins) if self.gate.database else self.gate).install(adapter)


def for_either_dbt(session: Session) -> AbstractContextManager[list[str]]:
    """Around our own uses of dbt 1, which a project's demand for dbt 2 must not stop."""
    return dbt_2_settings(lambda: session.dbt_2, or_required=True)


def cannot_load(fault: Finding) -> DexError:
    place = ":".join(str(part) for part in (fault.path, fault.line) if part)
    return DexError(f"{f'{place}: ' if place else ''}{fault.message}", fault.fix or "Correct that first.")


def profile_error(error: BaseException | None, profiles_dir: Path) -> DexError:
    # On a YAML fault dbt quotes the file's lines, which may hold a password.
    lines = [line.strip() for line in str(error).splitlines() if line.strip() not in ("", "Runtime Error")]
    quoting = next((at for at, line in enumerate(lines) if line.startswith("---")), len(lines))
    cause = redact(" ".join(lines[:quoting]))
    if isinstance(error, DbtUsageException):
        return DexError(cause)
    return DexError(f"dbt could not load the profile: {cause}", f"(Profiles are read from {profiles_dir}.)")


def _about_the_profile(error: BaseException | None) -> bool:
    """Whether an error came from loading the profile, which dbt does before it looks at the project."""
    functions = {frame.f_code.co_name for frame, _ in walk_tb(error.__traceback__ if error else None)}
    return "load_profile" in functions and "load_raw_project" not in functions


def _resolved_references(error: BaseException | None) -> bool:
    return error is None or type(error).__name__ == "TargetNotFoundError"


def _cache_key(session: Session) -> str:
    chosen = [os.environ.get(f"DBT_{name}", "") for name in ("TARGET", "PROFILE", "ENGINE_TARGET", "ENGINE_PROFILE")]
    chosen += ["dbt 2"] if session.dbt_2 else []
    return hashlib.sha256(repr([session.scope.profile, session.scope.target, chosen]).encode()).hexdigest()[:12]
