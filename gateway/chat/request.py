"""One message, command or click from somebody who is let in, on its way to its effect."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from gateway.chat.conversations import store as conversations
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.origin import HOME, Origin
from gateway.chat.facts import Commanded
from gateway.chat.outbox.store import THREAD_KEY, Notice, Outbox, new_key
from gateway.chat.port import Click, Conversation, Incoming, Message
from gateway.chat.rules import Speaker
from gateway.chat.settings import ChatThread
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.records import Input, Note
from gateway.controller.resolving import Overrides
from gateway.controller.store import receipt_table
from gateway.controller.transitions import inputs, threads
from gateway.masking import storable
from gateway.storage import Database, Transaction

NAMES = Note("names", dict[str, str])  # on a run: by their ids, those who have acted during it


class Repeated(Exception):
    """The message, command or click has had its effect before."""


class Refused(Exception):
    """Nothing is done. The text, plain and short, is for the one who asked."""


class Unverified(Exception):
    """The platform cannot say just now whether the sender is let in, so the message must wait."""


@dataclass
class Request:
    """What a command's handler is given. All that it does goes through one `change`."""

    incoming: Incoming
    channel: ChannelHandle
    speaker: Speaker
    core: SessionCore
    outbox: Outbox
    overrides: Overrides = field(default_factory=Overrides)  # for a run that this starts
    in_sequence: bool = True  # nothing before it is still to be fetched
    text: str = ""  # what follows a command's name
    command: str = ""
    postscript: str = ""  # ends the answer
    reply_key: str = field(default_factory=new_key)

    @property
    def conversation(self) -> Conversation:
        """Where the request was made."""
        return self.incoming.conversation

    @asynccontextmanager
    async def change(
        self, using: AbstractAsyncContextManager[UnitOfWork] | None = None, *, read: bool = False
    ) -> AsyncIterator[UnitOfWork]:
        """The effect and the receipt commit together, so a second delivery raises `Repeated`."""
        incoming, where, speaker = self.incoming, self.conversation, self.speaker
        async with using or self.core.change() as change:
            await receipt(change.tx, incoming)
            if not change.bound:  # another process has deleted it since the session was opened
                threads.create(change, change.core.definition.new_id())
            if isinstance(incoming, Message) and incoming.opens_thread and self.channel.threads:
                title = " ".join(incoming.text.split())[:80] or "New conversation"
                self.outbox.put(change.tx, THREAD_KEY, Notice(to=where, title=title))
            if run := change.thread.run:
                NAMES.set(run, (NAMES.get(run) or {}) | {speaker.id: speaker.name})
            if name := self.command:
                change.record(Commanded(by=speaker.id, source=where.key, name=name, text=self.text))
            yield change
            if change.core is self.core and not isinstance(incoming, Click):
                _bind(change, where, read=read)
                if isinstance(incoming, Message) and self.channel.history and self.in_sequence:
                    conversations.advance(change.tx, incoming)

    def say(self, change: UnitOfWork, text: str) -> None:
        """Answer with Markdown."""
        self.outbox.say(change.tx, self.conversation, text + self.postscript, self.reply_key)

    def input(self, change: UnitOfWork, content: str, **origin: Any) -> Input:
        """An input from this person. The keywords are fields of `Origin`."""
        source = Origin(conversation=self.conversation, asker=self.speaker.person, **origin)
        return new_input(change, content, source, self.speaker, self.overrides)


Handler = Callable[[Request], Awaitable[None]]  # of a chat command


def request_context(where: Conversation, speaker: Speaker | None) -> dict[str, Any]:
    """What tools, dynamic settings and hooks are told about a request."""
    context = {"channel": where.channel, "conversation": where.key, "place": where.place}
    if speaker:
        context |= {"user": speaker.id, "user_id": speaker.person.id, "user_name": speaker.name}
    return context


def new_input(
    change: UnitOfWork,
    content: str,
    origin: Origin,
    speaker: Speaker | None,
    overrides: Overrides,
) -> Input:
    """An input from chat. `approvals.terms` settles what its run may do when that begins."""
    input = Input(
        id=change.core.definition.new_id(),
        content=storable(content),
        author=speaker.name if speaker else None,
        author_id=speaker.id if speaker else None,
        origin=origin.stored(),
        incomplete=origin.has_more_to_fetch,
        offers_retry=True,
        trusted=bool(speaker and speaker.may_approve),
    )
    inputs.set_overrides(change, input, overrides)
    return input


async def receipt(tx: Transaction, incoming: Incoming) -> None:
    """Store that it has arrived, or raise `Repeated`."""
    if await receipt_table.is_new(tx, key := _receipt_key(incoming)):
        return
    # A message that was only kept as background has one more effect, if an edit calls the bot.
    was_aside = isinstance(incoming, Message) and incoming.edited
    was_aside = was_aside and await receipt_table.has(tx, f"{key}:aside")
    if not (was_aside and await receipt_table.is_new(tx, f"{key}:edited")):
        raise Repeated


async def aside_receipt(tx: Transaction, message: Message) -> None:
    """The receipt of a message that is kept as background."""
    await receipt(tx, message)
    receipt_table.add(tx, f"{_receipt_key(message)}:aside")


async def has_receipt(database: Database, message: Message) -> bool:
    """Whether the message has had its effect."""
    return await receipt_table.has(database, _receipt_key(message))


def _receipt_key(incoming: Incoming) -> str:
    return f"{incoming.conversation.place}:{type(incoming).__name__.lower()}:{incoming.id}"


def _bind(change: UnitOfWork, where: Conversation, *, read: bool) -> None:
    core, thread = change.core, change.thread
    bound = ChatThread(where, core.resource_id, core.scope, thread.id)
    conversations.save(change.tx, bound, read=read)
    if not HOME.get(thread):
        HOME.set(thread, Origin(conversation=where))
        conversations.add_thread(change.tx, where, thread.id)
