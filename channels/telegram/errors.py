"""python-telegram-bot's exceptions as the port's."""

import re
from datetime import timedelta

from telegram import error as sdk

from gateway.chat import port

BAD_TOKEN = (
    "TELEGRAM_BOT_TOKEN: Telegram does not know this token. "
    "Send /token to https://t.me/BotFather and copy the whole of it."
)
_AT_START = ("getMe", "getUpdates", "setWebhook")

# Telegram's 400s differ only in their text.
_GONE = re.compile(r"message to \w+ not found|message can't be|message_id_invalid")
_CLOSED = re.compile(
    r"(chat|thread) not found|topic_(closed|deleted)|chat_(write_forbidden|restricted)"
    r"|peer_id_invalid|no rights to send|not enough rights to send text|chat was deactivated"
)
_QUOTED = re.compile(r""" ["'].*["']""", re.DOTALL)  # a refusal may cite a link from the post


class NotSent(sdk.NetworkError):
    """The request never reached the Bot API."""


class NotModified(port.Rejected):
    """The message already looks like that."""


class Migrated(port.MessageGone):
    """The group became a supergroup, and left its messages under the old id."""

    def __init__(self, chat: int) -> None:
        super().__init__(f"the group is now telegram:{chat}")
        self.chat = chat


class Competing(port.Unavailable):
    """A webhook or another poller takes this bot's updates."""


def translate(error: sdk.TelegramError, method: str, token: str) -> port.ChannelError:
    """The port's error for a failed call, without the token or any quoted text."""
    said = _QUOTED.sub("", error.message.replace(token, "[secret]"))
    text = f"Telegram {method}: {said}"
    match error:
        case sdk.RetryAfter():
            wait = error.retry_after
            return port.RateLimited(wait.total_seconds() if isinstance(wait, timedelta) else wait)
        case sdk.ChatMigrated():
            return Migrated(error.new_chat_id)
        case sdk.InvalidToken() if method in _AT_START:
            return port.Misconfigured(BAD_TOKEN)
        case sdk.InvalidToken() if "not found" in said.lower():  # a server without this method
            return port.Rejected(text)
        case sdk.InvalidToken() | NotSent():  # the post can wait for a new token
            return port.Unavailable(text)
        case sdk.Conflict():
            return Competing(
                "TELEGRAM_BOT_TOKEN: another program is taking this bot's messages. "
                "Stop it, or give each its own bot."
            )
        case sdk.Forbidden():
            return port.Unreachable(text)
        case sdk.BadRequest():
            return _refusal(said.lower())(text)
    return port.OutcomeUnknown(text)


def _refusal(said: str) -> type[port.Rejected]:
    if "not modified" in said:
        return NotModified
    if _GONE.search(said):
        return port.MessageGone
    return port.Unreachable if _CLOSED.search(said) else port.Rejected
