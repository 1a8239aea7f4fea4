"""An internet on loopback: a name server, a web site and a company's proxy."""

import asyncio
import socket
from contextlib import asynccontextmanager, closing
from ipaddress import ip_address

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from gateway.tools.network import routing
from gateway.tools.network.streams import splice

PUBLIC = "127.0.0.2"  # counts as a public address while `Names` is in place
PRIVATE = "127.0.0.1"


class Names(dict):
    """Answers every look-up in this process, so that none leaves the machine.

    A name's value is an address, or a list of them that successive look-ups get in turn.
    """

    def __init__(self, monkeypatch):
        super().__init__(localhost=PRIVATE)
        self.asked = []
        real = socket.getaddrinfo

        def look_up(host, *args, **options):
            self.asked.append(host)
            answer = self.get(host, host)
            address = answer.pop(0) if isinstance(answer, list) else answer
            try:
                assert ip_address(address).is_loopback
            except ValueError:
                raise socket.gaierror from None
            return real(address, *args, **options)

        monkeypatch.setattr(socket, "getaddrinfo", look_up)
        monkeypatch.setattr(routing, "is_public", lambda address: address == PUBLIC)


@asynccontextmanager
async def site(address, handler=None):
    """A web server whose `seen` holds each request. By default it echoes the path and body."""

    async def serve(request):
        server.seen.append(request)
        if handler:
            return await handler(request)
        return web.Response(body=request.path_qs.encode() + await request.read())

    server = RawTestServer(serve, host=address)
    server.seen = []
    async with server:
        yield server


class CompanyProxy:
    """Takes every request to the site on `port`, whichever host it names, or gives `refusal`."""

    def __init__(self, port):
        self.heads, self.refusal, self._port = [], None, port

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, PRIVATE, 0)
        self.address = f"{PRIVATE}:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()

    async def _serve(self, reader, writer):
        with closing(writer):
            head = await reader.readuntil(b"\r\n\r\n")
            self.heads.append(head.decode())
            if self.refusal:  # as some proxies do, it quotes the request
                length = b"Content-Length: %d" % len(head)
                writer.write(b"HTTP/1.1 %d No\r\n%b\r\n\r\n%b" % (self.refusal, length, head))
                return
            far = await asyncio.open_connection(PUBLIC, self._port)
            with closing(far[1]):
                if head.startswith(b"CONNECT"):
                    writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                else:
                    far[1].write(head)
                await splice((reader, writer), far)
