"""The API's methods for `ci`."""

from dbt_dex.scope import Scope


class Ci:
    scope: Scope
