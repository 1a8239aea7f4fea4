"""The tools of an MCP server, over stdio or streamable HTTP."""

from __future__ import annotations

import asyncio
import logging
import os
import re
import time
import zlib
from base64 import b64decode
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from gateway.extras import missing
from gateway.masking import keep_secret
from gateway.models.messages import File, ToolSpec
from gateway.tools.tool import CallContext, Output, Tool, ToolError, presentable

if TYPE_CHECKING:
    from httpx2 import Request
    from mcp import Client, types

log = logging.getLogger(__name__)

CONNECT_SECONDS = 30
CLOSE_SECONDS = 2
RETRY_SECONDS = 30
# Schema keywords that can admit arguments which `properties` does not name.
_ADMIT_MORE = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "$ref")
NAME_KEPT = 55  # characters of a long or doubled name that stand before its checksum
_SECRET_NAME = re.compile("auth|cookie|key|password|secret|token", re.I)


def spelt(name: str) -> str:
    """As every provider accepts a tool's name."""
    return re.sub(r"^(?=[\d-])|[^\w-]", "_", name, flags=re.A)


class McpServer:
    """Give `command` or `url`. `timeout` bounds each call."""

    def __init__(
        self,
        name: str,
        *,
        command: str | None = None,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: timedelta | float = 120,
    ) -> None:
        if bool(command) == bool(url):
            raise ValueError(f"MCP server {name} needs either a command or a url")
        if find_spec("mcp") is None:
            raise ImportError(missing("mcp"))
        self.name = name
        self._command, self._args, self._env = command, list(args), dict(env or {})
        self._url, self._headers = url, dict(headers or {})
        self._timeout = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        for key, value in (*self._env.items(), *self._headers.items()):
            if _SECRET_NAME.search(key):
                keep_secret(value.removeprefix("Bearer "))
        self._tools: list[Tool] | None = None
        self._retry_at: float | None = None
        self._connection: _Connection | None = None
        self._tasks: set[asyncio.Task[None]] = set()

    async def tools(self) -> list[Tool]:
        """Empty while the server is unreachable. Only the first attempt is waited for."""
        if self._tools is None:
            if self._retry_at is None:
                await self._connect().settled.wait()
            elif time.monotonic() >= self._retry_at:
                self._connect()
        return list(self._tools or ())

    async def aclose(self) -> None:
        if connection := self._connection:
            connection.unwanted.set()
            if not connection.settled.is_set():
                connection.task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _connect(self) -> _Connection:
        if self._connection is None or self._connection.unwanted.is_set():
            self._connection = _Connection(self._hold)
            self._tasks.add(self._connection.task)
            self._connection.task.add_done_callback(self._tasks.discard)
        return self._connection

    async def _hold(self, connection: _Connection) -> None:
        """A task of its own, as the SDK must be opened and closed by the same one."""
        try:
            await asyncio.to_thread(import_module, "mcp")
            async with asyncio.timeout(CONNECT_SECONDS) as deadline, AsyncExitStack() as stack:
                client = await self._open(stack)
                self._tools = await self._list(client)
                deadline.reschedule(None)
                connection.client = client
                connection.settled.set()
                await connection.unwanted.wait()
        except Exception as error:
            log.warning("MCP server %s is unreachable: %s", self.name, _kind(error))
            self._retry_at = time.monotonic() + RETRY_SECONDS

    async def _open(self, stack: AsyncExitStack) -> Client:
        from httpx2 import AsyncClient, Timeout
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        if self._command:
            # The SDK adds only PATH, HOME and the like to `env`. Stderr could hold anything.
            server = StdioServerParameters(command=self._command, args=self._args, env=self._env)
            transport = stdio_client(server, stack.enter_context(open(os.devnull, "w")))  # noqa: SIM115
        else:
            http = AsyncClient(headers=self._headers, timeout=Timeout(CONNECT_SECONDS, read=None))
            http.event_hooks["request"].append(_hurry_goodbye)
            await stack.enter_async_context(http)
            transport = streamable_http_client(str(self._url), http_client=http)
        return await stack.enter_async_context(Client(transport, cache=None))

    async def _list(self, client: Client) -> list[Tool]:
        tools: dict[str, Tool] = {}
        cursor = None
        while True:
            page = await client.list_tools(cursor=cursor)
            for listed in page.tools:
                wanted = f"{self.name}_{listed.name}"
                name = spelt(wanted)
                if len(name) > 64 or name in tools:
                    name = f"{name[:NAME_KEPT]}_{zlib.crc32(wanted.encode()):08x}"
                tools[name] = _McpTool(name, listed, self._call)
            if not (cursor := page.next_cursor):
                return list(tools.values())

    async def _call(self, tool: str, arguments: dict[str, Any]) -> Output:
        connection = self._connect()
        await connection.settled.wait()
        if (client := connection.client) is None:
            raise ToolError(f"MCP server {self.name} is unreachable. The call was not made.")
        try:
            async with asyncio.timeout(self._timeout):
                return _output(await client.call_tool(tool, arguments))
        except TimeoutError:
            fault, refused = f"gave no answer in {self._timeout:g} s", False
        except Exception as error:  # the SDK passes on whatever its transport raises
            fault, refused = f"failed: {error}", _is_refusal(error)
        text = f"MCP server {self.name} {fault}."
        if not await _is_alive(client):
            connection.unwanted.set()
            text += " It has stopped responding; the next call reconnects."
        if not refused:
            text += " The outcome is unknown: check before you repeat the call."
        return Output(text, is_error=True, in_doubt=not refused)


