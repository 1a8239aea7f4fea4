"""The filtering HTTP proxy through which commands and the browser reach the network."""

import asyncio
import secrets
import shutil
import tempfile
from base64 import b64encode
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self, TypeAlias

import h11

from gateway.tasks import Tasks
from gateway.tools.network import forwarding
from gateway.tools.network.hosts import Endpoint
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


@dataclass(frozen=True)
class Relays:
    """What a sandbox needs so that its commands use the proxy."""

    sockets: dict[int, Path]  # each port to listen on inside, and the socket to relay it to
    variables: dict[str, str]  # for the command's environment


class Proxy:
    """Serves CONNECT and plain HTTP, to wherever `router` allows.

    With `local`, loopback addresses lead first to the conversation's own servers.
    """

    def __init__(self, router: Router, local: LocalConnector | None = None) -> None:
        self._router, self._local = router, local
        self._servers: list[asyncio.Server] = []
        self._connections = Tasks()
        self._folder: Path | None = None
        self._authorization: bytes | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def listen_for_sandbox(self) -> Relays:
        """Listen on Unix sockets, all in one new folder that only this user may enter.

        A command keeps its loopback to itself, as test suites expect. A port of the gateway's
        loopback that the rules name therefore gets a relay of its own, under the same number.
        """
        self._folder = Path(tempfile.mkdtemp(prefix="threadgate-proxy-"))
        handlers: dict[int, Callable[[Streams], Awaitable[None]]] = {PORT: self._serve}
        kept_inside = list(_LOOPBACK)
        for pattern in self._router.rules.patterns:
            if pattern.host not in _LOOPBACK or pattern.is_wildcard:
                continue
            port = pattern.port or 0
            if port >= _FIRST_UNPRIVILEGED_PORT and port != PORT and pattern.host != "::1":
                handlers.setdefault(port, partial(self._relay, Endpoint(pattern.host, port)))
            elif pattern.host in kept_inside:
                kept_inside.remove(pattern.host)
        sockets = {port: self._folder / str(port) for port in handlers}
        for port, handler in handlers.items():
            accept = partial(self._accept, handler)
            self._servers.append(await asyncio.start_unix_server(accept, sockets[port]))
        return Relays(sockets, _variables(f"http://127.0.0.1:{PORT}", ",".join(kept_inside)))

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
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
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
        far = await connect((await self._router.route(endpoint)).directly())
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
        route = await self._router.route(endpoint, plain_http=plain_http)
        return await connect(route), route.upstream


def advice(refusals: list[Refusal], how_to_ask: str = "run the command again with") -> str:
    """What to tell the model about refused connections, or "" if there were none."""
    lines = [f"[Connection refused: {refusal}.]" for refusal in refusals[:10]]
    if len(refusals) > 10:
        lines.append(f"[{len(refusals) - 10} more connections were refused.]")
    unlisted = (refusal.endpoint for refusal in refusals[:10] if refusal.reason == "unlisted")
    if hosts := dict.fromkeys(f'"{_entry(endpoint)}"' for endpoint in unlisted):
        lines.append(f"[To ask for access, {how_to_ask} hosts=[{', '.join(hosts)}].]")
    return "\n".join(lines)


def _entry(endpoint: Endpoint) -> str:
    return str(endpoint).removesuffix(":443").removesuffix(":80")


def _variables(url: str, no_proxy: str) -> dict[str, str]:
    usual = {"HTTP_PROXY": url, "HTTPS_PROXY": url, "NO_PROXY": no_proxy}
    return {
        **usual,
        **{name.lower(): value for name, value in usual.items()},
        # These programs do not read the usual names.
        "YARN_HTTP_PROXY": url,
        "YARN_HTTPS_PROXY": url,
        **dict.fromkeys(("MAVEN_OPTS", "GRADLE_OPTS"), _java_options()),
    }


def _java_options() -> str:
    return " ".join(
        f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PORT}"
        for scheme in ("http", "https")
    )
