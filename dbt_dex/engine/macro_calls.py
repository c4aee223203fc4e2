"""Which macros a piece of Jinja may run. It goes by names, since dbt records only what ran while parsing."""

import re
from collections.abc import Iterable
from functools import cached_property
from typing import Any

from dbt.adapters.factory import get_adapter_package_names

_CALLED = re.compile(r"""\bdispatch\(\s*(?:macro_name\s*=\s*)?['"](\w+)|\b(\w++)\s*+\(""")


def names_called(code: str) -> set[str]:
    return {name for found in _CALLED.findall(code) for name in found if name}


class MacroCalls:
    def __init__(self, manifest: Any, root_name: str, adapter_type: str) -> None:
        self._root_name, self._adapter_type = root_name, adapter_type
        self.code: dict[str, str] = {key: macro.macro_sql for key, macro in manifest.macros.items()}
        self._calls: dict[str, set[str]] = {}

    def reached(self, code: str) -> set[str]:
        """The ids of the macros that this code calls, directly or not."""
        return self._closure(self._called(code))

    def with_own_macros(self, code: str) -> str:
        """The code, and that of each macro that it reaches and that is not dbt's or the adapter's."""
        return " ".join([code, *(self.code[key] for key in self.reached(code) - self.built_in)])

    @cached_property
    def built_in(self) -> set[str]:
        adapters = get_adapter_package_names(self._adapter_type)
        return {key for key in self.code if key.split(".")[1] in adapters}

    def _called(self, code: str) -> set[str]:
        return {key for name in names_called(code) for key in self._named.get(name, ())}

    def _closure(self, start: Iterable[str]) -> set[str]:
        found = set(start)
        queue = list(found)
        while queue:
            key = queue.pop()
            if key not in self._calls:
                called = self._called(self.code[key])
                # dbt's own macros find only each other and the root project's overrides.
                root = f"macro.{self._root_name}."
                self._calls[key] = {
                    each for each in called if key not in self.built_in or each in self.built_in or root in each
                }
            queue += self._calls[key] - found
            found |= self._calls[key]
        return found

    @cached_property
    def _named(self) -> dict[str, list[str]]:
        """`duckdb__cents` is called as `cents`."""
        named: dict[str, list[str]] = {}
        for key in self.code:
            name = key.rpartition(".")[2]
            for each in {name, name.partition("__")[2]} - {""}:
                named.setdefault(each, []).append(key)
        return named
