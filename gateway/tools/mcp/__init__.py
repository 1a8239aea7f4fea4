"""The tools of MCP servers. The SDK is imported only once a server is first asked for them."""

from gateway.tools.mcp.server import McpServer

__all__ = ["McpServer"]
