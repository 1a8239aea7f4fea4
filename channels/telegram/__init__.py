"""Telegram, through python-telegram-bot. Importing this package does not load the SDK."""

from typing import TYPE_CHECKING, Any

from channels.telegram.setup import HOW, check, check_rivals, create, manifest
from gateway.chat.plugin import Plugin, Secret

if TYPE_CHECKING:
    from channels.telegram.channel import TelegramChannel

__all__ = ["TelegramChannel", "plugin"]

plugin = Plugin(
    name="telegram",
    secrets=(Secret("TELEGRAM_BOT_TOKEN", HOW), Secret("TELEGRAM_WEBHOOK_SECRET")),
    create=create,
    person_id=r"[0-9]+",
    example_id="123456789",
    check=check,
    manifest=manifest,
    check_rivals=check_rivals,
    settings=("TELEGRAM_API_URL", "TELEGRAM_WEBHOOK_URL"),
)


def __getattr__(name: str) -> Any:
    if name != "TelegramChannel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from channels.telegram.channel import TelegramChannel

    return TelegramChannel
