"""Reads the files that people write, within limits, and turns what is wrong with them into one clear error."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import yaml

from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.limits import MAX_DEPTH

MAX_FILE_BYTES = 16 * 2**20
MAX_ALIASED_VALUES = 2_000_000
SAVE_AS_UTF8 = "Save it as UTF-8: in Excel as `CSV UTF-8`, and in PowerShell with `Out-File -Encoding utf8`, not `>`."
YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class PastLimit(DexError):
    """An input is larger or deeper than docs/inputs.md allows."""


def require_size(size: int, name: str, most: int = MAX_FILE_BYTES, fix: str = "Split it up.") -> None:
    if size > most:
        raise PastLimit(f"{name} is larger than {f'{most >> 20} MiB' if most >> 20 else f'{most >> 10} KiB'}.", fix)


def too_deep(name: str) -> PastLimit:
    return PastLimit(f"{name} is nested too deeply: over {MAX_DEPTH} levels.", "Flatten it.")


def read_stream(stream: IO[bytes], name: str, most: int = MAX_FILE_BYTES) -> bytes:
    """Stops at the limit, since a pipe has no size to ask for."""
    content = stream.read(most + 1)
    require_size(len(content), name, most)
    return content


def read_file(file: Path, name: str, most: int = MAX_FILE_BYTES) -> bytes:
    with file.open("rb") as stream:
        return read_stream(stream, name, most)


def decode(content: bytes, name: str) -> str:
    """Decode as dbt does. Line ends and a byte-order mark are kept."""
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise _not_utf8(name, content, error.start) from error


def _not_utf8(name: str, content: bytes, offset: int) -> DexError:
    return DexError(f"{name} is not UTF-8 text (line {len(content[: offset + 1].splitlines())}).", SAVE_AS_UTF8)


def read_text(root: Path, path: str) -> str | None:
    """A project file's exact text, or `None` when there is no such file."""
    return decode((root / path).read_bytes(), path) if (root / path).is_file() else None


def read_leniently(file: Path) -> str:
    """For searching a file: bytes that are not UTF-8 are replaced, and a missing file is empty."""
    return file.read_bytes().decode(errors="replace") if file.is_file() else ""


def load_json(content: bytes, name: str, fix: str) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            raise DexError(f"{name} has the key `{key[:80]}` twice in one object.", "Keep one of them.")
        return mapping

    try:
        loaded = json.loads(content, object_pairs_hook=once_each)
    except UnicodeDecodeError as error:
        raise _not_utf8(name, content, error.start) from error
    except RecursionError:
        raise too_deep(name) from None
    except ValueError as error:
        if getattr(error, "msg", "").startswith("Invalid \\"):
            fix = "Write each backslash twice, or use / in a path."
        raise DexError(f"{name} is not valid JSON: {error}.", fix) from error
    require_shallow(loaded, name)
    return loaded


def require_shallow(value: Any, name: str) -> None:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        holders = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        if not holders:
            return
        level = [inner for holder in holders for inner in holder]
    raise too_deep(name)


@dataclass(slots=True)
class _Extent:
    """The size of a YAML node with its aliases expanded."""

    anchor: str | None = None
    values: int = 1
    characters: int = 0
    depth: int = 0


def require_bounded_yaml(content: str | bytes, name: str) -> None:
    """Reads only events, because building the nodes of a deep file overflows the C stack. May raise a `YAMLError`."""
    holders, anchored, aliased = [_Extent()], dict[str, _Extent](), _Extent(values=0)
    for event in _events(content, name):
        kind = type(event)
        if kind is yaml.ScalarEvent:
            node = _Extent(event.anchor, 1, len(event.value))
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            holders.append(_Extent(event.anchor, depth=1))
            if len(holders) > MAX_DEPTH + 1:
                raise too_deep(f"{name}:{event.start_mark.line + 1}")
            if event.anchor:  # An alias inside its own anchor has no end.
                anchored[event.anchor] = _Extent(depth=MAX_DEPTH + 1)
            continue
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            node = holders.pop()
        elif kind is yaml.AliasEvent and event.anchor in anchored:
            node, place = anchored[event.anchor], f"{name}:{event.start_mark.line + 1}"
            aliased.values += node.values
            aliased.characters += node.characters
            if len(holders) + node.depth > MAX_DEPTH + 1:
                raise too_deep(place)
            if aliased.values > MAX_ALIASED_VALUES or aliased.characters > MAX_FILE_BYTES:
                most = f"{MAX_ALIASED_VALUES:,} values or {MAX_FILE_BYTES >> 20} MiB"
                raise PastLimit(f"{place} has aliases that expand to over {most}.", "Use fewer aliases of aliases.")
        else:
            continue
        if node.anchor:
            anchored[node.anchor] = node
        holder = holders[-1]
        holder.values += node.values
        holder.characters += node.characters
        if node.depth >= holder.depth:
            holder.depth = node.depth + 1


