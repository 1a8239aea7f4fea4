"""What an agent can do: typed functions, a workspace, a browser and MCP servers."""
