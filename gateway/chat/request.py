"""One message, command or click from somebody who is let in, on its way to its effect."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from gateway.chat.conversations.access import Speaker
from gateway.chat.conversations.bindings import Binding, request_context
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.origin import Origin
from gateway.chat.outbox.store import THREAD_KEY, Notice, new_key
from gateway.chat.port import Click, Command, Conversation, Message
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.records import Input
from gateway.controller.store import receipt_table
from gateway.controller.transitions import threads
from gateway.masking import storable
from gateway.storage import Transaction

if TYPE_CHECKING:
    from gateway.chat.service import ChatService


class Repeated(Exception):
    """It has had its effect before."""


class Refused(Exception):
    """Nothing is done. The text, plain and short, is for the one who asked."""


@dataclass
class Request:
    hub: "ChatService"
    link: ChannelHandle
    incoming: Message | Command | Click
    speaker: Speaker
    binding: Binding
    live: SessionCore
    in_sequence: bool = True  # nothing before it is still to be fetched
    text: str = ""  # what follows a command's name
    command: str = ""
    postscript: str = ""  # ends the answer
    reply_key: str = field(default_factory=new_key)

    @property
    def conversation(self) -> Conversation:
        return self.incoming.conversation

    @property
    def context(self) -> dict[str, Any]:
        return request_context(self.conversation, self.speaker)

    @asynccontextmanager
    async def change(
        self, using: AbstractAsyncContextManager[UnitOfWork] | None = None, *, read: bool = False
    ) -> AsyncIterator[UnitOfWork]:
        """The effect and the receipt commit together, so a second delivery raises `Repeated`."""
        hub, incoming = self.hub, self.incoming
        async with using or self.live.change() as change:
            await receipt(change.tx, incoming)
            if not change.bound:  # another process has deleted it since the session was opened
                threads.create(change, hub.engine.new_id())
            if isinstance(incoming, Message) and incoming.opens_thread and self.link.threads:
                title = " ".join(storable(incoming.text).split())[:80] or "New conversation"
                hub.outbox.put(change.tx, THREAD_KEY, Notice(to=self.conversation, title=title))
            if run := change.thread.run:
                run.notes.setdefault("names", {})[self.speaker.id] = self.speaker.name
            if self.command:
                where, name = self.conversation, self.command
                change.note("command", self.speaker.id, where=where, name=name, text=self.text)
            yield change
            if change.core is self.live and not isinstance(incoming, Click):
                hub.bindings.store(change, self.conversation, read)
                if isinstance(incoming, Message) and self.link.history and self.in_sequence:
                    hub.bindings.advance(change, self.conversation, incoming.id)

    def say(self, change: UnitOfWork, text: str) -> None:
        self.hub.outbox.say(change.tx, self.conversation, text + self.postscript, self.reply_key)

    def input(self, content: str, **origin: Any) -> Input:
        """An input from this person, on the terms that their standing and the place set."""
        origin_ = Origin(conversation=self.conversation, asker=self.speaker.person, **origin)
        return new_input(self.hub, self.speaker, origin_, content)


def new_input(hub: "ChatService", speaker: Speaker, origin: Origin, content: str) -> Input:
    where = origin.conversation
    return Input(
        id=hub.engine.new_id(),
        content=storable(content),
        author=None if where.direct else speaker.name,
        request_context=request_context(where, speaker),
        origin=origin.stored(),
        incomplete=bool(origin.attachments or origin.background or origin.read_earlier),
        trusted=speaker.may_approve and not hub.places.approvals(where.place).strict,
        resets_mode=hub.places.plans_every_request(where.place),
    )


async def receipt(tx: Transaction, incoming: Message | Command | Click) -> None:
    kind = type(incoming).__name__.lower()
    if not await receipt_table.is_new(tx, f"{incoming.conversation.place}:{kind}:{incoming.id}"):
        raise Repeated
