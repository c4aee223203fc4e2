"""The structure of a script: where its statements end, and the words that control which of them run."""

from collections.abc import Iterator, Sequence

from dbt_dex.sql.effects.kinds import read_kind
from dbt_dex.sql.effects.rows import DML
from dbt_dex.sql.effects.statement import Statement, words
from dbt_dex.sql.tokens import Token, peek

_TRANSACTION_WORDS = words("; transaction tran work isolation read name deferrable") | {""}
_OPENERS = words("begin else loop repeat exception")
_CONDITIONS = words("if elsif elseif when case")
_LOOPS = words("while for foreach")
_BEFORE_A_BLOCK = _OPENERS | words("; then do atomic :")
_ROUTINES = words("function procedure task alert")
_HANDLED_BY = DML | words("begin create alter drop truncate call execute set")


def plain(tokens: list[Token], dialect: str | None) -> list[Token]:
    """The tokens without those that have no effect, and with `;` for any other statement separator."""
    if dialect == "snowflake":
        return [token._replace(key=";") if token.key == "->>" else token for token in tokens]
    if dialect == "databricks":
        return [token for token in tokens if not token.key.startswith("/*+")]
    if dialect != "clickhouse":
        return tokens
    dropped: set[int] = set()
    for at in [at for at, token in enumerate(tokens) if token.key in ("on", "parallel")]:
        pair, third = (tokens[at].key, peek(tokens, at + 1).key), peek(tokens, at + 2)
        if pair == ("on", "cluster") and third.kind != "other":  # It may stand nearly anywhere.
            dropped |= {at, at + 1, at + 2}
        elif pair == ("parallel", "with") and third.key not in ("fill", "totals", "rollup", "cube", "ties"):
            tokens[at : at + 2] = [token._replace(key=";") for token in tokens[at : at + 2]]
    return [token for at, token in enumerate(tokens) if at not in dropped]


def statements(script: Statement) -> Iterator[Statement]:
    """Cut at each `;`, except in the body of something that is only being defined."""
    keys, start = script.keys, 0
    unclosed = False  # Once a body has no end, looking for the next one's would take quadratic time.
    while start < len(keys):
        end = _semicolon(keys, start)
        s = script.part(start, end) if end - start < len(keys) else script
        if s.verb == "create" and end < len(keys) and not unclosed and (body := _body(s)):
            closing = script.closing(start + body) if s.keys[body] == "(" else _block_end(keys, start + body)
            unclosed = closing == len(keys)
            end = end if unclosed else _semicolon(keys, closing)
            s = script.part(start, end)
        if s.tokens:
            yield s
        start = end + 1


def _semicolon(keys: list[str], start: int) -> int:
    try:
        return keys.index(";", start)
    except ValueError:
        return len(keys)


def defines_code(s: Statement) -> bool:
    """Whether it holds statements that do not run now."""
    return s.verb in ("create", "alter") and read_kind(s, 1).name in {*_ROUTINES, "rule", "trigger", "macro"}


def _body(s: Statement) -> int | None:
    """Where a body without quotes starts, if it goes on after this `;`."""
    kind = read_kind(s, 1).name
    if kind == "rule":
        return next((at for at in s.outer() if s.keys[at] == "(" and s.closing(at) == len(s)), None)
    for at in s.outer() if kind in _ROUTINES else ():
        begins = s.says(at, "begin") and s.is_name(at + 1) and s.key(at + 1) not in _TRANSACTION_WORDS
        if (begins and (s.dialect != "postgres" or s.key(at + 1) == "atomic")) or s.says(at - 1, "as declare"):
            return at
    return None


def _block_end(keys: Sequence[str], start: int) -> int:
    """In doubt it ends early, and the rest is read as if it ran."""
    depth = int(keys[start] == "begin")
    for at in range(start + 1, len(keys)):
        after = keys[at + 1] if at + 1 < len(keys) else ""
        if keys[at] == "begin" and keys[at - 1] in _BEFORE_A_BLOCK and after not in _TRANSACTION_WORDS:
            depth += after.isidentifier()
        elif keys[at] == "end" and keys[at - 1] in (";", "begin", "atomic"):
            depth -= after not in _CONDITIONS | _LOOPS | {"loop", "repeat"}
            if depth <= 0:
                return at
    return len(keys)


def control(s: Statement) -> Iterator[tuple[int, int]]:
    """The start and end of each label, `begin`, `if ... then` and the like that stands before a statement."""
    at = 0
    while end := _control_end(s, at):
        yield at, end
        at = end


def _control_end(s: Statement, at: int) -> int | None:
    key, after = s.key(at), s.key(at + 1)
    if key == "begin":
        block = after not in _TRANSACTION_WORDS and not s.says(at + 1, "not deferrable")
        inside = s.procedural and s.dialect == "postgres"
        return s.past(at + 1, "not atomic", "atomic") if block or inside else None
    if key in _OPENERS or (key, after) == ("declare", "begin"):
        return at + 1
    if key in _CONDITIONS:
        return _after_condition(s, at + 1, ("then",))
    if key in _LOOPS:
        return _after_condition(s, at + 1, ("loop",) if s.dialect == "postgres" else ("loop", "do"))
    if key == "#" and s.procedural:  # An option for the compiler, and its value.
        return at + 3
    if after == ":" and s.key(at + 2) in _OPENERS | _LOOPS:
        return at + 2
    if key in ("<", "<<"):
        closers = [place + 1 for place in range(at + 2, at + 5) if s.key(place) in (">", ">>")]
        return closers[-1] if closers else None
    if key == "declare" and s.says(at + 2, "handler for"):
        return next((place for place in s.outer(at + 4) if s.keys[place] in _HANDLED_BY), None)
    return None


def _after_condition(s: Statement, start: int, closers: tuple[str, ...]) -> int | None:
    cases = 0
    for at in s.outer(start):
        if s.key(at - 1) != ".":
            cases += (s.keys[at] == "case") - (s.keys[at] == "end" and cases > 0)
            if s.keys[at] in closers and not cases:
                return at + 1
    return None
