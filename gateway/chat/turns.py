"""Starts a turn that no message has started: for a schedule, or for an event on a forge."""

from gateway.chat.conversations.origin import Origin, origin_of
from gateway.chat.conversations.places import Places
from gateway.chat.facts import Requested
from gateway.chat.request import new_input, request_context
from gateway.chat.rules import Speaker
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.resolving import Overrides
from gateway.controller.store import input_table
from gateway.controller.transitions import inputs


class Turns:
    """Works inside the caller's change, so a turn commits with the caller's own bookkeeping."""

    def __init__(self, places: Places, queue_length: int) -> None:
        self._places, self._queue_length = places, queue_length

    def start(
        self,
        change: UnitOfWork,
        prompt: str,
        *,
        source: str,
        title: str,
        asker: Speaker | None = None,
    ) -> bool:
        """Queue a turn. False if the thread has no conversation, or its queue is full.

        With an `asker` it goes as a message of theirs would. With none it has nobody's rights: it
        starts in the planning mode, whatever mode the thread is in, and uses no grants. `source`
        names what started it, for `is_open` and the audit trail, and `title` is for the report.
        """
        if not (known := origin_of(change.bound)) or change.thread.queued >= self._queue_length:
            return False
        where = self._places.current(known.conversation)
        origin = Origin(
            conversation=where, asker=asker.person if asker else None, source=source, title=title
        )
        input = new_input(change, prompt, origin, asker, Overrides(request_context(where, asker)))
        change.record(Requested(by=input.author_id, name=source, text=input.content))
        inputs.enqueue(change, input)
        return True

    async def is_open(self, change: UnitOfWork, source: str) -> bool:
        """Whether a turn from that source is still queued, running or waiting for a card.

        One that has given up on its model does not count: the next turn takes its place.
        """
        if not (thread := change.bound):
            return False
        open_inputs = [thread.run.input] if thread.run and not thread.run.is_stalled else []
        if thread.queued:
            open_inputs += (await input_table.of_thread(change.tx, thread.id)).values()
        return any(origin and origin.source == source for origin in map(Origin.of, open_inputs))
