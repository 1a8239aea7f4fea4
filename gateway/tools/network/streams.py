"""Connections as the proxy uses them: opened along a route, read as HTTP, or joined together."""

import asyncio
from contextlib import suppress
from typing import TypeAlias

import h11

from gateway.tools.network.routing import Route, Unreachable

Streams: TypeAlias = tuple[asyncio.StreamReader, asyncio.StreamWriter]

CONNECT_SECONDS = 10
_CHUNK = 2**16


class HttpPeer:
    """One end of an HTTP/1.1 connection, in which we play `role`."""

    def __init__(self, streams: Streams, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.reader, self.writer = streams
        self.http = h11.Connection(role)

    async def receive(self) -> h11.Event:
        """The peer's next event. Raises `EOFError` when it has no more to say."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.reader.read(_CHUNK))
        if not isinstance(event, h11.Event) or isinstance(event, h11.ConnectionClosed):
            raise EOFError
        return event

    async def send(self, *events: h11.Event) -> None:
        """Write events, and wait while the peer is behind."""
        for event in events:
            await write(self.writer, self.http.send(event) or b"")


async def connect(route: Route) -> Streams:
    """A connection to the route's upstream proxy, or else its endpoint. Raises `Unreachable`."""
    upstream = route.upstream
    port = (upstream or route).endpoint.port
    for address in [upstream.endpoint.host] if upstream else route.addresses:
        with suppress(OSError):
            async with asyncio.timeout(CONNECT_SECONDS):
                tls = upstream.uses_tls if upstream else False
                return await asyncio.open_connection(address, port, ssl=tls or None)
    who = "The gateway's own proxy" if upstream else route.endpoint
    raise Unreachable(f"{who} does not accept connections.")


async def write(writer: asyncio.StreamWriter, data: bytes) -> None:
    """Raises `OSError` if the connection is closed, where uvloop would raise another error."""
    if writer.is_closing():
        raise ConnectionResetError
    writer.write(data)
    await writer.drain()


async def splice(near: Streams, far: Streams) -> None:
    """Copy in both directions until each has ended, or either has failed."""
    with suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            group.create_task(_copy(near[0], far[1]))
            group.create_task(_copy(far[0], near[1]))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(_CHUNK):
        await write(writer, data)
    if writer.can_write_eof() and not writer.is_closing():
        writer.write_eof()
    else:
        writer.close()
