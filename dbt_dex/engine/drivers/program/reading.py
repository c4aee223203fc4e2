"""Reads Jinja without running it: may it write, does it query, and could it render otherwise during a run?

It errs towards yes, which costs only a closer look.
"""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from dbt_common.clients.jinja import parse
from dbt_common.exceptions import DbtBaseException
from jinja2 import nodes

from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Macro
from dbt_dex.engine.drivers.program.common_jinja import beyond_the_common, dotted, emits_a_value
from dbt_dex.engine.macro_calls import called_as
from dbt_dex.sql.effects.rows import ACTING_FUNCTIONS

_VERBS = (
    "insert update delete merge into truncate create alter drop undrop rename exchange refresh grant revoke deny copy"
    " call exec execute do set use pragma attach load export unload import put remove rm vacuum optimize restore"
    " reorg repair convert sync cluster reindex reassign lock system"
).split()
_WRITES = re.compile(
    rf"""(?i)(?<![\w.'"`$-])(?:{"|".join(_VERBS)})(?=[\s"`]|/\*|\Z)(?!\s*(?:as\b|[,)=]))|\bcomment\s+on\b|\bcopy\s*\("""
    rf"""|;\s*\w|\b(?:{ACTING_FUNCTIONS.pattern})"?\s*\("""
)
_READS = re.compile(r"(?i)\b(select|show|describe|desc|summarize|explain)\b")
_STRING_OR_COMMENT = re.compile(r"""(?s)('[^'\n]*'|"[^"\n]*")|--[^\n]*|/\*.*?\*/""")
_SNAPSHOT_TAG = re.compile(r"\{%-?\s*(?:end)?snapshot\b.*?%\}")

_QUERYING = (
    *("run_query", "statement", "adapter.execute", "adapter.add_query"),
    *("dbt_utils.get_single_value", "dbt_utils.get_query_results_as_dict"),
)
_SAYING_NO_SQL = ("log", "print", "config", "ref", "source")
_ADAPTER_SPELLS = {"dispatch", "type", "quote", "quote_as_configured", "quote_seed_column", "convert_type", "behavior"}
_ADAPTER_LOOKS = re.compile(r"(get|list|check)_\w+")
OF_THE_COMMAND = frozenset({"flags", "invocation_args_dict", "selected_resources"})
_OF_THE_RUN = OF_THE_COMMAND | {"results", "load_result", "dbt_version", "thread_id"}


@dataclass
class Reading:
    words: str = ""
    """All the text that could become SQL."""
    queries: bool = False
    blind: str | None = None
    """What it does whose effect cannot be told."""
    varies: set[str] = field(default_factory=set)
    """What it reads that a run gives other values."""
    configured_by_command: bool = False
    refs: bool = False
    emits: bool = False
    """Whether it puts a value into its SQL."""
    unlike: str | None = None
    """What it uses that dbt 1 may render otherwise than dbt 2."""
    named: set[str] = field(default_factory=set)
    """The macros and vars that it uses, by their keys."""


