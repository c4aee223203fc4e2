"""The errors that dbt-dex raises on purpose."""

import errno


def is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class DexError(Exception):
    """A command could not run. The text names the cause and then the fix."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())


class QueryError(DexError):
    """The warehouse rejected a query."""


class Unreachable(QueryError):
    """The warehouse did not answer, so nothing is known about the query."""
