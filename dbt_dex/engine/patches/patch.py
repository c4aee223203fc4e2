"""Replaces a part of dbt, after checking that it is there and still takes the parameters that we rely on."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pkgutil import resolve_name
from typing import Any

from dbt_dex.base.errors import DexError
from dbt_dex.base.swapping import swapped
from dbt_dex.base.switches import speedups_off
from dbt_dex.engine.patches.versions import dbt_version, is_untested

MISSING = "is missing"


class Misfit(DexError):
    """The installed dbt or adapter lacks something that a command cannot safely run without."""


class Patch:
    """`parameters` are a function's, in order: `_` is one with any name, and `...` stands for more that we pass on.

    The methods take the object to patch as `on` where that is an instance of the owner, such as an adapter.
    """

    def __init__(self, owner: str, name: str, parameters: str | None = None, *, optional: bool = False) -> None:
        self.owner, self.name, self.parameters, self.optional = owner, name, parameters, optional

    def applied(self, replace: Callable[[Any], Any], on: Any = None) -> AbstractContextManager[None]:
        """For the length of a `with`. `replace` is given what is there now."""
        if not self.applies(on):
            return nullcontext()
        on = on or resolve_name(self.owner)
        return swapped(on, self.name, replace(getattr(on, self.name)))

    def install(self, replace: Callable[[Any], Any], on: Any = None) -> Any:
        """For good. Returns what was there."""
        if not self.applies(on):
            return None
        on = on or resolve_name(self.owner)
        setattr(on, self.name, replace(original := getattr(on, self.name)))
        return original

    def applies(self, on: Any = None) -> bool:
        if (why := self.misfit(on)) and not (self.optional and why == MISSING):
            target = f"{type(on).__name__ if on else self.owner.replace(':', '.')}.{self.name}"
            fix = "Upgrade dbt-dex, or install a version of dbt and its adapter that it supports."
            raise Misfit(f"dbt-dex cannot work with the installed dbt: `{target}` {why}.", fix)
        return not why

    def misfit(self, on: Any = None) -> str | None:
        try:
            found = getattr(on or resolve_name(self.owner), self.name)
        except (ImportError, AttributeError):
            return MISSING
        if self.parameters is None:
            return None
        # Any adapter may name its parameters as it likes, and its own methods may be wrapped already.
        instance = on is not None and not isinstance(on, type)
        found = getattr(type(on), self.name, found) if instance else found
        fits = callable(found) and self._takes(found, by_name=not instance)
        return None if fits else f"no longer takes ({self.parameters})"

    def misfit_as_declared(self) -> str | None:
        """With no instance at hand, an attribute that only instances have is looked for in `__init__`."""
        if (why := self.misfit()) == MISSING and self.parameters is None:
            with suppress(ImportError, AttributeError):
                init = resolve_name(self.owner).__init__.__code__
                return None if self.name in (*init.co_names, *init.co_consts) else why
        return why

    def _takes(self, function: Callable[..., Any], *, by_name: bool) -> bool:
        taken = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
        for name in (self.parameters or "").replace(",", " ").split():
            if name == "..." or (taken and taken[0].kind is inspect.Parameter.VAR_POSITIONAL):
                return True
            if not taken or (taken.pop(0).name != name and name != "_" and by_name):
                return False
        return self._may_ignore(taken)

    def _may_ignore(self, rest: list[inspect.Parameter]) -> bool:
        return all(each.default is not each.empty or each.kind.name.startswith("VAR_") for each in rest)


class Speedup(Patch):
    """A patch that changes no result, and so is left out where it does not fit."""

    def applies(self, on: Any = None) -> bool:
        return not (speedups_off() or self.misfit(on))

    def _may_ignore(self, rest: list[inspect.Parameter]) -> bool:
        return not rest


class Rewrite(Speedup):
    """A speed-up that repeats some of dbt's logic, and so is left out on a dbt that it has not been compared with."""

    def applies(self, on: Any = None) -> bool:
        return super().applies(on) and not _is_newer()


@cache
def _is_newer() -> bool:
    return is_untested(dbt_version())
