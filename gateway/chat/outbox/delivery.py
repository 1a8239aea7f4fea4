"""Brings the chat one call closer to one notice, and remembers how far that has got."""

import hashlib
import logging
import secrets
import time
from dataclasses import replace
from typing import cast

from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.outbox.layout import REPEAT, Layouts, Part
from gateway.chat.outbox.store import Attempt, Due, Shown
from gateway.chat.port import (
    Conversation,
    MessageGone,
    MessageId,
    OutcomeUnknown,
    Post,
    Rejected,
    Unreachable,
    Upload,
    Uploads,
)
from gateway.storage import Storage

log = logging.getLogger(__name__)


class Overtaken(Exception):
    """The row is no longer what this delivery read."""


class Delivery:
    """One step of one notice's delivery."""

    def __init__(
        self, storage: Storage, handle: ChannelHandle, row: Due, to: Conversation, layouts: Layouts
    ) -> None:
        self._database, self._cluster = storage.database, storage.cluster
        self._handle, self._row, self._layouts = handle, row, layouts
        self.to, self.notice = to, row.notice
        self._shown = Shown.model_validate_json(row.shown)
        if row.notice.replaces and not self._shown.parts:
            self._shown.parts.append((row.notice.replaces, ""))

    async def step(self) -> bool:
        """At most one write to the platform. True once nothing is left to do.

        Raises:
            ChannelError: the kinds that are worth waiting out.
        """
        began, shown = time.time(), self._shown
        try:
            done = await self._write()
        except Unreachable as error:
            await self.give_up(error)
            return True
        except Rejected as error:
            if shown.plain or self.notice.title is not None:
                await self.give_up(error)
                return True
            log.warning("a post to %s was refused, and goes as plain text: %s", self.to.key, error)
            shown.plain, done = True, False
        async with self._database.transaction() as tx:
            self._row.save(tx, shown)
            if done:
                self._row.close(tx, began, keep=shown.sent_twice)
        return done

    async def give_up(self, error: Exception) -> None:
        """Stop trying to deliver the notice."""
        log.error("a post to %s is given up: %s", self.to.key, error)
        self._handle.errors["undeliverable"] += 1
        async with self._database.transaction() as tx:
            self._row.close(tx, None, keep=self._shown.sent_twice)

    async def _write(self) -> bool:
        handle, notice, shown = self._handle, self.notice, self._shown
        if notice.title is not None:
            await self._cluster.check_lease()
            if handle.threads:
                await handle.threads.start_thread(self.to, notice.title)
            return True
        if notice.progress and not handle.edits:
            return True
        file, files = self._row.file, handle.uploads is not None and not shown.no_files
        parts = await self._layouts.of(notice, file, files=files, plain=shown.plain)
        await self._cluster.check_lease()
        parts = parts[-1:] if shown.is_twin else parts
        if await self._drafted(parts):
            return True
        digests = list(map(_digest, parts))
        for index, (part, digest) in enumerate(zip(parts, digests, strict=True)):
            if not self._is_shown(index, part, digest):
                await self._show(index, part, digest)
                break
        else:
            if len(shown.parts) > len(parts):
                await self._remove(len(shown.parts) - 1)
        return len(parts) == len(shown.parts) and all(
            map(self._is_shown, range(len(parts)), parts, digests)
        )

    @property
    def _may_be_lost(self) -> bool:
        """Whether a post that someone has removed is not worth posting again."""
        return bool(self.notice.progress or self._shown.is_twin)

    def _is_shown(self, index: int, part: Part, digest: str) -> bool:
        """A post that was lost while it was progress is due again once it is not."""
        if index >= len(self._shown.parts):
            return False
        message, shown = self._shown.parts[index]
        return shown == digest and bool(message or self._may_be_lost or isinstance(part, Upload))

    async def _drafted(self, parts: list[Part]) -> bool:
        drafts, shown = self._handle.drafts, self._shown
        streaming = self.notice.progress == "answer" and not (shown.parts or shown.no_drafts)
        if not (parts and streaming and drafts and drafts.has_drafts(self.to)):
            return False
        key = hashlib.sha256(self._row.key.encode()).hexdigest()[:24]
        try:
            await drafts.draft(self.to, cast(Post, parts[-1]).text, key)
        except Rejected:
            shown.no_drafts = True
        return True

    async def _show(self, index: int, part: Part, digest: str) -> None:
        shown, edits = self._shown, self._handle.edits
        message = shown.parts[index][0] if index < len(shown.parts) else None
        if message and edits:
            if isinstance(part, Upload):  # a file goes below, and so must all that follows it
                await self._remove(len(shown.parts) - 1)
                return
            try:
                await edits.edit(self.to, message, part)
                shown.parts[index] = (message, digest)
            except MessageGone:
                shown.parts[index] = (None, digest if self._may_be_lost else "")
            return
        if message and isinstance(part, Post):  # the channel cannot edit, so say what is new
            part = Post(self.notice.footer or part.text, plain=part.plain)
        try:
            shown.parts[index : index + 1] = [await self._send(part, digest)]
        except Rejected as error:
            if isinstance(error, Unreachable) or isinstance(part, Post):
                raise
            shown.no_files = True

    async def _send(self, part: Part, digest: str) -> tuple[MessageId | None, str]:
        handle, shown, earlier = self._handle, self._shown, self._shown.attempt
        has_buttons = isinstance(part, Post) and bool(part.buttons)
        if earlier and isinstance(part, Post):
            if not handle.finds:
                part = replace(part, text=part.text + REPEAT)
                shown.sent_twice |= has_buttons or earlier.has_buttons
            elif found := await handle.finds.find(self.to, part, earlier.key, earlier.since):
                shown.attempt = None
                return found, earlier.digest
            elif earlier.digest != digest:
                digest = ""  # the key may bring back the earlier text, so an edit has to follow
        attempt = shown.attempt = earlier or Attempt(
            key=secrets.token_hex(12), since=time.time(), digest=digest, has_buttons=has_buttons
        )
        await self._commit()
        await self._cluster.check_lease()
        message = None
        try:
            if isinstance(part, Post):
                message = await handle.channel.send(self.to, part, attempt.key)
            else:
                await cast(Uploads, handle.uploads).upload(self.to, part, attempt.key)
        except OutcomeUnknown:
            raise
        except Exception:
            shown.attempt = earlier  # this attempt is known not to have arrived
            await self._commit()
            raise
        shown.attempt = None
        return message, digest

    async def _remove(self, index: int) -> None:
        message, _ = self._shown.parts[index]
        if message and self._handle.edits:
            try:
                await self._handle.edits.delete(self.to, message)
            except Rejected as error:
                log.info("a post in %s stays: %s", self.to.key, error)
        del self._shown.parts[index]

    async def _commit(self) -> None:
        """Guarded by what was read, so that a worker that froze and woke cannot post as well."""
        async with self._database.transaction() as tx:
            if not await self._row.claim(tx, self._shown):
                raise Overtaken


def _digest(part: Part) -> str:
    """Blind to `plain`, so that the parts before a refused one stay as they are."""
    content = part.data if isinstance(part, Upload) else repr(replace(part, plain=False)).encode()
    return hashlib.sha256(content).hexdigest()[:16]
