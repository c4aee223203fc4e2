"""The API's methods for the authoring commands."""

from dbt_dex.scope import Scope


class Authoring:
    scope: Scope
