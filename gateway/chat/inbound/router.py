"""Decides what an incoming message, command or click is, and who is let in."""

import contextlib
import logging
import re
from dataclasses import replace
from typing import TYPE_CHECKING

from gateway.chat.approvals import decisions
from gateway.chat.conversations import pairing
from gateway.chat.conversations.access import Speaker
from gateway.chat.conversations.bindings import Binding, Declined, request_context
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.inbound import background as asides
from gateway.chat.inbound import commands, messages
from gateway.chat.markdown import escape
from gateway.chat.outbox.store import THREAD_KEY, Notice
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
from gateway.chat.request import Refused, Repeated, Request, receipt
from gateway.masking import storable

if TYPE_CHECKING:
    from gateway.chat.service import ChatService

_TYPED_COMMAND = re.compile(r"/([A-Za-z_]+)[.!]?(?:\s+(.*))?", re.DOTALL)
_COPIED = re.compile(r"\A`([^`]*)`\Z")  # from a card or from /help, with its backticks
_NOT_ALLOWED = "You are not on this bot's list of users."
_GIVEN_UP = "I could not take that because of a fault of mine, so nothing happened."

log = logging.getLogger(__name__)


async def route(
    hub: "ChatService", link: ChannelHandle, incoming: Incoming, in_sequence: bool = True
) -> Response:
    if incoming.author.is_bot:
        return None  # even a notice could feed a loop between two bots
    incoming = _storable(incoming)
    with contextlib.suppress(Repeated):
        try:
            if isinstance(incoming, Click) and decisions.is_about_a_card(incoming):
                return await decisions.click(hub, link, incoming)
            await _route(hub, link, incoming, in_sequence)
        except Refused as refusal:
            return await _refuse(hub, link, incoming, str(refusal))
        except Declined:
            await _pass_over(hub, link, incoming)
    return None


async def give_up(hub: "ChatService", link: ChannelHandle, incoming: Incoming) -> Response:
    with contextlib.suppress(Repeated):
        return await _refuse(hub, link, incoming, _GIVEN_UP)
    return None


async def _route(
    hub: "ChatService", link: ChannelHandle, incoming: Incoming, in_sequence: bool
) -> None:
    where = incoming.conversation
    binding = await hub.bindings.find(where.key)
    followed = where.direct or bool(binding and where.thread)
    addressed = not isinstance(incoming, Message) or _is_addressed(incoming, followed)
    # Where the platform keeps the history, it is read if and when the bot is called in.
    if not addressed and link.history and (not binding or binding.unread):
        return
    speaker = await hub.speaker(link, where.place, incoming.author)
    name, text = _command_in(incoming)
    let_in = speaker.may_talk or (speaker.may_approve and name in commands.FOR_APPROVERS)
    if not let_in and addressed and name in ("", "approve", "deny"):
        let_in = await decisions.awaits(hub, link, incoming)
    if not let_in:
        if addressed:
            await _turn_away(hub, incoming, speaker)
        if binding:
            await _pass_over(hub, link, incoming)
        return
    if isinstance(incoming, Message) and not addressed:
        if not (binding and await messages.is_awaited(hub, binding.thread, incoming, speaker)):
            await asides.keep(hub, incoming, speaker)
            return
        name = ""

    binding = await _binding_for(hub, incoming, name, binding)
    live = await hub.bindings.session(binding.thread, request_context(where, speaker))
    request = Request(hub, link, incoming, speaker, binding, live, in_sequence, text)
    if name:
        await commands.run(request, name)
    elif isinstance(incoming, Message):
        await messages.accept(request, incoming)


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


async def _binding_for(
    hub: "ChatService", incoming: Incoming, name: str, known: Binding | None
) -> Binding:
    where = incoming.conversation
    if isinstance(incoming, Click):
        if not (known and name in hub.commands):
            raise Refused("That button no longer works.")
        return known
    # A room is a conversation only where people talk to the bot without threads.
    in_a_room = not (where.direct or where.thread) and (not known or known.unread)
    for_a_thread = name in hub.commands and name not in commands.FOR_ROOMS
    if isinstance(incoming, Command) and in_a_room and for_a_thread:
        raise Refused(f"Give /{name} in the thread that it is for: mention me, then /{name}.")
    return known or await hub.bindings.propose(incoming)


async def _turn_away(hub: "ChatService", incoming: Incoming, speaker: Speaker) -> None:
    where = incoming.conversation
    log.info("%s in %s is not allowed; GATEWAY_ALLOWED_USERS lets them in", speaker.id, where.place)
    if where.direct and hub.config.pairing and speaker.person.id:
        async with hub.database.transaction() as tx:
            if code := await pairing.offer(tx, speaker.id, speaker.name):
                ask = "To let you in, the person who runs this bot can enter, within the hour:"
                hub.outbox.say(tx, where, f"{_NOT_ALLOWED} {ask}\n\n`gateway pair {code}`")
    if not isinstance(incoming, Message):
        raise Refused(_NOT_ALLOWED)


async def _pass_over(hub: "ChatService", link: ChannelHandle, incoming: Incoming) -> None:
    """Or else it would be fetched from the history, and obeyed once its sender is let in."""
    if link.history and isinstance(incoming, Message):
        async with hub.database.transaction() as tx:
            await receipt(tx, incoming)


async def _refuse(
    hub: "ChatService", link: ChannelHandle, incoming: Incoming, text: str
) -> Response:
    """The receipt is kept all the same: a refused `/approve` must not work when redelivered."""
    where = incoming.conversation
    async with hub.database.transaction() as tx:
        await receipt(tx, incoming)
        if not isinstance(incoming, Message):
            return Whisper(text[:200])
        if not text:
            return None
        if where.direct or incoming.opens_thread or not link.whispers:
            if incoming.opens_thread and link.threads:
                hub.outbox.put(tx, THREAD_KEY, Notice(to=where, title=text[:80]))
            hub.outbox.say(tx, where, escape(text))
            return None
    try:
        await link.whispers.whisper(where, incoming.author, text)
    except ChannelError:  # they have to learn that it did not count, so it is said aloud
        async with hub.database.transaction() as tx:
            hub.outbox.say(tx, where, escape(text))
    return None


def _storable(incoming: Incoming) -> Incoming:
    author = replace(incoming.author, name=storable(incoming.author.name))
    if incoming.text is None:
        return replace(incoming, author=author)
    return replace(incoming, author=author, text=storable(incoming.text))
