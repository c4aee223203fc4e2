"""Reads the JSON and YAML files that other tools export."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from dbt_dex.errors import DexError
from dbt_dex.inputs import explain_invalid, yaml_problem

Shape = TypeVar("Shape", bound=BaseModel)


def load(file: Path) -> Any:
    """Both parsers take bytes, and find the encoding themselves."""
    content = file.read_bytes()
    try:
        return yaml.safe_load(content) if file.suffix.lower() in (".yml", ".yaml") else json.loads(content)
    except yaml.YAMLError as error:
        problem, line = yaml_problem(error)
        raise DexError(f"{file}{f':{line}' * bool(line)} is not valid YAML: {problem}.", "Correct it.") from error
    except UnicodeDecodeError as error:
        raise DexError(f"{file} is not UTF-8 text (at byte {error.start}).", "Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise DexError(f"{file} is not valid JSON: {error}.", "Correct it; YAML needs a .yml name.") from error


def shaped(shape: type[Shape], given: Any, name: str, inner_keys: Iterable[str] = ()) -> Shape:
    try:
        return shape.model_validate(given)
    except ValidationError as error:
        raise explain_invalid(name, error.errors(), [*shape.model_fields, *inner_keys]) from error
