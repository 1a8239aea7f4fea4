"""The app's definition, the way to its tokens, and `gateway doctor`'s checks."""

import json
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from gateway.chat.plugin import Environment, Finding
from gateway.chat.port import COMMANDS, ChannelError, Misconfigured

if TYPE_CHECKING:
    from channels.slack.api import Api

SLASH_COMMAND = "/agent"

_BACKLOG = "finding the first messages that were written while the gateway was down"
# Each scope, with what goes missing without it.
_SCOPES = {
    "chat:write": "replies",
    "im:history": "direct messages",
    "channels:history": "public channels",
    "groups:history": "private channels",
    "mpim:history": "group messages",
    "channels:read": _BACKLOG,
    "groups:read": _BACKLOG,
    "im:read": _BACKLOG,
    "mpim:read": _BACKLOG,
    "commands": SLASH_COMMAND,
    "files:read": "attachments",
    "files:write": "long answers and files",
    "users:read": "people's names and slack:* in access lists",
    "usergroups:read": "user groups in access lists",
}
_VITAL = {"chat:write", "im:history", "channels:history"}

NO_WAY_IN = "Slack needs SLACK_APP_TOKEN (Socket Mode) or SLACK_SIGNING_SECRET (HTTP): set one"
APP_TOKEN_STEPS = (
    "1. In the app's settings, open Basic Information, then App-Level Tokens.\n"
    "2. Generate a token with the scope connections:write, and copy it (xapp-...)."
)


def _definition() -> dict[str, Any]:
    command = {
        "command": SLASH_COMMAND,
        "description": "Give the agent a command",
        "usage_hint": " | ".join(COMMANDS),
        "should_escape": False,
    }
    return {
        "display_information": {
            "name": "Threadgate",
            "description": "An agent that acts only after someone approves its plan",
        },
        "features": {
            "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
            "bot_user": {"display_name": "threadgate", "always_online": True},
            "slash_commands": [command],
        },
        "oauth_config": {"scopes": {"bot": sorted(_SCOPES)}},
        "settings": {
            "event_subscriptions": {
                "bot_events": ["message.channels", "message.groups", "message.im", "message.mpim"]
            },
            "interactivity": {"is_enabled": True},
            "socket_mode_enabled": True,
            "token_rotation_enabled": False,
        },
    }


def manifest() -> str:
    return json.dumps(_definition(), indent=2) + "\n"


def bot_token_steps() -> str:
    prefilled = quote(json.dumps(_definition(), separators=(",", ":")), safe="")
    return (
        "1. Open this link, pick a workspace and create the app:\n"
        f"   https://api.slack.com/apps?new_app=1&manifest_json={prefilled}\n"
        "2. Under Install App, install it and copy the Bot User OAuth Token (xoxb-...)."
    )


async def check(env: Environment) -> list[Finding]:
    from channels.slack.api import Api

    try:
        api = Api(
            env.get("SLACK_BOT_TOKEN", ""), env.get("SLACK_APP_TOKEN"), env.get("SLACK_API_URL")
        )
    except Misconfigured as error:
        return [Finding("failure", "SLACK_API_URL", str(error))]
    api.open()
    try:
        findings = await _attempt("SLACK_BOT_TOKEN", _bot(api)) if "SLACK_BOT_TOKEN" in env else []
        if "SLACK_APP_TOKEN" in env:
            return findings + await _attempt("SLACK_APP_TOKEN", _socket(api))
    finally:
        await api.close()
    if "SLACK_SIGNING_SECRET" in env:
        text = "HTTP mode: the app's request URLs must lead to /slack/events (not checked)"
        return [*findings, Finding("ok", "SLACK_SIGNING_SECRET", text)]
    return [*findings, Finding("failure", "SLACK_APP_TOKEN", NO_WAY_IN)]


async def _attempt(setting: str, checking: Awaitable[list[Finding]]) -> list[Finding]:
    try:
        return await checking
    except Misconfigured as error:
        return [Finding("failure", setting, str(error))]
    except ChannelError as error:
        return [Finding("failure", setting, f"{error}; check the network and SLACK_API_URL")]


async def _bot(api: "Api") -> list[Finding]:
    me, scopes = await api.log_in()
    findings = [Finding("ok", "SLACK_BOT_TOKEN", f"logged in as @{me.name} in {me.team}")]
    for scope, use in _SCOPES.items():
        if scopes and scope not in scopes:
            text = (
                f"the scope {scope} is missing, so {use} will not work:"
                " add it under OAuth & Permissions and reinstall the app"
            )
            findings.append(
                Finding("failure" if scope in _VITAL else "warning", "SLACK_BOT_TOKEN", text)
            )
    return findings


async def _socket(api: "Api") -> list[Finding]:
    await api.socket_url()  # connecting would take events away from a running gateway
    return [Finding("ok", "SLACK_APP_TOKEN", "Socket Mode accepts the token")]
