"""Faults that the crash tests have to notice. Each is patched into one forked gateway."""

import asyncio

from gateway.chat import rules
from gateway.chat.inbound import supervisor
from gateway.chat.outbox import delivery
from gateway.controller.store import receipt_table
from gateway.controller.transitions import results


def rerun():
    """A call that a dead process left running is run again."""
    results.doubt = lambda change, call: setattr(call, "status", "ready")


def no_receipts():
    """Nothing remembers which messages have been handled."""

    async def is_new(tx, key):
        return True

    receipt_table.is_new = is_new


def sending_not_stored():
    """A post goes out with no record that it may have."""

    async def commit(self):
        pass

    delivery.Delivery._commit = commit


def early_acknowledgement():
    """The platform is told that a message arrived before it is stored."""
    receive, tasks = supervisor.ChannelSupervisor.receive, []

    async def later(self, incoming):
        await asyncio.sleep(0.5)
        await receive(self, incoming)

    async def at_once(self, incoming):
        tasks.append(asyncio.create_task(later(self, incoming)))

    supervisor.ChannelSupervisor.receive = at_once


def anyone_decides():
    rules.may_decide = lambda speaker, waits_for, asker_id: True


BUGS = {
    bug.__name__: bug
    for bug in (rerun, no_receipts, sending_not_stored, early_acknowledgement, anyone_decides)
}