class Reader:
    def __init__(
        self, macros: Mapping[str, Macro], own: set[str], variables: Mapping[str, str], calls: Callable[[str], bool]
    ) -> None:
        """`own` are the macros that are not dbt's. `calls` says whether a text names a stored routine."""
        self._own, self._calls = own, calls
        self._code = {key: macro.code for key, macro in macros.items()} | {f"var.{k}": v for k, v in variables.items()}
        self._keys: dict[str, list[str]] = {}
        for key, macro in macros.items():
            known = _is_our_guard(macro) or macro.name in (*_QUERYING, "is_incremental")
            known |= f"{macro.package}.{macro.name.removeprefix('default__')}" in _QUERYING
            for name in () if known else called_as(macro.name):
                self._keys.setdefault(name, []).append(key)
        self._names = {name for macro in macros.values() for name in (macro.name, macro.package)}
        self._shallow = cache(self._read_alone)
        self._looked_at = cache(self._may_write)

    def read(self, *texts: str) -> Reading:
        """Of these together, with all that they use."""
        parts = self._with_used([self._shallow(text) for text in texts])
        return Reading(
            "\n".join(part.words for part in parts),
            any(part.queries for part in parts),
            next((part.blind for part in parts if part.blind), None),
            {name for part in parts for name in part.varies},
            any(part.configured_by_command for part in parts),
            any(part.refs for part in parts),
            any(part.emits for part in parts),
            next((part.unlike for part in parts if part.unlike), None),
            {key for part in parts for key in part.named},
        )

    def may_write(self, *texts: str) -> bool:
        return any(self._looked_at(part.words) for part in self._with_used([self._shallow(text) for text in texts]))

    def _may_write(self, words: str) -> bool:
        return bool(_WRITES.search(words)) or ("(" in words and self._calls(words))

    def _with_used(self, parts: list[Reading]) -> list[Reading]:
        used = reachable({key for part in parts for key in part.named}, lambda key: self._of(key).named)
        return [*parts, *map(self._of, used)]

    def _of(self, key: str) -> Reading:
        found = self._shallow(self._code[key])
        return found if key in self._own or key.startswith("var.") else replace(found, unlike=None)

    def _used_by(self, key: str) -> set[str]:
        """Without reading it, which may be under way."""
        tree = _tree(self._code[key])
        return self._named_in(tree) if tree else set()

    def _read_alone(self, text: str) -> Reading:
        if "{" not in text:
            return Reading(_without_comments(text))
        if not (tree := _tree(text)):
            return Reading(blind="has Jinja that only dbt 2 can read")
        found = Reading(_words_of(tree), named=self._named_in(tree))
        found.emits, found.unlike = emits_a_value(tree, self._keys), beyond_the_common(tree, self._names)
        found.refs = any(name.name == "ref" for name in tree.find_all(nodes.Name))
        assigned = {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}
        found.varies = {name.name for name in tree.find_all(nodes.Name)} & (
            (_OF_THE_RUN - assigned) | {"is_incremental"}
        )
        blocks = {id(block.call): block.body for block in tree.find_all(nodes.CallBlock)}
        called = {id(call.node) for call in tree.find_all(nodes.Call)}
        for each in tree.find_all((nodes.Call, nodes.Getattr, nodes.Getitem, nodes.Name)):
            name = dotted(each.node if isinstance(each, nodes.Call) else each)
            method = name.removeprefix("adapter.") if name.startswith("adapter.") and name.count(".") == 1 else None
            if isinstance(each, nodes.Call) and name in _QUERYING:
                found.queries = True
                if not self._is_a_read(blocks.get(id(each), [each]), tree, set(), each):
                    found.blind = "sends a statement that it puts together as it runs"
            elif isinstance(each, nodes.Call) and name == "config":
                by_macros = (self._code[key] for key in self._named_in(each))
                found.configured_by_command |= bool(found.varies & OF_THE_COMMAND) and not _is_constant(each)
                found.configured_by_command |= any(word in code for code in by_macros for word in OF_THE_COMMAND)
            elif name == "context" or (id(each) in called and isinstance(each, nodes.Getitem)):
                found.blind = "calls a macro whose name it works out as it runs"
            elif name in _QUERYING:
                found.blind = found.blind if id(each) in called else f"hands `{name}` on"
            elif method and _ADAPTER_LOOKS.fullmatch(method):
                found.varies.add(name)
            elif method and method not in _ADAPTER_SPELLS and id(each) in called:
                found.blind = f"calls `{name}`"
        return found

    def _named_in(self, tree: nodes.Node) -> set[str]:
        """Any mention of one of the project's macros counts, since it may be handed on. dbt's must be called."""
        calls = _calls_in(tree)
        called = {
            dotted(call.node).rpartition(".")[2] for call in calls if not dotted(call.node).startswith("adapter.")
        }
        texts = {each.value for each in tree.find_all(nodes.Const) if isinstance(each.value, str)}
        called |= texts if any(dotted(call.node) == "adapter.dispatch" for call in calls) else set()
        mentioned = {dotted(each).rpartition(".")[2] for each in tree.find_all((nodes.Name, nodes.Getattr))}
        keys = {key for name in called for key in self._keys.get(name, ())}
        keys |= {key for name in mentioned for key in self._keys.get(name, ()) if key in self._own}
        return keys | ({f"var.{text}" for text in texts} & self._code.keys())

    def _is_a_read(self, parts: list[Any], tree: nodes.Node, seen: set[str], query: nodes.Call | None = None) -> bool:
        """Whether the text of a query is in the code, and does not come from a caller or from rows."""
        for part in parts:
            if any(each is not query and dotted(each.node) in _QUERYING for each in _calls_in(part)):
                continue
            texts = [self._code[key] for key in reachable(self._named_in(part), self._used_by)]
            if not any(name in text for text in texts for name in _QUERYING) and any(map(_READS.search, texts)):
                return True
            names = {each.name for each in (part, *part.find_all(nodes.Name)) if isinstance(each, nodes.Name)} - seen
            given = [
                value
                for each in tree.find_all((nodes.Assign, nodes.AssignBlock))
                if isinstance(each, nodes.Assign | nodes.AssignBlock) and dotted(each.target) in names
                for value in ([each.node] if isinstance(each, nodes.Assign) else each.body)
            ]
            if _READS.search(_words_of(part)) or self._is_a_read(given, tree, seen | names):
                return True
        return False


def _tree(text: str) -> nodes.Node | None:
    try:
        return parse(_SNAPSHOT_TAG.sub("", text))  # type: ignore[no-any-return]
    except DbtBaseException:
        return None


def _is_our_guard(macro: Macro) -> bool:
    return macro.package == "dbt_dex" and "guards" in macro.path


def _calls_in(tree: nodes.Node) -> list[nodes.Call]:
    return [each for each in (tree, *tree.find_all(nodes.Call)) if isinstance(each, nodes.Call)]


def _is_constant(call: nodes.Call) -> bool:
    return not any(each is not call.node for each in call.find_all(nodes.Name))


def _words_of(tree: nodes.Node) -> str:
    return _without_comments(" ".join(_texts_in(tree)))


def _texts_in(node: nodes.Node) -> Iterator[str]:
    name = dotted(node.node) if isinstance(node, nodes.Call) else ""
    if isinstance(node, nodes.TemplateData):
        yield node.data
    elif isinstance(node, nodes.Const):
        # A comment in it ends with it.
        yield _without_comments(node.value) if isinstance(node.value, str) else ""
    elif isinstance(node, nodes.Call) and name == "env_var" and node.args and isinstance(node.args[0], nodes.Const):
        yield os.environ.get(str(node.args[0].value), "")
        yield from (text for default in node.args[1:] for text in _texts_in(default))
    elif name in _SAYING_NO_SQL or name.startswith("exceptions."):
        yield from (
            text for call in node.find_all(nodes.Call) if dotted(call.node) in _QUERYING for text in _texts_in(call)
        )
    else:
        for child in node.iter_child_nodes():
            yield from _texts_in(child)


def _without_comments(sql: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", sql)
