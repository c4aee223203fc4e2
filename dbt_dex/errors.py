"""The errors that dbt-dex raises on purpose."""


class DexError(Exception):
    """A command could not run. The text names the cause and then the fix."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())


class QueryError(DexError):
    """The warehouse rejected a query."""


class Unreachable(QueryError):
    """The warehouse did not answer, so nothing is known about the query."""