def _events(content: str | bytes, name: str) -> Iterator[Any]:
    try:
        yield from yaml.parse(content, YAML_LOADER)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and may reach a limit of its own first.
            raise too_deep(name) from None
        raise


def load_yaml(content: str | bytes, name: str, *, unique_keys: bool = False) -> Any:
    """dbt lets the last of two equal keys win, so `unique_keys` is for files that dbt does not read."""
    try:
        require_bounded_yaml(content, name)
        return yaml.load(content, _StrictLoader if unique_keys else YAML_LOADER)
    except yaml.reader.ReaderError as error:
        if isinstance(content, bytes) and "control" not in error.reason:
            raise _not_utf8(name, content, error.position) from error
        raise DexError(f"{name} is not valid YAML: it holds a control character.", SAVE_AS_UTF8) from error
    except yaml.MarkedYAMLError as error:
        # Not the error's own text, whose snippet may hold a secret.
        place = f"{name}:{error.problem_mark.line + 1}" if error.problem_mark else name
        fix = yaml_fix(str(error.problem)) or "Correct it and try again."
        raise DexError(f"{place} is not valid YAML: {error.problem}.", fix) from error
    except (ValueError, LookupError, AttributeError) as error:  # PyYAML lets these through.
        cause = f"{name} is not valid YAML: a value looks like a date or a number, and is none."
        raise DexError(cause, "Correct it, or put it in quotes.") from error


def yaml_fix(problem: str) -> str | None:
    """Advice for the most common YAML syntax errors, which PyYAML's messages do not give."""
    return next((fix for sign, fix in _YAML_FIXES if sign in problem), None)


_YAML_FIXES = (
    ("cannot start any token", "Indent with spaces, not tabs, and quote a value that starts with %, @ or `."),
    ("tab character", "Indent with spaces, not tabs."),
    ("unknown escape", "Put text with backslashes in single quotes, or use / in a path."),
    ("hexdecimal", "Put text with backslashes in single quotes, or use / in a path."),
    ("mapping values are not allowed", "Put a plain space after each key's colon, and quote a value that holds `: `."),
    ("control characters", SAVE_AS_UTF8),
    ("is there twice", "Join the two entries."),
)


class _StrictLoader(YAML_LOADER):  # type: ignore[valid-type, misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key `{key.value}` is there twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def load_yaml_mapping(content: str | bytes, name: str, *, unique_keys: bool = False) -> dict[str, Any]:
    loaded = load_yaml(content, name, unique_keys=unique_keys)
    if not isinstance(loaded, dict | None):
        raise DexError(f"{name} must hold `key: value` pairs at its top level.")
    return loaded or {}


def explain_invalid(name: str, problems: Iterable[Mapping[str, Any]], known_keys: Iterable[str]) -> DexError:
    """Word pydantic's errors for a person, without the values, which may be private."""
    sentences = []
    for problem in list(problems)[:5]:
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]).lstrip(".")
        if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            hint = did_you_mean(str(problem["loc"][-1]), known_keys) or "Remove it."
            sentences.append(f"`{place}` is not a known key. {hint}")
        elif problem["type"] == "model_type":
            sentences.append(
                f"`{place or 'the top level'}` must hold keys, each with a colon, a plain space and a value."
            )
        else:
            sentences.append(f"`{place or 'the top level'}`: {problem['msg'].removeprefix('Value error, ')}.")
    return DexError(f"{name}:", " ".join(sentences))
