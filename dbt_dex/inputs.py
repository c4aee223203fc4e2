"""Reads the files that people write, and turns what is wrong with them into one clear error."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from dbt_dex.errors import DexError
from dbt_dex.findings import did_you_mean


def decode(content: bytes, name: str) -> str:
    """Decode as dbt does. Line ends and a byte-order mark are kept."""
    try:
        return content.decode()
    except UnicodeDecodeError as error:
        raise DexError(f"{name} is not UTF-8 text (at byte {error.start}).", "Save it as UTF-8.") from error


def read_text(root: Path, path: str) -> str | None:
    """A project file's exact text, or `None` when there is no such file."""
    return decode((root / path).read_bytes(), path) if (root / path).is_file() else None


def yaml_problem(error: yaml.YAMLError) -> tuple[str, int | None]:
    """The fault and its line, without the snippet that PyYAML quotes, which may hold a secret."""
    mark = getattr(error, "problem_mark", None)
    problem = getattr(error, "problem", None) or getattr(error, "reason", "it cannot be read")
    return str(problem), mark.line + 1 if mark else None


def load_yaml_mapping(content: str | bytes, name: str) -> dict[str, Any]:
    try:
        loaded = yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except yaml.YAMLError as error:
        problem, line = yaml_problem(error)
        place = f"{name}:{line}" if line else name
        raise DexError(f"{place} is not valid YAML: {problem}.", "Correct it and try again.") from error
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
