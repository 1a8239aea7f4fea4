"""The chat layer put together: what `controller.get_channels()` gives."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Coroutine, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from gateway.chat.approvals import decisions
from gateway.chat.approvals import store as waiting
from gateway.chat.config import ChannelsConfig
from gateway.chat.conversations.access import Access, Speaker
from gateway.chat.conversations.bindings import Bindings, Declined
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.origin import origin_of
from gateway.chat.conversations.places import Places
from gateway.chat.inbound import commands
from gateway.chat.inbound.enrich import Enricher
from gateway.chat.inbound.messages import Rate
from gateway.chat.inbound.ordering import CATCH_UP_DAYS
from gateway.chat.inbound.supervisor import ChannelSupervisor
from gateway.chat.outbox import store as outbox
from gateway.chat.outbox.worker import OutboxWorker
from gateway.chat.port import Person
from gateway.chat.replies.presenter import Presenter
from gateway.chat.replies.progress import Progress
from gateway.chat.replies.send_file import SendFile
from gateway.controller.controller import AgentController
from gateway.controller.core.session_core import SessionCore
from gateway.controller.modes import refuse_repeats
from gateway.storage import Database, StorageError
from gateway.storage.timers import Timers

if TYPE_CHECKING:
    from aiohttp import web

log = logging.getLogger(__name__)


class ChatService:
    """`routes` and `problems` are public. The rest is for the gateway's own parts."""

    def __init__(self, config: ChannelsConfig, controller: AgentController) -> None:
        self.config, self.controller, self.engine = config, controller, controller._engine
        adapters = config.adapters
        channels = list(adapters.values() if isinstance(adapters, Mapping) else adapters)
        refuse_repeats("channel", [channel.name for channel in channels])
        self.links = {channel.name: ChannelHandle(channel) for channel in channels}
        self.places = Places(config, self.engine.modes)
        self.access = Access(config, self.places)
        self.bindings = Bindings(config, controller)
        self.outbox = outbox.Outbox(self.engine)
        self.timers = Timers()
        self.rate = Rate()
        self.commands = dict(commands.STANDARD)
        self._courier: OutboxWorker | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self.engine.defaults, self.engine.reopen = self.places.defaults, self.session_of
        for extension in (Enricher, Presenter, Progress, SendFile):
            self.engine.extend(extension(self))
        self.timers.handle(waiting.REMIND, partial(decisions.remind, self))
        self.timers.handle(waiting.EXPIRE, partial(decisions.expire, self))

    @property
    def database(self) -> Database:
        return self.engine.database

    def routes(self) -> "list[web.RouteDef]":
        """The channels' webhooks and pages, for an aiohttp application."""
        return [
            route for link in self.links.values() if link.routes for route in link.routes.routes()
        ]

    async def problems(self) -> dict[str, str]:
        """Why a channel or the storage is not working, by its name. Empty if all is well."""
        found = {name: link.problem for name, link in self.links.items()}
        found["storage"] = await self.database.problem()
        return {name: problem for name, problem in found.items() if problem}

    async def start(self) -> None:
        cluster = self.engine.cluster
        await self.places.load(self.database)
        self._courier = courier = OutboxWorker(self.engine, self.links, self.outbox, self.places)
        cluster.on_signal(outbox.SIGNAL, self.outbox.nudge)
        cluster.on_signal("places", lambda _: self.spawn(self.places.load(self.database)))
        for link in self.links.values():
            self.spawn(ChannelSupervisor(self, link, courier).run())
        self.spawn(self.timers.run(self.database))
        self.spawn(self._resume())
        self.spawn(self._tidy())

    async def pause(self) -> None:
        """Take nothing more in. Replies still go out."""
        await _ended(self._tasks)

    async def stop(self) -> None:
        if self._courier:
            await self._courier.stop()
        await _ended(self._tasks)
        for link in self.links.values():
            link.opened.clear()
            link.problem = "stopped"
        await asyncio.gather(*(link.channel.close() for link in self.links.values()))

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """A task that ends with the hub."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def speaker(self, link: ChannelHandle, place: str, person: Person) -> Speaker:
        if link.directory and person.id and not person.is_bot:
            person = await link.directory.identify(person, self.access.groups(link.name))
        return await self.access.speaker(self.database, place, link.name, person)

    async def session_of(self, resource_id: str, scope: str | None) -> SessionCore:
        """A session that is needed with nobody present. Its run's own context stands in."""
        live = self.engine.core(resource_id, scope)
        if self.config.resolve_session and not live.is_open:
            await live.load()
            origin, run = origin_of(live.thread), live.thread and live.thread.run
            if origin and (binding := await self.bindings.find(origin.conversation.key)):
                context = run.input.request_context if run else {}
                return await self.bindings.session(binding.thread, context)
        return await self.engine.open(resource_id, scope)

    async def _resume(self) -> None:
        """Take up the work that the last process left."""
        while True:
            try:
                for resource_id, scope in await self.engine.busy_sessions():
                    await self._wake(resource_id, scope)
                return
            except StorageError as error:
                log.warning("cannot resume yet: %s", error)
                await asyncio.sleep(1)

    async def _wake(self, resource_id: str, scope: str | None) -> None:
        try:
            async with (await self.session_of(resource_id, scope)).change() as change:
                if change.bound and change.bound.has_work:
                    change.wake()
        except StorageError:
            raise
        except Declined:
            log.info("%s is not resumed: a hook refused", scope)
        except Exception:
            log.exception("cannot resume %s", scope)

    async def _tidy(self) -> None:
        """Drop the bookkeeping that can no longer matter."""
        while True:
            await asyncio.sleep(3600)
            now = time.time()
            with contextlib.suppress(StorageError):
                async with self.database.transaction() as tx:
                    tx.execute("DELETE FROM pauses WHERE until < ?", now)
                    for table in ("receipts", "asides"):
                        sql = f"DELETE FROM {table} WHERE at < ?"
                        tx.execute(sql, now - 2 * CATCH_UP_DAYS * 86400)


async def _ended(tasks: set[asyncio.Task[Any]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
