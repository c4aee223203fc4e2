"""Which keys of a profile, and which environment variables, hold secrets."""

import os
import re
from collections.abc import Mapping
from functools import cache

from dbt_dex.privacy.values import without_shapes
from dbt_dex.privacy.words import words

_SECRET = re.compile(
    r" (pass|password|passphrase|passcode|secret|token|credentials?|jwt|authorization|salt|pepper|connection string"
    r"|(api|private|access|account|session|encryption|signing|master|hmac|license) key) "
)
_ABOUT_A_SECRET = re.compile(r" (path|file|uri|url|endpoint|type|provider|name|cache|method) $")
_SECRET_VARIABLE = re.compile(r" (key|pat|dsn|creds|webhook( url)?) $")
_OF_A_TABLE = re.compile(r" (primary|foreign|unique|surrogate|sort|dist|partition|cluster|cache|project|public) key $")
_PLAIN = re.compile(
    r" (schema|database|db|catalog|dataset|project|warehouse|target|profile|env|environment|stage|region|location"
    r"|date|time|timestamp|ts|at|year|month|days?|hours?|zone|timezone|id|number|name|user|role|tag|branch|ref|sha"
    r"|commit|version|mode|type|materialization|prefix|suffix|dir|path|bucket|limit|size|threads|enabled|reason) $"
)


def _spaced(name: str) -> str:
    return f" {' '.join(words(name))} "


def is_secret_name(key: str) -> bool:
    return bool(_SECRET.search(name := _spaced(key))) and not _ABOUT_A_SECRET.search(name)


@cache
def is_secret_variable(name: str) -> bool:
    """For the environment, where `PWD` is the current folder."""
    if name.startswith("DBT_ENV_SECRET") or name.endswith("PASSWORD"):
        return True
    a_key = _SECRET_VARIABLE.search(_spaced(name)) and not _OF_A_TABLE.search(_spaced(name))
    return bool(a_key or is_secret_name(name)) and name not in ("PWD", "OLDPWD")


def may_be_secret(name: str, value: str) -> bool:
    """A cautious guess: true unless the variable is clearly harmless, like `DBT_SCHEMA` or `CI=true`."""
    if is_secret_variable(name) or without_shapes(value) != value:
        return True
    return not (_PLAIN.search(_spaced(name)) or re.fullmatch(r"(?i).{0,3}|true|false|none|prod", value))


def secrets_of_process() -> list[str]:
    """A short value, such as that of `USE_TOKEN=true`, is taken for a secret only under a name that leaves no doubt."""
    values = ((name, os.environ[name]) for name in os.environ if is_secret_variable(name))
    return [text for name, text in values if len(text) > 7 or re.search("^DBT_ENV_SECRET|PASSWORD$", name)]


def secrets_in(settings: object, key: str = "") -> list[str]:
    """The texts at any depth that are secrets by their key or by their shape."""
    if isinstance(settings, Mapping):
        return [text for name, inner in settings.items() for text in secrets_in(inner, str(name))]
    if isinstance(settings, list | tuple):
        return [text for inner in settings for text in secrets_in(inner, key)]
    secret = isinstance(settings, str) and settings and (is_secret_name(key) or without_shapes(settings) != settings)
    return [str(settings)] if secret else []
