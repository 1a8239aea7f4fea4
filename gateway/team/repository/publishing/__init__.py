"""The `publish` tool: what may leave, the card that shows it, and the pull request's text."""
