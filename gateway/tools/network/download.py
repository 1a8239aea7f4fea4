"""One HTTP GET along a route that has been judged, and its body as text."""

import asyncio
import re
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from gateway.text import decode
from gateway.tools.network.routing import Route, Unreachable
from gateway.tools.tool import ToolError

MAX_BYTES = 5 * 2**20  # after decompression
DOWNLOAD_SECONDS = 30
CONVERSION_SECONDS = 30

_HEADERS = {"User-Agent": "threadgate", "Accept": "text/html, text/*;q=0.9, */*;q=0.5"}
_REDIRECTS = (301, 302, 303, 307, 308)
_HTML = ("text/html", "application/xhtml+xml")
_MEDIA = re.compile(r"(audio|font|video)/|image/(?!svg)|application/(pdf|zip|gzip)")
_PAGE_TEXT = Path(__file__).with_name("_page_text.py")


@dataclass(frozen=True)
class Download:
    """A server's answer: the address that it redirects to, or else its text."""

    status: int
    location: str | None = None
    text: str = ""


async def download(url: str, route: Route) -> Download:
    """Get `url`, following no redirect. Raises `ToolError` if it cannot be read as text."""
    target = URL(url).with_host(route.endpoint.host).with_port(route.endpoint.port)
    upstream = route.upstream
    login = upstream.headers if upstream else {}
    connector = aiohttp.TCPConnector(resolver=None if upstream else _Judged(route))
    timeout = aiohttp.ClientTimeout(total=DOWNLOAD_SECONDS)
    try:
        async with (
            aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
            session.get(
                target,
                allow_redirects=False,
                proxy=upstream.url if upstream else None,
                # A proxy reads a plain request's headers, but of a secure one only the CONNECT.
                headers=_HEADERS | (login if target.scheme == "http" else {}),
                proxy_headers=login,
            ) as response,
        ):
            if response.status in _REDIRECTS and "Location" in response.headers:
                return Download(response.status, location=response.headers["Location"])
            body = await _body(response)
    except TimeoutError:
        raise Unreachable(f"{route.endpoint} did not answer in {DOWNLOAD_SECONDS} s.") from None
    except aiohttp.ClientError as error:
        raise Unreachable(f"{route.endpoint} could not be read: {error}") from None
    if response.content_type in _HTML:
        return Download(response.status, text=await _html_as_text(body, url, response.charset))
    if not (decoded := await asyncio.to_thread(decode, body)):
        raise _not_text(response)
    return Download(response.status, text=decoded.text)


class _Judged(AbstractResolver):
    """Answers with the addresses that were judged, in place of a second look-up."""

    def __init__(self, route: Route) -> None:
        self._addresses = route.addresses

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_UNSPEC
    ) -> list[ResolveResult]:
        return [
            ResolveResult(
                hostname=host,
                host=address,
                port=port,
                family=socket.AF_INET6 if ":" in address else socket.AF_INET,
                proto=0,
                flags=socket.AI_NUMERICHOST,
            )
            for address in self._addresses
        ]

    async def close(self) -> None:
        pass


async def _body(response: aiohttp.ClientResponse) -> bytes:
    if _MEDIA.match(response.content_type):
        raise _not_text(response)
    too_large = ToolError(f"The page is larger than the limit of {MAX_BYTES // 2**20} MB.")
    if (response.content_length or 0) > MAX_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_BYTES:
            raise too_large
    return bytes(body)


def _not_text(response: aiohttp.ClientResponse) -> ToolError:
    return ToolError(f"That is {response.content_type}, not text.")


async def _html_as_text(html: bytes, url: str, charset: str | None) -> str:
    try:
        done = await asyncio.to_thread(
            subprocess.run,
            [sys.executable, "-P", str(_PAGE_TEXT), url, charset or ""],
            input=html,
            capture_output=True,
            timeout=CONVERSION_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError:
        raise ToolError("The page's HTML is too tangled to be turned into text.") from None
    return done.stdout.decode()
