"""The API's methods for lineage and refactoring."""

from dbt_dex.scope import Scope


class Refactoring:
    scope: Scope
