"""Reads a script statement by statement, and the code inside its statements."""

from dbt_dex.sql.effects import blocks, rows
from dbt_dex.sql.effects.dynamic import executed_text, text_of
from dbt_dex.sql.effects.model import Effects
from dbt_dex.sql.effects.statement import SPARK, Statement, words
from dbt_dex.sql.effects.verbs import QUERIES, read_statement
from dbt_dex.sql.tokens import Unreadable, tokenize

_DEEPEST = 8
_SCRIPTING = ("bigquery", "snowflake", *SPARK)
_STEPS = words(
    "end until return raise perform null exit continue break leave iterate let open fetch move close get assert"
    " signal resignal await"
)
_EXPLAIN_WORDS = words("analyze analyse verbose")
_INNER_VERBS = words("copy truncate create drop alter call execute export")
_PASSING_ON = words("query procedure postgres_query mysql_query sqlite_query")


def read_effects(sql: str, dialect: str | None) -> Effects:
    effects = Effects()
    _Script(dialect, effects).read(sql)
    effects.opaque = list(dict.fromkeys(effects.opaque))
    return effects


class _Script:
    def __init__(self, dialect: str | None, effects: Effects, depth: int = 0, *, procedural: bool = False) -> None:
        self.dialect, self.effects, self.depth, self.procedural = dialect, effects, depth, procedural
        self.declaring = False

    def read(self, sql: str) -> None:
        if self.depth > _DEEPEST:
            self.effects.opaque.append("code that is nested too deeply")
            return
        try:
            tokens = tokenize(sql, self.dialect, jinja=False)
        except Unreadable as error:
            # The warehouse may run what comes before, or read the rest in another way.
            self.effects.opaque.append("an unclosed quote or comment")
            tokens = list(error.before)
        for s in blocks.statements(Statement(sql, blocks.plain(tokens, self.dialect), self.dialect, self.effects)):
            s.procedural = self.procedural
            inner = self._without_control(s)
            if not self.depth:
                # Not `begin`, which would pass a block off as the start of a transaction.
                self.effects.verbs.append(inner.verb if inner.tokens else s.verb)
            if inner.tokens:
                self._statement(inner)

    def _code(self, sql: str, *, procedural: bool = False) -> None:
        _Script(self.dialect, self.effects, self.depth + 1, procedural=procedural).read(sql)

    def _without_control(self, s: Statement) -> Statement:
        heads = list(blocks.control(s))
        declares = s.key(heads[-1][1] if heads else 0) == "declare" and self.dialect in ("postgres", "snowflake")
        if (heads or (declares and self.dialect == "snowflake")) and not self.procedural:
            s.opaque(s.verb if heads and s.verb.isalpha() and s.key(1) != ":" else "begin")
            s.procedural = self.procedural = self.dialect in _SCRIPTING
        self.declaring = self.procedural and (declares or (self.declaring and not heads and s.verb != "begin"))
        for start, end in heads:
            self._scan(s.part(start, end))
        return s.part(heads[-1][1]) if heads else s

    def _statement(self, s: Statement) -> None:
        if s.procedural and (self.declaring or _is_step(s)):
            self._scan(s)
        elif (run := _unwrapped(s)) is not None:
            self._run(run)
            if not (blocks.defines_code(run) or run.verb in ("grant", "revoke", "deny")):
                self._scan(run)

    def _run(self, s: Statement) -> None:
        if s.verb == "do":
            s.opaque()
            self._body(s, "plpgsql")
        elif s.verb in ("execute", "exec"):
            s.opaque()
            if s.key(1) == "immediate" or s.procedural or not s.is_name(1):
                self._code(executed_text(s))
        elif s.verb == "with" and s.says(2, "as procedure"):
            s.opaque("call")
            self._body(s, "sql")
        else:
            read_statement(s)

    def _body(self, s: Statement, language: str) -> None:
        named = s.after("language")
        if named is None or s.token(named).text.lower() == language:
            texts = (s.tokens[at].text for at in s.outer() if s.tokens[at].kind == "string" and at != named)
            self._code("".join(texts), procedural=True)

    def _scan(self, s: Statement) -> None:
        """Find what runs in the middle of a statement."""
        rows.scan(s)
        done = 1
        for at in [at for at, key in enumerate(s.keys) if key in _INNER_VERBS or key in _PASSING_ON]:
            if at < done:
                continue
            if s.keys[at] in _PASSING_ON:
                trinos = self.dialect == "trino" and s.keys[at - 2 : at] == ["system", "."]
                if s.key(at + 1) == "(" and (trinos or s.keys[at].endswith("_query")):
                    done = s.closing(at + 1)
                    self._passed_on(s, at)
            elif _starts_inner_statement(s, at):
                done = s.closing(at - 1) if s.key(at - 1) == "(" else len(s)
                self._run(s.part(at, done))

    def _passed_on(self, s: Statement, at: int) -> None:
        """A function that hands its last argument to another server, whose names are not ours."""
        start, end = s.arguments(at + 1)[-1]
        there = Effects()
        _Script("postgres", there, self.depth + 1).read(text_of(s, s.past(start, "query =>"), end))
        if not there.read_only:
            s.opaque(f"{s.keys[at]}()")


def _is_step(s: Statement) -> bool:
    """An assignment, or another statement of a block that by itself changes nothing in the warehouse."""
    assigns = s.key(s.name(0)[1]) in (":=", "=", "[")
    return assigns or (s.verb in _STEPS and not s.key(1).startswith("@"))


def _starts_inner_statement(s: Statement, at: int) -> bool:
    before = s.key(at - 1)
    if s.token(at + 1).kind == "other" and s.key(at + 1) != "(":
        return False
    if s.keys[at] == "execute" and s.procedural and before in ("in", "query", "for"):
        return True
    if before == "(" and s.key(at - 2) in ("as", "materialized") and s.dialect == "duckdb":  # As a CTE.
        return s.keys[at] == "copy" or (s.keys[at] == "truncate" and s.key(at + 1) != "(")
    wrapped = before == "(" and s.key(at - 2) in (":=", "default", "async") and s.procedural
    return (wrapped and s.key(at + 1) != "(") or (before == "|>" and s.keys[at] in ("create", "export"))


def _unwrapped(s: Statement) -> Statement | None:
    """The statement that `explain analyze` runs, or that `prepare` makes ready to run."""
    at = 0
    while s.key(at) in ("explain", "prepare"):
        if s.keys[at] == "prepare":
            start = s.after("as", at + 2, at + 3) or s.after("from", at + 2, at + 3)
            start = start or (s.after("as", at + 2) if s.key(at + 2) == "(" else None)
            if start is None:
                break
        else:
            start = at + 1
            while s.key(start) in _EXPLAIN_WORDS or (s.key(start) == "(" and s.key(start + 1) not in QUERIES):
                start = s.closing(start) + 1 if s.keys[start] == "(" else start + 1
            if not {"analyze", "analyse"} & {token.text.lower() for token in s.tokens[at:start]}:
                return None
        at = start
    return s.part(at) if at else s
