"""Reads an edits payload and works out what it would do to each file."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from dbt_dex.base.edits import BOM, Edit, FileChange, in_style_of
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import Finding, did_you_mean
from dbt_dex.files.inputs import PastLimit, explain_invalid, load_json, read_text, require_size
from dbt_dex.files.layout import KINDS, Layout
from dbt_dex.files.limits import require_within_limits
from dbt_dex.files.paths import why_unsafe
from dbt_dex.plans.declaration_schema import KEYS, Declaration
from dbt_dex.plans.person_only_edits import reserved
from dbt_dex.plans.replacements import as_whole_files

MAX_PAYLOAD_BYTES = 64 * 2**20
MAX_EDITS = 10_000
_EXAMPLE = '{"edits": [{"path": "models/orders.sql", "content": "select ..."}]}'


class _Payload(BaseModel):
    model_config = ConfigDict(extra="forbid")
    edits: list[Edit] = []
    declarations: list[dict[str, Any]] = []


def parse_payload(content: bytes) -> list[Edit]:
    edits, declarations = read_payload(content)
    if declarations:
        raise DexError("This command takes no `declarations`.", "Give them to `dbt-dex transform plan`.")
    return edits


def parse_declarations(given: Sequence[Mapping[str, Any]]) -> list[Declaration]:
    try:
        return TypeAdapter(list[Declaration]).validate_python(given)
    except ValidationError as error:
        raise explain_invalid("The declarations", error.errors(), KEYS) from error


def read_payload(content: bytes) -> tuple[list[Edit], list[dict[str, Any]]]:
    """The edits, and the declarations as they are written."""
    require_size(len(content), "The edits payload", MAX_PAYLOAD_BYTES, "Split it into several plans.")
    given = load_json(content, "The edits payload", f"It looks like this: {_EXAMPLE}")
    if not isinstance(given, dict):
        raise DexError("The edits payload must be a JSON object.", f"It looks like this: {_EXAMPLE}")
    for key in _Payload.model_fields:
        if isinstance(given.get(key), list) and len(given[key]) > MAX_EDITS:
            raise PastLimit(f"The edits payload has over {MAX_EDITS:,} {key}.", "Split it into several plans.")
    try:
        payload = _Payload.model_validate(given)
        return payload.edits, payload.declarations
    except ValidationError as error:
        known = [*_Payload.model_fields, *(field.name for field in fields(Edit))]
        raise explain_invalid("The edits payload", error.errors(), known) from error


def resolve(root: Path, edits: Sequence[Edit], kind: str | None = None) -> tuple[list[FileChange], list[Finding]]:
    """The files that would change, and the edits that are refused. An edit that changes nothing is dropped.

    With a `kind`, the files are not dbt's, and the caller judges whether they are in their place.
    """
    edits, findings = as_whole_files(
        root, [replace(edit, path=PurePosixPath(edit.path.replace("\\", "/")).as_posix()) for edit in edits]
    )
    for edit in edits:
        if re.search(r"[\ud800-\udfff]", f"{edit.path}{edit.content}"):
            raise DexError("The edits payload holds half of a \\u surrogate pair.", "Write the character itself.")
        require_within_limits(edit.path, edit.content)
    paths = [edit.path for edit in edits]
    planned = [edit.content for edit, path in zip(edits, paths, strict=True) if path == "dbt_project.yml"]
    layouts = [*map(Layout.of, planned), Layout.at(root)]
    files, seen = [], dict[PurePosixPath, str]()
    for edit, path in zip(edits, paths, strict=True):
        if refusal := _refusal(root, edit, path, layouts, seen, kind):
            findings.append(refusal)
            continue
        before, after = read_text(root, path), edit.content
        if after is not None:
            # A new file never gets a byte-order mark: dbt would send it to the warehouse as part of the SQL.
            after = in_style_of(before, after) if before else after.removeprefix(BOM)
        if before != after:
            files.append(FileChange(path, kind or edit.kind or _kinds(layouts, path)[0], before, after))
    return files, findings + reserved(root, files)


def _kinds(layouts: Sequence[Layout], path: str) -> list[str]:
    return [kind for layout in layouts for kind in layout.kinds_at(path)]


def _refusal(
    root: Path, edit: Edit, path: str, layouts: Sequence[Layout], seen: dict[PurePosixPath, str], kind: str | None
) -> Finding | None:
    def refuse(code: str, message: str, fix: str | None) -> Finding:
        return Finding(code, "error", message, fix, path)

    if reason := why_unsafe(root, path):
        return refuse(
            "unsafe_path", f"This path is refused: {reason}.", "Give a file's path from the project's folder."
        )
    identity = PurePosixPath((root / path).resolve().as_posix().casefold())
    if seen.get(identity) == "file":
        return refuse("invalid_edit", "The payload edits this file twice.", "Keep one edit for each file.")
    if identity in seen or any(seen.get(folder) == "file" for folder in identity.parents):
        return refuse("invalid_edit", "The payload uses one path as a file and as a folder.", "Rename one of them.")
    seen |= {identity: "file", **dict.fromkeys(identity.parents, "folder")}
    if (edit.op == "delete") != (edit.content is None):
        fix = 'Give `content` to write the file, or `"op": "delete"` and no `content` to remove it.'
        content = "no content" if edit.content is None else "content"
        return refuse("invalid_edit", f"An edit with op `{edit.op}` and {content}.", fix)
    if edit.op == "delete" and not (root / path).is_file():
        siblings = (file.name for file in (root / path).parent.glob("*"))
        return refuse("invalid_edit", "There is no such file to delete.", did_you_mean(Path(path).name, siblings))
    if edit.op == "delete" and path in ("dbt_project.yml", "profiles.yml"):
        return refuse("invalid_edit", "dbt cannot run without this file.", "Edit it instead.")
    if kind:
        fix = f"Set it to `{kind}`, or leave it out."
        return None if edit.kind in (None, kind) else refuse("invalid_edit", "This command takes no such kind.", fix)
    if edit.kind and edit.kind not in KINDS:
        fix = did_you_mean(edit.kind, KINDS) or f"The kinds are: {', '.join(KINDS)}."
        return refuse("invalid_edit", f"`{edit.kind}` is not a kind of edit.", fix)
    fitting = _kinds(layouts, path)
    if edit.kind and edit.kind not in fitting:
        other = f", or set its kind to `{fitting[0]}`" if fitting else ""
        fix = f"Make it {layouts[0].home_of(edit.kind)}{other}."
        return refuse("wrong_path_family", f"A `{edit.kind}` edit does not belong at this path.", fix)
    if not fitting:
        folders = ", ".join(sorted(f"{folder}/" for folder in layouts[0].all_folders if "/fixtures" not in folder))
        return refuse(
            "wrong_path_family", "dbt reads no such file here.", f"Plans write dbt's own files, under {folders}."
        )
    return None
