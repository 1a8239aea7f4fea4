"""The filtering HTTP proxy through which commands and the browser reach the network."""

import asyncio
import secrets
import socket
from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import Self, TypeAlias

import h11

from gateway.tasks import Tasks
from gateway.tools.network import forwarding
from gateway.tools.network.hosts import Endpoint, HostPattern, HostRules
from gateway.tools.network.routing import Refusal, Refused, Router, Unreachable
from gateway.tools.network.streams import HttpPeer, Streams, connect, splice
from gateway.tools.network.upstream import UpstreamProxy

MAX_CONNECTIONS = 200  # at once; each takes two of the gateway's file descriptors
REQUEST_SECONDS = 60  # for a client to say where it wants to go
PORT = 3128  # at which a command finds the proxy, on the sandbox's own loopback

_FIRST_UNPRIVILEGED_PORT = 1024
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_USER = "threadgate"

# Connects to a port on a conversation's own loopback. Raises `OSError` if nothing listens there.
LocalConnector: TypeAlias = Callable[[int], Awaitable[Streams]]


class Proxy:
    """Serves CONNECT and plain HTTP, to wherever `router` allows.

    With `local`, loopback addresses lead first to the conversation's own servers.
    """

    def __init__(self, router: Router, local: LocalConnector | None = None) -> None:
        self.router, self._local = router, local
        self._servers: list[asyncio.Server] = []
        self._connections = Tasks()
        self._authorization: bytes | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def serve(self, listener: socket.socket) -> None:
        """Take over a socket that listens inside a sandbox, on one of its `sandbox_ports`."""
        relayed = _relayed(self.router.rules).get(listener.getsockname()[1])
        handler = partial(self._relay, relayed) if relayed else self._serve
        accept = partial(self._accept, handler)
        self._servers.append(await asyncio.start_server(accept, sock=listener))

    async def listen_on_loopback(self) -> tuple[str, str, str]:
        """Listen on a TCP port, and return its URL and the user name and password that it wants.

        Without a password, any local process could borrow the rules and the upstream proxy.
        """
        password = secrets.token_hex(16)
        self._authorization = b"Basic " + b64encode(f"{_USER}:{password}".encode())
        server = await asyncio.start_server(partial(self._accept, self._serve), "127.0.0.1", 0)
        self._servers.append(server)
        return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", _USER, password

    async def aclose(self) -> None:
        """Stop listening, and end every connection."""
        while self._servers:
            self._servers.pop().close()
        await self._connections.cancel()

    def _accept(
        self,
        handler: Callable[[Streams], Awaitable[None]],
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        async def handle() -> None:
            with suppress(OSError, EOFError, h11.ProtocolError, Refused, Unreachable):
                await handler((reader, writer))

        if self._servers and len(self._connections) < MAX_CONNECTIONS:
            self._connections.spawn(handle()).add_done_callback(lambda _: writer.close())
        else:
            writer.close()

    async def _relay(self, endpoint: Endpoint, near: Streams) -> None:
        far = await connect(replace(await self.router.route(endpoint), upstream=None))
        with closing(far[1]):
            await splice(near, far)

    async def _serve(self, near: Streams) -> None:
        client = HttpPeer(near, h11.SERVER)
        async with asyncio.timeout(REQUEST_SECONDS):
            request = await client.receive()
        assert isinstance(request, h11.Request)
        given = dict(request.headers).get(b"proxy-authorization", b"")
        if self._authorization and not secrets.compare_digest(given, self._authorization):
            challenge = (b"Proxy-Authenticate", b'Basic realm="threadgate"')
            return await forwarding.answer(client, 407, "A password is needed.", challenge)
        try:
            endpoint = forwarding.endpoint_of(request)
        except ValueError:
            return await forwarding.answer(client, 400, "This is a proxy for CONNECT and HTTP.")
        try:
            await self._carry(client, request, endpoint)
        except Refused as error:
            await forwarding.answer(client, 403, f"Refused by the sandbox: {error}")
        except Unreachable as error:
            await forwarding.answer(client, 502, str(error))

    async def _carry(self, client: HttpPeer, request: h11.Request, endpoint: Endpoint) -> None:
        is_tunnel = request.method == b"CONNECT"
        far, upstream = await self._open(endpoint, plain_http=not is_tunnel)
        with closing(far[1]):
            if not is_tunnel:
                return await forwarding.forward(client, request, far, upstream)
            received = await forwarding.ask_for_tunnel(far, endpoint, upstream) if upstream else b""
            await forwarding.tunnel(client, far, received)

    async def _open(
        self, endpoint: Endpoint, *, plain_http: bool
    ) -> tuple[Streams, UpstreamProxy | None]:
        if self._local and endpoint.is_loopback:
            with suppress(OSError):
                return await self._local(endpoint.port), None
        route = await self.router.route(endpoint, plain_http=plain_http)
        return await connect(route), route.upstream


def advice(refusals: list[Refusal], how_to_ask: str | None = "run the command again with") -> str:
    """What to tell the model about refused connections, or "" if there were none."""
    lines = [f"[Connection refused: {refusal}.]" for refusal in refusals[:10]]
    if len(refusals) > 10:
        lines.append(f"[{len(refusals) - 10} more connections were refused.]")
    unlisted = (refusal.endpoint for refusal in refusals[:10] if refusal.reason == "unlisted")
    hosts = dict.fromkeys(f'"{endpoint.as_entry()}"' for endpoint in unlisted)
    if hosts and how_to_ask:
        lines.append(f"[To ask for access, {how_to_ask} hosts=[{', '.join(hosts)}].]")
    return "\n".join(lines)


def sandbox_ports(rules: HostRules) -> list[int]:
    """The ports of a sandbox's own loopback that the proxy must serve.

    A command keeps its loopback to itself, as test suites expect. So a port of the gateway's
    loopback that the rules name is relayed to the same port inside.
    """
    return [PORT, *_relayed(rules)]


def proxy_variables(rules: HostRules) -> dict[str, str]:
    """The environment that sends a command's connections to the proxy."""
    url = f"http://127.0.0.1:{PORT}"
    proxied = {one.host for one in rules.patterns if not (one.is_wildcard or _can_relay(one))}
    kept_inside = ",".join(host for host in _LOOPBACK if host not in proxied)
    usual = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": kept_inside}
    java = (f"-D{kind}.proxyHost=127.0.0.1 -D{kind}.proxyPort={PORT}" for kind in ("http", "https"))
    return {
        **usual,
        **{name.lower(): value for name, value in usual.items()},
        # These programs do not read the usual names.
        **dict.fromkeys(("YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"), url),
        **dict.fromkeys(("MAVEN_OPTS", "GRADLE_OPTS"), " ".join(java)),
    }


def _relayed(rules: HostRules) -> dict[int, Endpoint]:
    # Reversed, so that the operator's spelling of a port wins over an approved one.
    patterns = filter(_can_relay, reversed(rules.patterns))
    return {one.port: Endpoint(one.host, one.port) for one in patterns if one.port}


def _can_relay(pattern: HostPattern) -> bool:
    is_loopback = pattern.host in ("localhost", "127.0.0.1") and not pattern.is_wildcard
    return is_loopback and pattern.port != PORT and (pattern.port or 0) >= _FIRST_UNPRIVILEGED_PORT
