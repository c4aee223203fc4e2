"""`transform init`: a new, guarded project in the current folder."""

import os
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from dbt_dex.author.naming import require_plain
from dbt_dex.base.edits import in_style_of
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, did_you_mean, some
from dbt_dex.base.report import Report
from dbt_dex.base.scope import Scope
from dbt_dex.files import journal, state
from dbt_dex.files.dbt_package import package_files
from dbt_dex.files.inputs import read_text
from dbt_dex.files.layout import CONFIG_PATH
from dbt_dex.settings.config import Config, Pinned
from dbt_dex.setup import installing as setup
from dbt_dex.setup.skeleton import CONNECTORS, Skeleton
from dbt_dex.yaml.dump import dump
from dbt_dex.yaml.key_edits import set_key

_IGNORED = ("target/", "dbt_packages/", "logs/", ".user.yml", ".env", "*.duckdb", "*.duckdb.wal")
_TAKEN_NAMES = ("dbt", "dbt_dex", "config", *(f"dbt_{connector}" for connector in CONNECTORS))


def init(
    scope: Scope,
    name: str,
    connector: str | None,
    path: str | None,
    database: str | None,
    schema: str | None,
    *,
    layered_schemas: bool,
) -> Report:
    root = Path(scope.project_dir or ".").expanduser().resolve()
    # An init that was killed is settled first: it leaves either a whole project or none.
    notes = journal.recover(root)
    if existing := _project_near(root):
        message = f"There is already a dbt project in {existing.parent}."
        fix = "To guard that one, run `dbt-dex setup` in it. For another, choose an empty folder."
        return Report(findings=[Finding("project_exists", "error", message, fix)], warnings=notes)
    require_plain(name, "a project")
    if name in _TAKEN_NAMES:
        raise DexError(f"dbt has its own use for the name `{name}`.", "Choose another.")
    config = Config.load(root)
    connector = _connector(connector or config.connector)
    skeleton = Skeleton(name, connector, _pinned(root, config, connector, path, database, schema), layered_schemas)
    files = skeleton.files(setup.GUARD + setup.DEFAULT_COMMENT) | {
        "packages.yml": dump({"packages": [{"local": setup.COPY_FOLDER}]}),
        f"macros/{setup.ROOT_MACRO_FILE}": setup.ROOT_MACRO,
        **{f"{setup.COPY_FOLDER}/{file}": text for file, text in package_files().items()},
    }
    if taken := [file for file, text in files.items() if text and os.path.lexists(root / file)]:
        message, fix = "This file is in the way, and init overwrites nothing.", "Move it, or choose an empty folder."
        return Report(findings=[Finding("project_exists", "error", message, fix, file) for file in taken])
    files = {file: text for file, text in files.items() if not os.path.lexists(root / file)}
    files |= {CONFIG_PATH: _config(root, skeleton), ".gitignore": _gitignore(root)}
    state.state_dir(root)
    with journal.locked(root):
        journal.write_all(root, {file: text.encode() for file, text in files.items()})

    unset = [each.name for each in skeleton.variables if each.default is None and each.name not in os.environ]
    report = Report(view="init")
    report.data = {
        "path": str(root),
        "name": name,
        "connector": connector,
        "target": "dev",
        "schemas": skeleton.schemas,
        "created": sorted(files),
        "environment": [each.name for each in skeleton.variables],
        "unset": unset,
        "sign_in": CONNECTORS[connector].sign_in,
    }
    here = replace(scope, project_dir=str(root), profiles_dir=str(root), profile=None, target="dev")
    try:
        _install(here)
        report.findings = _occupied(here, skeleton, unset)
    except DexError as error:
        report.warnings.append(f"Could not check whether {', '.join(skeleton.schemas)} has content: {error}")
    return report


def _project_near(root: Path) -> Path | None:
    above = (folder / "dbt_project.yml" for folder in (root, *root.parents))
    below = (file for depth in ("[!.]*/", "[!.]*/[!.]*/") for file in root.glob(f"{depth}dbt_project.yml"))
    return next((file for files in (above, below) for file in files if file.is_file()), None)


def _connector(given: str | None) -> str:
    choices = f"Pass --connector with one of: {', '.join(CONNECTORS)}."
    if not given:
        raise DexError("No connector is named, and init never assumes one.", choices)
    if given.lower() not in CONNECTORS:
        raise DexError(f"`{given}` is not a connector.", did_you_mean(given, CONNECTORS) or choices)
    return given.lower()


