"""dbt quotes a profile's value that has the wrong type, such as a password of digits that YAML took for a number."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

from dbt.exceptions import DbtProfileError

from dbt_dex.engine.patches import declared

_QUOTED_VALUE = re.compile(r"(?s)(?<= invalid: ).*(?= is not (?:of type|valid under))")


def naming_keys_in_place_of_values() -> AbstractContextManager[None]:
    def replacing(read: Callable[..., Any]) -> Any:
        def credentials(*args: Any, **kwargs: Any) -> Any:
            try:
                return read(*args, **kwargs)
            except DbtProfileError as error:
                key = ".".join(map(str, getattr(error.__cause__, "absolute_path", ())))
                message = _QUOTED_VALUE.sub(lambda _: f"the value of `{key}`" if key else "it", error.msg)
            # Outside the handler, or the log's traceback would show the original.
            raise DbtProfileError(message)

        return staticmethod(credentials)

    return declared.CREDENTIALS.applied(replacing)
