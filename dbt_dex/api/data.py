"""The API's methods for the data commands."""

from dbt_dex.scope import Scope


class Data:
    scope: Scope
