"""What the proxy does with one request: open a tunnel for CONNECT, or pass on plain HTTP."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from urllib.parse import urlsplit

import h11

from gateway.tools.network.hosts import Endpoint
from gateway.tools.network.routing import Unreachable
from gateway.tools.network.streams import HttpPeer, Streams, splice, write
from gateway.tools.network.upstream import UpstreamProxy

ANSWER_SECONDS = 60  # for an upstream proxy to open a tunnel
PROXY_STATUS = "threadgate"  # the header of RFC 9209 that marks a response as the proxy's own

_HOP_BY_HOP = (
    *(b"connection", b"keep-alive", b"te", b"upgrade", b"host"),
    *(b"proxy-connection", b"proxy-authorization", b"proxy-authenticate"),
)
_CLOSE = (b"Connection", b"close")


def endpoint_of(request: h11.Request) -> Endpoint:
    """Where a request to a proxy leads. Raises `ValueError` if it is no such request."""
    target = request.target.decode()
    if request.method == b"CONNECT":
        host, _, port = target.rpartition(":")
        return Endpoint.of(host, int(port))
    # TRACE would echo the credentials that are added for an upstream proxy.
    if urlsplit(target).scheme != "http" or request.method.upper() == b"TRACE":
        raise ValueError("not a request for a proxy")
    return Endpoint.in_url(target)


async def ask_for_tunnel(far: Streams, endpoint: Endpoint, upstream: UpstreamProxy) -> bytes:
    """Have an upstream proxy connect to `endpoint`, and return what that has sent already."""
    peer, target = HttpPeer(far, h11.CLIENT), str(endpoint)
    headers = [("Host", target), *upstream.headers.items()]
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            await peer.send(
                h11.Request(method="CONNECT", target=target, headers=headers), h11.EndOfMessage()
            )
            while not isinstance(response := await peer.receive(), h11.Response):
                pass
    except (OSError, EOFError, h11.ProtocolError):
        raise Unreachable("The gateway's own proxy gave no answer.") from None
    if response.status_code >= 300:
        raise Unreachable(f"The gateway's own proxy answered {response.status_code} for {target}.")
    return peer.http.trailing_data[0]


async def tunnel(client: HttpPeer, far: Streams, received: bytes) -> None:
    """Accept a CONNECT, and carry bytes both ways. `received` has come from `far` already."""
    await client.receive()  # the end of the request
    await client.send(h11.Response(status_code=200, reason="Connected", headers=[]))
    await write(client.writer, received)
    await write(far[1], client.http.trailing_data[0])
    await splice((client.reader, client.writer), far)


async def forward(
    client: HttpPeer, request: h11.Request, far: Streams, upstream: UpstreamProxy | None
) -> None:
    """Pass on one plain HTTP request and its response.

    Exactly one, and written anew from what was judged: an upstream proxy would serve a second
    request on the same connection, whichever host it named.
    """
    server, parts = HttpPeer(far, h11.CLIENT), urlsplit(request.target.decode())
    host = str(endpoint_of(request)).removesuffix(":80")
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    headers = [(b"Host", host.encode()), *_end_to_end(request.headers.raw_items())]
    if upstream:
        path = f"http://{host}{path}"
        headers += [(name.encode(), value.encode()) for name, value in upstream.headers.items()]
    await server.send(h11.Request(method=request.method, target=path, headers=headers))
    # Beside the response, which may come before the whole body has been sent.
    uploading = asyncio.create_task(_upload(client, server))
    try:
        while not isinstance(response := await server.receive(), h11.Response):
            await client.send(response)
        if upstream and upstream.authorization and response.status_code >= 400:
            # A proxy's error page may quote the request, and the credentials with it.
            status = response.status_code
            text = f"The answer through the gateway's own proxy was {status}."
            await answer(client, 502 if status == 407 else status, text)
            return
        headers = _end_to_end(response.headers.raw_items())
        await client.send(
            h11.Response(status_code=response.status_code, reason=response.reason, headers=headers)
        )
        await _copy_body(server, client)
    finally:
        uploading.cancel()
        await asyncio.wait([uploading])


async def answer(client: HttpPeer, status: int, text: str, *headers: tuple[bytes, bytes]) -> None:
    """The proxy's own response. Its text is the reason phrase too: for a tunnel, clients show
    nothing else."""
    body = f"{text}\n".encode()
    described = [(b"Content-Type", b"text/plain"), (b"Content-Length", b"%d" % len(body))]
    all_headers = [*described, *headers, (b"Proxy-Status", PROXY_STATUS.encode()), _CLOSE]
    response = h11.Response(status_code=status, reason=text, headers=all_headers)
    await client.send(response, h11.Data(body), h11.EndOfMessage())


async def _upload(client: HttpPeer, server: HttpPeer) -> None:
    with suppress(OSError):  # the server may have answered already
        try:
            await _copy_body(client, server)
        except (EOFError, h11.ProtocolError):
            server.writer.close()  # the rest of the body will never come


async def _copy_body(source: HttpPeer, target: HttpPeer) -> None:
    while isinstance(event := await source.receive(), h11.Data):
        await target.send(event)
    await target.send(h11.EndOfMessage())


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    kept = [(name, value) for name, value in headers if name.lower() not in _HOP_BY_HOP]
    if any(name.lower() == b"transfer-encoding" for name, _ in kept):
        # With both, the next reader might find the end of the body elsewhere than we do.
        kept = [(name, value) for name, value in kept if name.lower() != b"content-length"]
    return [*kept, _CLOSE]
