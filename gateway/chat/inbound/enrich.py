"""Completes an input after the platform has been acknowledged: its files and earlier messages."""

import asyncio
import logging
import mimetypes
from collections.abc import Awaitable, Callable, Mapping
from typing import TypeVar

from gateway.chat.conversations.access import Access
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.origin import Origin
from gateway.chat.inbound import background
from gateway.chat.markdown import escape
from gateway.chat.outbox.store import Outbox
from gateway.chat.port import Attachment, ChannelError, RateLimited, Rejected
from gateway.chat.settings import Transcribe
from gateway.controller.core.extension import Extension, Halt
from gateway.controller.core.lease import RunLease
from gateway.controller.records import Input
from gateway.masking import storable
from gateway.models.errors import ModelError
from gateway.models.files import SEEN_BY_MODELS
from gateway.models.messages import File, Quote
from gateway.tools.tool import ToolError

T = TypeVar("T")

_NO_VOICE = "I cannot listen to voice notes here: no transcription model is set. Please type it."

log = logging.getLogger(__name__)


class Enricher(Extension):
    """Fetches what a message only refers to."""

    def __init__(
        self,
        channels: Mapping[str, ChannelHandle],
        access: Access,
        outbox: Outbox,
        largest_file: int,
        transcribe: Transcribe | None,
    ) -> None:
        self._channels, self._access, self._outbox = channels, access, outbox
        self._largest_file, self._transcribe = largest_file, transcribe

    async def prepare(self, lease: RunLease, input: Input) -> Input:
        """Add the thread's earlier messages, and the attachments as uploads, files or text."""
        origin = Origin.of(input)
        if not origin or not (handle := self._channels.get(origin.conversation.channel)):
            return input
        input = input.model_copy()
        input.background = (*await self._earlier(handle, origin), *input.background)
        for attachment in origin.attachments:
            try:
                await self._attach(lease, handle, attachment, input)
            except (ChannelError, ModelError, ToolError) as error:
                said = storable(f"I could not read {attachment.name}: {error}")
                if len(origin.attachments) == 1 and not input.content.strip():
                    raise Halt(said) from error
                async with lease.change() as change:
                    self._outbox.reply(change, f"⚠️ {escape(said)}")
                _add_line(input, f"[{said}]")
        origin.attachments = ()
        input.origin = origin.stored()
        return input

    async def _attach(
        self, lease: RunLease, handle: ChannelHandle, attachment: Attachment, input: Input
    ) -> None:
        workspace, downloads = lease.core.workspace, handle.downloads
        if attachment.voice and not self._transcribe:
            raise Rejected(_NO_VOICE)
        if not downloads:
            raise Rejected("this channel does not carry files")
        data = await _patiently(handle, lambda: downloads.download(attachment, self._largest_file))
        media_type = attachment.media_type or mimetypes.guess_type(attachment.name)[0] or ""
        file = File(storable(attachment.name), data, media_type or "application/octet-stream")
        if attachment.voice and self._transcribe:
            _add_line(input, f"[Voice note] {await self._transcribe(file)}")
            return
        if workspace.root:
            input.uploads += (await workspace.save_upload(file.name, data),)
        if media_type in SEEN_BY_MODELS or not workspace.root:
            input.files += (file,)

    async def _earlier(self, handle: ChannelHandle, origin: Origin) -> list[Quote]:
        """The opening post, whoever wrote it, and the latest replies of those who are allowed."""
        where, history, before = origin.conversation, handle.history, origin.message_id
        if not (origin.read_earlier and history and before):
            return []
        try:
            messages = await _patiently(
                handle, lambda: history.earlier(where, before, background.LIMIT)
            )
        except ChannelError as error:
            log.warning("cannot read the start of %s: %s", where.key, error)
            return [Quote("(missing)", "The thread's earlier messages could not be read.")]
        quotes = []
        for message in messages:
            author = await self._access.past_speaker(where.channel, message.author, where.place)
            if message.opens_thread or author.may_talk:
                quotes.append(background.quote(message, author))
        return quotes


def _add_line(input: Input, line: str) -> None:
    input.content = "\n".join(filter(None, [input.content, storable(line)]))


async def _patiently(handle: ChannelHandle, call: Callable[[], Awaitable[T]]) -> T:
    await handle.opened.wait()
    for pause in (0.5, 2, 5):
        try:
            return await call()
        except Rejected:
            raise
        except ChannelError as error:
            asked = error.retry_after if isinstance(error, RateLimited) else 0
            await asyncio.sleep(min(max(pause, asked), 30))
    return await call()
