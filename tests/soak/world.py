"""The three simulators, the model and the gateway processes of one soak."""

import asyncio
import contextlib
import math
import time

from fakes.fleet import COMMAND, Member
from rig import Discord, Model, Slack, Telegram
from rig.slack_delivery import Missed

UNCOMMITTED = 3  # seconds for which a busy gateway may hold an event that it has not yet stored


class World:
    def __init__(self, home, conversations, server=None):
        self.home, self.server, self.model = home, server, Model()
        self.slack = Slack()
        self.chats = [Telegram(), self.slack, Discord()]
        # One person to a conversation, so that nobody meets the limit on messages a minute.
        places = [self.chats[number % 3] for number in range(conversations)]
        self.seats = [(chat, chat.user(f"person{n}")) for n, chat in enumerate(places)]
        self.members, self.outages = [], []
        self.retried = set()  # ids of the messages that Slack had to try again
        self.acknowledged = {}  # when Slack first heard back, by message id
        self._note_deliveries()

    @contextlib.asynccontextmanager
    async def running(self):
        async with contextlib.AsyncExitStack() as stack:
            users = ",".join(f"{chat.name}:{user.id}" for chat, user in self.seats)
            env = {
                "GATEWAY_ALLOWED_USERS": users,
                "GATEWAY_APPROVERS": users,
                "GATEWAY_DEFAULT_MODE": "build",
                "GATEWAY_WORKSPACE": str(self.home / "workspace"),
                "GATEWAY_DATA_DIR": str(self.home / "data"),
                "GATEWAY_DATABASE_URL": self.server.new_database() if self.server else "",
            }
            for folder in ("workspace", "data"):
                (self.home / folder).mkdir()
            for simulator in (self.model, *self.chats):
                await stack.enter_async_context(simulator)
                env |= simulator.env()
            for number in range(3 if self.server else 1):
                member = Member(COMMAND, self.home / f"gateway{number}", env, asyncio.Event(), 120)
                stack.push_async_callback(member.close)
                self.members.append(member)
            await asyncio.gather(*(member.start() for member in self.members))
            await self.connected()
            yield self

    async def connected(self):
        async with asyncio.timeout(120):
            for chat in self.chats:
                await chat.connected.wait()

    @contextlib.asynccontextmanager
    async def outage(self):
        self.outages.append(span := [time.monotonic() - UNCOMMITTED, math.inf])
        yield
        await self.connected()
        span[1] = time.monotonic()

    def last_outage(self):
        """When the latest one began."""
        return self.outages[-1][0] if self.outages else 0

    def was_down(self, moment):
        return any(start <= moment <= end for start, end in self.outages)

    def was_under_way(self, event, moment):
        """Whether Slack was retrying it, or had handed it to one of several gateways unanswered."""
        unanswered = self.server and self.acknowledged.get(event.id, -math.inf) > moment
        return event.id in self.retried or bool(unanswered)

    def ran(self):
        """The mark of each command, once for each time that it ran."""
        path = self.home / "workspace" / "ran"
        return path.read_text().split() if path.exists() else []

    def _note_deliveries(self):
        send = self.slack.delivery._send

        async def noting(payload, attempt, reason):
            message = payload.get("event", {}).get("ts")
            try:
                answer = await send(payload, attempt, reason)
            except Missed:
                if attempt == 0:
                    self.retried.add(message)
                raise
            self.acknowledged.setdefault(message, time.monotonic())
            return answer

        self.slack.delivery._send = noting
