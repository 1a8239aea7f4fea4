"""Slack, over Socket Mode or signed HTTP requests. The SDK loads with `SlackChannel`."""

from typing import TYPE_CHECKING, Any

from channels.slack.manifest import APP_TOKEN_STEPS, bot_token_steps, manifest
from gateway.chat.plugin import Environment, Finding, Plugin, Secret
from gateway.chat.port import Channel

if TYPE_CHECKING:
    from channels.slack.channel import SlackChannel

__all__ = ["SlackChannel", "plugin"]


def _create(env: Environment) -> Channel:
    from channels.slack.channel import SlackChannel

    return SlackChannel(
        bot_token=env.get("SLACK_BOT_TOKEN", ""),
        app_token=env.get("SLACK_APP_TOKEN"),
        signing_secret=env.get("SLACK_SIGNING_SECRET"),
        api_url=env.get("SLACK_API_URL"),
    )


async def _check(env: Environment) -> list[Finding]:
    from channels.slack.setup import check

    return await check(env)


plugin = Plugin(
    name="slack",
    secrets=(
        Secret("SLACK_BOT_TOKEN", bot_token_steps()),
        Secret("SLACK_APP_TOKEN", APP_TOKEN_STEPS),
        Secret("SLACK_SIGNING_SECRET"),
    ),
    create=_create,
    person_id=r"[UW][A-Z0-9]+|group:S[A-Z0-9]+",
    example_id="U012AB3CD",
    check=_check,
    manifest=manifest,
    settings=("SLACK_API_URL",),
)


def __getattr__(name: str) -> Any:
    if name == "SlackChannel":
        from channels.slack.channel import SlackChannel

        return SlackChannel
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
