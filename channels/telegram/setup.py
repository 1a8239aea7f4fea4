"""Makes the channel from settings, and is Telegram's part of `gateway doctor`."""

from collections.abc import Awaitable, Callable

from channels.telegram.channel import TelegramChannel
from gateway.chat.plugin import Environment, Finding
from gateway.chat.port import ChannelError, Misconfigured


def create(env: Environment) -> TelegramChannel:
    """The channel that the variables describe."""
    return TelegramChannel(
        token=env.get("TELEGRAM_BOT_TOKEN", ""),
        api_url=env.get("TELEGRAM_API_URL"),
        webhook_url=env.get("TELEGRAM_WEBHOOK_URL"),
        webhook_secret=env.get("TELEGRAM_WEBHOOK_SECRET"),
    )


async def check(env: Environment) -> list[Finding]:
    """Try the token, the privacy mode and the webhook."""
    return await _ask(env, TelegramChannel.diagnose)


async def check_rivals(env: Environment) -> list[Finding]:
    """Look for another program that polls with the same token."""
    return await _ask(env, TelegramChannel.rivals)


async def _ask(
    env: Environment, question: Callable[[TelegramChannel], Awaitable[list[Finding]]]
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
