"""Finds where SQL reads the clock or draws by chance."""

import re
from datetime import UTC, datetime

from dbt_dex.sql.splices import Splice, splice
from dbt_dex.sql.tokens import Unreadable, peek, tokenize

CLOCK = "dex_clock"
TICK = f"(select tick from {CLOCK})"
_CLOCK_WORDS = {"current_timestamp", "current_date", "current_time", "localtimestamp", "localtime", "sysdate"}
_NEVER_TWICE_THE_SAME = set(
    "clock_timestamp now64 random rand uuid uuidv4 uuidv7 gen_random_uuid generate_uuid uuid_string "
    "generateuuidv4".split()
)
_CLOCK_CALLS = {
    *_CLOCK_WORDS,
    *_NEVER_TWICE_THE_SAME,
    *"now today getdate get_current_timestamp statement_timestamp transaction_timestamp current_datetime".split(),
}
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_JINJA_NOW = re.compile(r"\.(?:utc)?now\(")
_DRAWS = re.compile(r"(?i)\b(?:tablesample|using\s+sample|sample\s*\(|rand(?:om)?\s*\()")


def draws(sql: str) -> int:
    """How often it leaves something to chance."""
    return len(_DRAWS.findall(sql))


def with_clock_marked(sql: str, code: str, dialect: str | None, one_moment: bool) -> str:
    """Replace each reading of the clock with a column, which lineage can then follow."""
    try:
        tokens = tokenize(sql, dialect)
    except Unreadable:
        return sql
    today = {f"{moment:%Y-%m-%d}" for moment in (datetime.now(UTC), datetime.now())}
    marks = []
    for at, token in enumerate(tokens):
        called = [peek(tokens, at + step).key for step in (1, 2)] == ["(", ")"]
        # Jinja writes `run_started_at` and `invocation_id` into the SQL as text.
        written = (
            token.kind == "string"
            and token.text not in code
            and (token.text[:10] in today or re.fullmatch(_UUID, token.text))
        )
        ticks = written or token.key in (_CLOCK_CALLS if called else _CLOCK_WORDS)
        own_moment = token.key in _NEVER_TWICE_THE_SAME or (
            written and len(token.text) > 10 and bool(_JINJA_NOW.search(code))
        )
        if ticks and (not one_moment or own_moment):
            typed = written and peek(tokens, at - 1).key in ("timestamp", "date", "timestamptz")
            start, end = tokens[at - 1].start if typed else token.start, tokens[at + 2].end if called else token.end
            marks.append(Splice(start, end, TICK))
    return splice(sql, marks)
