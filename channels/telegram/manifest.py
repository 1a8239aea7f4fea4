"""What the bot must be set to, and the steps to its token."""

import json

from gateway.chat.port import COMMANDS

HOW = (
    "1. Open https://t.me/BotFather, send /newbot and choose a name.\n"
    "2. For use in groups, send /setprivacy and choose Disable.\n"
    "3. Copy the token that BotFather gave you. It looks like 123456789:AAE..."
)
MENU = [{"command": name, "description": text} for name, text in COMMANDS.items()]
UPDATES = ["message", "edited_message", "callback_query"]


def manifest() -> str:
    """Telegram imports no definition: this is what to tell BotFather, and what the gateway sets."""
    definition = {
        "botfather": {"/setjoingroups": "Enable", "/setprivacy": "Disable"},
        "allowed_updates": UPDATES,
        "commands": MENU,
    }
    return json.dumps(definition, indent=2) + "\n"
