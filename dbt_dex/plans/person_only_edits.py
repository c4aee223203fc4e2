"""Finds edits that only a person may make, from the files alone, so that dbt never loads such an edit."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from os.path import relpath
from pathlib import Path
from typing import Any

from dbt_dex.base.edits import FileChange
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding
from dbt_dex.files.inputs import load_yaml_mapping, read_text
from dbt_dex.files.layout import CONFIG_PATH, ROOT_KINDS
from dbt_dex.privacy import is_secret_variable
from dbt_dex.settings.allowance import Allowance

_WHOLE_FILES = {
    "profiles.yml": "where dbt connects",
    "catalogs.yml": "where dbt builds",
    **dict.fromkeys(ROOT_KINDS["packages_yml"], "which packages are fetched and run"),
}
_OPEN_KEYS = frozenset(
    "version vars models seeds snapshots sources tests data_tests unit_tests analyses functions exposures metrics "
    "semantic-models saved-queries on-run-start on-run-end".split()
)
_CODE = (".sql", ".py", ".yml", ".yaml", ".md")
_ENV_VAR = re.compile(r"""\benv_var\b(?:\s*\(\s*(?:var\s*=\s*)?\\?['"]+(\w+)\\?['"]+\s*[,)])?""")
_GUARD_MACRO = re.compile(r"\bmacro\s+(statement|(?:\w+__)?generate_(?:schema|database)_name\w*)\s*\(")


def for_a_person(what: str, path: str | None = None, fix: str = "Ask a person to make this change.") -> Finding:
    return Finding("needs_person", "error", f"An agent may not {what}.", fix, path)


def reserved(root: Path, files: Sequence[FileChange]) -> list[Finding]:
    """Why these changes are refused, when it is an agent that asks for them."""
    if not Allowance.current():
        return []
    plugins = {_identity(root / path) for path in _plugin_paths(root)}
    return [for_a_person(f"change {what}", file.path) for file in files for what in _subjects(root, file, plugins)]


def _plugin_paths(root: Path) -> Sequence[str]:
    from dbt_dex.settings.config import Config  # It loads pydantic, which a person's `apply` does without.

    return Config.load(root).plugins


def unsearchable(root: Path, path: str) -> list[Finding]:
    """Refuse an agent's replacements outside code: whether one matches reveals what the file holds."""
    real = (root / path).resolve().relative_to(root)
    if Allowance.current() and (real.suffix.lower() not in _CODE or any(part.startswith(".") for part in real.parts)):
        return [for_a_person("replace text in this kind of file", path, "Give its whole `content`.")]
    return reserved(root, [FileChange(path, "", None, None)])


def other_rules(root: Path, profiles_dir: Path, text_at_base: Callable[[str], str | None]) -> list[Finding]:
    """`ci` runs under its base's rules, so an agent could lift a limit by naming a commit from before it was set."""
    if not Allowance.current():
        return []
    profiles = Path(relpath(profiles_dir / "profiles.yml", root)).as_posix()
    paths = [CONFIG_PATH, "dbt_project.yml", "vars.yml", *_plugin_paths(root)]
    paths += [profiles] if text_at_base(profiles) is not None else []
    files = [FileChange(path, "", text_at_base(path), read_text(root, path)) for path in paths]
    differing = {finding.path for finding in reserved(root, [file for file in files if file.before != file.after])}
    fix = "Use review instead, or ask a person to run this."
    return [for_a_person("run `ci` against a base with other rules", path, fix) for path in paths if path in differing]


def _identity(path: Path) -> str:
    return str(path.resolve()).casefold()


def _subjects(root: Path, file: FileChange, plugins: set[str]) -> Iterator[str]:
    real = (root / file.path).resolve()
    names = {real.name.casefold(), Path(file.path).name.casefold()}
    at_root = {name for kind in ROOT_KINDS.values() for name in kind if _identity(root / name) == _identity(real)}
    at_root |= names & {"profiles.yml"}  # --profiles-dir may name any folder.
    folders = (folder for folder in real.parents if folder.is_relative_to(root) and folder != root)
    if file.path.casefold().startswith(".dex/") or file.kind == "skill":
        yield "dbt-dex's own settings"
    elif _identity(real) in plugins:
        yield "a plugin"
    elif file.kind == "package_file" or any((folder / "dbt_project.yml").is_file() for folder in folders):
        yield "a package"
    elif whole := at_root & _WHOLE_FILES.keys():
        yield _WHOLE_FILES[min(whole)]
    elif at_root & {"dbt_project.yml", "vars.yml"}:
        yield from _settings(file)
    elif real.suffix.lower() == ".sql" and (macro := _GUARD_MACRO.search(f"{file.before}\n{file.after}")):
        yield f"a file that defines `{macro[1]}`, on which the guards depend"
    for name in sorted(_secrets_read(file.after) - _secrets_read(file.before)):
        yield f"a file so that it reads {f'the secret `{name}`' if name else '`env_var` with no plain name'}"


def _secrets_read(text: str | None) -> Counter[str]:
    """How often each secret is read by `env_var`. A name that is computed, and so could be any, counts as ``."""
    return Counter(name for name in _ENV_VAR.findall(text or "") if not name or is_secret_variable(name))


def _settings(file: FileChange) -> Iterator[str]:
    try:
        before, after = (load_yaml_mapping(text or "", file.path) for text in (file.before, file.after))
    except DexError as error:
        yield f"this file from or to something unreadable ({error})"
        return
    yield from (f"`{key}`" for key in _differing(before, after) if key not in _OPEN_KEYS)
    old, new = _guard_vars(before), _guard_vars(after)
    yield from (f"the var `{key}`" for key in _differing(old, new))


def _differing(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return sorted((key for key in old.keys() | new.keys() if old.get(key, ...) != new.get(key, ...)), key=str)


def _guard_vars(settings: dict[str, Any]) -> dict[str, Any]:
    """The `dex_*` vars, at the top or under a package's name."""
    given = settings.get("vars")
    scopes = {"": given, **{f"{name}.": inner for name, inner in given.items()}} if isinstance(given, dict) else {}
    return {
        f"{scope}{key}": value
        for scope, variables in scopes.items()
        if isinstance(variables, dict)
        for key, value in variables.items()
        if str(key).startswith("dex_")
    }
