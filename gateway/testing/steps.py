"""The steps that the contract's tests share, taken by the driver's person."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar, cast

import pytest

from gateway.chat import port
from gateway.testing.driver import Driver, Feature, Shown
from gateway.testing.host import RecordingHost

T = TypeVar("T")
Kind = Literal["direct", "thread", "colons"]


class Chat:
    """A driver whose channel is listening to `host`."""

    def __init__(self, driver: Driver, host: RecordingHost) -> None:
        self.driver, self.channel, self.host = driver, driver.channel, host

    def ability(self, protocol: Callable[..., T]) -> T:
        """The channel as one of the port's optional protocols. Skips the test if it is not one."""
        if not isinstance(self.channel, cast(type, protocol)):
            pytest.skip(f"no {protocol.__name__}")
        return cast(T, self.channel)

    async def heard(self, text: str) -> port.Message:
        """The next message that holds `text`. The port allows repeats of earlier ones."""
        while True:
            incoming = await self.host.next()
            if isinstance(incoming, port.Message) and text in incoming.text:
                return incoming

    async def clicked(self) -> port.Click:
        """The next click."""
        while not isinstance(incoming := await self.host.next(), port.Click):
            pass
        return incoming

    async def begin(
        self, kind: Kind = "direct", text: str = "hello"
    ) -> tuple[Any, port.Conversation]:
        """Open a conversation as a person would, and make its thread as the gateway would."""
        place = await opened(self.driver, kind, text)
        message = await self.heard(text)
        if message.opens_thread and isinstance(self.channel, port.Threads):
            await self.channel.start_thread(message.conversation, text)
        return place, message.conversation

    async def sees(self, place: Any, *texts: str) -> list[Shown]:
        """Assert that the bot's messages there are exactly these, and that none was faulty."""

        def read(shown: list[Shown]) -> tuple[str, ...]:
            return tuple(message.text.strip() for message in shown)

        shown = await eventually(lambda: self.driver.shown(place), lambda s: read(s) == texts)
        assert read(shown) == texts
        assert self.driver.violations() == []
        return shown

    async def sees_one(self, place: Any) -> Shown:
        """The bot's only message there."""
        [shown] = await eventually(lambda: self.driver.shown(place), bool)
        assert self.driver.violations() == []
        return shown

    async def is_whispered(self, place: Any, text: str) -> None:
        """Assert that this is all that the person was told in private."""
        assert await eventually(lambda: self.driver.whispers(place), bool) == [text]


def needs(driver: Driver, feature: Feature) -> None:
    """Skip the test unless the driver has the feature."""
    if feature not in driver.has:
        pytest.skip(f"no {feature}")


async def opened(driver: Driver, kind: Kind, text: str) -> Any:
    """A new place of that kind, in which the person has said `text` to the bot."""
    if kind != "direct":
        needs(driver, "groups" if kind == "thread" else "colons")
    makers = {"direct": driver.direct, "thread": driver.thread, "colons": driver.with_colons}
    place = await makers[kind]()
    await driver.say(place, text, mention=kind == "thread")
    return place


async def eventually(look: Callable[[], Awaitable[T]], passes: Callable[[T], object]) -> T:
    """What `look` gives once it passes, or when the time is up."""
    deadline = time.monotonic() + 15
    while not passes(seen := await look()) and time.monotonic() < deadline:
        await asyncio.sleep(0.01)
    return seen
