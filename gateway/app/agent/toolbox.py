"""What the gateway's agent works with: workspaces, MCP servers, a browser, the operator's tools."""

import asyncio
import logging
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gateway.app.agent import tool_names
from gateway.app.config.errors import SettingsError
from gateway.app.config.file import Config
from gateway.app.config.schema import McpTable, PlaceTable
from gateway.app.config.settings import Settings
from gateway.chat.address import place_of
from gateway.chat.service import ChatService
from gateway.context import Context
from gateway.team.settings import Repository
from gateway.tools.browser.playwright import PlaywrightBrowser
from gateway.tools.mcp import McpServer
from gateway.tools.network.fetch import fetch_tool
from gateway.tools.tool import Tool
from gateway.tools.workspace.workspace import Workspace

if TYPE_CHECKING:
    from gateway.team.repository.branch import CheckoutPaths
    from gateway.team.repository.remote import Remote
    from gateway.team.setup.extension import Setups

log = logging.getLogger(__name__)


class Toolbox:
    def __init__(
        self, settings: Settings, config: Config, table_for: Callable[[str], PlaceTable | None]
    ) -> None:
        self._settings, self._config, self._table_for = settings, config, table_for
        # The sandbox shows a checkout at its real path, and git must find its history from there.
        self._repositories = settings.data_dir.resolve() / "repositories"
        self._remotes: dict[Repository, Remote] = {}
        self._setups: Setups | None = None
        table, browser = config.sandbox, config.browser
        self.sandbox = table.build(settings.env)
        self.workspace_options: dict[str, Any] = {
            "sandbox": self.sandbox,
            "protected": (settings.env_file, settings.config, settings.data_dir),
            "command_timeout": table.timeout,
            "ask_before_trials": False,
        }
        self._tools = tool_names.own_tools(config, settings.config.name)
        self._repository_tools: list[Tool] = []  # `attach` makes them
        self._fetch = fetch_tool(table.hosts)
        self._unchecked = set(config.mcp)
        try:
            self._servers = [self._server(name, table) for name, table in config.mcp.items()]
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

    def attach(self, chat: ChatService) -> None:
        """Add the commands and duties that come with a repository, if any place has one."""
        if self._config.repositories:
            from gateway.team.pull_requests.reporter import Reporter
            from gateway.team.pull_requests.watches import Watches
            from gateway.team.repository import diff, lifecycle, sync, undo
            from gateway.team.repository.publishing.tool import publish_tool
            from gateway.team.setup.command import setup_command
            from gateway.team.setup.extension import Setups

            storage, outbox, timers = chat.storage, chat.outbox, chat.timers
            checkouts = lifecycle.Lifecycle(storage, outbox, timers, self._home_of)
            diffs = diff.Diffs(storage, outbox, timers, chat.channels, self._home_of)
            self._setups = Setups(storage, outbox, chat.tasks)
            chat.engine.extend(checkouts)
            chat.engine.extend(self._setups)
            chat.engine.extend(undo.Undo(outbox))
            chat.commands |= {"diff": diffs.command, "undo": undo.command, "setup": setup_command}
            timers.handle(diff.TIMER, diffs.post)
            timers.handle(lifecycle.IDLE, checkouts.remove_if_idle)
            chat.engine.extend(reporter := Reporter(chat.sessions, outbox, chat.turns))
            watches = Watches(storage, timers, reporter, self._home_of)
            self._repository_tools = [publish_tool(watches.start), sync.SYNC_BRANCH]

    def workspace(self, context: Context) -> Workspace:
        if self._setups and (home := self._home_of(context.resource_id, context.scope)):
            return self._setups.checkout(home, place_of(context.scope), **self.workspace_options)
        settings = self._settings
        root = settings.workspace or settings.folders.own(context.resource_id, context.scope)
        return Workspace(root.name, root, shared=bool(settings.workspace), **self.workspace_options)

    async def tools(self, context: Context) -> list[Tool]:
        offered = await asyncio.gather(*map(self._served_by, self._servers))
        found = [self._fetch, *self._tools, *(tool for tools in offered for tool in tools)]
        if paths := self._home_of(context.resource_id, context.scope):
            from gateway.team.pull_requests.tools import tools_for
            from gateway.team.setup.proposals import PROPOSE_SETUP

            found += [*self._repository_tools, *tools_for(paths.remote)]
            if paths.remote.table.setup is None:
                found.append(PROPOSE_SETUP)
        return found

    async def aclose(self) -> None:
        await asyncio.gather(*(server.aclose() for server in self._servers))
        if self.browser:
            await self.browser.aclose()

    async def _served_by(self, server: McpServer) -> list[Tool]:
        """A server's tools are known only now, so this is where their names are checked."""
        tools = await server.tools()
        names = [tool.name for tool in (*tools, *self._tools)]
        withheld = tool_names.withheld(self._config, server.name, names)
        if tools and server.name in self._unchecked:
            self._unchecked.remove(server.name)
            for line in tool_names.not_served(self._config, server.name, names):
                log.warning("%s", line)
            if withheld:
                log.warning("not offered until that is mended: %s", ", ".join(sorted(withheld)))
        return [tool for tool in tools if tool.name not in withheld]

    def _repository(self, scope: str | None) -> Repository | None:
        return self._config.repository_under(self._table_for(place_of(scope)))

    def _home_of(self, resource_id: str, scope: str | None) -> "CheckoutPaths | None":
        if not (table := self._repository(scope)):
            return None
        from gateway.team.repository.branch import CheckoutPaths
        from gateway.team.repository.remote import Remote

        if table not in self._remotes:  # kept, because its forge caches answers and tokens
            self._remotes[table] = Remote(table, self._settings.env, self._repositories)
        name = self._settings.folders.own(resource_id, scope).name
        return CheckoutPaths(self._remotes[table], name)

    def _server(self, name: str, table: McpTable) -> McpServer:
        env, headers = self._settings.env, dict(table.headers)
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
        )
