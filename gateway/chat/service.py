"""Builds the chat layer's parts, hands each its collaborators, and starts and stops them."""

import asyncio
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from gateway.chat.approvals import retry
from gateway.chat.approvals.decisions import Decisions
from gateway.chat.approvals.store import EXPIRE, REMIND
from gateway.chat.approvals.terms import RunTerms
from gateway.chat.approvals.votes import Votes
from gateway.chat.approvals.waiting import WaitingCards
from gateway.chat.conversations import pairing
from gateway.chat.conversations.access import Access
from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.conversations.places import Places
from gateway.chat.conversations.sessions import Sessions
from gateway.chat.inbound import background, moves
from gateway.chat.inbound.commands import StandardCommands
from gateway.chat.inbound.enrich import Enricher
from gateway.chat.inbound.messages import Messages
from gateway.chat.inbound.ordering import CATCH_UP_DAYS
from gateway.chat.inbound.router import Router
from gateway.chat.inbound.signs import Signs
from gateway.chat.inbound.supervisor import ChannelSupervisor
from gateway.chat.outbox import pacing
from gateway.chat.outbox import store as posts
from gateway.chat.outbox.worker import OutboxWorker
from gateway.chat.replies.presenter import Presenter
from gateway.chat.replies.progress import Progress
from gateway.chat.replies.send_file import SendFile
from gateway.chat.settings import ChatSettings
from gateway.chat.turns import Turns
from gateway.controller.controller import AgentController
from gateway.controller.engine import Engine
from gateway.controller.intervals import IntervalHandler
from gateway.controller.modes import refuse_repeats
from gateway.controller.store import receipt_table
from gateway.storage.timers import Timers
from gateway.tasks import Tasks

if TYPE_CHECKING:
    from aiohttp import web

_PRUNE_SECONDS = 3600


class ChatService:
    """What `controller.get_channels()` gives.

    `routes` and `problems` are for programs. The attributes are the parts that the gateway's own
    wiring hands to the team features.
    """

    def __init__(self, settings: ChatSettings, controller: AgentController, engine: Engine) -> None:
        self.engine = engine
        self.storage = storage = engine.runtime.storage
        adapters = settings.adapters
        adapters = list(adapters.values() if isinstance(adapters, Mapping) else adapters)
        refuse_repeats("channel", [adapter.name for adapter in adapters])
        for place in settings.places.values():
            if place.mode is not None:
                engine.definition.modes[place.mode]  # raises for an unknown one

        self.tasks, self.timers = tasks, timers = Tasks(), Timers()
        self.channels = channels = {one.name: ChannelHandle(one) for one in adapters}
        self.places = places = Places(settings.places, settings.approvals)
        self.access = access = Access(settings, places, channels, storage)
        self.sessions = sessions = Sessions(settings, controller, engine, tasks)
        self.outbox = outbox = posts.Outbox(storage, places)
        self.turns = Turns(places, settings.limits.queue_length)
        terms = RunTerms(places, access, engine.definition.modes, engine.tools.known)
        cards = WaitingCards(storage, places, access, sessions, outbox, timers, channels)
        votes = Votes(places, access, cards, terms)
        decisions = Decisions(storage, access, sessions, outbox, votes)
        retries, signs = retry.Retries(outbox, terms, votes), Signs(outbox, channels)
        self.commands = StandardCommands(
            controller, engine.catalogue, storage, terms, decisions
        ).handlers
        self.commands[retry.COMMAND] = retries.command

        engine.definition.defaults, engine.sessions.reopen = terms.defaults, sessions.reopen
        for extension in (
            sessions,
            terms,
            Enricher(
                channels, access, outbox, settings.limits.attachment_bytes, settings.transcribe
            ),
            cards,
            retries,
            signs,
            Presenter(channels, outbox),
            Progress(channels, storage, places, outbox, tasks),
            SendFile(channels, outbox),
        ):
            engine.extend(extension)
        for kind in (REMIND, EXPIRE):
            timers.handle(kind, cards.on_timer)

        self._worker = OutboxWorker(storage, channels, outbox, places)
        messages = Messages(settings.limits, access, sessions, decisions, terms, signs)
        room_moves = moves.RoomMoves(storage, places, outbox)
        self._supervisors = []
        for channel in channels.values():
            router = Router(
                *(channel, storage, access, sessions, outbox, decisions, messages, self.commands),
                offers_pairing=settings.pairing,
            )
            self._supervisors.append(
                ChannelSupervisor(channel, router, self._worker, room_moves, storage, tasks)
            )

    def routes(self) -> "list[web.RouteDef]":
        """The channels' webhooks and pages, for an aiohttp application."""
        served = (channel.routes for channel in self.channels.values() if channel.routes)
        return [route for one in served for route in one.routes()]

    async def problems(self) -> dict[str, str]:
        """Why a channel or the storage is not working, by its name. Empty if all is well."""
        found = {name: channel.problem for name, channel in self.channels.items()}
        found["storage"] = await self.storage.database.problem()
        return {name: problem for name, problem in found.items() if problem}

    async def pair(self, code: str, *, approver: bool = False) -> str | None:
        """Let in whoever was sent this code. Returns their id, or None if the code is not valid."""
        member = await pairing.confirm(self.storage.database, code, approver=approver)
        return member.person if member else None

    async def start(self) -> None:
        """Connect the channels, and take up what the last process left."""
        database, cluster, spawn = self.storage.database, self.storage.cluster, self.tasks.spawn
        await self.places.load(database)
        cluster.on_signal(posts.SIGNAL, self.outbox.nudge)
        cluster.on_signal(moves.SIGNAL, lambda _: spawn(self.places.load(database)))
        for supervisor in self._supervisors:
            spawn(supervisor.run())
        spawn(self.timers.run(database))
        spawn(self.sessions.resume())
        self.engine.janitor.start(
            IntervalHandler("chat", _PRUNE_SECONDS, self._prune, immediate=False)
        )

    async def pause(self) -> None:
        """Take nothing more in. Replies still go out."""
        await self.tasks.cancel()

    async def stop(self) -> None:
        """Stop delivering, and close the channels."""
        await self._worker.stop()
        await self.tasks.cancel()
        for channel in self.channels.values():
            channel.opened.clear()
            channel.problem = "stopped"
        await asyncio.gather(*(one.channel.close() for one in self.channels.values()))

    async def _prune(self) -> None:
        """Drop the bookkeeping that can no longer matter."""
        database, now = self.storage.database, time.time()
        long_ago = now - 2 * CATCH_UP_DAYS * 86400
        await receipt_table.prune(database, long_ago)
        async with database.transaction() as tx:
            pacing.prune(tx, now)
            posts.prune(tx, long_ago)
            background.prune(tx, long_ago)
