"""The Slack app's definition, and the steps to its tokens."""

import json
from typing import Any
from urllib.parse import quote

from gateway.chat.port import COMMANDS

SLASH_COMMAND = "/agent"

_DESCRIPTION = "An agent that acts only after someone approves its plan"
_EVENTS = (
    "agent_session_stopped",
    "message.channels",
    "message.groups",
    "message.im",
    "message.mpim",
)
_BACKLOG = "finding the first messages that were written while the gateway was down"
# Each scope, with what goes missing without it.
SCOPES = {
    "chat:write": "replies",
    "im:history": "direct messages",
    "channels:history": "public channels",
    "groups:history": "private channels",
    "mpim:history": "group messages",
    "channels:read": _BACKLOG,
    "groups:read": _BACKLOG,
    "im:read": _BACKLOG,
    "mpim:read": _BACKLOG,
    "assistant:write": "the status and titles of threads",
    "commands": SLASH_COMMAND,
    "files:read": "attachments",
    "files:write": "long answers and files",
    "users:read": "people's names and slack:* in access lists",
    "usergroups:read": "user groups in access lists",
}
VITAL_SCOPES = {"chat:write", "im:history", "channels:history"}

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
            "description": _DESCRIPTION,
        },
        "features": {
            # Only an app that is declared as an agent may give threads a status and a title.
            "agent_view": {"agent_description": _DESCRIPTION},
            "app_home": {"messages_tab_enabled": True, "messages_tab_read_only_enabled": False},
            "bot_user": {"display_name": "threadgate", "always_online": True},
            "slash_commands": [command],
        },
        "oauth_config": {"scopes": {"bot": sorted(SCOPES)}},
        "settings": {
            "event_subscriptions": {"bot_events": _EVENTS},
            "interactivity": {"is_enabled": True},
            "socket_mode_enabled": True,
            "token_rotation_enabled": False,
        },
    }


def manifest() -> str:
    """The app's definition as JSON."""
    return json.dumps(_definition(), indent=2) + "\n"


def bot_token_steps() -> str:
    """The steps that `gateway init` shows, with a link that has the manifest filled in."""
    prefilled = quote(json.dumps(_definition(), separators=(",", ":")), safe="")
    return (
        "1. Open this link, pick a workspace and create the app:\n"
        f"   https://api.slack.com/apps?new_app=1&manifest_json={prefilled}\n"
        "2. Under Install App, install it and copy the Bot User OAuth Token (xoxb-...)."
    )
