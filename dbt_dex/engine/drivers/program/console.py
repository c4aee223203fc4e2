"""Takes the secrets and row values that a warehouse's errors quote out of what dbt 2 prints and logs."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from dbt_dex.privacy import MASK

_COLOURS = r"(?:\x1b\[[\d;]*m)*"
_OPENS_AN_ERROR = re.compile(rf"^(?:[\d:.]+ +)?{_COLOURS}\[?{_COLOURS}(?:error|warn)|\b[A-Z]\w+ Error\b|panicked at")
_OF_THE_PROJECT = re.compile(r"(?s)(?:[\d:.]+ +)?\[?warn(?!.*(?:\b[A-Z]\w+ Error\b|ERROR|[Ee]xception))")
Mask = Callable[[str, bool], str]
"""It is told whether the text may quote rows."""
_SHORTEST_LINE = 4  # Replacing less would hit other text.
_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def masked(lines: Iterable[str], mask: Mask) -> Iterator[str]:
    """An error is held back until it is whole, since a value may span lines. dbt 2 indents all but its first."""
    error: list[str] = []
    for line in lines:
        if error and _COLOUR.sub("", line)[:1].isspace():
            error.append(line)
            continue
        if error:
            yield _masked_error("".join(error), mask)
            error.clear()
        if (record := _record_in(line)) is not None:
            clean = _masked_record(record, mask)
            yield line if clean == record else f"{json.dumps(clean)}\n"
        elif _OPENS_AN_ERROR.search(line):
            error.append(line)
        else:
            yield line
    if error:
        yield _masked_error("".join(error), mask)


def mask_in_files(files: Iterable[Path], errors: Iterable[tuple[str, str]], sql: str) -> None:
    """dbt 2 has written each of these errors there unmasked: line by line, and perhaps as JSON. `sql` stays."""
    lines: dict[str, str] = {}
    for error, clean in errors:
        theirs, ours = ([line.strip() for line in text.splitlines()] for text in (error, clean))
        for line in (line for line in theirs if line not in ours and line not in sql and len(line) >= _SHORTEST_LINE):
            lines[line] = next(iter(get_close_matches(line, ours, 1, 0.5)), MASK)
    for file in files if lines else ():
        with suppress(OSError):
            written = content = file.read_bytes()
            for line, instead in sorted(lines.items(), key=lambda pair: -len(pair[0])):
                for spell in (lambda text: json.dumps(text, ensure_ascii=False)[1:-1], str):
                    content = content.replace(spell(line).encode(), spell(instead).encode())
            if content != written:
                file.write_bytes(content)


def _masked_error(text: str, mask: Mask) -> str:
    plain = _COLOUR.sub("", text)
    clean = mask(plain, not _OF_THE_PROJECT.match(plain))
    return text if clean == plain else clean


def _record_in(line: str) -> Any:
    """Under `--log-format json`."""
    if line.startswith("{"):
        with suppress(ValueError):
            return json.loads(line)
    return None


def _masked_record(value: Any, mask: Mask) -> Any:
    if isinstance(value, dict):
        return {key: _masked_record(each, mask) for key, each in value.items()}
    if isinstance(value, list):
        return [_masked_record(each, mask) for each in value]
    return _masked_error(value, mask) if isinstance(value, str) and _OPENS_AN_ERROR.search(value) else value
