"""The API's methods for runs and jobs."""

from dbt_dex.scope import Scope


class Runs:
    scope: Scope
