"""Reads the JSON and YAML files that other tools export."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from dbt_dex.files.inputs import explain_invalid, load_json, load_yaml, read_file

Shape = TypeVar("Shape", bound=BaseModel)


def load(file: Path) -> Any:
    """Both parsers take bytes, and find the encoding themselves."""
    content = read_file(file, str(file))
    if file.suffix.lower() in (".yml", ".yaml"):
        return load_yaml(content, str(file), unique_keys=True)
    return load_json(content, str(file), "Correct it; YAML needs a .yml name.")


def shaped(shape: type[Shape], given: Any, name: str, inner_keys: Iterable[str] = ()) -> Shape:
    try:
        return shape.model_validate(given)
    except ValidationError as error:
        raise explain_invalid(name, error.errors(), [*shape.model_fields, *inner_keys]) from error
