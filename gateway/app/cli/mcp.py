"""`gateway mcp login` and `gateway mcp logout`."""

import asyncio
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gateway.app.agent.toolbox import mcp_server
from gateway.app.config.errors import SettingsError, suggestion
from gateway.app.config.file import load_config
from gateway.app.config.settings import Settings
from gateway.app.serve.logs import configure_logs
from gateway.tools.mcp import McpServer
from gateway.tools.mcp.errors import McpFailure


async def login(settings: Settings, name: str, port: int) -> None:
    """Sign in, then connect to show that it worked."""
    with _server(settings, name) as server:
        await server.oauth().login(_visit, port)
        print(f"Signed in to {name}, which has {len(await server.check())} tools.")


async def logout(settings: Settings, name: str) -> None:
    """Delete the tokens, and ask the server to revoke them."""
    with _server(settings, name) as server:
        revoked = await server.oauth().logout()
    print(f"Signed out of {name}. The server revoked {'the' if revoked else 'no'} tokens.")


@contextmanager
def _server(settings: Settings, name: str) -> Iterator[McpServer]:
    configure_logs(settings)
    tables = load_config(settings).mcp
    if name not in tables:
        hint = suggestion(name, tables) if tables else "add that table first"
        raise SettingsError(f"{settings.config.name} has no [mcp.{name}]; {hint}")
    try:
        yield mcp_server(settings, name, tables[name])
    except ImportError as error:
        raise SettingsError(str(error)) from None
    except McpFailure as failure:
        raise SettingsError(f"MCP server {name} {failure}") from None


async def _visit(link: str) -> str:
    print(f"Open this link and approve:\n\n{link}\n")
    print("A browser on another machine ends at a page that cannot load. Paste its address here.")
    print("Waiting...", flush=True)
    loop = asyncio.get_running_loop()
    lines: asyncio.Queue[str] = asyncio.Queue()

    def read() -> None:
        with suppress(OSError, RuntimeError), open(os.dup(0), errors="replace") as stdin:
            for line in stdin:
                loop.call_soon_threadsafe(lines.put_nowait, line.strip())

    # Not the loop's own threads: it would wait for this one, and nobody may ever type.
    threading.Thread(target=read, daemon=True).start()
    while "state=" not in (line := await lines.get()):
        print("That is not the whole address. It starts with http://127.0.0.1.", flush=True)
    return line
