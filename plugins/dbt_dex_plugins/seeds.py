"""Checks that a seed is a small, well-formed CSV file that loads, with no personal data or secret in its header."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

from dbt_dex import Config, FileChange, Finding, Node, QueryError, hookimpl

if TYPE_CHECKING:
    from dbt_dex import Change, Project

MAX_ROWS, MAX_COLUMNS, MAX_BYTES = 5_000, 10_000, 2**20
_GROWTH = 2  # A seed that is there may grow past a limit, up to this many times its size.
_TOO_LARGE = "That is data, not a lookup table: load it into the warehouse and read it with source()."


@hookimpl
def dex_validate_files(files: Sequence[FileChange], project: Project | None, config: Config) -> Iterator[Finding]:
    seeds = [node for node in project.nodes.values() if node.kind == "seed"] if project else []
    delimiters = {seed.path: seed.config["delimiter"] for seed in seeds}
    committed_rows = {file.before.partition("\n")[2] for file in files if file.kind == "seed_csv" and file.before}
    for file in files:
        if file.kind == "seed_csv" and file.after is not None:
            # Moving a seed or renaming its columns adds no rows to the repository.
            adds_rows = file.after.partition("\n")[2] not in committed_rows
            yield from _check(file, delimiters.get(file.path), config, limited=adds_rows)


@hookimpl
def dex_validate(project: Project, nodes: Sequence[Node], change: Change | None) -> Iterator[Finding]:
    for seed in (node for node in nodes if change and node.kind == "seed" and project.bind(node).columns):
        try:
            yield from _loading(project, seed, change.earlier(seed) if change else None)
        except QueryError as error:
            yield Finding.unchecked("seeds", f"The loading of the {seed.label}", f"{error}.", **project.locate(seed))


def _loading(project: Project, seed: Node, earlier: Node | None) -> Iterator[Finding]:
    seeds, path = project.binder.seeds, project.locate(seed).path
    if problem := seeds.why_unloadable(seed):
        message = f"The {seed.label} will not load: {problem.message}."
        yield Finding(problem.code, "error", message, problem.fix, path, problem.line, seed.id, problem.name)
        return
    # Without --full-refresh dbt empties the table that is there, and loads into its old columns.
    stored = earlier and not seed.config.get("full_refresh") and project.database.stored_columns(earlier)
    if stored and stored != project.columns(seed) and (problem := seeds.why_unloadable(seed, stored)):
        what = f"`{problem.name}`" if problem.name else "its columns"
        message = f"The stored table of the {seed.label} cannot take {what}, so the next `dbt seed` will fail."
        known = problem.name in [column.name for column in stored]
        fix, data = "Load it once with --full-refresh.", {"change": "retyped" if known else "added", "seed": True}
        yield Finding("incremental_schema_change", "warning", message, fix, path, None, seed.id, problem.name, data)


@hookimpl
def dex_is_private(path: str, kind: str, text: str, config: Config) -> bool | None:
    if kind != "seed_csv":
        return None
    # An export may have a title above its header.
    title, _, rest = text.lstrip("\ufeff\r\n").partition("\n")
    below = _any_header(rest) if len(_any_header(title)) < len(_any_header(rest)) else []
    return True if _personal(path, [*_any_header(text), *below], config) else None


def _any_header(text: str) -> list[str]:
    """The names in the first record under every usual delimiter, since dbt may be unable to say which applies."""
    record = re.match(r'(?:"[^"]*"|[^\r\n])*', text[:MAX_BYTES].lstrip("\ufeff\r\n"))
    return [name.strip('" ') for name in re.split(r"[,;|\t]", record[0] if record else "")]


def _personal(path: str, header: Sequence[str], config: Config) -> list[str]:
    seed = PurePosixPath(path).stem
    return [name for name in header if config.is_personal(name, seed)]


def _check(file: FileChange, delimiter: str | None, config: Config, *, limited: bool) -> Iterator[Finding]:
    path, text, old = file.path, file.after or "", file.before or ""

    def invalid(message: str, fix: str, line: int = 1) -> Finding:
        return Finding("seed_invalid", "error", message, fix, path, line)

    if limited and len(text.encode()) > max(MAX_BYTES, _GROWTH * len(old.encode())):
        yield Finding("seed_too_large", "error", "This seed is larger than 1 MiB.", _TOO_LARGE, path)
        return
    known, delimiter = delimiter is not None, delimiter or ","
    reader = csv.reader(io.StringIO(text.removeprefix("\ufeff"), newline=None), delimiter=delimiter[:1], strict=True)
    try:
        header = next(reader, [])
        rows = [(reader.line_num, row) for row in reader if row]
    except csv.Error as error:
        if "field limit" in str(error):
            message = f"A value is longer than {csv.field_size_limit():,} characters, the most that dbt reads."
            yield invalid(message, "Close every quote, or shorten the value.", reader.line_num)
            return
        yield invalid(
            f"This is not valid CSV: {error}.",
            'Close every quote, and write a quote in a value as "".',
            reader.line_num,
        )
        return
    if len(header) > MAX_COLUMNS:
        yield Finding("seed_too_large", "error", f"This seed has over {MAX_COLUMNS:,} columns.", _TOO_LARGE, path)
        return
    other = next((mark for mark in ",;\t|" if len(header) == 1 and mark != delimiter and mark in header[0]), None)
    for name in _personal(path, _any_header(text) if other else header, config):
        entry = f"{PurePosixPath(path).stem}.{name}"
        message = f"The column `{name}` looks like personal data or a secret, and a seed's values stay in git for good."
        fix = (
            f"Load it as a source. If that is wrong, a person can add `{entry}` to `pii_overrides` in .dex/config.yml."
        )
        yield Finding("seed_personal_data", "error", message, fix, path, 1, column=name)
    names = [name.strip().lower() for name in header]
    filled = max((sum(map(bool, row)) for _, row in rows[:10]), default=0)
    if "\0" in "".join(header):
        yield invalid("The header holds NUL characters, as text in UTF-16 does.", "Save it as `CSV UTF-8`.")
    elif re.match(r"(?i)\ufeff?\"?sep=.\"?[\r\n]", text):
        yield invalid(
            "The first line is Excel's `sep=` hint, which dbt would take for the header.", "Remove that line."
        )
    elif not other and filled > 1 and not any(names[1:]):
        fix = "Remove any title or blank lines above the header, and give every column a name."
        yield invalid(f"The first line does not name the {filled} columns that the rows have.", fix)
    elif other:
        if known:
            fix = f"Save it with {delimiter!r}, or set the seed's `delimiter` config to {other!r}."
            yield invalid(f"The header is split by {other!r}, but dbt reads this seed with {delimiter!r}.", fix)
    elif not names or not all(names):
        fix = "Name each column, or remove the empty ones, as a delimiter at the end of a line makes."
        yield invalid("The first line must give every column a name.", fix)
    elif repeated := next((name for name, count in Counter(names).items() if count > 1), None):
        yield invalid(f"The header names `{repeated}` twice.", "Rename or remove one of them.")
    elif blank := next((line for line, row in rows if len(row) == 1 < len(header) and not row[0].strip()), None):
        yield invalid("This line holds only spaces, which dbt would take for a row.", "Remove it.", blank)
    elif ragged := next(((line, len(row)) for line, row in rows if len(row) != len(header)), None):
        message = f"This row has {ragged[1]} fields, and the header has {len(header)}."
        yield invalid(
            message, f"Give each row one field for each column, and quote values that hold {delimiter!r}.", ragged[0]
        )
    if limited and len(rows) > max(MAX_ROWS, _GROWTH * (len(old.splitlines()) - 1)):
        yield Finding(
            "seed_too_large", "error", f"This seed has {len(rows):,} rows; the limit is {MAX_ROWS:,}.", _TOO_LARGE, path
        )
