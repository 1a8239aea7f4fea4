"""The private parts of discord.py that `channels.discord.sdk` relies on are as it expects."""

import inspect
import re
import tomllib
from importlib.metadata import version
from pathlib import Path

from discord.gateway import DiscordWebSocket


def test_the_pin_allows_only_the_minor_release_that_is_tested():
    project = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["project"]
    [pin] = [line for line in project["dependencies"] if line.startswith("discord.py")]
    major, minor = version("discord.py").split(".")[:2]
    assert re.fullmatch(rf"discord\.py>={major}\.{minor}\S*,<{major}\.{int(minor) + 1}", pin)


def test_a_socket_is_opened_with_the_arguments_that_we_pass():
    accepted = inspect.signature(DiscordWebSocket.from_client).parameters
    assert {"client", "initial", "gateway", "resume", "session", "sequence"} <= set(accepted)


def test_the_socket_uses_only_what_stands_in_for_the_http_client():
    source = inspect.getsource(DiscordWebSocket)
    assert set(re.findall(r"client\.http\.(\w+)", source)) == {"token", "ws_connect"}
    assert "client.http.ws_connect(str(url))" in source


def test_events_still_go_to_the_table_that_we_replace():
    source = inspect.getsource(DiscordWebSocket)
    assert "ws._discord_parsers = client._connection.parsers" in source
    assert "self._discord_parsers[event]" in source


def test_the_socket_keeps_what_resuming_needs():
    source = inspect.getsource(DiscordWebSocket.received_message)
    assert all(f"self.{name} = " in source for name in ("session_id", "sequence", "gateway"))
