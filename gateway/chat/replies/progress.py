"""Signs of life while a turn is under way: the typing sign, and the answer as far as it has got."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from gateway.chat.conversations.origin import Origin, origin_of
from gateway.chat.outbox import pacing
from gateway.chat.outbox.layout import LONG
from gateway.chat.outbox.store import THREAD_KEY, Notice
from gateway.chat.port import ChannelError, Conversation, Typing
from gateway.chat.replies.presenter import answer_key
from gateway.controller.core.extension import Extension
from gateway.controller.core.lease import RunLease
from gateway.masking import mask_unfinished
from gateway.storage import StorageError

if TYPE_CHECKING:
    from gateway.chat.service import ChatService

_SNAPSHOT_SECONDS = 0.5


class Progress(Extension):
    def __init__(self, hub: "ChatService") -> None:
        self._hub = hub

    async def accompany(self, turn: RunLease) -> None:
        origin = origin_of(turn.thread)
        if not origin or not (link := self._hub.links.get(origin.conversation.channel)):
            return
        to = self._hub.places.current(origin.conversation)
        await link.opened.wait()
        typing = link.typing and asyncio.create_task(self._type(link.typing, to, origin))
        try:
            await (self._stream(turn, to) if link.edits else asyncio.Event().wait())
        finally:
            if typing:
                typing.cancel()

    async def _stream(self, turn: RunLease, to: Conversation) -> None:
        last = ("", "")
        while True:
            draft = turn.draft
            if draft and (now := (draft.id, mask_unfinished(draft.text)[:LONG])) != last:
                with contextlib.suppress(StorageError):
                    await self._snapshot(turn, to, *now)
                last = now
            await asyncio.sleep(_SNAPSHOT_SECONDS)

    async def _snapshot(self, turn: RunLease, to: Conversation, message_id: str, text: str) -> None:
        async with turn.change() as change:
            if text.strip() and change.run.cursor.message_id == message_id:  # not yet final
                change.run.notes["streamed"] = message_id
                notice = Notice(to=to, sections=(text,), progress="answer", final=False)
                self._hub.outbox.put(change.tx, answer_key(message_id), notice)

    async def _type(self, channel: Typing, to: Conversation, origin: Origin) -> None:
        database, shown = self._hub.database, False
        unstarted = "SELECT 1 FROM posts WHERE conversation = ? AND key = ?"
        try:
            while origin.opens_thread and await database.fetch(unstarted, to.key, THREAD_KEY):
                await asyncio.sleep(0.2)
            while True:
                if not await pacing.held(database, to.place):
                    shown = True
                    await _sign(channel, to, on=True)
                await asyncio.sleep(0.8 * channel.typing_lasts)
        except StorageError:
            return
        finally:
            if shown:
                self._hub.spawn(_sign(channel, to, on=False))


async def _sign(channel: Typing, to: Conversation, *, on: bool) -> None:
    with contextlib.suppress(ChannelError):
        await channel.typing(to, on)
