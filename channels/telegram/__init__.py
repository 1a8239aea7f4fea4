"""Telegram, through python-telegram-bot. Importing this package does not load the SDK."""

from types import ModuleType
from typing import TYPE_CHECKING, Any

from channels.telegram.manifest import HOW, manifest
from gateway.chat.plugin import Plugin, Secret

if TYPE_CHECKING:
    from channels.telegram.channel import TelegramChannel

__all__ = ["TelegramChannel", "plugin"]


def _setup() -> ModuleType:
    from channels.telegram import setup  # this loads the SDK

    return setup


plugin = Plugin(
    name="telegram",
    secrets=(Secret("TELEGRAM_BOT_TOKEN", HOW), Secret("TELEGRAM_WEBHOOK_SECRET")),
    create=lambda env: _setup().create(env),
    person_id=r"[0-9]+",
    example_id="123456789",
    check=lambda env: _setup().check(env),
    manifest=manifest,
    check_rivals=lambda env: _setup().check_rivals(env),
    settings=("TELEGRAM_API_URL", "TELEGRAM_WEBHOOK_URL"),
)


def __getattr__(name: str) -> Any:
    if name != "TelegramChannel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from channels.telegram.channel import TelegramChannel

    return TelegramChannel
