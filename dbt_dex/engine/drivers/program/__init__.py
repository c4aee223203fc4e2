"""Runs a command on the user's dbt 2. No statement of that passes the gate, so all are judged before it starts."""


class NeedsTheGate(BaseException):
    """Nothing was run, and dbt 1 has to. Its text says why. No handler of errors on the way may take it for one."""
