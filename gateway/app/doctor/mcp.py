"""Connects to an MCP server as the gateway will."""

from gateway.app.agent import tool_names
from gateway.app.agent.toolbox import mcp_server
from gateway.app.config.file import Config
from gateway.app.config.settings import Settings
from gateway.chat.plugin import Finding
from gateway.tools.mcp.errors import McpFailure
from gateway.tools.tool import Tool


async def check_mcp(
    settings: Settings, config: Config, name: str, served: list[Tool]
) -> list[Finding]:
    """Add the server's tools to `served`, and compare them with those that the settings name."""
    table, setting = config.mcp[name], f"mcp.{name}"
    try:
        tools = await mcp_server(settings, name, table).check()
    except McpFailure as failure:
        return [Finding("failure", setting, str(failure))]
    if not tools:
        return [Finding("warning", setting, "answers, but has no tools")]
    served += tools
    names = [tool.name for tool in (*tools, *tool_names.own_tools(config, settings.config.name))]
    misspelt = tool_names.not_served(config, name, names)
    found = Finding("ok", setting, f"answers, with {len(tools)} tool{'s' * (len(tools) > 1)}")
    return [found, *(Finding("warning", setting, line) for line in misspelt)]
