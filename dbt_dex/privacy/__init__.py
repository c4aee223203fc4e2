"""Keeps secrets and personal data out of everything that dbt-dex prints or stores."""

from collections.abc import Iterable

from dbt_dex.privacy.columns import is_personal
from dbt_dex.privacy.errors import without_row_values, without_unsaid_names
from dbt_dex.privacy.settings import is_secret_name, is_secret_variable, may_be_secret, secrets_in, secrets_of_process
from dbt_dex.privacy.values import MASK, without_secrets, without_shapes

__all__ = [
    "MASK",
    "is_personal",
    "is_secret_name",
    "is_secret_variable",
    "may_be_secret",
    "redact",
    "secrets_in",
    "without_secrets",
    "without_unsaid_names",
]


def redact(message: str, secrets: Iterable[str] = (), sql: str | None = None) -> str:
    """Mask secrets and what looks personal; given the `sql` that failed, mask the row values that it quotes too."""
    message = without_shapes(without_secrets(message, {*secrets, *secrets_of_process()}))
    return message if sql is None else without_row_values(message, sql)
