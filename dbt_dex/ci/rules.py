"""The base's config, plugins, guard vars, profile and accepted findings, which a branch cannot overrule."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import inf
from os.path import normpath
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from dbt_dex.base.amounts import Unit, parse_amount
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.base.scope import Scope
from dbt_dex.ci.blame import ExcusingPlugins
from dbt_dex.ci.branch import Branch, same_text
from dbt_dex.engine.session import Session, open_session
from dbt_dex.files import git
from dbt_dex.files.inputs import load_yaml_mapping, read_text
from dbt_dex.files.layout import CONFIG_PATH
from dbt_dex.settings.config import Config
from dbt_dex.verify import accepted


@contextmanager
def session_under_base(scope: Scope, branch: Branch, notes: list[Finding]) -> Iterator[Session]:
    with TemporaryDirectory(prefix="dbt-dex-base-") as folder:
        scratch = Path(folder)
        try:
            config = _config_at(branch, branch.tip, scratch)
            settings, variables = (
                load_yaml_mapping(branch.text(branch.tip, name) or "", name) for name in ("dbt_project.yml", "vars.yml")
            )
            paths = [str(_plugin(branch, path, scratch)) for path in config.plugins]
            plugins = ExcusingPlugins(branch.root, config.model_copy(update={"plugins": paths}))
        except DexError as error:
            raise DexError(f"The rules of `{branch.ref}` cannot be read, so nothing can be reviewed: {error}") from None
        if (known := branch.text(branch.tip, accepted.PATH)) is not None:
            (scratch / accepted.PATH).write_bytes(known.encode())
        with open_session(scope, config, plugins) as session:
            session.writes_files = False
            session.policy_vars = {**_vars(variables), **_vars(settings)}
            _use_base_profile(session, branch, settings.get("profile"), notes)
            yield session


def config_changes(branch: Branch, session: Session) -> Iterator[Finding]:
    """What the branch's config would do once it is merged."""
    if same_text(branch.text(branch.fork, CONFIG_PATH), read_text(branch.root, CONFIG_PATH)):
        return
    try:
        new = Config.load(branch.root)
    except DexError as error:
        yield Finding("invalid_file", "error", str(error), path=CONFIG_PATH)
        return
    try:
        old = _config_at(branch, branch.fork, session.new_folder())
    except DexError:
        old = session.config
    loosenings = [
        f"`budget.{name}` is raised or removed"
        for name in ("ceiling", "session_ceiling")
        if _amount(getattr(new.budget, name)) > _amount(getattr(old.budget, name))
    ]
    loosenings += [f"the plugin {path} is removed" for path in old.plugins if path not in new.plugins]
    loosenings += [f"the plugin `{n}` is disabled" for n in new.disabled_plugins if n not in old.disabled_plugins]
    cleared = {override.column for override in new.pii_overrides} - {override.column for override in old.pii_overrides}
    loosenings += [f"`pii_overrides` gains `{column}`" for column in sorted(cleared)]
    for loosening in loosenings:
        fix = "A person should agree to this, with --confirm."
        yield Finding("guard_loosened", "warning", f"This change loosens a guard: {loosening}.", fix, CONFIG_PATH)


def _vars(file: dict[str, Any]) -> dict[str, Any]:
    return file["vars"] if isinstance(file.get("vars"), dict) else {}


def _amount(given: Any) -> float:
    units: tuple[Unit, ...] = ("seconds", "bytes")
    for unit in units:
        try:
            return parse_amount(given, unit, "")
        except DexError:
            continue
    return inf


def _config_at(branch: Branch, commit: str, scratch: Path) -> Config:
    file = scratch / CONFIG_PATH
    file.parent.mkdir()
    file.write_bytes((branch.text(commit, CONFIG_PATH) or "").encode())
    return Config.load(scratch)


def _plugin(branch: Branch, path: str, scratch: Path) -> Path:
    # Links on disk are the branch's, so they have no say in which file is meant.
    file = Path(normpath(branch.root / path))
    if not file.is_relative_to(branch.top):
        return file
    copy = git.copy_of(branch.top, branch.tip, file.parent, scratch) / file.name
    if not copy.is_file():
        raise DexError(f"the plugin {path} is not committed there.", "Commit it, or install it as a Python package.")
    return copy


def _use_base_profile(session: Session, branch: Branch, name: Any, notes: list[Finding]) -> None:
    """The profile says what production is, and where the job's secrets are sent."""
    file = session.profiles_dir / "profiles.yml"
    if file.is_relative_to(branch.top):
        path = branch.from_root(file)
        theirs, ours = (branch.text(commit, path) for commit in (branch.tip, "HEAD"))
        # One that the job wrote, or that a person has not committed, is not the branch's.
        if theirs != ours and branch.is_committed(path):
            edited = ours != branch.text(branch.fork, path)
            home = Path.home() / ".dbt"
            if theirs is not None:
                session.profiles_dir = session.new_folder()
                (session.profiles_dir / file.name).write_bytes(theirs.encode())
                notes += [_unused(path, f"that of `{branch.ref}`")] if edited else []
            elif not session.scope.chooses("profiles_dir") and (home / file.name).is_file():
                session.profiles_dir = home
                notes.append(_unused(path, "the one in ~/.dbt"))
    settings = next((file.after for file in branch.files if file.path == "dbt_project.yml"), None)
    if settings and isinstance(name, str) and "{{" not in name and not session.scope.chooses("profile"):
        try:
            renamed = load_yaml_mapping(settings, "").get("profile") != name
        except DexError:
            return  # dbt's parse reports it.
        if renamed:
            session.scope = replace(session.scope, profile=name)
            notes.append(_unused("dbt_project.yml", f"`{name}`, as `{branch.ref}` does"))


def _unused(path: str, instead: str) -> Finding:
    return Finding.unchecked("profile", "The branch's own profile", f"a review connects with {instead}.", path=path)
