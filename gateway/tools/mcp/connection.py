"""One connection to an MCP server, from its greeting to its end."""

from __future__ import annotations

import asyncio
from contextlib import AsyncExitStack, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gateway.tools.mcp.errors import McpFailure, innermost
from gateway.tools.mcp.results import as_output
from gateway.tools.mcp.transports import Transport, watched
from gateway.tools.tool import Output

if TYPE_CHECKING:
    from mcp import Client, types

CONNECT_SECONDS = 30
RELIST_SECONDS = 10


class Connection:
    """Connects as soon as it is made, and never reconnects."""

    def __init__(self, name: str, transport: Transport) -> None:
        self._name, self._transport = name, transport
        self.tools: list[types.Tool] = []
        self.is_stale = False  # the server has said that its tools changed
        self.calls = 0  # under way
        self._client: Client | None = None
        self._failure = "was closed."
        self._settled = asyncio.Event()  # connected, or failed to
        self._unwanted = asyncio.Event()
        self._task = asyncio.create_task(self._hold())
        self._task.add_done_callback(lambda _: self._settled.set())

    async def opened(self) -> None:
        """Wait until the tools are listed, or raise `McpFailure`."""
        await self._settled.wait()
        if self._client is None:
            raise McpFailure(self._failure)

    async def relist(self) -> bool:
        """List the tools again, and tell whether the server answered."""
        if self._client:
            with suppress(Exception):  # the SDK passes on whatever its transport raises
                async with asyncio.timeout(RELIST_SECONDS):
                    await self._list(self._client)
                return True
        return False

    async def call(self, tool: str, arguments: dict[str, Any], timeout: float) -> Output:
        """Call a tool once. A failure says whether the call may have taken effect."""
        if self._client is None:
            return not_made(self._name, self._failure)
        self.calls += 1
        try:
            with watched() as exchange:
                async with asyncio.timeout(timeout):
                    result = await self._client.call_tool(tool, arguments)
        except Exception as raised:
            error, status = innermost(raised), exchange.status
            if isinstance(error, TimeoutError) and (status or 0) < 300:
                fault = f"gave no answer in {timeout:g} s."
            else:
                fault = self._transport.explain(error, status)
            if _is_refusal(error, status):
                return not_made(self._name, fault)
            doubt = "The outcome is unknown: check before you repeat the call."
            return Output(f"MCP server {self._name} {fault} {doubt}", is_error=True, in_doubt=True)
        finally:
            self.calls -= 1
        return await asyncio.to_thread(as_output, result)

    async def aclose(self) -> None:
        """Disconnect, and wait until a program has ended."""
        if not (self._settled.is_set() or self._unwanted.is_set()):
            self._task.cancel()
        self._unwanted.set()
        await asyncio.wait([self._task])

    async def _hold(self) -> None:
        """Hold the connection open. The SDK's client must be opened and closed by one task."""
        sdk = await asyncio.to_thread(import_module, "mcp")

        async def greet(streams: object, mode: str) -> Client:
            # A result that breaks the tool's own output schema is still the result.
            options = {"cache": None, "validate_tool_results": False}
            client: Client = sdk.Client(streams, mode=mode, message_handler=self._hear, **options)
            return await stack.enter_async_context(client)

        with watched() as exchange:
            try:
                async with asyncio.timeout(CONNECT_SECONDS) as deadline, AsyncExitStack() as stack:
                    client = await self._transport.open(stack, greet)
                    await self._subscribe(stack, client)
                    await self._list(client)
                    deadline.reschedule(None)
                    self._client = client
                    self._settled.set()
                    await self._unwanted.wait()
            except Exception as error:
                self._failure = self._transport.explain(innermost(error), exchange.status)
            finally:
                self._client = None

    async def _subscribe(self, stack: AsyncExitStack, client: Client) -> None:
        """Servers of the 2026 protocol report changes only on request; older ones do unasked."""
        from mcp import MCPError
        from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost

        if (tools := client.server_capabilities.tools) and tools.list_changed:
            with suppress(ListenNotSupportedError, SubscriptionLost, MCPError, TimeoutError):
                async with asyncio.timeout(RELIST_SECONDS):
                    await stack.enter_async_context(client.listen(tools_list_changed=True))

    async def _hear(self, message: object) -> None:
        from mcp import types

        if isinstance(message, types.ToolListChangedNotification):
            self.is_stale = True

    async def _list(self, client: Client) -> None:
        self.is_stale = False
        page = await client.list_tools()
        tools = list(page.tools)
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            tools += page.tools
        self.tools = [tool for tool in tools if not _needs_task(tool)]


def not_made(server: str, fault: object) -> Output:
    """The result of a call that certainly had no effect."""
    return Output(f"MCP server {server} {fault} The call was not made.", is_error=True)


def _needs_task(tool: types.Tool) -> bool:
    """Whether the server would refuse every plain call, which is the only kind that we make."""
    return bool(tool.execution and tool.execution.task_support == "required")


def _is_refusal(error: BaseException, status: int | None) -> bool:
    """Whether the call never reached the server, or was turned away before it began."""
    from httpx2 import ConnectError, ConnectTimeout
    from mcp import MCPError, types
    from mcp.client.oauth import OAuthError

    if status is None and isinstance(error, ConnectError | ConnectTimeout | OAuthError):
        return True
    if status and 400 <= status < 500 and status not in (408, 499):  # those two are time-outs
        return True
    refusals = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
    return isinstance(error, MCPError) and error.code in refusals
