"""Signs of life while a turn is under way: the typing sign, and the answer as far as it has got."""

import asyncio
import contextlib
from collections.abc import Mapping

from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.origin import Origin, origin_of
from gateway.chat.conversations.places import Places
from gateway.chat.outbox import pacing
from gateway.chat.outbox import store as posts
from gateway.chat.outbox.store import THREAD_KEY, Notice, Outbox
from gateway.chat.port import ChannelError, Conversation, Typing
from gateway.chat.replies.presenter import SILENCE, STREAMED, answer_key, may_join_activity
from gateway.controller.core.extension import Extension
from gateway.controller.core.lease import RunLease
from gateway.masking import mask_unfinished
from gateway.storage import Storage, StorageError
from gateway.tasks import Tasks

_SNAPSHOT_SECONDS = 0.5


class Progress(Extension):
    """Accompanies each turn that is not over at once."""

    def __init__(
        self,
        channels: Mapping[str, ChannelHandle],
        storage: Storage,
        places: Places,
        outbox: Outbox,
        tasks: Tasks,
    ) -> None:
        self._channels, self._storage, self._places = channels, storage, places
        self._outbox, self._tasks = outbox, tasks

    async def accompany(self, lease: RunLease) -> None:
        """Show the typing sign and stream the answer, as far as the channel can."""
        origin = origin_of(lease.thread)
        if not origin or not (handle := self._channels.get(origin.conversation.channel)):
            return
        to = self._places.current(origin.conversation)
        await handle.opened.wait()
        typing = handle.typing and asyncio.create_task(self._type(handle.typing, to, origin))
        try:
            await (self._stream(lease, to) if handle.edits else asyncio.Event().wait())
        finally:
            if typing:
                typing.cancel()

    async def _stream(self, lease: RunLease, to: Conversation) -> None:
        last, long = ("", ""), self._channels[to.channel].channel.limits.long
        while True:
            draft = lease.draft
            if draft and not draft.text and draft.id == last[0]:  # the model has taken it back
                with contextlib.suppress(StorageError):
                    await self._snapshot(lease, to, draft.id, "")
                last = ("", "")
            if draft and may_join_activity(lease.run, draft.text):
                draft = None  # so short that it may be a remark, which needs no post of its own
            if draft and SILENCE.startswith(draft.text.strip()):
                draft = None
            if draft and (now := (draft.id, mask_unfinished(draft.text)[:long])) != last:
                with contextlib.suppress(StorageError):
                    await self._snapshot(lease, to, *now)
                last = now
            await asyncio.sleep(_SNAPSHOT_SECONDS)

    async def _snapshot(
        self, lease: RunLease, to: Conversation, message_id: str, text: str
    ) -> None:
        async with lease.change() as change:
            if change.run.cursor.message_id == message_id:  # not yet final
                STREAMED.set(change.run, message_id)
                notice = Notice(to=to, sections=(text,), progress="answer", final=False)
                self._outbox.put(change.tx, answer_key(message_id), notice)

    async def _type(self, channel: Typing, to: Conversation, origin: Origin) -> None:
        database, shown = self._storage.database, False
        try:
            while origin.opens_thread and await posts.is_open(database, to.key, THREAD_KEY):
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
                self._tasks.spawn(_sign(channel, to, on=False))


async def _sign(channel: Typing, to: Conversation, *, on: bool) -> None:
    with contextlib.suppress(ChannelError):
        await channel.typing(to, on)