def _pinned(
    root: Path, config: Config, connector: str, path: str | None, database: str | None, schema: str | None
) -> Pinned:
    """The config's settings for the warehouse, with the flags laid over them."""
    keys, flags = CONNECTORS[connector], {}
    if path and connector != "duckdb":
        raise DexError(f"--path is for DuckDB, not {connector}.", "Leave it out.")
    if database and not keys.database:
        raise DexError(f"--database does not apply to {connector}.", "Name where builds go with --schema.")
    if path:
        file, at_a_url = Path(os.path.abspath(os.path.expanduser(path))), ":" in path[2:] or path.startswith(":")
        if file.is_dir():
            raise DexError(f"{path} is a folder.", "Give --path the DuckDB file.")
        keep = at_a_url or (Path(path).is_absolute() and not file.is_relative_to(root))
        flags["path"] = path if keep else Path(os.path.relpath(file, root)).as_posix()
    if database and keys.database:
        flags[keys.database[1]] = database
    if schema:
        require_plain(schema, "a dev schema")
        flags[keys.schema[1]] = schema
    pinned: Pinned = getattr(config, connector) or Pinned()
    return pinned.model_copy(update=flags)


def _config(root: Path, skeleton: Skeleton) -> str:
    text = read_text(root, CONFIG_PATH) or setup.NEW_CONFIG
    settings = [(["connector"], skeleton.connector), (["dbt_target"], "dev")]
    settings += [([skeleton.connector, key], value) for key, value in skeleton.pinned.model_dump().items() if value]
    if text == setup.NEW_CONFIG:  # Its commented keys belong under `budget`, so ours go above that.
        head, _, budget = text.partition("\n")
        pinned = skeleton.pinned.model_dump(exclude_none=True)
        own = {"connector": skeleton.connector, "dbt_target": "dev"} | ({skeleton.connector: pinned} if pinned else {})
        return f"{head}\n{dump(own)}{budget}"
    for keys, value in settings:
        text = set_key(text, CONFIG_PATH, keys, value)
    return text


def _gitignore(root: Path) -> str:
    text = read_text(root, ".gitignore") or ""
    lines = text.splitlines()
    wanted = "".join(f"{line}\n" for line in (*lines, *(line for line in _IGNORED if line not in lines)))
    return in_style_of(text, wanted) if text else wanted


def _install(scope: Scope) -> None:
    """`dbt deps`, which for a local package downloads nothing."""
    from dbt_dex.engine.drivers.library import run_without_project
    from dbt_dex.engine.session import open_session

    with open_session(scope) as session:
        exit_code, error = run_without_project(["deps", *session.location_flags(), *session.quiet_flags()])
    if exit_code:
        raise DexError(f"the guards are not installed ({error}).", "Run `dbt-dex transform deps`.")


def _occupied(scope: Scope, skeleton: Skeleton, unset: list[str]) -> list[Finding]:
    from dbt_dex.engine.dbt_errors import adapter_fix
    from dbt_dex.engine.parsing.parser import Parser
    from dbt_dex.engine.warehouse.listing import Listing

    if not find_spec(f"dbt.adapters.{skeleton.connector}"):
        raise DexError("dbt's adapter is not installed.", adapter_fix(skeleton.connector))
    if unset:
        raise DexError("the connection is not set up yet.")
    file = skeleton.pinned.path if skeleton.connector == "duckdb" else None
    if file and ":" not in file[2:] and not (scope.root() / file).exists():
        raise DexError(f"{file} does not exist.", "Load the raw tables into it, or correct the path.")
    with Parser.opened(scope, "transform init") as parser:
        parsed = parser.parse({})
        if not parsed.project:
            return parsed.findings
        listing, findings = Listing(parsed.project.database), []
        for schema in skeleton.schemas:
            if names := [table.name for table in listing.tables(schema)]:
                message = f"The dev schema {schema} already holds {some(names, 5)}. A build may replace them."
                fix = "If they are not from your own earlier build, name another schema in profiles.yml first."
                data = {"schema": schema, "objects": len(names)}
                findings.append(Finding("dev_schema_in_use", "warning", message, fix, data=data))
        return findings
