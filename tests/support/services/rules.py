"""What several services refuse, and their local engines would let pass."""

import sqlglot
from sqlglot.errors import TokenError


def nests_recursion(sql, dialect):
    """BigQuery's "Query syntax: CTE rules and constraints", and Redshift's "WITH clause: Recursive CTEs"."""
    try:
        words = [token.text.lower() for token in sqlglot.tokenize(sql, dialect)] if "recursive" in sql.lower() else []
    except TokenError:
        return False
    # The whole query of a `create ... as (...)` may stand in brackets.
    queries = (at for at, word in enumerate(words) if word in ("select", "with"))
    first = next(queries, None)
    first = None if "merge" in words[: first or 0] else first
    return any(word == "recursive" and at - 1 != first for at, word in enumerate(words))
