"""Discord's part of `gateway doctor` and `gateway init`."""

from collections.abc import Iterator

from channels.discord.api import Api, Json, checked_api_url, checked_token, checked_url
from channels.discord.errors import NO_INTENT
from channels.discord.manifest import invite_link
from gateway.chat.plugin import Environment, Finding
from gateway.chat.port import ChannelError, Misconfigured

_TOKEN = "DISCORD_BOT_TOKEN"
_MESSAGE_CONTENT = 1 << 18 | 1 << 19  # the application's flags: granted by review, or switched on


async def check(env: Environment) -> list[Finding]:
    """Try the token, and look at the application's switches."""
    try:
        if address := env.get("DISCORD_GATEWAY_URL"):
            checked_url("DISCORD_GATEWAY_URL", address, "wss", "ws")
        api = Api(checked_api_url(env.get("DISCORD_API_URL")), checked_token(env.get(_TOKEN, "")))
        try:
            user = await api.log_in()
            application = await api.call("GET", "/applications/@me")
        finally:
            await api.close()
    except Misconfigured as error:
        return [_failure(str(error))]
    except ChannelError as error:
        setting = "DISCORD_API_URL" if "DISCORD_API_URL" in env else _TOKEN
        return [Finding("failure", setting, f"{error}: check the network and this setting")]
    return list(_findings(user, application))


def _failure(line: str) -> Finding:
    """The line of a `Misconfigured` starts with its setting."""
    setting, _, text = line.partition(" ")
    return Finding("failure", setting, text)


def _findings(user: Json, application: Json) -> Iterator[Finding]:
    link = invite_link(application["id"])
    yield Finding("ok", _TOKEN, f"logged in as {user['username']}; invite it with {link}")
    if application.get("flags", 0) & _MESSAGE_CONTENT:
        yield Finding("ok", _TOKEN, "Message Content Intent is on")
    else:
        yield _failure(NO_INTENT)
    if application.get("interactions_endpoint_url"):
        remedy = "clear Interactions Endpoint URL under General Information"
        yield Finding("failure", _TOKEN, f"buttons and commands go to another server: {remedy}")
    if application.get("bot_require_code_grant"):
        remedy = "turn off Requires OAuth2 Code Grant under Bot"
        yield Finding("warning", _TOKEN, f"the invite link will not work: {remedy}")
    if application.get("approximate_guild_count") == 0:
        yield Finding("warning", _TOKEN, "the bot is in no server yet: open the invite link")
