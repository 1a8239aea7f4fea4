"""An agent with a tool of its own, in Slack. Each call gets an Approve button."""

import asyncio
from os import environ as env

from channels.slack import SlackChannel
from gateway import Agent, AgentController, ChannelsConfig, Mode, Storage


def restart_service(name: str) -> str:
    """Restart one of our services."""
    return f"{name} is running again."


slack = SlackChannel(
    bot_token=env["SLACK_BOT_TOKEN"],
    app_token=env["SLACK_APP_TOKEN"],
    api_url=env.get("SLACK_API_URL"),
)
controller = AgentController(
    id="ops",
    agent=Agent(id="ops", model=env["GATEWAY_MODEL"], tools=[restart_service]),
    modes=[Mode(id="work")],
    storage=Storage("ops.db"),
    channels=ChannelsConfig([slack], allowed_users=env["GATEWAY_ALLOWED_USERS"].split(",")),
)


async def main() -> None:
    async with controller:
        await asyncio.Event().wait()


asyncio.run(main())
