"""Tells people at once why a message of theirs is not being answered yet."""

from collections.abc import Mapping

from gateway.chat.conversations.handle import ChannelHandle
from gateway.chat.outbox.store import Notice, Outbox, new_key
from gateway.chat.port import Conversation
from gateway.controller.core.extension import Extension
from gateway.controller.core.session_core import SessionCore
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.controller.events import Reason
from gateway.controller.records import Note
from gateway.controller.store import receipt_table

HEARD = "👀 Noted. I will read this before my next step."
HEARD_ANEW = "👀 Noted. This changes the approved work, so further changes need a new plan."
QUEUED = "Queued. I will get to it after the current work."
BEHIND_A_CARD = "Queued. I will get to it once the waiting card is decided."
_BUSY = "⏳ I am doing as much as I may at once. This goes ahead as soon as other work ends."
_MAX_PASSING = 3  # more signs would only delay the answers that they announce
_PASSING = Note("signs", list[tuple[str, Conversation]])  # on a run: the notices to remove


class Signs(Extension):
    """A sign that is posted before a run's first step is removed at its end. Later ones stay."""

    def __init__(self, outbox: Outbox, channels: Mapping[str, ChannelHandle]) -> None:
        self._outbox, self._channels = outbox, channels

    def give(self, change: UnitOfWork, to: Conversation, text: str) -> None:
        """Post the sign for a message that has arrived during the thread's run."""
        run = change.run
        if run.cursor.steps or not self._channels[to.channel].edits:
            self._outbox.say(change.tx, to, text)
        elif len(passing := _PASSING.get(run) or []) < _MAX_PASSING:
            _PASSING.set(run, [*passing, (key := new_key(), to)])
            self._outbox.put(change.tx, key, Notice(to=to, sections=(text,), final=False))

    def on_run_end(self, change: UnitOfWork, reason: Reason) -> None:
        """Take down the signs that were given before the run's first step."""
        for key, to in _PASSING.get(change.run) or ():
            self._outbox.amend(change.tx, key, Notice(to=to))

    async def waits_for_slot(self, core: SessionCore) -> None:
        """Say that the run waits for a free slot, once for each run."""
        async with core.change() as change:
            run = change.bound and change.bound.run
            if run and run.input.origin and await receipt_table.is_new(change.tx, f"busy:{run.id}"):
                self._outbox.reply(change, _BUSY)
