"""Decides what an incoming message, command or click is, and who is let in."""

import contextlib
import logging
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

from gateway.chat.approvals.decisions import Decisions, is_about_a_card
from gateway.chat.conversations import pairing
from gateway.chat.conversations import store as conversations
from gateway.chat.conversations.access import Access
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.sessions import Declined, Sessions
from gateway.chat.conversations.store import Binding
from gateway.chat.inbound import background, commands
from gateway.chat.inbound.messages import Messages
from gateway.chat.markdown import code_span, escape
from gateway.chat.outbox.store import THREAD_KEY, Notice, Outbox
from gateway.chat.port import (
    ChannelError,
    Click,
    Command,
    Incoming,
    Message,
    Response,
    Whisper,
    resembles_command,
)
from gateway.chat.request import (
    Handler,
    Refused,
    Repeated,
    Request,
    Unverified,
    aside_receipt,
    receipt,
    request_context,
)
from gateway.chat.rules import Speaker
from gateway.controller.store import receipt_table
from gateway.masking import storable
from gateway.storage import Storage, Transaction

_TYPED_COMMAND = re.compile(r"/([A-Za-z_]+)[.!]?(?:\s+(.*))?", re.DOTALL)
_COPIED = re.compile(r"\A`([^`]*)`\Z")  # from a card or from /help, with its backticks
_NOT_ALLOWED = "You are not on this bot's list of users."
_UNVERIFIED = "I could not check who you are, so nothing happened. Please try again."
_GIVEN_UP = "I could not take that because of a fault of mine, so nothing happened."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Router:
    """Routes what one channel brings in."""

    channel: ChannelHandle
    storage: Storage
    access: Access
    sessions: Sessions
    outbox: Outbox
    decisions: Decisions
    messages: Messages
    handlers: Mapping[str, Handler]  # of the commands
    offers_pairing: bool

    async def route(self, incoming: Incoming, in_sequence: bool = True) -> Response:
        """Store its effect, once. `in_sequence` is false while earlier messages are missing."""
        if incoming.author.is_bot:
            return None  # even a notice could feed a loop between two bots
        incoming = _storable(incoming)
        with contextlib.suppress(Repeated):
            try:
                if isinstance(incoming, Click) and is_about_a_card(incoming):
                    return await self.decisions.click(self.channel, incoming)
                await self._route(incoming, in_sequence)
            except Refused as refusal:
                return await self._refuse(incoming, str(refusal))
            except Declined:
                await self._pass_over(incoming)
        return None

    async def give_up(self, incoming: Incoming) -> Response:
        """Tell the sender that it cannot be taken in, and take no later delivery of it."""
        with contextlib.suppress(Repeated):
            return await self._refuse(incoming, _GIVEN_UP)
        return None

    async def _route(self, incoming: Incoming, in_sequence: bool) -> None:
        where, database = incoming.conversation, self.storage.database
        binding = await conversations.find(database, where.key)
        followed = where.direct or bool(binding and where.thread)
        addressed = not isinstance(incoming, Message) or _is_addressed(incoming, followed)
        # Where the platform keeps the history, it is read if and when the bot is called in.
        if not addressed and self.channel.history and (not binding or binding.unread):
            return
        speaker = await self.access.speaker(where.channel, incoming.author, where.place)
        name, text = _command_in(incoming)
        let_in = speaker.may_talk or (speaker.may_approve and name in commands.FOR_APPROVERS)
        if not let_in and addressed and name in ("", "approve", "deny"):
            let_in = await self.decisions.awaits(incoming)
        if not let_in:
            if addressed:
                await self._turn_away(incoming, speaker)
            if binding or addressed:
                await self._pass_over(incoming)
            return
        if isinstance(incoming, Message) and not addressed:
            if not (binding and await self.messages.is_awaited(binding, incoming, speaker)):
                async with database.transaction() as tx:
                    await aside_receipt(tx, incoming)
                    background.keep(tx, incoming, speaker)
                return
            name = ""

        binding = await self._binding_for(incoming, name, binding)
        core, given = await self.sessions.open(binding, request_context(where, speaker))
        request = Request(
            incoming, self.channel, speaker, core, self.outbox, given, in_sequence, text
        )
        if name:
            await commands.run(self.handlers, request, name)
        elif isinstance(incoming, Message):
            await self.messages.accept(request, incoming, binding)

    async def _binding_for(self, incoming: Incoming, name: str, known: Binding | None) -> Binding:
        where = incoming.conversation
        if isinstance(incoming, Click):
            if not (known and name in self.handlers):
                raise Refused("That button no longer works.")
            return known
        # A room is a conversation only where people talk to the bot without threads.
        in_a_room = not (where.direct or where.thread) and (not known or known.unread)
        for_a_thread = name in self.handlers and name not in commands.FOR_ROOMS
        if isinstance(incoming, Command) and in_a_room and for_a_thread:
            raise Refused(f"Give /{name} in the thread that it is for: mention me, then /{name}.")
        return known or await self.sessions.propose(incoming)

    async def _turn_away(self, incoming: Incoming, speaker: Speaker) -> None:
        where = incoming.conversation
        if speaker.person.unverified:
            raise Unverified if isinstance(incoming, Message) else Refused(_UNVERIFIED)
        log.info(
            "%s in %s is not allowed; GATEWAY_ALLOWED_USERS lets them in", speaker.id, where.place
        )
        if where.direct and self.offers_pairing and speaker.person.id:
            async with self.storage.database.transaction() as tx:
                if way_in := await _way_in(tx, speaker):
                    self.outbox.say(tx, where, f"{_NOT_ALLOWED} {way_in}")
        if not isinstance(incoming, Message):
            raise Refused(_NOT_ALLOWED)

    async def _pass_over(self, incoming: Incoming) -> None:
        """Store a receipt, or catching up would obey the message once its sender is let in."""
        if self.channel.history and isinstance(incoming, Message):
            async with self.storage.database.transaction() as tx:
                await receipt(tx, incoming)

    async def _refuse(self, incoming: Incoming, text: str) -> Response:
        """Tell the sender why, and store a receipt, so that a redelivery has no effect either."""
        where, whispers = incoming.conversation, self.channel.whispers
        async with self.storage.database.transaction() as tx:
            await receipt(tx, incoming)
            if not isinstance(incoming, Message):
                return Whisper(text[:200])
            if not text:
                return None
            if where.direct or incoming.opens_thread or not whispers:
                if incoming.opens_thread and self.channel.threads:
                    self.outbox.put(tx, THREAD_KEY, Notice(to=where, title=text[:80]))
                self.outbox.say(tx, where, escape(text))
                return None
        try:
            await whispers.whisper(where, incoming.author, text)
        except ChannelError:  # the sender has to learn that it did not count, so it is said aloud
            async with self.storage.database.transaction() as tx:
                self.outbox.say(tx, where, escape(text))
        return None


