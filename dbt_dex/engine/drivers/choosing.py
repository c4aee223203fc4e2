"""Which dbt runs a command."""

from collections.abc import Callable, Sequence

from dbt_dex.engine.drivers.library import Library
from dbt_dex.engine.runner import Driver, Run
from dbt_dex.engine.session import Session
from dbt_dex.engine.throwaway import Only


def with_either_dbt(
    session: Session, args: Sequence[str], only: Only | None, attempt: Callable[[Driver, Sequence[str]], Run]
) -> Run:
    return attempt(Library(only), args)
