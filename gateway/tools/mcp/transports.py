"""The two ways to reach an MCP server, a program or a URL, and what their failures mean."""

from __future__ import annotations

import json
import os
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from http.client import responses
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TextIO
from urllib.parse import urlsplit

from gateway.tools.mcp.errors import describe

if TYPE_CHECKING:
    from httpx2 import AsyncClient, Request, Response
    from mcp import Client

CLOSE_SECONDS = 2
_LARGEST_EVENT = 64 * 2**20  # the SDK's own limit of 1 MiB is less than one screenshot
_NOT_STREAMABLE = (400, 404, 405)  # how an SSE server answers a POST to its URL

# Takes one of the SDK's transports and its mode of negotiation, and gives a connected client.
Greet = Callable[[Any, str], Awaitable["Client"]]


@dataclass
class Exchange:
    """The HTTP status that a request got, which the SDK's errors leave out."""

    status: int | None = None


# The SDK sends each request in a copy of its caller's context.
_exchange: ContextVar[Exchange] = ContextVar("exchange")


@contextmanager
def watched() -> Iterator[Exchange]:
    """Records the status of the latest request that is made inside this block."""
    token = _exchange.set(exchange := Exchange())
    try:
        yield exchange
    finally:
        _exchange.reset(token)


class Transport(Protocol):
    """A way to reach a server."""

    async def open(self, stack: AsyncExitStack, greet: Greet) -> Client:
        """Connect. Closing `stack` disconnects."""

    def explain(self, error: BaseException, status: int | None) -> str:
        """The text of an `McpFailure` for this error."""


@dataclass(frozen=True)
class Program:
    """A server that runs as a child process and speaks over stdio."""

    command: str
    args: Sequence[str] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)
    stderr: TextIO | None = None  # dropped by default, as it could hold anything

    async def open(self, stack: AsyncExitStack, greet: Greet) -> Client:
        """Start the program. The SDK adds only PATH, HOME and the like to `env`."""
        from mcp import StdioServerParameters, stdio_client

        server = StdioServerParameters(command=self.command, args=[*self.args], env={**self.env})
        stderr = self.stderr or stack.enter_context(open(os.devnull, "w"))  # noqa: SIM115
        return await greet(stdio_client(server, stderr), "auto")

    def explain(self, error: BaseException, status: int | None) -> str:
        """The text of an `McpFailure` for this error."""
        from mcp.shared.exceptions import ConnectionClosedError

        if isinstance(error, ConnectionClosedError):
            return "has exited. Check its args and env, or run its command by hand to see why."
        if isinstance(error, TimeoutError):
            return f"{describe(error)} Check that {self.command} serves MCP over stdio."
        if isinstance(error, OSError):
            return f"cannot start: {self.command}: {error.strerror}. Check its command."
        return describe(error)


@dataclass(frozen=True)
class Remote:
    """A server at a URL, which speaks streamable HTTP or the older SSE."""

    name: str
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    sign_ins: Path | None

    @property
    def has_credentials(self) -> bool:
        """Whether the settings fill the Authorization header, which leaves no room for OAuth."""
        return "authorization" in map(str.lower, self.headers) or "@" in urlsplit(self.url).netloc

    async def open(self, stack: AsyncExitStack, greet: Greet) -> Client:
        """Try streamable HTTP and then SSE, as the protocol tells clients to."""
        from httpx2 import HTTPStatusError
        from mcp import MCPError
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        exchange = _exchange.get()
        streamable = streamable_http_client(
            self.url,
            http_client=await stack.enter_async_context(self._http()),
            max_sse_event_size=_LARGEST_EVENT,
            keep_open_on_network_error=True,
        )
        try:
            return await greet(streamable, "auto")
        except* MCPError:
            if exchange.status not in _NOT_STREAMABLE:
                raise
        sse = sse_client(
            self.url, httpx_client_factory=self._http, max_sse_event_size=_LARGEST_EVENT
        )
        try:
            return await greet(sse, "legacy")
        except HTTPStatusError as refused:
            if refused.response.status_code not in _NOT_STREAMABLE:
                exchange.status = refused.response.status_code
            raise

    def explain(self, error: BaseException, status: int | None) -> str:
        """The text of an `McpFailure` for this error."""
        from httpx2 import ConnectError, ConnectTimeout
        from mcp import MCPError, types
        from mcp.client.oauth import AuthorizationRequiredError, OAuthError

        if isinstance(error, AuthorizationRequiredError):
            sign_in = f"Run `gateway mcp login {self.name}`, or give it a token with token_env."
            return f"needs a sign-in ({_named(status if status == 403 else 401)}). {sign_in}"
        if isinstance(error, OAuthError):
            return f"could not be signed in to: {error}. If it lasts, sign in again."
        if isinstance(error, ConnectError | ConnectTimeout):
            why = str(error) or "timed out"
            return f"cannot be reached ({why}). Check its url, and that it is running."
        if status and status >= 300:
            # The SDK makes up an error with one of these codes where the server gave none.
            made_up = (types.INTERNAL_ERROR, types.INVALID_REQUEST, types.METHOD_NOT_FOUND)
            is_own = isinstance(error, MCPError) and error.code not in made_up
            said = f": {str(error).rstrip('.')}" if is_own else ""
            return f"answered {_named(status)}{said}. {_remedy(status)}"
        if isinstance(error, MCPError) and error.code == types.INVALID_REQUEST:
            return f"{describe(error)} {_remedy(404)}"
        return describe(error)

    def _http(self, *_: object, **__: object) -> AsyncClient:
        """A new HTTP client. The SSE transport passes its own settings, which are ignored."""
        from httpx2 import AsyncClient, Timeout

        from gateway.tools.mcp.oauth import SignIn

        folder = None if self.has_credentials else self.sign_ins
        return AsyncClient(
            headers=self.headers,
            auth=SignIn(self.url, folder).auth if folder else None,
            timeout=Timeout(20, read=None),
            event_hooks={"request": [_hurry_goodbye], "response": [_record_status]},
        )


def _named(status: int) -> str:
    return f"HTTP {status} {responses.get(status, '')}".strip()


def _remedy(status: int) -> str:
    if status == 401:
        return "Check its token (token_env or headers); a server with OAuth needs a sign-in."
    if status == 403:
        return "Check what its token or account is allowed to do."
    if status == 429:
        return "Wait, then try again."
    if status >= 500:
        return "Try again later, and look at the server's log if it lasts."
    if status < 400:
        return "Set its url to the address that it redirects to."
    return "Check its url, which usually ends in /mcp or /sse."


async def _record_status(response: Response) -> None:
    """Only a request's status counts: that of a cancellation says nothing about the call."""
    request = response.request
    exchange = _exchange.get(None)
    if exchange and request.method == "POST":
        message = json.loads(await request.aread())
        if "id" in message and "method" in message:
            exchange.status = response.status_code


async def _hurry_goodbye(request: Request) -> None:
    """The SDK ends a session with a DELETE, and would wait for a silent server for ever."""
    if request.method == "DELETE":
        request.extensions["timeout"] = dict.fromkeys(request.extensions["timeout"], CLOSE_SECONDS)
