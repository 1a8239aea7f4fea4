"""Slack's part of `gateway doctor` and `gateway init`."""

from collections.abc import Awaitable

from channels.slack.api import Api
from channels.slack.manifest import NO_WAY_IN, SCOPES, VITAL_SCOPES
from gateway.chat.plugin import Environment, Finding
from gateway.chat.port import ChannelError, Misconfigured


async def check(env: Environment) -> list[Finding]:
    """Try the tokens, and compare the app's scopes with those that the channel uses."""
    try:
        api = Api(
            env.get("SLACK_BOT_TOKEN", ""), env.get("SLACK_APP_TOKEN"), env.get("SLACK_API_URL")
        )
    except Misconfigured as error:
        return [Finding("failure", "SLACK_API_URL", str(error))]
    api.open()
    try:
        findings = await _attempt("SLACK_BOT_TOKEN", _bot(api)) if "SLACK_BOT_TOKEN" in env else []
        if "SLACK_APP_TOKEN" in env:
            return findings + await _attempt("SLACK_APP_TOKEN", _socket(api))
    finally:
        await api.close()
    if "SLACK_SIGNING_SECRET" in env:
        text = "HTTP mode: the app's request URLs must lead to /slack/events (not checked)"
        return [*findings, Finding("ok", "SLACK_SIGNING_SECRET", text)]
    return [*findings, Finding("failure", "SLACK_APP_TOKEN", NO_WAY_IN)]


async def _attempt(setting: str, checking: Awaitable[list[Finding]]) -> list[Finding]:
    try:
        return await checking
    except Misconfigured as error:
        return [Finding("failure", setting, str(error))]
    except ChannelError as error:
        return [Finding("failure", setting, f"{error}; check the network and SLACK_API_URL")]


async def _bot(api: Api) -> list[Finding]:
    me, scopes = await api.log_in()
    findings = [Finding("ok", "SLACK_BOT_TOKEN", f"logged in as @{me.name} in {me.team}")]
    for scope, use in SCOPES.items():
        if scopes and scope not in scopes:
            text = (
                f"the scope {scope} is missing, so {use} will not work:"
                " add it under OAuth & Permissions and reinstall the app"
            )
            findings.append(
                Finding("failure" if scope in VITAL_SCOPES else "warning", "SLACK_BOT_TOKEN", text)
            )
    return findings


async def _socket(api: Api) -> list[Finding]:
    await api.socket_url()  # connecting would take events away from a running gateway
    return [Finding("ok", "SLACK_APP_TOKEN", "Socket Mode accepts the token")]
