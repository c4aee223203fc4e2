"""What a SQL script would change, read from its tokens. What is not understood is reported as opaque."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from dbt_dex.sql.tokens import Token, Unreadable, dotted_name, peek, split_statements, tokenize

Name = tuple[str, ...]
Level = Literal["relation", "schema", "database", "file"]


@dataclass(frozen=True)
class Write:
    verb: str
    name: Name = ()
    """The parts as written, in lower case. Empty when the write is to no relation, such as a file or a role."""
    level: Level = "relation"
    temporary: bool = False
    kind: str = ""
    """What a `drop` removes, where that is no table or view: `function`, `type`, `index`, `extension` and so on."""
    cascade: bool = False
    """Whether what depends on it goes too."""
    path: str = ""
    """At the level `file`: the file, folder or storage URL, as written."""


@dataclass
class Effects:
    writes: list[Write] = field(default_factory=list)
    opaque: list[str] = field(default_factory=list)
    """The keywords of statements and functions whose effect cannot be read."""
    search_path: list[Name] = field(default_factory=list)
    """Databases and schemas that later unqualified names may resolve to."""
    attached: dict[str, str] = field(default_factory=dict)
    """Database files by their alias, which is empty where none is given."""
    views: list[tuple[Name, Name]] = field(default_factory=list)
    """Each view that the script defines, with each name that it selects from."""
    renames: list[tuple[Name, Name]] = field(default_factory=list)
    """The old and the new name of each relation that is renamed, moved or swapped."""
    verbs: list[str] = field(default_factory=list)
    """The first word of each statement."""

    @property
    def read_only(self) -> bool:
        # After `commit`, the rest of a script would run outside a read-only transaction.
        escapes = any(verb in ("commit", "end", "rollback", "abort") for verb in self.verbs[:-1])
        return not (self.writes or self.opaque or escapes)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


QUERIES = _words("select with from values table pivot unpivot (")
_READS = QUERIES | _words("describe desc show summarize exists check list ls assert")
_SESSION = _words("begin start commit end rollback abort savepoint release reset unset load install detach checkpoint")
_MAINTENANCE = _words("vacuum analyze analyse reindex cluster force")
_MODIFIERS = _words(
    "or replace alter temp temporary global local volatile transient unlogged external materialized secure dynamic "
    "recursive unique iceberg hybrid streaming foreign live snapshot persistent concurrently refresh private"
    " interactive aggregate semantic event search vector row access masking"
)
_RELATION_KINDS = _words(
    "table tables view sequence function macro procedure type dictionary column stage stream task pipe model alert"
)
_ON_A_TABLE = _words("index trigger policy rule")
_NOISE = _words("if not exists only concurrently table into from overwrite ignore all")
_DML = _words("insert update delete merge truncate")
_BEFORE_A_WRITES_INTO = _DML | _words("overwrite evolution .")
_ACTING_FUNCTIONS = re.compile(
    r"nextval|setval|set_config|dblink\w*|lo_(import|export|unlink|creat|put|from_bytea)\w*"
    r"|system\$(?!typeof|get_|show_|clustering_|stream_has_data|last_change)\w+"
    r"|pg_(terminate|cancel|reload|drop|create|file)_\w+|(postgres|mysql|sqlite)_execute"
)


def read_effects(sql: str, dialect: str | None) -> Effects:
    effects = Effects()
    try:
        tokens = tokenize(sql, dialect)
    except Unreadable:
        return Effects(opaque=["an unclosed quote or comment"])
    for statement in split_statements(_plain(tokens, dialect)):
        effects.verbs.append(statement[0].key)
        _Reader(statement, dialect, effects).read()
    return effects


def _plain(tokens: list[Token], dialect: str | None) -> list[Token]:
    if dialect == "snowflake":  # Its pipe joins whole statements.
        return [token._replace(key=";") if token.key == "->>" else token for token in tokens]
    if dialect == "clickhouse":  # `on cluster x` may stand nearly anywhere, and says nothing of what is changed.
        starts = [at for at, token in enumerate(tokens) if (token.key, peek(tokens, at + 1).key) == ("on", "cluster")]
        clauses = {at + step for at in starts if peek(tokens, at + 2).kind != "other" for step in range(3)}
        return [token for at, token in enumerate(tokens) if at not in clauses]
    return tokens


class _Reader:
    """Reads one statement into `effects`."""

    def __init__(self, tokens: Sequence[Token], dialect: str | None, effects: Effects) -> None:
        self.tokens, self.dialect, self.effects = tokens, dialect, effects
        self.keys = [token.key for token in tokens]
        self.verb = self.keys[0]

    def read(self) -> None:
        verb, second = self.verb, self.key(1)
        if self.read_special():
            pass
        elif verb == "explain":
            runs = {"analyze", "analyse"} & set(self.keys[:8])
            starts = (at for at, key in enumerate(self.keys) if key in {*_DML, "select", "with", "create", "execute"})
            if runs:
                self.read_from(next(starts, 1))
        elif verb == "begin" and second not in ("", "transaction", "work", "isolation", "read", "name"):
            self.read_from(1)
        elif verb in ("set", "use") or (verb, second) == ("alter", "session"):
            self.setting()
        elif verb in _READS:
            self.embedded()
        elif verb in _SESSION and (verb, second) != ("load", "data"):
            if "write" in self.keys:
                self.effects.opaque.append(f"{verb} read write")
        elif verb == "pragma" and re.fullmatch(r"\w*(info|list|size|version|platform)|show\w*", second):
            pass
        elif verb in _MAINTENANCE:
            self.effects.writes.append(Write(verb))
        elif verb in ("create", "alter", "drop", "undrop", "refresh", "optimize", "restore", "exchange", "rename"):
            self.definition()
        elif verb in ("grant", "revoke", "comment"):
            self.on_object()
        elif verb in ("copy", "load"):
            self.copy()
        elif verb == "attach":
            self.attach()
        else:
            known = verb in _DML or verb == "replace"
            if known:
                self.change_rows(0)
            else:
                self.effects.opaque.append(verb or "an unknown statement")
            self.embedded()

    def read_special(self) -> bool:
        """Read a statement that only one warehouse has, or whose first word means something else there."""
        match (self.dialect, *self.keys[:5]):
            case ("bigquery" | "databricks", "declare", *_):
                self.embedded()
            case ("bigquery", "call", "bq", ".", "refresh_materialized_view", "(") if self.keys[5:] == ["", ")"]:
                self.write("refresh", 5)
            case ("clickhouse", "attach" | "detach", *_):
                self.definition()
            case ("clickhouse", "system", "sync" | "flush" | "reload" | "wait", *_):
                self.effects.writes.append(Write("system"))
            case ("clickhouse", "truncate", *rest) if {"database", "tables"} & set(rest[:2]):
                self.write("truncate", self.skip(1, frozenset({"all", "tables", "database"})), "schema")
            case ("databricks", "vacuum", *_):  # It deletes the table's history.
                self.write("vacuum", 1)
            case ("databricks", "refresh", "table", *_):  # It only clears a cache.
                pass
            case (_, "unload", *_) if "to" in self.keys:
                self.file("unload", self.keys.index("to") + 1)
            case (_, "export", "database", *_):
                self.file("export", self.keys.index("to") + 1 if "to" in self.keys else 2)
            case (_, "export", "data", *_) if "uri" in self.keys:
                self.file("export", self.keys.index("uri") + 2)
            case ("snowflake", "with", _, "as", "procedure", *_):
                self.effects.opaque.append("call")
            case _:
                return False
        return True

    def key(self, at: int) -> str:
        return peek(self.tokens, at).key

    def file(self, verb: str, at: int) -> None:
        token = peek(self.tokens, at)
        if token.key == "stdout":
            return
        if token.kind in ("string", "quoted") or token.key.startswith("@"):
            self.effects.writes.append(Write(verb, (), "file", path=token.text))
        elif self.dialect == "duckdb" and (name := self.name(at))[0]:
            path = "".join(part.text for part in self.tokens[at : name[1]])
            self.effects.writes.append(Write(verb, (), "file", path=path))
        else:
            self.effects.opaque.append(verb)

    def view(self, name: Name) -> None:
        depth, outermost = 0, None
        for at, key in enumerate(self.keys):
            depth += (key == "(") - (key == ")")
            if key == "select" and outermost is None:
                outermost = depth
            elif key == "from" and depth == outermost and (source := self.name(self.skip(at + 1, _words("( only")))[0]):
                self.effects.views.append((name, source))

    def read_from(self, at: int) -> None:
        if at < len(self.tokens):
            _Reader(self.tokens[at:], self.dialect, self.effects).read()

    def skip(self, at: int, words: frozenset[str]) -> int:
        while self.key(at) in words and self.key(at + 1) != ".":
            at += 1
        return at

    def name(self, at: int) -> tuple[Name, int]:
        token = peek(self.tokens, at)
        if token.kind == "string":
            return tuple(part.strip(' "') for part in token.text.lower().split(".")), at + 1
        if token.key == "function" and self.dialect in ("bigquery", "clickhouse"):
            at += peek(self.tokens, at + 1).kind in ("word", "quoted") and self.key(at - 1) in ("table", "into")
        if token.key == "identifier" and self.key(at + 1) == "(":
            literal = peek(self.tokens, at + 2).kind == "string" and self.key(at + 3) == ")"
            return (self.name(at + 2)[0] if literal else ()), at + 4
        return dotted_name(self.tokens, at, self.dialect)

    def write(
        self,
        verb: str,
        at: int,
        level: Level = "relation",
        *,
        many: bool = False,
        temporary: bool = False,
        kind: str = "",
    ) -> int:
        """Record a write to the name at a position, or to each of a comma-separated list."""
        while True:
            name, at = self.name(self.skip(at, _NOISE))
            if not name:
                self.effects.opaque.append(verb)
                return at
            cascade = verb in ("drop", "truncate", "alter") and self.keys[-1] == "cascade"
            if self.dialect == "databricks" and "/" in name[-1]:
                self.file(verb, at - 1)
            else:
                self.effects.writes.append(Write(verb, name, level, temporary, kind, cascade))
            if kind and self.key(at) == "(" and ")" in self.keys[at:]:
                at = self.keys.index(")", at) + 1
            if not (many and self.key(at) == ","):
                return at
            at += 1

    def change_rows(self, at: int) -> None:
        verb = self.keys[at]
        if verb == "insert" and self.key(at + 1) in ("all", "first"):
            for into in (i for i, key in enumerate(self.keys) if key == "into"):
                self.write(verb, into)
        elif self.keys[at + 1 : at + 4] == ["with", "schema", "evolution"]:
            self.write(verb, at + 4)
        else:
            self.write(verb, at + (3 if self.key(at + 1) == "or" else 1), many=verb == "truncate")
            if verb == "insert" and "conflict" in self.keys and "update" in self.keys:
                self.write("update", at + (3 if self.key(at + 1) == "or" else 1))

    def embedded(self) -> None:
        """Find writes inside a statement: a modifying CTE, `select ... into`, the body of a script's block."""
        for at, key in enumerate(self.keys):
            if not at or not key:
                continue
            before, after = self.keys[at - 1], self.key(at + 1)
            inserts = key == "insert" and after in ("into", "overwrite")  # As in `from a insert into b`.
            if inserts or (key in _DML and before in ("(", ")", "then", "else", "begin", "do", "loop")):
                updates = key == "update" and after != "set" and "set" in self.keys[at + 2 : at + 11]
                if updates or after in ("into", "from", "table", "overwrite", "or", "with"):
                    self.change_rows(at)
            elif key in ("drop", "create", "alter") and self.verb not in _READS and before in ("then", "else", "do"):
                self.read_from(at)
            elif key == "into" and self.verb in ("select", "with") and before not in _BEFORE_A_WRITES_INTO:
                temporary = after in ("temp", "temporary")
                if after != "name" or "unpivot" not in self.keys[:at]:
                    self.write("select into", self.skip(at + 1, _MODIFIERS), temporary=temporary)
            elif after == "(" and _ACTING_FUNCTIONS.fullmatch(key):
                self.effects.opaque.append(f"{key}()")

    def definition(self) -> None:
        at = self.skip(1, _MODIFIERS)
        kind, verb = self.key(at), self.verb
        if kind in ("schema", "database", "catalog"):
            level: Level = "schema" if kind == "schema" or self.dialect == "clickhouse" else "database"
            replaces = verb == "create" and "replace" in self.keys[:at]
            after = self.write("replace" if replaces else verb, at + 1, level, many=True)
            if (self.key(after), self.key(after + 1)) in (("rename", "to"), ("swap", "with")):
                self.write(verb, after + 2, level)
            elif verb == "rename":
                self.write(verb, after + 1, level)
        elif verb == "drop" and kind in _words(
            "function procedure aggregate type domain sequence index extension server"
        ):
            self.write(verb, at + 1, many=True, kind=kind)
        elif kind in _ON_A_TABLE:
            table = self.keys.index("on") + 1 if "on" in self.keys else at + 1
            self.write(verb, table)
        elif kind in _RELATION_KINDS or verb in ("optimize", "restore"):
            temporary = bool({"temp", "temporary", "volatile"} & set(self.keys[:at]))
            start = at + (kind in _RELATION_KINDS)
            after = self.write(verb, start, many=verb == "drop", temporary=temporary)
            if verb in ("alter", "rename", "exchange"):
                self.destinations(self.name(self.skip(start, _NOISE))[0], after)
            elif kind in ("table", "view"):
                head = self.keys[: self.keys.index("as")] if "as" in self.keys else []
                if self.dialect == "clickhouse" and kind == "view" and "to" in head:
                    self.write("insert", head.index("to") + 1)
                if verb == "create" and kind == "view" and "materialized" not in self.keys[:at]:
                    self.view(self.name(self.skip(start, _NOISE))[0])
                self.embedded()
        elif kind == "owned":
            self.effects.opaque.append("drop owned")
        else:
            self.effects.writes.append(Write(f"{verb} {kind}"))

    def destinations(self, origin: Name, start: int) -> None:
        """Record where a rename, swap or move puts a relation. A bare new name stays in the same schema."""
        for at in range(start, len(self.keys)):
            pair = (self.keys[at - 1], self.keys[at])
            if pair == ("set", "schema"):
                self.effects.writes.append(Write(self.verb, (*origin[:-2], *self.name(at + 1)[0], *origin[-1:])))
                self.effects.renames.append((origin, self.effects.writes[-1].name))
            elif pair in (("rename", "to"), ("swap", "with"), ("to", "table"), ("append", "from")) or (
                self.verb != "alter" and pair[1] in ("to", "and", ",")
            ):
                name = self.name(at + 1)[0]
                self.effects.writes.append(Write(self.verb, origin[:-1] + name if len(name) == 1 else name))
                new = self.effects.writes[-1].name
                if pair not in (("to", "table"), ("append", "from")):
                    self.effects.renames += [(origin, new), (new, origin)][: 1 if pair[1] == "to" else 2]

    def on_object(self) -> None:
        if "on" not in self.keys:
            self.effects.writes.append(Write(self.verb))
            return
        at = self.skip(self.keys.index("on") + 1, _MODIFIERS)
        if self.key(at) in ("all", "future") and "in" in self.keys[at:]:
            at = self.keys.index("in", at) + 1
        kind = self.key(at)
        if kind in ("schema", "database", "catalog"):
            self.write(self.verb, at + 1, "schema" if kind == "schema" else "database", many=True)
        elif kind == "column":
            self.effects.writes.append(Write(self.verb, self.name(at + 1)[0][:-1]))
        else:
            self.write(self.verb, at + (kind in _RELATION_KINDS), many=True)

    def copy(self) -> None:
        if self.keys[1:3] == ["from", "database"]:
            self.write("copy", self.name(3)[1] + 1, "database")
        elif "into" in self.keys[:8] and self.key(1) != "(":
            into = self.keys.index("into")
            unloads = peek(self.tokens, into + 1).kind == "string" or self.key(into + 1).startswith("@")
            if unloads:
                self.file("copy", into + 1)
            else:
                self.write("copy", into)
        else:
            name, at = self.name(1)
            loads = name and next((key for key in self.keys[at:] if key in ("from", "to")), "from") == "from"
            if loads or "to" not in self.keys:
                self.effects.writes.append(Write(self.verb, name))
            else:
                self.file("copy", len(self.keys) - self.keys[::-1].index("to"))
            self.embedded()

    def attach(self) -> None:
        # Attaching a file that does not exist creates it.
        if "read_only" not in self.keys:
            self.effects.writes.append(Write("attach"))
        path = next((token.text for token in self.tokens if token.kind == "string"), "")
        alias = peek(self.tokens, self.keys.index("as") + 1).text if "as" in self.keys else ""
        self.effects.attached[alias.lower()] = path

    def setting(self) -> None:
        named = {token.text.lower() for token in self.tokens if token.kind != "string"}
        if self.key(1) == "global" or "write" in named or any("read_only" in word for word in named):
            self.effects.opaque.append("set")
        if self.verb == "use" and self.key(1) in ("role", "warehouse", "secondary"):
            return
        places = {"search_path", "schema", "database", "catalog"}
        if self.verb == "use" or places & set(self.keys[:3]):
            at = self.skip(1, frozenset({*places, "local", "session", "to", "="}))
            while at < len(self.tokens):
                token = self.tokens[at]
                listed = token.text.lower().split(",") if token.kind == "string" else []
                name, end = self.name(at)
                self.effects.search_path += [tuple(part.strip(' "').split(".")) for part in listed] or [name]
                at = end + 1
        self.embedded()
