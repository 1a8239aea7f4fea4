"""Completes an input after the platform has been acknowledged: files, background and names."""

import mimetypes
from collections.abc import Mapping
from dataclasses import replace

from gateway.chat.conversations.access import Access
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.origin import Origin, QuotedFile
from gateway.chat.inbound.references import References, with_names
from gateway.chat.markdown import escape
from gateway.chat.outbox.store import Outbox
from gateway.chat.port import Attachment, ChannelError, Rejected
from gateway.chat.settings import Transcribe
from gateway.controller.core.extension import Extension, Halt
from gateway.controller.core.lease import RunLease
from gateway.controller.records import Input
from gateway.masking import storable
from gateway.models.errors import ModelError
from gateway.models.files import SEEN_BY_MODELS
from gateway.models.messages import File, Quote
from gateway.tools.documents.reading import fit_to_show
from gateway.tools.tool import ToolError

_NO_VOICE = "I cannot listen to voice notes here: no transcription model is set. Please type it."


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
        self._channels, self._references, self._outbox = channels, References(access), outbox
        self._largest_file, self._transcribe = largest_file, transcribe

    async def prepare(self, lease: RunLease, input: Input) -> Input:
        """Add the messages that it points at, and the attachments as uploads, files or text."""
        origin = Origin.of(input)
        if not origin or not (handle := self._channels.get(origin.conversation.channel)):
            return input
        input = input.model_copy()
        earlier, linked = await self._references.fetch(handle, origin)
        quotes = [*earlier, *input.background, *linked]
        texts = [input.content, *(quote.text for quote in quotes)]
        input.content, *texts = await with_names(handle, origin.unnamed, texts)
        quotes = [replace(quote, text=text) for quote, text in zip(quotes, texts, strict=True)]
        quotes += [await self._quote_file(lease, handle, one, input) for one in origin.quoted_files]
        input.background = tuple(quotes)
        for attachment in origin.attachments:
            try:
                _add_line(input, await self._attach(lease, handle, attachment, input))
            except (ChannelError, ModelError, ToolError) as error:
                said = storable(f"I could not read {attachment.name}: {error}")
                if len(origin.attachments) == 1 and not input.content.strip():
                    raise Halt(said) from error
                async with lease.change() as change:
                    self._outbox.reply(change, f"⚠️ {escape(said)}")
                _add_line(input, f"[{said}]")
        origin.attachments, origin.quoted_files, origin.unnamed = (), (), ()
        input.origin = origin.stored()
        return input

    async def _quote_file(
        self, lease: RunLease, handle: ChannelHandle, file: QuotedFile, input: Input
    ) -> Quote:
        """Attach another message's file, and say whose it is. Only the model hears of a failure."""
        name, fetched = file.attachment.name, Input(id=input.id, content="")
        try:
            heard = await self._attach(lease, handle, file.attachment, fetched)
        except (ChannelError, ModelError, ToolError) as error:
            heard = f"[I could not read {name}: {error}]"
        path = next(iter(fetched.uploads), None)
        input.uploads += fetched.uploads
        # The file goes by its path, so that forgetting its author can find it.
        input.files += tuple(replace(one, name=path or one.name) for one in fetched.files)
        text = heard or f"[Their file {name} is {f'saved as {path}' if path else 'attached'}.]"
        return Quote(file.name, storable(text), file.author_id, path)

    async def _attach(
        self, lease: RunLease, handle: ChannelHandle, attachment: Attachment, input: Input
    ) -> str:
        """Add a file to `input`. A voice note is not added: its words are returned."""
        workspace, downloads = lease.core.workspace, handle.downloads
        if attachment.voice and not self._transcribe:
            raise Rejected(_NO_VOICE)
        if not downloads:
            raise Rejected("this channel does not carry files")
        data = await handle.retrying(lambda: downloads.download(attachment, self._largest_file))
        media_type = attachment.media_type or mimetypes.guess_type(attachment.name)[0] or ""
        file = File(storable(attachment.name), data, media_type or "application/octet-stream")
        if attachment.voice and self._transcribe:
            return f"[Voice note] {await self._transcribe(file)}"
        if workspace.root:
            path = await workspace.save_upload(file.name, data)
            input.uploads += (path,)
            file = replace(file, path=path)
        file = await fit_to_show(file)
        if file.media_type in SEEN_BY_MODELS or not workspace.root:
            input.files += (file,)
        return ""


def _add_line(input: Input, line: str) -> None:
    input.content = "\n".join(filter(None, [input.content, storable(line)]))
