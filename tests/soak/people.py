"""One person in one conversation: a few messages at a time, then a wait for their answers."""

import asyncio
import time
from dataclasses import dataclass

from rig import script
from rig.records import Conversation, Event

GAVE_UP = "I gave up on this message"
PATIENCE = 100  # seconds without an outage; Slack's second retry comes after 60
PRESS_AGAIN = 4


@dataclass
class Sent:
    conversation: Conversation
    word: str  # the script
    answer: list[str]  # the words of a whole answer
    command: str = ""  # what its command appends to the file
    choice: str = ""  # the button to press
    event: Event | None = None
    presses: int = 0
    pressed_at: float = 0
    ran_early: bool = False


class Person:
    def __init__(self, world, chat, user, random):
        self.world, self.chat, self.user, self.random = world, chat, user, random
        self.direct = random.random() < 0.4
        self.sent, self.waits, self.duplicates = [], [], 0
        self.conversation = chat.dm(user) if self.direct else chat.thread()

    async def talk(self, count, ticket):
        opened = False
        while len(self.sent) < count:
            burst = []
            for _ in range(min(self.random.choice((1, 1, 2, 3)), count - len(self.sent))):
                await ticket()
                burst.append(sent := await self._send())
                # Text typed under a card would deny it, and a thread needs its first answer.
                if sent.command or not opened:
                    break
                await asyncio.sleep(self.random.uniform(0.2, 0.6))
            await self._await_answers(burst)
            opened = True

    def shown(self):
        return [m.text for m in self.chat.messages(self.conversation) if not m.unfinished]

    def _compose(self):
        mark, kind = script.marker(), self.random.random()
        steps, answer, command, choice = [script.say(mark)], [mark], "", ""
        if kind < 0.15:
            steps, answer = [script.stream(40, 25, tag=mark)], script.words(40, mark)
        elif kind < 0.35:
            command, choice = script.marker(), "Deny" if kind < 0.2 else "Approve"
            line = f"echo {command} >> ran; sleep {self.random.choice((0, 0, 0.3))}"
            steps.insert(0, script.call("execute_command", command=line))
        if self.random.random() < 0.05:
            index = self.random.randrange(len(steps))
            status = self.random.choice((429, 500, None))
            # A cut answer must not look whole, or the next message would come as a correction.
            cut = script.cut(steps[index], after=0 if command and index else 1)
            steps[index] = script.fail(steps[index], status) if status else cut
        return Sent(self.conversation, script.script(*steps), answer, command, choice)

    async def _send(self):
        sent = self._compose()
        sent.event = await self.chat.say(self.user, sent.word, sent.conversation)
        self.sent.append(sent)
        if self.random.random() < 0.05:
            self.duplicates += 1
            await asyncio.sleep(self.random.uniform(0, 0.5))
            await self.chat.redeliver(sent.event)
        return sent

    async def _await_answers(self, burst):
        """Typing on would not do: a message to a run under way corrects it, or denies its card."""
        start = time.monotonic()
        given_up = "\n".join(self.shown()).count(GAVE_UP)
        while time.monotonic() - max(start, self.world.last_outage()) < PATIENCE:
            text = "\n".join(self.shown())
            if sum(s.answer[-1] not in text for s in burst) <= text.count(GAVE_UP) - given_up:
                self.waits.append(time.monotonic() - start)
                return
            await self._decide(burst[-1])
            await asyncio.sleep(0.2)

    async def _decide(self, sent):
        """A click on a gateway that is down is lost, so people press until the card settles."""
        if not sent.command or time.monotonic() - sent.pressed_at < PRESS_AGAIN:
            return
        button = self.chat.button(sent.conversation, sent.choice)
        if button and sent.command in button.message.text:
            sent.ran_early |= not sent.presses and sent.command in self.world.ran()
            sent.presses, sent.pressed_at = sent.presses + 1, time.monotonic()
            await self.chat.press(self.user, button)
