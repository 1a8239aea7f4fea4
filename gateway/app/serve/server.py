"""The one HTTP server: probes, metrics and the channels' own routes."""

import errno
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager

from aiohttp import web

from gateway.app.config.settings import Settings, SettingsError
from gateway.masking import mask

_PROMETHEUS = "text/plain; version=0.0.4; charset=utf-8"
# Seconds that a request in flight gets at shutdown. An unanswered webhook is delivered again.
_GRACE = 0.5


@asynccontextmanager
async def serving(
    settings: Settings,
    *,
    routes: Iterable[web.AbstractRouteDef],
    problems: Callable[[], Awaitable[dict[str, str]]],
    metrics: Callable[[], Awaitable[bytes]],
    body_limit: int,
) -> AsyncIterator[None]:
    """Listen until the block ends. `problems` gives the reason for each part that is not ready."""

    async def healthz(request: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(request: web.Request) -> web.Response:
        found = "".join(f"{part}: {why}\n" for part, why in (await problems()).items())
        return web.Response(status=503 if found else 200, text=mask(found) or "ready\n")

    async def figures(request: web.Request) -> web.Response:
        return web.Response(body=await metrics(), headers={"Content-Type": _PROMETHEUS})

    app = web.Application(client_max_size=body_limit)
    own = [web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", figures)]
    app.add_routes([*own, *routes])
    # No access log: a path or a query may hold a secret.
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=_GRACE)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, settings.host, settings.port).start()
        except OSError as error:
            raise SettingsError(_why_not(settings, error)) from None
        yield
    finally:
        await runner.cleanup()


def url_of(host: str, port: int) -> str:
    """The server's address, with an IPv6 host in brackets."""
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _why_not(settings: Settings, error: OSError) -> str:
    if error.errno == errno.EADDRINUSE:
        return f"GATEWAY_PORT: {settings.port} is in use; stop what listens there or set another"
    if error.errno == errno.EACCES:
        return f"GATEWAY_PORT: this user may not listen on {settings.port}; set one above 1023"
    return f"GATEWAY_HOST: cannot listen on {settings.host}; set an address of this machine"
