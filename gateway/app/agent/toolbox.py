"""What the gateway's agent works with: workspaces, MCP servers, a browser, the operator's tools."""

import asyncio
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gateway.app.agent import tool_names
from gateway.app.config.errors import SettingsError
from gateway.app.config.file import Config
from gateway.app.config.schema import McpTable
from gateway.app.config.settings import Settings
from gateway.context import Context
from gateway.tools.browser.playwright import PlaywrightBrowser
from gateway.tools.mcp import McpServer
from gateway.tools.network.fetch import fetch_tool
from gateway.tools.tool import Tool
from gateway.tools.workspace.workspace import Workspace

if TYPE_CHECKING:
    from gateway.app.agent.repositories import Repositories

log = logging.getLogger(__name__)


class Toolbox:
    """Making one checks the settings, and starts nothing."""

    def __init__(self, settings: Settings, config: Config) -> None:
        self._settings, self._config = settings, config
        self.repositories: Repositories | None = None  # set by the wiring, which has the chat
        table, browser = config.sandbox, config.browser
        self.sandbox = table.build(settings.env)
        self._options: dict[str, Any] = {
            "sandbox": self.sandbox,
            "protected": settings.private_paths,
            "command_timeout": table.timeout,
            "ask_before_trials": False,
        }
        self.own = [fetch_tool(table.hosts), *tool_names.own_tools(config, settings.config.name)]
        self._unchecked = set(config.mcp)
        try:
            self._servers = [mcp_server(settings, name, one) for name, one in config.mcp.items()]
            self.browser = (
                PlaywrightBrowser(browser.allowed_hosts, browser.executable)
                if browser.enabled
                else None
            )
        except (ImportError, TypeError, ValueError) as error:
            raise SettingsError(f"{settings.config.name}: {error}") from None

    @property
    def plan_tools(self) -> list[str]:
        """The MCP tools that plan mode offers too."""
        config = self._config
        return [name for server in config.mcp for name in tool_names.plan_tools(config, server)]

    def workspace(self, context: Context) -> Workspace:
        """The conversation's checkout, else the shared folder, else a folder of its own."""
        if self.repositories and (checkout := self.repositories.checkout(context, **self._options)):
            return checkout
        settings = self._settings
        own = settings.folders.own(context.resource_id, context.scope)
        return self.workspace_at(settings.workspace or own)

    def workspace_at(self, root: Path) -> Workspace:
        """A workspace in that folder, with the gateway's sandbox and protected paths."""
        return Workspace(root.name, root, shared=bool(self._settings.workspace), **self._options)

    async def tools(self, context: Context) -> list[Tool]:
        """What is offered beside the workspace's tools and the browser's."""
        offered = await asyncio.gather(*map(self._served_by, self._servers))
        found = [*self.own, *(tool for tools in offered for tool in tools)]
        return found + self.repositories.tools(context) if self.repositories else found

    async def aclose(self) -> None:
        """Stop the MCP servers and the browser."""
        await asyncio.gather(*(server.aclose() for server in self._servers))
        if self.browser:
            await self.browser.aclose()

    async def _served_by(self, server: McpServer) -> list[Tool]:
        """A server's tools are known only now, so this is where their names are checked."""
        tools = await server.tools()
        names = [tool.name for tool in (*tools, *self.own)]
        withheld = tool_names.withheld(self._config, server.name, names)
        if tools and server.name in self._unchecked:
            self._unchecked.remove(server.name)
            for line in tool_names.not_served(self._config, server.name, names):
                log.warning("%s", line)
            if withheld:
                log.warning("not offered until that is mended: %s", ", ".join(sorted(withheld)))
        return [tool for tool in tools if tool.name not in withheld]


def mcp_server(settings: Settings, name: str, table: McpTable) -> McpServer:
    """The server that an `[mcp.NAME]` table describes. Making it starts nothing."""
    env, headers = settings.env, dict(table.headers)
    if table.token_env:
        if table.token_env not in env:
            raise SettingsError(f"mcp.{name}.token_env: {table.token_env} is not set")
        headers["Authorization"] = f"Bearer {env[table.token_env]}"
    return McpServer(
        name,
        command=table.command,
        args=table.args,
        env={**{one: env[one] for one in table.pass_env if one in env}, **table.env},
        url=table.url,
        headers=headers,
        timeout=table.timeout,
        sign_ins=settings.data_dir / "mcp",
    )
