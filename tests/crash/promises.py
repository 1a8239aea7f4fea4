"""What people asked and decided, and whether the four promises were kept to them."""

import asyncio
import json
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from rig.script import call, marker, say, script

REPEAT = "This may be a repeat"
UNKNOWN = "Outcome unknown"


@dataclass
class Ask:
    talk: object
    tag: str = field(default_factory=marker)  # in the message
    answer: str = field(default_factory=marker)
    file: str = ""  # its command adds a line to it
    word: str = ""
    event: object = None
    approved: bool = False  # somebody entitled has pressed Approve
    stopped: bool = False  # /stop or /new came before its answer
    doomed: bool = False  # the model refuses it
    joined: bool = False  # it was heard during another's run, and so went ahead of the queue
    corrected: bool = False  # the next message joined its run, and the model follows only that


class Ledger:
    def __init__(self, world):
        self.world, self.asks = world, []

    async def ask(self, talk, *first, command=False, by=None, preamble="", spoil=None):
        ask = Ask(talk, file=marker() if command else "")
        run = [call("execute_command", command=f"echo ran >> {ask.file}")] if command else []
        answer = say(preamble + ask.answer) | ({"rate": 20} if preamble else {})
        ask.word = script(*first, *run, spoil(answer) if spoil else answer)
        self.asks.append(ask)
        ask.event = await talk.say(f"{ask.tag} {ask.word}", by=by)
        return ask

    def runs(self, ask):
        return (self.world.file(ask.file) or "").count("ran")

    def told_unknown(self, ask):
        """The model, and the people."""
        results = (
            one
            for request in self.world.model.requests
            for before, one in pairwise(request.body["messages"])
            if one["role"] == "tool" and ask.file in str(before.get("tool_calls"))
        )
        return (
            any(UNKNOWN in str(one["content"]) for one in results),
            any(UNKNOWN in one.text and ask.file in one.text for one in ask.talk.messages),
        )

    def cards(self, ask):
        return [m for m in ask.talk.messages if ask.file in m.text and "Run this command" in m.text]

    async def check(self):
        """A second look allows for an event that was still on its way to the gateway."""
        for pause in (0, 0.5, 1.5):
            await asyncio.sleep(pause)
            await self.world.settle()
            if not (broken := await self._broken()):
                return
        screens = {id(ask.talk): ask.talk.text[-1500:] for ask in self.asks}
        error = AssertionError("; ".join(broken))
        error.add_note("\n=====\n".join(screens.values()))
        raise error

    async def _broken(self):
        stored, decisions, [left] = await self.world.rows(
            "SELECT body FROM messages ORDER BY thread_id, seq",
            "SELECT * FROM audit WHERE kind = 'decision'",
            """SELECT (SELECT count(*) FROM inputs) + (SELECT count(*) FROM cards) AS things""",
        )
        bodies = [str(row["body"]) for row in stored]
        self._note_corrections(bodies)
        broken = [f"model: {problem}" for problem in self.world.model.violations]
        broken += [f"platform: {v}" for v in self.world.chat.violations if v.kind == "invalid"]
        if left["things"]:
            broken.append("message: a card or a queued message is left over")
        if max(Counter(row["call_id"] for row in decisions).values(), default=1) > 1:
            broken.append("decision: a card was decided twice")
        for talk in dict.fromkeys(ask.talk for ask in self.asks):
            asks = [ask for ask in self.asks if ask.talk is talk]
            broken += [*self._messages(talk, asks, bodies), *self._replies(talk, asks)]
        for ask in self.asks:
            broken += self._command(ask) if ask.file else ()
        return broken

    def _note_corrections(self, bodies):
        said = [one for one in map(json.loads, bodies) if one["role"] == "user"]
        for before, message in pairwise(said):
            for ask in self.asks if message.get("interjection") else ():
                ask.joined |= ask.tag in message["text"]
                ask.corrected |= ask.tag in before["text"]

    def _messages(self, talk, asks, bodies):
        for ask in asks:
            kept = sum(ask.tag in body for body in bodies)
            dropped = any("I dropped" in m.text and ask.tag in m.text for m in talk.messages)
            if kept + dropped != 1:
                yield f"message: {ask.tag} was {'handled twice' if kept else 'lost'}"
        words = [ask.word for ask in asks if not ask.joined]
        taken = [words.index(r.script) for r in self.world.model.requests if r.script in words]
        if taken != sorted(taken):
            yield f"message: handled in the order {taken}"

    def _replies(self, talk, asks):
        messages, places, missing = talk.messages, [], []
        for ask in asks:
            copies = [message for message in messages if ask.answer in message.text]
            yield from self._once(copies, ask.answer)
            places += () if ask.joined else map(messages.index, copies)
            as_a_reason = any("Denied" in m.text and ask.tag in m.text for m in messages)
            if not (copies or ask.stopped or ask.corrected or as_a_reason):
                missing.append(ask)
        if places != sorted(places):
            yield f"reply: shown in the order {places}"
        failures = [m for m in messages if "I gave up" in m.text or "Scripted failure" in m.text]
        excusable = len(self.world.deaths) > 3 or all(ask.doomed for ask in missing)
        if len(missing) > len(failures) or not excusable:
            asked = self.world.model.requests_for
            facts = [(ask.tag, ask.file, ask.doomed, len(asked(ask.word))) for ask in missing]
            yield f"reply: none for (tag, file, doomed, model calls) {facts}"
        yield from self._once([m for m in messages if "Plan:" in m.text], "the plan")
        for message in messages:
            # Where a card had to be repeated, the id of the first copy was never learnt.
            later = messages[messages.index(message) + 1 :]
            if message.buttons and not any(REPEAT in self.world.first_text[m] for m in later):
                yield "decision: a card has kept its buttons"

    def _once(self, copies, what):
        can_check = self.world.chat.name != "telegram"
        if any(can_check or REPEAT not in self.world.first_text[copy] for copy in copies[1:]):
            yield f"reply: {what} is shown {len(copies)} times"

    def _command(self, ask):
        runs, cards = self.runs(ask), self.cards(ask)
        model_told, people_told = self.told_unknown(ask)
        approved = any("Approved" in card.text for card in cards)
        yield from self._once(cards, f"the card of {ask.file}")
        if runs > 1:
            yield f"tool: {ask.file} ran {runs} times"
        if (runs or approved) and not (ask.approved and approved):
            yield f"decision: {ask.file} went ahead unapproved"
        cut_short = ask.stopped or "I gave up" in ask.talk.text
        if approved and not (runs or people_told or cut_short or ask.corrected):
            yield f"decision: {ask.file} was approved and did not run"
        if model_told != people_told and not (people_told and cut_short):
            yield f"tool: only one of the model and the people knows that {ask.file} is in doubt"
