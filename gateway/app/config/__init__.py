"""Reads and checks the settings: variables, `.env` and `gateway.toml`."""
