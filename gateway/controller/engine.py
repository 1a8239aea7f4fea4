"""Puts a controller's parts together, and starts and stops them. None of them imports this."""

from functools import partial

from gateway.controller.core.definition import Definition
from gateway.controller.core.extension import Extension
from gateway.controller.core.presence import Presence
from gateway.controller.core.tool_index import ToolIndex
from gateway.controller.intervals import IntervalHandler, Intervals
from gateway.controller.registry import Registry
from gateway.controller.run.worker import Worker
from gateway.controller.runtime import Runtime
from gateway.controller.store import event_table
from gateway.controller.store.store import Store
from gateway.models.catalogue import Catalogue


class Engine:
    """Channels get it when they attach, and hand each of their own parts what that one uses."""

    def __init__(
        self, definition: Definition, tools: ToolIndex, runtime: Runtime, max_concurrent_runs: int
    ) -> None:
        self.definition, self.tools, self.runtime = definition, tools, runtime
        self.store = Store(runtime.storage, definition.id)
        self.catalogue = Catalogue(runtime.gateways)
        self.presence = Presence()
        self._extensions: list[Extension] = []
        self.sessions = Registry(definition, tools, self.store, self.presence, self._extensions)
        self.worker = Worker(self.catalogue, runtime, max_concurrent_runs)
        self.janitor = Intervals()  # every layer's periodic removal of old rows

    def extend(self, extension: Extension) -> None:
        """Have an extension take part in every run from now on."""
        self._extensions.append(extension)
        self.tools.learn([*extension.tools, *extension.private_tools])
        self.tools.private.update((tool.name, tool) for tool in extension.private_tools)

    async def start(self) -> None:
        """Begin to take jobs. The storage must be open."""
        presence, cluster = self.presence, self.store.cluster
        presence.is_open, presence.closing = True, False
        if cluster.is_shared:
            prune = partial(event_table.prune, self.store.database)
            self.janitor.start(IntervalHandler("events", event_table.KEEP_SECONDS / 2, prune))
        cluster.on_signal(self.store.job, self.sessions.changed_elsewhere)
        if (pubsub := self.runtime.pubsub) is not None:
            presence.bus.subscribe(lambda e: e.thread_id and pubsub.publish(e.thread_id, e))
        await cluster.register(self.store.job, self._advance)

    async def stop(self) -> None:
        """Halt the runs so that they can be resumed, and close the sessions."""
        self.presence.is_open, self.presence.closing = False, True
        self.store.cluster.drain(self.store.job)
        await self.worker.halt(self.definition.shutdown_grace)
        await self.store.cluster.stop(self.store.job)
        await self.janitor.stop_all()
        await self.sessions.close_all()
        await self.catalogue.aclose()

    async def _advance(self, thread_id: str, session_key: str) -> None:
        if core := await self.sessions.for_job(thread_id, session_key):
            await self.worker.advance(core, thread_id)
