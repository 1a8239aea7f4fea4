"""What the Discord application must be set to: scopes, permissions, intents and commands."""

import json
from typing import Any

from gateway.chat.port import COMMANDS

SCOPES = ("bot", "applications.commands")
PERMISSIONS = {
    "VIEW_CHANNEL": 1 << 10,
    "SEND_MESSAGES": 1 << 11,
    "ATTACH_FILES": 1 << 15,
    "READ_MESSAGE_HISTORY": 1 << 16,
    "CREATE_PUBLIC_THREADS": 1 << 35,
    "SEND_MESSAGES_IN_THREADS": 1 << 38,
}
INTENTS = {
    "GUILDS": 1 << 0,
    "GUILD_MESSAGES": 1 << 9,
    "DIRECT_MESSAGES": 1 << 12,
    "MESSAGE_CONTENT": 1 << 15,
}


def commands() -> list[dict[str, Any]]:
    """The slash commands, as Discord's API takes them."""
    text = {"type": 3, "name": "text", "description": "What follows the command", "required": False}
    # Contexts 0 and 1: servers, and direct chats with the bot.
    return [
        {"type": 1, "name": name, "description": purpose, "contexts": [0, 1], "options": [text]}
        for name, purpose in COMMANDS.items()
    ]


def invite_link(application: str) -> str:
    """The address at which a server's admin adds the bot, with its permissions."""
    return (
        f"https://discord.com/oauth2/authorize?client_id={application}"
        f"&scope={'+'.join(SCOPES)}&permissions={sum(PERMISSIONS.values())}"
    )


def manifest() -> str:
    """The application's settings as JSON. Discord imports no such file."""
    definition = {
        "invite": invite_link("APPLICATION_ID"),
        "scopes": SCOPES,
        "permissions": list(PERMISSIONS),
        "intents": list(INTENTS),
        "commands": commands(),
    }
    return json.dumps(definition, indent=2) + "\n"
