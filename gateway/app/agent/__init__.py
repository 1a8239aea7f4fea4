"""The gateway's own agent: its modes, instructions and tools."""
