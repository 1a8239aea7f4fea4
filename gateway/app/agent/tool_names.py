"""Checks the tools that `gateway.toml` names: a misspelt rule would hold nothing back."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any

from gateway.app.config.errors import SettingsError, suggestion
from gateway.app.config.file import Config, dotted
from gateway.chat.replies.send_file import SendFile
from gateway.controller.run import builtins
from gateway.storage.timers import Timers
from gateway.team.knowledge.memory import PlaceMemory
from gateway.team.knowledge.skills import Skills
from gateway.team.schedules import Schedules
from gateway.tools.browser.tools import BrowserTools
from gateway.tools.mcp.names import NAME_KEPT, spelt
from gateway.tools.network.fetch import fetch_tool
from gateway.tools.tool import Tool, as_tool
from gateway.tools.workspace.workspace import Workspace


@dataclass(frozen=True)
class BuiltIn:
    """The names of the gateway's own tools, also of those that are switched off."""

    workspace: tuple[str, ...]
    shared: tuple[str, ...]  # those that a subagent may be given besides
    all: tuple[str, ...]


@cache
def built_in() -> BuiltIn:
    """Read from the tools themselves. That imports every feature, so it waits until needed."""
    from gateway.app.agent import repositories

    unused: Any = None  # stands for the collaborators of tools that are never called
    anywhere = Workspace("any", ".")
    workspace = _names(anywhere.every_tool())
    shared = _names([fetch_tool(), *repositories.every_tool()])
    others = _names([*BrowserTools(unused, anywhere, "").tools(), *SendFile(unused, unused).tools])
    others += _names(Schedules(unused, Timers(), *[unused] * 5).tools)
    others += _names([*PlaceMemory(unused, unused, unused).tools, Skills(None).tool])
    return BuiltIn(workspace, shared, (*workspace, *builtins.NAMES, *shared, *others))


def own_tools(config: Config, file: str) -> list[Tool]:
    """The operator's functions, once every name in the file is known to mean a tool."""
    try:
        tools = [as_tool(function) for function in config.load_tools()]
    except (TypeError, ValueError) as error:
        raise SettingsError(f"{file}: {error}") from None
    own = [tool.name for tool in tools]
    for keys, name in _named(config):
        ours = built_in()
        known = {"workspace_tools": ours.workspace, "tools": (*own, *ours.shared)}
        choices = known[keys[-1]] if keys[0] == "subagents" else (*ours.all, *own)
        served = choices is not ours.workspace and any(
            _is_of(server, name) for server in config.mcp
        )
        if not (name in choices or served):
            why = _why_not(name, choices, own, config)
            raise SettingsError(f"{file}: {dotted(keys)}: {name!r} {why}")
    return tools


def not_served(config: Config, server: str, offered: Sequence[str]) -> Iterator[str]:
    """A line for each name that looks like one of this MCP server's tools, but is none."""
    named = [(keys, name) for keys, name in _named(config) if name not in built_in().all]
    named += [(("mcp", server, "plan_tools"), name) for name in plan_tools(config, server)]
    for keys, name in named:
        if _is_only_of(server, name, config) and name not in offered:
            yield f"{dotted(keys)}: {name!r} is no tool of {server}; {suggestion(name, offered)}"


def withheld(config: Config, server: str, offered: Sequence[str]) -> set[str]:
    """The server's tools that a misspelt `ask` or `deny` rule may have been meant for."""
    rules, start = config.permissions.tools, len(_prefix(server))
    unruled = {name[start:].lower(): name for name in offered if name not in rules}
    return {
        unruled[near]
        for name, policy in rules.items()
        if policy != "allow" and _is_only_of(server, name, config) and name not in offered
        for near in get_close_matches(name[start:].lower(), unruled)
    }


def plan_tools(config: Config, server: str) -> list[str]:
    """They may be listed with or without the server's prefix."""
    prefix = _prefix(server)
    return [prefix + name.removeprefix(prefix) for name in config.mcp[server].plan_tools]


def _named(config: Config) -> Iterator[tuple[tuple[str, ...], str]]:
    for name in config.permissions.tools:
        yield ("permissions", "tools"), name
    for id, mode in config.modes.items():
        for name in mode.available_tools or ():
            yield ("modes", id, "available_tools"), name
    for id, subagent in config.subagents.items():
        for key in ("workspace_tools", "tools"):
            for name in getattr(subagent, key) or ():
                yield ("subagents", id, key), name


def _names(tools: Iterable[Tool]) -> tuple[str, ...]:
    return tuple(tool.name for tool in tools)


def _prefix(server: str) -> str:
    return spelt(f"{server}_")


def _is_of(server: str, name: str) -> bool:
    """A server's tools are not known until it answers, so only the form can be checked."""
    start = _prefix(server)[:NAME_KEPT]
    return name.startswith(start) and bool(re.fullmatch(r"[\w-]+", name, re.A))


def _is_only_of(server: str, name: str, config: Config) -> bool:
    return [other for other in config.mcp if _is_of(other, name)] == [server]


def _why_not(name: str, choices: Sequence[str], own: Sequence[str], config: Config) -> str:
    if "*" in name:
        return "is a pattern; name each tool"
    if name in built_in().workspace:
        return "belongs in workspace_tools"
    if name in (*built_in().all, *own):
        return f"cannot be listed here; use one of {', '.join(choices)}"
    served = "".join(f" ({server}'s tools start with {_prefix(server)})" for server in config.mcp)
    return f"is no tool; {suggestion(name, choices)}{served}"
