"""The folder that an agent works in, and the tools that act on it."""
