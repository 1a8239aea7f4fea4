"""Who may reach the web chat: this machine, under its own name, with the secret."""

import hmac
import os
import secrets
import tempfile
from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web

from gateway.chat.port import Misconfigured

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
        "img-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # `no-referrer` would turn our own Origin into `null`
    "X-Content-Type-Options": "nosniff",
}


def load_secret(folder: Path) -> str:
    """The folder's secret, made on first use. Processes that start together get the same one."""
    path = folder / "secret"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            # Linking a finished file, which has mode 600, lets nobody read half of it.
            with tempfile.NamedTemporaryFile(dir=folder) as draft, suppress(FileExistsError):
                draft.write(secrets.token_urlsafe(24).encode())
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)
        secret = path.read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise Misconfigured(
            f"GATEWAY_DATA_DIR: the web chat cannot use {folder} ({error.strerror}); "
            "choose a folder that it may write in"
        ) from error
    if len(secret) < 16 or not secret.isascii():
        raise Misconfigured(f"{path} must hold 16 or more ASCII characters; delete it for new ones")
    return secret


def check_place(request: web.Request, hosts: Collection[str]) -> None:
    """Refuse other machines, other sites' pages, and names that were pointed at this machine."""
    if not _is_loopback(request.remote or ""):
        raise web.HTTPForbidden(text="The web chat answers only on its own machine.")
    host = request.headers.get("Host", "").lower()
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        name = ""
    if not (name == "localhost" or name in hosts or _is_loopback(name)):
        raise web.HTTPForbidden(text="The web chat does not answer under this host name.")
    if request.headers.get("Origin") not in (None, f"http://{host}", f"https://{host}"):
        raise web.HTTPForbidden(text="The web chat answers only its own page.")


def check_secret(request: web.Request, secret: str) -> None:
    """Refuse a request that does not carry the secret."""
    # A header, not a cookie: a browser sends cookies to every other port of this machine too.
    given = request.headers.get("Authorization", "")
    if not (given.isascii() and hmac.compare_digest(given, f"Bearer {secret}")):
        raise web.HTTPUnauthorized(text="Open the link that the gateway printed when it started.")


def _is_loopback(address: str) -> bool:
    try:
        return ip_address(address.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False
