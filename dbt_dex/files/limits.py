"""Stops a changed file that dbt's own parser would crash on or never finish, before dbt reads it."""

from contextlib import suppress
from pathlib import PurePosixPath

import yaml

from dbt_dex.files.inputs import require_bounded_yaml, require_size, too_deep
from dbt_dex.sql.templates import is_too_deep


def require_within_limits(path: str, text: str | None) -> None:
    suffix = PurePosixPath(path).suffix.lower()
    if text is None or suffix == ".csv":  # The seeds plugin has tighter limits, and lets a large seed be moved.
        return
    require_size(len(text.encode(errors="replace")), path)
    if suffix in (".yml", ".yaml", ".json"):
        with suppress(yaml.YAMLError):  # dbt says where.
            require_bounded_yaml(text.encode(errors="replace"), path)
    elif suffix in (".sql", ".md") and is_too_deep(text):
        raise too_deep(f"The Jinja in {path}")