class _Connection:
    def __init__(self, hold: Callable[[_Connection], Coroutine[None, None, None]]) -> None:
        self.client: Client | None = None
        self.settled = asyncio.Event()  # connected, or failed to
        self.unwanted = asyncio.Event()
        self.task = asyncio.create_task(hold(self))
        self.task.add_done_callback(self._end)

    def _end(self, task: object) -> None:
        self.client = None
        self.unwanted.set()
        self.settled.set()


class _McpTool(Tool):
    def __init__(
        self,
        name: str,
        listed: types.Tool,
        call: Callable[[str, dict[str, Any]], Awaitable[Output]],
    ) -> None:
        # Some servers write an empty list or object as null.
        given = {key: value for key, value in listed.input_schema.items() if value is not None}
        schema = {"properties": {}, **given}
        super().__init__(ToolSpec(name, listed.description or "", schema), "mcp")
        self._send = partial(call, listed.name)

    def check(self, args: dict[str, Any]) -> dict[str, Any]:
        """Only the names: the server judges the values, by a schema that is its own."""
        schema = self.spec.parameters
        faults = [f"{name} is missing" for name in schema.get("required", ()) if name not in args]
        if all(schema.get(keyword, False) is False for keyword in _ADMIT_MORE):
            faults += [f"{name} is unknown" for name in args if name not in schema["properties"]]
        if faults:
            raise ToolError(presentable(f"Wrong arguments for {self.name}: {'; '.join(faults)}."))
        return args

    async def _call(self, arguments: dict[str, Any], context: CallContext) -> Output:
        return await self._send(arguments)


async def _hurry_goodbye(request: Request) -> None:
    """The SDK ends a session with a DELETE, and would wait for a silent server for ever."""
    if request.method == "DELETE":
        request.extensions["timeout"] = dict.fromkeys(request.extensions["timeout"], CLOSE_SECONDS)


async def _is_alive(client: Client) -> bool:
    try:
        async with asyncio.timeout(5):
            await client.list_tools()
    except Exception:
        return False
    return True


def _is_refusal(error: Exception) -> bool:
    """Whether the server turned the call away before it began."""
    from mcp import MCPError, SessionNotFoundError, types

    return isinstance(error, SessionNotFoundError) or (
        isinstance(error, MCPError) and error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
    )


def _kind(error: BaseException) -> str:
    """The type alone: the text may hold a URL with a key in it."""
    return _kind(error.exceptions[0]) if isinstance(error, ExceptionGroup) else type(error).__name__


def _output(result: types.CallToolResult) -> Output:
    texts, files = [], []
    for block in result.content:
        if block.type == "text":
            texts.append(block.text)
        elif block.type == "image":
            name = block.mime_type.replace("/", ".")
            files.append(File(name, b64decode(block.data), block.mime_type))
            texts.append(f"{name} is attached.")
        elif block.type == "resource_link":
            texts.append(f"{block.name}: {block.uri}")
        elif block.type == "resource":
            texts.append(getattr(block.resource, "text", f"[binary: {block.resource.uri}]"))
        else:
            texts.append(f"[{block.type} left out]")
    if not texts:
        texts.append(to_json(result.structured_content).decode())
    return Output("\n".join(texts), result.is_error, tuple(files))
