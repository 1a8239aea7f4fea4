"""The web chat's side of the port."""

import asyncio
import hashlib
import time
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import quote

from aiohttp import web
from yarl import URL

from channels.web.console import Console
from channels.web.guard import load_secret
from channels.web.inbound import thread_of
from channels.web.server import LARGEST_FILE, Server, Waiting
from channels.web.store import Store
from gateway.chat.port import (
    Attachment,
    Conversation,
    Host,
    Limits,
    MessageGone,
    MessageId,
    Post,
    Rejected,
    TooLarge,
    Upload,
)


class WebChannel:
    """A chat in the browser, for the operator of this machine.

    Args:
        folder: holds the threads, the files and the secret. Processes may share it.
        waiting: gives every card that waits, on any platform.
        console: answers for the Activity view, the command menu and the deleting of threads.
        hosts: names, besides loopback's own, by which a local proxy or tunnel reaches the chat.
    """

    name = "web"
    limits = Limits(text=200_000, upload=LARGEST_FILE, long=200_000)
    exclusive = False
    typing_lasts = 15.0

    def __init__(
        self,
        *,
        folder: Path,
        waiting: Waiting,
        hosts: Sequence[str] = (),
        console: Console | None = None,
    ) -> None:
        self._folder = folder
        self._store = Store(folder / "chat.db")
        self._server = Server(self._store, waiting, hosts, lambda: self.secret, console)

    @cached_property
    def secret(self) -> str:
        """What every request for data must carry."""
        return load_secret(self._folder)

    def link(self, base_url: str) -> str:
        """The address to open. The secret is in its fragment, which reaches no access log."""
        url = URL(base_url)
        if url.host in ("0.0.0.0", "::"):
            url = url.with_host("127.0.0.1" if url.host == "0.0.0.0" else "::1")
        return f"{url.origin()}/#key={quote(self.secret, safe='')}"

    def routes(self) -> list[web.RouteDef]:
        """The page and its requests, for an aiohttp application."""
        return self._server.routes()

    async def open(self) -> None:
        """Read the secret and open the store."""
        self.secret = load_secret(self._folder)
        await self._store.open()

    async def close(self) -> None:
        """Close the store."""
        await self._store.close()

    async def listen(self, host: Host) -> None:
        """Hand what the operator does to `host`, until cancelled."""
        await host.connected()
        self._server.host = host
        try:
            await self._server.redeliver()
            await asyncio.Future()
        finally:
            self._server.host = None
            self._store.wake()  # so that no waiting request holds up the server's shutdown

    def measure(self, text: str) -> int:
        """Characters, as Python counts them."""
        return len(text)

    def pace(self, to: Conversation) -> dict[str, float]:
        """Each thread may be redrawn ten times a second."""
        return {to.key: 0.1}

    async def send(self, to: Conversation, post: Post, key: str) -> MessageId:
        """Add a post. Its key is its id, so a repeat adds nothing."""
        await self._store.add_post(thread_of(to), key, post)
        return MessageId(key)

    async def find(self, to: Conversation, post: Post, key: str, since: float) -> MessageId | None:
        """The post that was sent under `key`, if there is one."""
        return MessageId(key) if await self._store.has_post(thread_of(to), key) else None

    async def edit(self, to: Conversation, message: MessageId, post: Post) -> None:
        """Replace a post's text and buttons."""
        await self._require(to, message)
        await self._store.add_post(thread_of(to), message, post)

    async def delete(self, to: Conversation, message: MessageId) -> None:
        """Take a post off the page."""
        await self._require(to, message)
        await self._store.mark(thread_of(to), message, "deleted")

    async def typing(self, to: Conversation, on: bool) -> None:
        """Show or hide that the agent is at work."""
        await self._store.set_typing(thread_of(to), time.time() + self.typing_lasts if on else 0)

    async def upload(self, to: Conversation, file: Upload, key: str) -> None:
        """Add a post that holds only a file."""
        id = hashlib.sha256(f"{to.key}:{key}".encode()).hexdigest()[:32]
        attachment = await self._store.add_file(id, file, thread_of(to))
        await self._store.add_post(thread_of(to), id, Post("", plain=True), [attachment])

    async def download(self, attachment: Attachment, most: int) -> bytes:
        """The bytes of a file that the operator attached."""
        data = await self._store.file(attachment.ref)
        if data is None:
            raise Rejected("the file is no longer there")
        if len(data) > most:
            raise TooLarge(most)
        return data

    async def _require(self, to: Conversation, message: MessageId) -> None:
        if not await self._store.has_post(thread_of(to), message):
            raise MessageGone("the message is no longer there")


async def forget(database: Path, where: Conversation) -> None:
    """Take a conversation and its files off the screen and the disk."""
    store = Store(database)
    try:
        await store.open()
        await store.forget(thread_of(where))
    finally:
        await store.close()