async def _way_in(tx: Transaction, stranger: Speaker) -> str | None:
    """How the stranger can be let in, or None if they have been told within the hour."""
    try:
        code = await pairing.offer(tx, stranger.id, stranger.name)
    except pairing.TooMany:
        hour = time.time() // pairing.LIFETIME_SECONDS
        if not await receipt_table.is_new(tx, f"pairing:{stranger.id}:{hour:.0f}"):
            return None
        return (
            "Too many people are waiting to be let in. Write again in an hour, or give the person "
            f"who runs this bot your id: {code_span(stranger.id)}"
        )
    ask = "The person who runs it can let you in with this command, which works for an hour:"
    return code and f"{ask}\n\n`gateway pair {code}`"


def _is_addressed(message: Message, followed: bool) -> bool:
    return message.conversation.direct or message.to_bot or (followed and not message.to_others)


def _command_in(incoming: Incoming) -> tuple[str, str]:
    """Its name and the text after it; no name for an ordinary message."""
    if isinstance(incoming, Command):
        return incoming.name.lower(), incoming.text.strip()
    if isinstance(incoming, Click):
        name, _, text = incoming.data.partition(":")
        return name, text
    if match := _TYPED_COMMAND.fullmatch(_COPIED.sub(r"\1", incoming.text.strip())):
        name, text = match[1].lower(), (match[2] or "").strip()
        if not text or resembles_command(name):  # a slip must not count as a reason to deny
            return name, text
    return "", ""


def _storable(incoming: Incoming) -> Incoming:
    author = replace(incoming.author, name=storable(incoming.author.name))
    if incoming.text is None:
        return replace(incoming, author=author)
    return replace(incoming, author=author, text=storable(incoming.text))
