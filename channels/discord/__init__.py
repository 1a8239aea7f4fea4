"""Discord, through discord.py. Importing this package does not load the SDK."""

from typing import TYPE_CHECKING

from channels.discord.manifest import manifest
from gateway.chat.plugin import Environment, Finding, Plugin, Secret

if TYPE_CHECKING:
    from channels.discord.channel import DiscordChannel

__all__ = ["DiscordChannel", "plugin"]

_HOW = """\
1. Open https://discord.com/developers/applications and choose New Application.
2. Under Bot, turn on Message Content Intent and save.
3. On the same page choose Reset Token, and copy the token.
The link that invites the bot to a server follows once the token is checked."""


def _create(env: Environment) -> "DiscordChannel":
    from channels.discord.channel import DiscordChannel

    return DiscordChannel(
        token=env.get("DISCORD_BOT_TOKEN", ""),
        api_url=env.get("DISCORD_API_URL"),
        gateway_url=env.get("DISCORD_GATEWAY_URL"),
    )


async def _check(env: Environment) -> list[Finding]:
    from channels.discord.setup import check

    return await check(env)


plugin = Plugin(
    name="discord",
    secrets=(Secret("DISCORD_BOT_TOKEN", _HOW),),
    create=_create,
    person_id=r"(role:)?\d+",
    example_id="123456789012345678",
    check=_check,
    manifest=manifest,
    settings=("DISCORD_API_URL", "DISCORD_GATEWAY_URL"),
)


def __getattr__(name: str) -> "type[DiscordChannel]":
    if name != "DiscordChannel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from channels.discord.channel import DiscordChannel

    return DiscordChannel
