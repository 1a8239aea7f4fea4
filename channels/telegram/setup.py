"""From settings to a working bot: creating the channel, checking it, and the bot's definition."""

import json
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from gateway.chat.plugin import Environment, Finding
from gateway.chat.port import COMMANDS, ChannelError, Misconfigured

if TYPE_CHECKING:
    from channels.telegram.channel import TelegramChannel

HOW = (
    "1. Open https://t.me/BotFather, send /newbot and choose a name.\n"
    "2. For use in groups, send /setprivacy and choose Disable.\n"
    "3. Copy the token that BotFather gave you. It looks like 123456789:AAE..."
)
MENU = [{"command": name, "description": text} for name, text in COMMANDS.items()]
UPDATES = ["message", "callback_query"]


def create(env: Environment) -> "TelegramChannel":
    from channels.telegram.channel import TelegramChannel

    return TelegramChannel(
        token=env.get("TELEGRAM_BOT_TOKEN", ""),
        api_url=env.get("TELEGRAM_API_URL"),
        webhook_url=env.get("TELEGRAM_WEBHOOK_URL"),
        webhook_secret=env.get("TELEGRAM_WEBHOOK_SECRET"),
    )


async def check(env: Environment) -> list[Finding]:
    return await _ask(env, lambda channel: channel.diagnose())


async def check_rivals(env: Environment) -> list[Finding]:
    return await _ask(env, lambda channel: channel.rivals())


async def _ask(
    env: Environment, question: "Callable[[TelegramChannel], Awaitable[list[Finding]]]"
) -> list[Finding]:
    try:
        channel = create(env)
        try:
            await channel.open()
            return await question(channel)
        finally:
            await channel.close()
    except Misconfigured as error:
        setting, _, text = str(error).partition(": ")
        return [Finding("failure", setting, text)]
    except ChannelError as error:
        remedy = "Check the network, HTTPS_PROXY and this address if you set it, then try again."
        return [Finding("failure", "TELEGRAM_API_URL", f"{error}. {remedy}")]


def manifest() -> str:
    """Telegram imports no definition: this is what to tell BotFather, and what the gateway sets."""
    definition = {
        "botfather": {"/setjoingroups": "Enable", "/setprivacy": "Disable"},
        "allowed_updates": UPDATES,
        "commands": MENU,
    }
    return json.dumps(definition, indent=2) + "\n"
