"""OAuth for an MCP server. The SDK runs the flow and refreshes the tokens; we keep them."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from aiohttp import web
from mcp.client.oauth import (
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    StoredTokens,
    StoreKey,
)
from pydantic import ValidationError

from gateway.masking import keep_secret
from gateway.tools.mcp.errors import McpFailure

_WAIT_SECONDS = 600

# Shows a person the link. It may return the address at which their browser ended up.
Visit = Callable[[str], Awaitable[str | None]]


class SignIn:
    """The one account with which everybody uses the server at `url`."""

    def __init__(self, url: str, folder: Path) -> None:
        self._folder = folder
        self.auth = OAuthApp("threadgate", store=_Store(folder)).auth(url, user_id="operator")

    async def login(self, visit: Visit, port: int = 0) -> None:
        """Have a person approve in a browser, and store the tokens. Raises `McpFailure`.

        The browser comes back to `port` on loopback. From another machine it cannot, so `visit`
        may return the address that it tried.
        """
        session = secrets.token_hex(16)
        arrivals: asyncio.Queue[str] = asyncio.Queue()

        async def show(link: str) -> None:
            if address := await visit(link):
                arrivals.put_nowait(address)

        with _explained():
            async with _listening(port, arrivals) as origin:
                request = await self.auth.start_authorization(
                    session_id=session, redirect_uri=origin + "/{issuer_hash}/callback"
                )
                showing = asyncio.create_task(show(request.url))
                try:
                    address = await asyncio.wait_for(arrivals.get(), _WAIT_SECONDS)
                finally:
                    showing.cancel()
            await self.auth.finish_authorization(address, session_id=session)

    async def logout(self) -> bool:
        """Delete the tokens, and tell whether the server also revoked them."""
        with _explained():
            return self._folder.exists() and await self.auth.delete_tokens()


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except PreRegistrationRequiredError:
        text = "lets no new OAuth client register. Give it a token with token_env."
        raise McpFailure(text) from None
    except OAuthError as error:
        raise McpFailure(f"could not be signed in to: {error}.") from None
    except TimeoutError:
        raise McpFailure("was not signed in to in time. Start again.") from None


@asynccontextmanager
async def _listening(port: int, arrivals: asyncio.Queue[str]) -> AsyncIterator[str]:
    """The origin of a loopback server that reports each address with which a browser returns."""

    async def arrive(request: web.BaseRequest) -> web.Response:
        if "state" not in request.query:
            return web.Response(status=404)
        arrivals.put_nowait(origin + request.raw_path)
        return web.Response(text="You can close this tab. The terminal has the result.")

    runner = web.ServerRunner(web.Server(arrive, access_log=None), shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, "127.0.0.1", port).start()
        except OSError:
            raise McpFailure(f"could not be signed in to: port {port} is not free.") from None
        origin = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield origin
    finally:
        await runner.cleanup()


class _Store:
    """The SDK's file, which only this user can read. Each token that passes is masked."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file = FileOAuthStore(folder, encryption_key=None)

    async def get(self, key: StoreKey) -> str | None:
        """Reading creates nothing, as most servers are never signed in to."""
        value = await self._file.get(key) if self._folder.exists() else None
        _keep_secrets(key, value)
        return value

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        """Store `value` if the present one is `expected`."""
        _keep_secrets(key, value)
        return await self._file.compare_and_set(key, expected, value, ttl)


def _keep_secrets(key: StoreKey, value: str | None) -> None:
    if key.kind != "tokens" or not value:
        return
    try:
        tokens = StoredTokens.model_validate_json(value).tokens
    except ValidationError:  # the SDK ignores such a value too
        return
    if tokens:
        keep_secret(tokens.access_token)
        keep_secret(tokens.refresh_token)
        keep_secret(tokens.client.client_secret if tokens.client else None)
