"""An MCP server as a source of tools, whose list is kept current across connections."""

from __future__ import annotations

import asyncio
import logging
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import aclosing
from dataclasses import replace
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gateway.extras import missing
from gateway.masking import keep_credentials, mask
from gateway.tools.mcp.connection import Connection, not_made
from gateway.tools.mcp.errors import McpFailure
from gateway.tools.mcp.names import Names
from gateway.tools.mcp.tool import McpTool
from gateway.tools.mcp.transports import Program, Remote
from gateway.tools.tool import Output, Tool

if TYPE_CHECKING:
    from mcp import types

    from gateway.tools.mcp.oauth import SignIn

log = logging.getLogger(__name__)

RETRY_SECONDS = 30  # after which a list, or a failure to get one, is old
_CHANGE_SECONDS = 5  # that a step waits for a list which is known to have changed


class McpServer:
    """Give `command` or `url`. `timeout` bounds each call; `sign_ins` holds OAuth tokens."""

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
        sign_ins: str | Path | None = None,
    ) -> None:
        if bool(command) == bool(url):
            raise ValueError(f"MCP server {name} needs either a command or a url")
        if find_spec("mcp") is None:
            raise ImportError(missing("mcp"))
        self.name = name
        env, headers = dict(env or {}), dict(headers or {})
        keep_credentials(env, headers)
        self._transport = (
            Program(command, tuple(args), env)
            if command
            else Remote(name, str(url), headers, Path(sign_ins) if sign_ins else None)
        )
        self._timeout = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
        self._names = Names(name)
        self._listed: list[types.Tool] = []
        self._tools: list[Tool] = []
        self._connection: Connection | None = None
        self._renewal: asyncio.Task[Connection | McpFailure] | None = None
        self._renewed_at: float | None = None
        self._logged = ""

    async def tools(self) -> list[Tool]:
        """The tools as last listed: none, until the server has answered once.

        Only the first attempt is waited for, and a list that the server says has changed.
        """
        if self._renewed_at is None:
            await asyncio.wait([self._renew()])
        elif self._connection and self._connection.is_stale:
            await asyncio.wait([self._renew()], timeout=_CHANGE_SECONDS)
        elif time.monotonic() >= self._renewed_at + RETRY_SECONDS:
            self._renew()
        return list(self._tools)

    async def check(self) -> list[Tool]:
        """Connect anew, and give the tools or raise `McpFailure`.

        The failure quotes the end of a program's stderr, so it is for the operator's eyes.
        """
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            transport = self._transport
            if isinstance(transport, Program):
                transport = replace(transport, stderr=stderr)
            try:
                async with aclosing(Connection(self.name, transport)) as connection:
                    await connection.opened()
            except McpFailure as failure:
                stderr.seek(0)
                if said := " ".join(mask(stderr.read()).split())[-400:]:
                    raise McpFailure(f"{failure} Its stderr ends: {said!r}") from None
                raise
        return self._as_tools(connection.tools)

    def oauth(self) -> SignIn:
        """The means to sign in to this server and out of it, or else `McpFailure`."""
        from gateway.tools.mcp.oauth import SignIn

        remote = self._transport
        if isinstance(remote, Program):
            raise McpFailure("is a program, which takes its credentials from env or pass_env.")
        if remote.has_credentials:
            raise McpFailure("has a token or password in its settings. Remove that to use OAuth.")
        if not remote.sign_ins:
            raise McpFailure("has no folder for its tokens. Give it sign_ins.")
        return SignIn(remote.url, remote.sign_ins)

    async def aclose(self) -> None:
        """Disconnect, and stop the server if it is a program."""
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])
        if self._connection:
            await self._connection.aclose()

    def _renew(self) -> asyncio.Task[Connection | McpFailure]:
        """List the tools again, in one task for everybody who asks meanwhile."""
        if self._renewal is None or self._renewal.done():
            self._renewal = asyncio.create_task(self._list())
        return self._renewal

    async def _list(self) -> Connection | McpFailure:
        try:
            connection = await self._live_connection()
        except McpFailure as failure:
            if str(failure) != self._logged:
                log.warning("MCP server %s is unreachable: it %s", self.name, mask(str(failure)))
            self._logged = str(failure)
            return failure
        finally:
            self._renewed_at = time.monotonic()
        self._logged = ""
        if connection.tools != self._listed:
            self._listed, self._tools = connection.tools, self._as_tools(connection.tools)
        return connection

    def _as_tools(self, listed: Sequence[types.Tool]) -> list[Tool]:
        named = {self._names.of(tool.name): tool for tool in listed}
        return [McpTool(name, tool, self._call) for name, tool in named.items()]

    async def _live_connection(self) -> Connection:
        if old := self._connection:
            # A server that does one thing at a time is silent while it works on a call.
            if await old.relist() or old.calls:
                return old
            await old.aclose()
        self._connection = Connection(self.name, self._transport)
        await self._connection.opened()
        return self._connection

    async def _call(self, tool: str, arguments: dict[str, Any]) -> Output:
        """Listing first finds a server that died while idle, before anything is in doubt."""
        await asyncio.wait([renewal := self._renew()])
        if renewal.cancelled():
            return not_made(self.name, "was closed.")
        if isinstance(connection := renewal.result(), McpFailure):
            return not_made(self.name, connection)
        if all(listed.name != tool for listed in connection.tools):
            return not_made(self.name, "no longer offers this tool.")
        return await connection.call(tool, arguments, self._timeout)
