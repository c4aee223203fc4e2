"""The MCP server."""

import os
import sys
from contextlib import nullcontext, redirect_stdout
from itertools import count
from typing import Any

import anyio
import click
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from dbt_dex.agents import schemas
from dbt_dex.agents.answers import answer
from dbt_dex.agents.calls import Host
from dbt_dex.agents.paging import Pages, encode
from dbt_dex.agents.tools import Tool, checked, tools_of
from dbt_dex.base import cancelling
from dbt_dex.base.errors import DexError
from dbt_dex.base.findings import did_you_mean
from dbt_dex.base.version import __version__

INSTRUCTIONS = """\
Changes a dbt project safely. Explore (explore_map, explore_profile, explore_query, transform_lineage), plan \
(transform_plan, or transform_rename and the like), read the findings, transform_apply, transform_build, then \
maintain_verify. A plan is checked by dbt and the warehouse and writes nothing. After your own edits, call review.
In answers, `dbt-dex a b --some-flag` means the tool a_b with the argument some_flag. An `unchecked` finding is not a \
pass. Budgets, guards, personal-data flags and the target are a person's: when one stops you, tell the user."""
HEARTBEAT_SECONDS = 5
_LOOK_EVERY = 0.2
_READ_MORE = types.Tool(
    name="read_more",
    description="Get a part that an answer cut or left out.",
    input_schema=schemas.record({"cursor": {"type": "integer"}}, ["cursor"]),
    annotations=types.ToolAnnotations(read_only_hint=True),
)


class _Requests(anyio.AsyncFile[str]):
    async def readline(self) -> str:
        """The SDK's own read cannot be canceled, so a signal would wait for the agent's next request."""
        return await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)


def serve(commands: click.Command, host: Host) -> None:
    async def main() -> None:
        server, requests = build_server(commands, host), open(os.dup(0), encoding="utf-8", errors="replace")  # noqa: SIM115
        async with anyio.create_task_group() as group:
            group.start_soon(_end_on_cancel, group.cancel_scope)
            async with stdio_server(_Requests(requests)) as (reading, writing):
                await server.run(reading, writing, server.create_initialization_options())
            group.cancel_scope.cancel()

    # With DBT_DEX_JSON set, the command line has pointed `sys.stdout` at standard error.
    with redirect_stdout(sys.__stdout__), cancelling.uninterrupted():
        anyio.run(main)


async def _end_on_cancel(serving: anyio.CancelScope) -> None:
    """An interrupt could land anywhere in the event loop, which would then print tracebacks as it ends."""
    while not cancelling.current().requested:
        await anyio.sleep(_LOOK_EVERY)
    serving.cancel()


def build_server(commands: click.Command, host: Host) -> Server[Any]:
    tools, pages = tools_of(commands), Pages()
    # A DuckDB file admits one process, and a plan should not be judged while another is being written.
    turn = anyio.Lock()

    async def list_tools(_: ServerRequestContext[Any], __: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[*map(_listed, tools.values()), _READ_MORE])

    async def respond(name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            if name == _READ_MORE.name:
                return pages.more(checked(_READ_MORE.input_schema, arguments)["cursor"])
            if name not in tools:
                raise DexError(f"There is no tool `{name}`.", did_you_mean(name, tools) or "")
            call = tools[name].call(arguments, host.locate)
            async with nullcontext() if name.startswith("runs_") else turn:
                return answer(name, arguments, await host.run(call), pages)
        except DexError as error:
            return pages.capped({"status": "error", "errors": [str(error)]})
        except (OSError, ValueError) as error:  # A value too long for a command line, or one with a NUL in it.
            return {"status": "error", "errors": [f"These arguments cannot be passed on: {str(error)[:200]}."]}

    async def call_tool(context: ServerRequestContext[Any], call: types.CallToolRequestParams) -> types.CallToolResult:
        async with anyio.create_task_group() as group:
            group.start_soon(_keep_alive, context)
            result = await respond(call.name, call.arguments or {})
            group.cancel_scope.cancel()
        content = types.TextContent(text=encode(result))
        return types.CallToolResult(content=[content], is_error=result.get("status") == "error")

    return Server(
        "dbt-dex", version=__version__, instructions=INSTRUCTIONS, on_list_tools=list_tools, on_call_tool=call_tool
    )


async def _keep_alive(context: ServerRequestContext[Any]) -> None:
    """Clients give up on a call that stays silent, and a build can take long."""
    for seconds in count(HEARTBEAT_SECONDS, HEARTBEAT_SECONDS):
        await anyio.sleep(HEARTBEAT_SECONDS)
        await context.session.report_progress(seconds, message=f"Running for {seconds} s")


def _listed(tool: Tool) -> types.Tool:
    hint = tool.offer.hint
    annotations = (
        types.ToolAnnotations(read_only_hint=True)
        if hint == "reads"
        else types.ToolAnnotations(read_only_hint=False, destructive_hint=hint == "destructive")
    )
    return types.Tool(name=tool.name, description=tool.description, input_schema=tool.schema, annotations=annotations)
