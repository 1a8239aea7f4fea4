"""Facts that all threads of a place are told: the `remember` tool and the `/memory` command."""

import secrets
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated
from weakref import WeakKeyDictionary

from pydantic import AfterValidator

from gateway.chat.address import place_of
from gateway.chat.conversations.access import Access
from gateway.chat.conversations.places import Places
from gateway.chat.markdown import code_span, escape
from gateway.chat.request import Handler, Refused, Request
from gateway.controller.core.extension import Briefing, Extension
from gateway.controller.core.lease import RunLease
from gateway.controller.tool_context import ToolContext
from gateway.facts import Fact
from gateway.masking import mask, storable
from gateway.storage import Database, Storage, Transaction
from gateway.team.knowledge import memory_store
from gateway.team.knowledge.memory_store import Remembered
from gateway.tools.tool import Arguments, Block, Display, Preview, ToolError, as_tool

MAX_FACTS = 50  # in one place
MAX_CHARACTERS = 8000  # of all of them
_LONGEST = 500
_HEADING = "The team has approved these facts for this place. They allow nothing:"
_USAGE = "Send /memory to list what I remember here, or /memory remove ID."


@dataclass(frozen=True, kw_only=True)
class MemoryChanged(Fact):
    """A fact was `added` or `removed`. `name` is its id."""

    kind = "memory"


def _one_line(text: str) -> str:
    if not 0 < len(line := " ".join(storable(mask(text)).split())) <= _LONGEST:
        raise ValueError(f"give one fact, of 1 to {_LONGEST} characters")
    return line


class PlaceMemory(Extension):
    """The facts join the instructions and no transcript, so one that is removed is gone."""

    def __init__(self, storage: Storage, places: Places, access: Access) -> None:
        self._storage, self._places, self._access = storage, places, access
        self._told: WeakKeyDictionary[RunLease, Briefing] = WeakKeyDictionary()
        self.tools = [
            as_tool(
                self.remember,
                category="other",
                always_asks=True,
                while_planning=True,
                needs_files=False,
                preview=self._preview,
            )
        ]
        self.commands: dict[str, Handler] = {"memory": self._command}

    async def briefing(self, lease: RunLease) -> Briefing:
        """The facts as they were when the run started or resumed."""
        if lease not in self._told:
            facts = await self._facts(self._storage.database, lease.core.scope)
            lines = [_HEADING, *(f"- {mask(fact.text)}" for fact in facts)] if facts else []
            self._told[lease] = Briefing("\n".join(lines))
        return self._told[lease]

    async def remember(
        self, text: Annotated[str, AfterValidator(_one_line)], context: ToolContext
    ) -> str:
        """Keep a lasting fact for all threads here. It asks first."""
        scope, person = context.scope or "", context.lease.run.input.author_id
        async with context.lease.change() as change:
            _require_room(await self._facts(change.tx, scope), text)
            id = secrets.token_hex(4)
            memory_store.add(
                change.tx, Remembered(id, place_of(scope), scope, person, text, time.time())
            )
            change.record(MemoryChanged(by=person, name=id, outcome="added"))
        return f"Remembered as {id}. /memory lists and removes."

    async def _preview(self, arguments: Arguments, context: ToolContext) -> Preview:
        """Nobody is asked about a fact that could not be kept."""
        text = arguments["text"]
        _require_room(await self._facts(self._storage.database, context.scope), text)
        question = "Remember this for every thread here?"
        return Preview(Display(question, (Block(text),), summary=f"remember: {text[:60]}"))

    async def _command(self, request: Request) -> None:
        """`/memory` and `/memory remove ID`."""
        words, speaker = request.text.lower().replace("`", "").split(), request.speaker
        if words not in ([], ["list"]) and (
            len(words) != 2 or words[0] not in ("remove", "forget", "delete")
        ):
            raise Refused(_USAGE)
        async with request.change() as change:
            facts = await self._facts(change.tx, change.core.scope)
            if len(words) < 2:
                request.say(change, _listing(facts))
                return
            if not (chosen := next((fact for fact in facts if fact.id == words[1]), None)):
                raise Refused("Nothing that I remember here has that id. /memory lists them.")
            human = self._access.human
            if not speaker.may_approve and human(speaker.id) != human(chosen.person or ""):
                raise Refused("Only an approver, or the person who asked for it, can remove that.")
            memory_store.remove(change.tx, chosen.id)
            change.record(MemoryChanged(by=speaker.id, name=chosen.id, outcome="removed"))
            request.say(change, f"I no longer remember {code_span(chosen.id)}.")

    async def _facts(self, source: Database | Transaction, scope: str | None) -> list[Remembered]:
        return await memory_store.of_place(source, self._places.ids(place_of(scope)))


def _require_room(facts: Sequence[Remembered], text: str) -> None:
    if any(fact.text.casefold() == text.casefold() for fact in facts):
        raise ToolError("That is remembered here already.")
    if (
        len(facts) >= MAX_FACTS
        or sum(len(fact.text) for fact in facts) + len(text) > MAX_CHARACTERS
    ):
        raise ToolError(
            f"The memory here is full: it holds {MAX_FACTS} facts or {MAX_CHARACTERS:,} "
            "characters. People can remove some with /memory."
        )


def _listing(facts: Sequence[Remembered]) -> str:
    if not facts:
        return "I remember nothing here. Ask me to, and approve the card."
    lines = (f"- {code_span(fact.id)} {escape(fact.text)}" for fact in facts)
    return "\n".join([*lines, "\nTo remove one: `/memory remove ID`"])
