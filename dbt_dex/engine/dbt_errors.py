"""Turns what stops dbt from loading a project into findings at a file and line."""

import os
import re
from glob import escape
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import entry_points
from itertools import chain
from pathlib import Path
from traceback import walk_tb
from typing import Any

from dbt.contracts.graph.manifest import Disabled

from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.base.nodes import Node
from dbt_dex.engine.graph import ProjectGraph
from dbt_dex.files.inputs import SAVE_AS_UTF8, read_leniently, yaml_fix
from dbt_dex.files.layout import Layout
from dbt_dex.privacy import redact
from dbt_dex.sql.positions import lines_naming

_PATH = re.compile(r"[\w./\\-]*\w\.(?:sql|ya?ml|py|md|csv)\b")
_SET_OFF = re.compile(
    r"(?im)(?:Error reading \w+: |\(|given in )([^\n]{1,300}?\.(?:sql|ya?ml|py|md|csv))(?: - |\)| @ )"
)
_TOO_DEEP = re.compile("maximum recursion depth|too many (statically nested|levels of indentation|nested paren)")
_NOISE = re.compile(r"^(\w+ ){1,2}Error( in .*)?$|^-{5,}$|^\d+\s*\||^Raw Error:|^> (in|called by) |^line \d+$")


def dbt_message(error: BaseException) -> str:
    """dbt's words on one line, without its headings and quoted source."""
    lines = [line.strip() for line in str(getattr(error, "msg", None) or error).splitlines()]
    quoted = {at + 1 for at, line in enumerate(lines) if re.fullmatch(r"line \d+", line)}
    kept = [line for at, line in enumerate(lines) if line and at not in quoted and not _NOISE.search(line)]
    return with_adapter_fix(redact(" ".join(kept))[:600])


def with_adapter_fix(message: str) -> str:
    """dbt says that the profile's adapter is missing, and not how to get it."""
    found = re.search(r"Could not find adapter type (\w+)!", message)
    return f"{message} {adapter_fix(found[1])}" if found else message


def adapter_fix(kind: str) -> str:
    if not entry_points(group="dbt_dex", value=f"dbt_dex_plugins.warehouses.{kind}"):
        return "Correct the target's `type`, or install its adapter beside dbt-dex."
    return f"Install dbt-dex with its extra: `pip install 'dbt-dex[{kind}]'`, or the same with `uv tool` or pipx."


def jinja_line(error: BaseException, code: str, file_text: str) -> int | None:
    """dbt counts lines in a node's code, which starts after the file's leading blank lines or block tag."""
    found = re.search(r"\bline (\d+)", str(error))
    start = file_text.find(code) if code else 0
    return int(found[1]) + file_text.count("\n", 0, max(start, 0)) if found else None


def parse_error(error: BaseException, root: Path, details: list[str]) -> Finding:
    node = getattr(error, "node", None)
    # A name with spaces or signs in it can be told from the words around it only where dbt sets it off.
    named = [getattr(node, "original_file_path", None), *_SET_OFF.findall(str(error)), getattr(error, "path", None)]
    if named[0] and (package := getattr(node, "package_name", None)):
        named.insert(0, f"{Layout.at(root).packages}/{package}/{named[0]}")
    named += [*_PATH.findall(str(error)), *_files_in_hand(error)]
    path = next(filter(None, (_in_project(str(name), root) for name in named if name)), None)
    if isinstance(error, UnicodeDecodeError):
        return not_utf8(error, root)
    text = read_leniently(root / path) if path else ""
    line = jinja_line(error, getattr(node, "raw_code", "") or text.strip(), text) if path else None
    message = f"dbt cannot parse the project: {dbt_message(error).replace(f'{root}/', '')}"
    message = " ".join([message, *(" ".join(detail.split()) for detail in details[:5])])
    fix = yaml_fix(message)
    if isinstance(error, RecursionError) or _TOO_DEEP.search(message):
        message, fix, line = (
            "dbt cannot parse the project: its Jinja or YAML is nested too deeply.",
            "Flatten it.",
            None,
        )
    macros = re.findall(r"> (?:in|called by) macro (\w+)", str(error))
    data = {"macro": macros[-1]} if macros else {}
    return Finding("parse_failed", "error", message, fix, path, line, getattr(node, "unique_id", None), data=data)


