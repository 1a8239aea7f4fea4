"""Brings the chat one call closer to one notice, and remembers how far that has got."""

import hashlib
import logging
import secrets
import time
from dataclasses import replace
from typing import cast

from pydantic import Field

from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.outbox.layout import REPEAT, Part, lay_out
from gateway.chat.outbox.store import Notice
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
from gateway.controller.engine import Engine
from gateway.controller.records import Record
from gateway.storage import Row, Transaction

log = logging.getLogger(__name__)


class Attempt(Record):
    """A post that is, or may be, on its way. It is stored before the post is sent."""

    key: str
    since: float
    digest: str


class Shown(Record):
    # Each part's message (None for a file or a lost message) and the digest of what it shows.
    parts: list[tuple[MessageId | None, str]] = Field(default_factory=list)
    attempt: Attempt | None = None
    plain: bool = False  # the platform refused the formatted posts
    no_files: bool = False
    no_drafts: bool = False


class Delivery:
    def __init__(
        self, engine: Engine, link: ChannelHandle, row: Row, to: Conversation, notice: Notice
    ) -> None:
        self._database, self._cluster = engine.database, engine.cluster
        self._link, self._row = link, row
        self.to, self.notice = to, notice
        self._shown = Shown.model_validate_json(row["shown"])
        self._stored = row["shown"]
        if notice.replaces and not self._shown.parts:
            self._shown.parts.append((notice.replaces, ""))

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
            self._save(tx)
            if done:
                self._close(tx, began)
        return done

    async def give_up(self, error: Exception) -> None:
        log.error("a post to %s is given up: %s", self.to.key, error)
        self._link.errors["undeliverable"] += 1
        async with self._database.transaction() as tx:
            self._close(tx, None)

    async def _write(self) -> bool:
        link, notice, shown = self._link, self.notice, self._shown
        await self._cluster.check_lease()
        if notice.title is not None:
            if link.threads:
                await link.threads.start_thread(self.to, notice.title)
            return True
        if notice.progress and not link.edits:
            return True
        file, files = self._row["file"], link.uploads is not None and not shown.no_files
        parts = lay_out(notice, file, link.channel, files=files, plain=shown.plain)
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

    def _is_shown(self, index: int, part: Part, digest: str) -> bool:
        """A post that was lost while it was progress is due again once it is not."""
        if index >= len(self._shown.parts):
            return False
        message, shown = self._shown.parts[index]
        return shown == digest and bool(message or self.notice.progress or isinstance(part, Upload))

    async def _drafted(self, parts: list[Part]) -> bool:
        drafts, shown = self._link.drafts, self._shown
        streaming = self.notice.progress == "answer" and not (shown.parts or shown.no_drafts)
        if not (parts and streaming and drafts and drafts.has_drafts(self.to)):
            return False
        key = hashlib.sha256(self._row["key"].encode()).hexdigest()[:24]
        try:
            await drafts.draft(self.to, cast(Post, parts[-1]).text, key)
        except Rejected:
            shown.no_drafts = True
        return True

    async def _show(self, index: int, part: Part, digest: str) -> None:
        shown, edits = self._shown, self._link.edits
        message = shown.parts[index][0] if index < len(shown.parts) else None
        if message and edits:
            if isinstance(part, Upload):  # it goes below, and so must all that follows it
                await self._remove(len(shown.parts) - 1)
                return
            try:
                await edits.edit(self.to, message, part)
                shown.parts[index] = (message, digest)
            except MessageGone:
                # Someone removed a progress post; only what matters is worth posting again.
                shown.parts[index] = (None, digest if self.notice.progress else "")
            return
        if message and isinstance(part, Post):  # it cannot be edited, so say what is new
            part = Post(self.notice.footer or part.text, plain=part.plain)
        try:
            shown.parts[index : index + 1] = [await self._send(part, digest)]
        except Rejected as error:
            if isinstance(error, Unreachable) or isinstance(part, Post):
                raise
            shown.no_files = True

    async def _send(self, part: Part, digest: str) -> tuple[MessageId | None, str]:
        link, shown, earlier = self._link, self._shown, self._shown.attempt
        if earlier and isinstance(part, Post):
            if not link.finds:
                part = replace(part, text=part.text + REPEAT)
            elif found := await link.finds.find(self.to, part, earlier.key, earlier.since):
                shown.attempt = None
                return found, earlier.digest
            elif earlier.digest != digest:
                digest = ""  # the key may bring back the earlier text, so an edit has to follow
        attempt = shown.attempt = earlier or Attempt(
            key=secrets.token_hex(12), since=time.time(), digest=digest
        )
        await self._commit()
        await self._cluster.check_lease()
        message = None
        try:
            if isinstance(part, Post):
                message = await link.channel.send(self.to, part, attempt.key)
            else:
                await cast(Uploads, link.uploads).upload(self.to, part, attempt.key)
        except OutcomeUnknown:
            raise
        except Exception:
            shown.attempt = earlier  # this one is known not to have arrived
            await self._commit()
            raise
        shown.attempt = None
        return message, digest

    async def _remove(self, index: int) -> None:
        message, _ = self._shown.parts[index]
        if message and self._link.edits:
            try:
                await self._link.edits.delete(self.to, message)
            except Rejected as error:
                log.info("a post in %s stays: %s", self.to.key, error)
        del self._shown.parts[index]

    async def _commit(self) -> None:
        """Guarded by what was read, so that a courier that froze and woke cannot post as well."""
        stored, body = self._stored, self._shown.model_dump_json(exclude_defaults=True)
        async with self._database.transaction() as tx:
            sql = "UPDATE posts SET shown = ? WHERE id = ? AND key = ? AND shown = ? RETURNING 1"
            if not await tx.fetch_one(sql, body, self._row["id"], self._row["key"], stored):
                raise Overtaken
        self._stored = body

    def _save(self, tx: Transaction) -> None:
        body = self._shown.model_dump_json(exclude_defaults=True)
        sql = "UPDATE posts SET shown = ? WHERE id = ? AND key = ? AND shown = ?"
        tx.execute(sql, body, self._row["id"], self._row["key"], self._stored)

    def _close(self, tx: Transaction, shown_at: float | None) -> None:
        """Unless the notice has been put again meanwhile."""
        this = (self._row["id"], self._row["key"], self._row["version"])
        where = "WHERE id = ? AND key = ? AND version = ?"
        if self.notice.final:
            tx.execute(f"DELETE FROM posts {where}", *this)
        else:
            sql = f"UPDATE posts SET due = 0, shown_at = coalesce(shown_at, ?) {where}"
            tx.execute(sql, shown_at, *this)


class Overtaken(Exception):
    """The row is no longer what this delivery read."""


def _digest(part: Part) -> str:
    """Blind to `plain`, so that the parts before a refused one stay as they are."""
    content = part.data if isinstance(part, Upload) else repr(replace(part, plain=False)).encode()
    return hashlib.sha256(content).hexdigest()[:16]
