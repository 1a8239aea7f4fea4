"""The way in: from a channel's message or command to a stored input."""