def dangling_references(manifest: Any, root: Path) -> list[Finding]:
    """Every `ref` and `source` that names nothing. dbt stops at the first, and for a test it only warns."""
    project = manifest.metadata.project_name
    resources = [*manifest.nodes.values(), *manifest.exposures.values(), *manifest.semantic_models.values()]
    # dbt switches off the node whose ref it could not resolve, which its readers are not to blame for.
    stopped_at = {node.name for node in manifest.nodes.values() if not node.config.enabled}
    findings = []
    for resource in resources:
        kind = str(resource.resource_type)
        if kind == "seed" or (kind == "test" and resource.package_name != project):
            continue
        described = (getattr(resource, "file_key_name", None) or "").partition(".")[2]
        wanted = [(ref.name, (ref.name, ref.package, ref.version)) for ref in getattr(resource, "refs", ())]
        wanted += [(".".join(source), tuple(source)) for source in getattr(resource, "sources", ())]
        for name, key in dict(wanted).items():
            is_ref = len(key) == 3
            resolve, arguments = (manifest.resolve_ref, (resource, *key)) if is_ref else (manifest.resolve_source, key)
            # The tests in the YAML entry of a missing model are reported once, as that entry.
            found = name == described or resolve(*arguments, project, resource.package_name)
            if found is None and is_ref and name in stopped_at:
                continue
            if found is None or (isinstance(found, Disabled) and kind != "test"):
                findings.append(_dangling(manifest, Node(resource), name, is_ref, root, disabled=found is not None))
    return findings


def find_cycle(project: ProjectGraph) -> Finding | None:
    try:
        TopologicalSorter({key: node.parents for key, node in project.nodes.items()}).prepare()
    except CycleError as error:
        ring = [project.nodes[key] for key in error.args[1]]
        message = f"These nodes depend on each other in a circle: {' -> '.join(node.name for node in ring)}."
        where = project.locate(ring[1], ring[0].bare_name)
        return Finding("cycle", "error", message, "Remove one of the `ref` calls.", **where)
    return None


def _dangling(manifest: Any, reader: Node, name: str, is_ref: bool, root: Path, *, disabled: bool) -> Finding:
    others = [Node(item) for item in (manifest.nodes if is_ref else manifest.sources).values()]
    known = [other.bare_name if is_ref else other.name for other in others if other.has_columns]
    function = "ref" if is_ref else "source"
    call = f"{function}({', '.join(map(repr, [name] if is_ref else name.split('.', 1)))})"
    text = read_leniently(root / reader.path)
    naming = lines_naming(text, name.rpartition(".")[2])
    line = next((line for line in naming if line in lines_naming(text, function)), next(iter(naming), None))
    fix = (None if disabled else did_you_mean(name, known)) or "Correct or remove the call in the same change."
    message = f"The {reader.label} calls {call}, which {'is disabled' if disabled else 'does not exist'}."
    return Finding("dangling_reference", "error", message, fix, reader.path, line, reader.id, data={"name": name})


def _files_in_hand(error: BaseException) -> list[str | None]:
    """The files named in the traceback's frames, innermost first, for errors that name no file."""
    held = [frame.f_locals.get(name) for frame, _ in walk_tb(error.__traceback__) for name in ("block", "node")]
    files = [getattr(item, "path", None) if hasattr(item, "file") else item for item in reversed(held)]
    return [getattr(file, "original_file_path", None) for file in files]


def _in_project(name: str, root: Path) -> str | None:
    path = (root / name).relative_to(root) if (root / name).is_relative_to(root) else None
    if path and os.path.isfile(root / path):
        return path.as_posix()
    # dbt names a YAML file from the folder that it searched, such as models/.
    return (
        next((found.relative_to(root).as_posix() for found in root.glob(f"*/{escape(str(path))}")), None)
        if path
        else None
    )


def not_utf8(error: UnicodeDecodeError, root: Path) -> Finding:
    """dbt does not name the file, but the error holds its bytes."""
    layout, content = Layout.at(root), error.object
    walked = (walk for folder in (*sorted(layout.all_folders), layout.packages) for walk in os.walk(root / folder))
    files = chain(root.iterdir(), (Path(folder, name) for folder, _, names in walked for name in names))
    same = (f for f in files if f.is_file() and f.stat().st_size == len(content) and f.read_bytes() == content)
    path = next((Path(os.path.relpath(file, root)).as_posix() for file in same), None)
    line = len(content[: error.start + 1].splitlines()) if path else None
    return Finding("parse_failed", "error", "dbt cannot read a file that is not UTF-8.", SAVE_AS_UTF8, path, line)
