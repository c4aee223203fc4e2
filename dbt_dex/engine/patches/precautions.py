"""What every use of dbt is told or spared, since the guard cannot vouch for it."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import ModuleType
from weakref import WeakKeyDictionary

from dbt_dex.base import cancelling
from dbt_dex.engine import LOADED_VERSION
from dbt_dex.engine.patches import declared
from dbt_dex.engine.patches.versions import TESTED, dotted, is_untested

# dbt State, under both its names. dbt 1.13 brings it, and `dbt login` turns it on.
_DBT_STATE = ("dbt_state", "dbt_run_cache")
# A command may use dbt several times, and has one `Cancellation` throughout.
_SAID = WeakKeyDictionary[cancelling.Cancellation, set[str]]()


@contextmanager
def precautions() -> Iterator[None]:
    if is_untested(LOADED_VERSION):
        _warn_once(
            f"dbt-core {LOADED_VERSION} is newer than any that dbt-dex was tested with ({dotted(TESTED[-1])}). "
            "The guards still fit it, but may miss what is new in it. Upgrade dbt-dex when you can."
        )
    with declared.DBT_PLUGINS.applied(lambda usual: staticmethod(lambda: _without_dbt_state(usual))):
        yield


def _without_dbt_state(find: Callable[[], Mapping[str, ModuleType]]) -> dict[str, ModuleType]:
    """It sends the project's SQL to a service, opens connections that pass no gate, and takes over the signals."""
    found = find()
    if any(getattr(found.get(name), "plugins", None) for name in _DBT_STATE):
        _warn_once("dbt State is left off, since dbt-dex cannot guard it. Every selected node is run.")
    return {name: module for name, module in found.items() if name not in _DBT_STATE}


def _warn_once(message: str) -> None:
    if message not in (said := _SAID.setdefault(cancelling.current(), set())):
        said.add(message)
        with suppress(OSError):
            print(f"warning: {message}", file=sys.stderr)
