"""Discord's refusals as the port's errors. Their texts hold codes, never a body or an address."""

import aiohttp
import discord

from gateway.chat.port import (
    ChannelError,
    MessageGone,
    Misconfigured,
    OutcomeUnknown,
    Rejected,
    Unavailable,
    Unreachable,
)

BAD_TOKEN = (
    "DISCORD_BOT_TOKEN was refused: choose Reset Token under Bot at "
    "https://discord.com/developers/applications and set the new one"
)
NO_INTENT = (
    "DISCORD_BOT_TOKEN belongs to a bot that may not read messages: turn on Message Content "
    "Intent under Bot at https://discord.com/developers/applications"
)


class NoSuchChannel(Unreachable):
    """The channel or thread was deleted, or was never made."""


class Archived(Unreachable):
    """Nothing in the thread can be changed until it is reopened."""


class NoPermission(Unreachable):
    """Discord does not say which permission is missing."""


class ThreadExists(Rejected):
    """The message has its thread already."""


class CannotReply(Rejected):
    """A reply needs the permission to read history; a plain message does not."""


_CODES: dict[int, tuple[type[ChannelError], str]] = {
    10003: (NoSuchChannel, "the channel is gone"),
    10008: (MessageGone, "the message is gone"),
    40005: (Rejected, "the file is too large"),
    50001: (Unreachable, "the bot cannot see the channel"),
    50005: (MessageGone, "the message is not the bot's"),
    50007: (Unreachable, "the person takes no direct messages"),
    50013: (NoPermission, "the bot lacks a permission"),
    50083: (Archived, "the thread is archived"),
    50278: (Unreachable, "the person shares no server with the bot"),
    160002: (CannotReply, "the bot may not read the history"),
    160004: (ThreadExists, "the thread exists"),
    160005: (Unreachable, "the thread is locked"),
    200000: (Rejected, "AutoMod blocked the message"),
}


def refused(error: discord.HTTPException) -> ChannelError:
    if error.status == 401:
        # Not `Rejected`: replies must wait for the new token, not be given up.
        return Unavailable(BAD_TOKEN)
    if error.status != 413 and "json" not in error.response.headers.get("Content-Type", ""):
        # A page from a proxy or from Discord's edge. The request never reached the API.
        return Unavailable(f"Discord cannot be reached (HTTP {error.status})")
    kind, why = _CODES.get(error.code, (Rejected, "the request was refused"))
    return kind(f"Discord: {why} (HTTP {error.status}, code {error.code})")


def broken(error: Exception) -> ChannelError:
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return Unavailable(f"Discord cannot be reached ({type(error).__name__})")
    return OutcomeUnknown(f"Discord gave no answer ({type(error).__name__})")


def closed(code: int) -> Misconfigured:
    """For a close code after which Discord says not to connect again."""
    reasons = {
        4004: BAD_TOKEN,
        4011: "DISCORD_BOT_TOKEN belongs to a bot in too many servers for one connection",
        4014: NO_INTENT,
    }
    other = f"Discord refused the connection with code {code}: check DISCORD_GATEWAY_URL"
    return Misconfigured(reasons.get(code, other))
