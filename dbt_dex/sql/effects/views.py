"""The table that a write to a new view would reach."""

from dbt_dex.sql.effects.model import Name
from dbt_dex.sql.effects.statement import Statement, words

_COMBINING = words("join union intersect except minus having")
_AFTER_FROM = words("where order limit offset fetch window for with qualify select")


def written_through(s: Statement, at: int) -> Name:
    """The one table that the query here selects from, unless no warehouse would write through such a query."""
    end = len(s)
    while True:
        while s.key(at) == "(":
            at, end = at + 1, s.closing(at)
        if s.key(at) == "with" or s.says(at, "select distinct"):
            return ()
        if s.key(at) not in ("select", "from"):
            name, after = s.name(s.past(at, "table", "only"))
            return () if s.key(after) == "(" or s.key(at) == "values" else name
        # `is distinct from` starts no clause.
        clauses = [place for place in s.outer(at, end) if s.key(place - 1) not in (".", "as", "distinct")]
        source = next((place + 1 for place in clauses if s.keys[place] == "from"), None)
        if source is None or _combines(s, [place for place in clauses if place > source]):
            return ()
        at = s.past(source, "only")


def _combines(s: Statement, positions: list[int]) -> bool:
    in_from = True
    for at in positions:
        key = s.keys[at]
        in_from = in_from and key not in _AFTER_FROM
        if key in _COMBINING or (key == "," and in_from) or (key == "group" and s.key(at + 1) == "by"):
            return True
    return False
