"""Which macros a piece of Jinja may run. It goes by names, since dbt records only what ran while parsing."""

import re
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

from dbt.adapters.factory import get_adapter_package_names

from dbt_dex.base.graphs import reachable
from dbt_dex.base.nodes import Macro

_CALLED = re.compile(r"""\bdispatch\(\s*(?:macro_name\s*=\s*)?['"](\w+)|\b(\w++)\s*+\(""")
_WORD = re.compile(r"\w+")


def names_called(code: str) -> set[str]:
    return {name for found in _CALLED.findall(code) for name in found if name}


class MacroCalls:
    def __init__(self, macros: Mapping[str, Macro], root_name: str, adapter_type: str) -> None:
        self._root_name, self._adapter_type = root_name, adapter_type
        self.code: dict[str, str] = {key: macro.code for key, macro in macros.items()}
        self._calls: dict[str, set[str]] = {}

    def reached(self, code: str) -> set[str]:
        """The ids of the macros that this code calls, directly or not."""
        return self._closure(self._called(code))

    def with_own_macros(self, code: str) -> str:
        """The code, and that of each macro that it reaches and that is not dbt's or the adapter's."""
        return " ".join([code, *(self.code[key] for key in sorted(self.reached(code) - self.built_in))])

    def mentioned(self, code: str) -> list[str]:
        """As `reached`, but a macro's name counts wherever it stands. For when too many is safe and too few is not."""
        names = reachable(_WORD.findall(code), lambda name: self._words.get(name, set()) & self._words.keys())
        return sorted({key for name in names for key in self._named.get(name, ())})

    def mentioning(self, names: Iterable[str], variables: Mapping[str, Any]) -> set[str]:
        """These names, and those of the macros and vars that mention them, directly or not."""
        users = list(self._words.items())
        # A var's value is rendered where it is read, so it can use other vars and macros.
        for name, value in variables.items():
            scoped = [(name, value), *(value.items() if isinstance(value, dict) else ())]
            users += [(str(key).rpartition(".")[2], set(_WORD.findall(str(v)))) for key, v in scoped if "{{" in str(v)]
        start = {each for name in names for each in called_as(name)}
        return set(reachable(start, lambda name: [user for user, words in users if name in words]))

    @cached_property
    def built_in(self) -> set[str]:
        adapters = get_adapter_package_names(self._adapter_type)
        return {key for key in self.code if key.split(".")[1] in adapters}

    @cached_property
    def own(self) -> dict[str, str]:
        """The code of the project's and its packages' macros, without dbt-dex's."""
        others = self.code.keys() - self.built_in
        return {key: self.code[key] for key in others if not key.startswith("macro.dbt_dex.")}

    def may_query(self, code: str) -> bool:
        """Whether compiling this code may read rows."""
        return "adapter.execute" in self.with_own_macros(code) or "macro.dbt.statement" in self.reached(code)

    def _called(self, code: str) -> set[str]:
        return {key for name in names_called(code) for key in self._named.get(name, ())}

    def _closure(self, start: Iterable[str]) -> set[str]:
        return set(reachable(start, self._callees))

    def _callees(self, key: str) -> set[str]:
        if key not in self._calls:
            # dbt's own macros find only each other and the root project's overrides.
            root, called = f"macro.{self._root_name}.", self._called(self.code[key])
            self._calls[key] = {
                each for each in called if key not in self.built_in or each in self.built_in or root in each
            }
        return self._calls[key]

    @cached_property
    def _named(self) -> dict[str, list[str]]:
        named: dict[str, list[str]] = {}
        for key in self.code:
            for name in called_as(key.rpartition(".")[2]):
                named.setdefault(name, []).append(key)
        return named

    @cached_property
    def _words(self) -> dict[str, set[str]]:
        named = self._named.items()
        return {name: {word for key in keys for word in _words_in(self.code[key])} for name, keys in named}


@lru_cache(4096)
def _words_in(code: str) -> frozenset[str]:
    """Most macros are the same in every state of a project."""
    return frozenset(_WORD.findall(code))


def called_as(name: str) -> set[str]:
    """`duckdb__cents` is also called as `cents`."""
    return {name, name.partition("__")[2]} - {""}
