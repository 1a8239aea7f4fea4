"""The local web chat. It has no token, so the gateway builds it directly, not as a plugin."""

from channels.web.channel import WebChannel

__all__ = ["WebChannel"]
