"""Discord's refusals as the port's errors. Their texts hold codes, never a body or an address."""

import aiohttp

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
_NEVER_CONNECTED = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
)


class TokenRefused(Unavailable):
    """Not `Rejected`, because replies must wait for a new token and not be given up."""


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


def refused(status: int, answer: object) -> ChannelError:
    """The error for an answer that was not a success."""
    if status >= 500:
        return OutcomeUnknown(f"Discord answered with HTTP {status}")
    if status == 401:
        return TokenRefused(BAD_TOKEN)
    if status != 413 and not isinstance(answer, dict):
        # A page from a proxy or from Discord's edge. The request never reached the API.
        return Unavailable(f"Discord cannot be reached (HTTP {status})")
    code = answer.get("code", 0) if isinstance(answer, dict) else 0
    kind, why = _CODES.get(code, (Rejected, "the request was refused"))
    return kind(f"Discord: {why} (HTTP {status}, code {code})")


def broken(error: Exception) -> ChannelError:
    """The error for a call that got no answer."""
    if isinstance(error, _NEVER_CONNECTED):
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
