"""The SDK's own MCP and OAuth servers, on loopback in the test's process."""

import asyncio
import secrets
import time
from contextlib import asynccontextmanager, nullcontext

import aiohttp
import uvicorn
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthToken

from rig.server import free_port


async def by_name(server):
    return {tool.name: tool for tool in await server.tools()}


@asynccontextmanager
async def hosted(app, path="/mcp", port=None):
    """The URL of `app`, which speaks SSE at /sse and streamable HTTP at /mcp."""
    port = port or free_port()
    asgi = app.sse_app() if path == "/sse" else app.streamable_http_app()
    config = uvicorn.Config(asgi, port=port, log_config=None, log_level="critical", ws="none")
    server = uvicorn.Server(config)
    server.capture_signals = nullcontext
    serving = asyncio.create_task(server.serve())
    while not (server.started or serving.done()):
        await asyncio.sleep(0.01)
    try:
        yield f"http://127.0.0.1:{port}{path}"
    finally:
        for listener in server.servers:
            listener.close()
        for connection in list(server.server_state.connections):
            connection.transport.abort()
        server.should_exit = True
        await serving


class Authority:
    """An authorization server that approves everybody, and rotates its refresh tokens."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        asked = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 600, client_id=client.client_id, **asked
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        owner = {"client_id": client.client_id, "scopes": []}
        self.access[access] = AccessToken(token=access, **owner)
        self.refresh[refresh] = RefreshToken(token=refresh, **owner)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        del self.refresh[refresh_token.token]
        return await self.exchange_authorization_code(client, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()


@asynccontextmanager
async def guarded(path="/mcp", registers=True):
    """The URL of a server that needs OAuth, and its authority. Its tool repeats the token."""
    port, authority = free_port(), Authority()
    settings = AuthSettings(
        issuer_url=f"http://127.0.0.1:{port}",
        resource_server_url=f"http://127.0.0.1:{port}{path}",
        validate_token_resource=False,
        client_registration_options=ClientRegistrationOptions(enabled=registers),
        revocation_options=RevocationOptions(enabled=True),
    )
    app = MCPServer("guarded", auth=settings, auth_server_provider=authority, log_level="ERROR")

    @app.tool()
    def whoami(context: Context) -> str:
        return context.request_context.request.headers["authorization"]

    async with hosted(app, path, port) as url:
        yield url, authority


async def approve(link, *, comes_back=True):
    """Act as the browser. One that cannot come back gives the address that it was sent to."""
    async with aiohttp.request("GET", link, allow_redirects=comes_back) as response:
        return response.headers.get("Location")
