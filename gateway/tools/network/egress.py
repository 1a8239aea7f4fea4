"""A SOCKS5 proxy that keeps the browser off private addresses.

Every connection passes here, so redirects, frames, workers and WebSockets are judged alike. The
address that was judged is the one connected to, so a name cannot change its answer in between.
"""

import asyncio
import socket
from collections.abc import Iterable
from contextlib import closing, suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from gateway.tools.tool import ToolError

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
_NO_AUTHENTICATION = b"\5\0"
_CONNECT_BY_NAME = b"\5\1\0\3"  # the only request that Chromium makes
_CONNECTED = b"\5\0\0\1" + bytes(6)


def is_public(address: str) -> bool:
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        inner = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if inner is None and ip not in _GLOBAL_UNICAST:
            return False
        ip = inner or ip
    return ip.is_global and not ip.is_multicast


class Egress:
    """`allowed` lists private places that may be reached all the same, as `host` or `host:port`."""

    def __init__(self, allowed: Iterable[str]) -> None:
        self._allowed = {entry.strip().lower() for entry in allowed}
        for entry in self._allowed:
            if "/" in entry or "*" in entry:
                raise ValueError(f"An allowed host is `host` or `host:port`, not {entry!r}")
        self._server: asyncio.Server | None = None
        self._tunnels: set[asyncio.Task[None]] = set()

    async def start(self) -> str:
        """The proxy's URL."""
        self._server = self._server or await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    async def aclose(self) -> None:
        if self._server:
            self._server.close()
            self._server = None
        for tunnel in self._tunnels:
            tunnel.cancel()
        await asyncio.gather(*self._tunnels, return_exceptions=True)

    async def addresses(self, host: str, port: int) -> list[str]:
        """Where `host` may be reached. Raises `ToolError` if nowhere."""
        try:
            found = await asyncio.to_thread(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM)
        except (OSError, UnicodeError):
            raise ToolError(f"The host {host} was not found.") from None
        addresses = [str(entry[4][0]) for entry in found]
        written = f"[{host}]" if ":" in host else host
        listed = self._allowed & {host, written, f"{written}:{port}"}
        if not listed and not all(map(is_public, addresses)):
            raise ToolError(f"{written}:{port} is a private address that is not in allowed_hosts.")
        return addresses

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tunnel = asyncio.create_task(self._tunnel(reader, writer))
        self._tunnels.add(tunnel)
        tunnel.add_done_callback(self._tunnels.discard)

    async def _tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, EOFError, ToolError):
            _, methods = await reader.readexactly(2)
            await reader.readexactly(methods)
            writer.write(_NO_AUTHENTICATION)
            if await reader.readexactly(4) != _CONNECT_BY_NAME:
                return
            (length,) = await reader.readexactly(1)
            host = (await reader.readexactly(length)).decode(errors="replace")
            port = int.from_bytes(await reader.readexactly(2))
            for address in await self.addresses(host, port):
                try:
                    async with asyncio.timeout(10):
                        far_reader, far_writer = await asyncio.open_connection(address, port)
                except OSError:
                    continue
                writer.write(_CONNECTED)
                await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))
                return


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while (data := await reader.read(65536)) and not writer.is_closing():
            writer.write(data)
            await writer.drain()
