"""One running `dbt-dex mcp`, called as an agent calls it, from code that is not async."""

import json
import os
import sys
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters


@contextmanager
def mcp_client(project, *flags):
    """Yields `call(tool, **arguments)`, which returns the answer as a dict. `flags` are the server's."""
    words, command = ["mcp", *map(str, flags)], os.path.join(os.path.dirname(sys.executable), "dbt-dex")
    server = StdioServerParameters(command=command, args=words, cwd=project, env=dict(os.environ))
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:

        def call(tool, /, **arguments):
            return json.loads(portal.call(client.call_tool, tool, arguments).content[0].text)

        yield call
