"""Tells a conversation about its pull request, in the transaction that records the telling.

That transaction first checks that the watch is still as the poll read it. So each event is handled
once, across kills and across processes.
"""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass

from gateway.chat.conversations.sessions import Sessions
from gateway.chat.facts import Requested, Voted
from gateway.chat.outbox.store import Outbox
from gateway.chat.turns import Turns
from gateway.controller.core.extension import Extension
from gateway.controller.core.unit_of_work import UnitOfWork
from gateway.facts import Fact
from gateway.team.forges.port import PullRequest
from gateway.team.pull_requests import store, wording
from gateway.team.pull_requests.news import ROUNDS, News
from gateway.team.pull_requests.store import UNOPENED, Watch

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PullRequestFact(Fact):
    """For the audit trail. `name` is the number, and `outcome` is what happened."""

    kind = "pull_request"


class Reporter(Extension):
    """Makes every change to a watch."""

    def __init__(self, sessions: Sessions, outbox: Outbox, turns: Turns) -> None:
        self._sessions, self._outbox, self._turns = sessions, outbox, turns

    def on_fact(self, change: UnitOfWork, fact: Fact) -> None:
        """A person's words give the conversation its rounds back. A schedule's do not."""
        is_message = isinstance(fact, Requested) and not fact.name
        is_feedback = isinstance(fact, Voted) and fact.outcome == "changes"
        if (is_message or is_feedback) and change.core.scope:
            store.reset_rounds(change.tx, change.core.scope)

    async def published(self, change: UnitOfWork, watch: Watch) -> None:
        """Start the watch, or note that its pull request was published again."""
        if watch.number == UNOPENED:
            store.save(change.tx, watch)
            return
        is_new = await store.find(change.tx, watch.unopened_key)
        store.remove(change.tx, watch.unopened_key)
        if known := await store.find(change.tx, watch.key):
            store.save(change.tx, known.model_copy(update={"active_at": watch.active_at}))
        else:
            store.save(change.tx, watch)
            _record(change, watch, "opened" if is_new else "watched")

    async def found(self, watch: Watch, pull: PullRequest | None) -> None:
        """Give an unopened watch its pull request, or end it for want of one."""
        async with self._unless_changed(watch) as change:
            if change and pull:
                await self.published(change, watch.model_copy(update={"number": pull.number}))
            elif change:
                store.remove(change.tx, watch.key)

    async def tell(self, watch: Watch, told: Watch, news: News) -> None:
        """Show the news, if there is any, start a turn on it, and store the watch as `told`."""
        async with self._unless_changed(watch) as change:
            if change and (not news or await self._start_round(change, watch, news)):
                store.save(change.tx, told)

    async def end(self, watch: Watch, pull: PullRequest | None) -> None:
        """The pull request was merged or closed, or with None deleted."""
        async with self._unless_changed(watch) as change:
            if change:
                store.remove(change.tx, watch.key)
                self._outbox.reply(change, wording.ending(watch.number, pull))
                _record(change, watch, pull.state if pull else "deleted")

    async def trouble(self, watches: Sequence[Watch], reason: str) -> None:
        """Say once that the forge cannot be polled, where a pull request was last active."""
        if any(watch.has_trouble for watch in watches):
            return
        watch = max(watches, key=lambda watch: watch.active_at)
        async with self._unless_changed(watch) as change:
            if change:
                log.warning("pull requests cannot be followed: %s", reason)
                store.save(change.tx, watch.model_copy(update={"has_trouble": True}))
                self._outbox.reply(change, wording.trouble(reason))

    async def recovered(self, watches: Sequence[Watch]) -> None:
        """The forge answers again, so its next trouble will be reported."""
        for watch in (watch for watch in watches if watch.has_trouble):
            async with self._unless_changed(watch) as change:
                if change:
                    log.info("pull requests are followed again")
                    store.save(change.tx, watch.model_copy(update={"has_trouble": False}))

    async def _start_round(self, change: UnitOfWork, watch: Watch, news: News) -> bool:
        """False if the conversation's queue is full: the news then waits for the next poll."""
        rounds = 0 if news.comments else await store.rounds(change.tx, watch)
        source, title = f"pull:{watch.number}", f"News on pull request #{watch.number}"
        prompt = wording.prompt(news)
        if rounds < ROUNDS and not self._turns.start(change, prompt, source=source, title=title):
            return False
        if news.comments:
            store.reset_rounds(change.tx, watch.scope)
        else:
            store.count_round(change.tx, watch)
        if rounds <= ROUNDS:
            self._outbox.reply(change, wording.announcement(news))
        if rounds == ROUNDS:
            self._outbox.reply(change, wording.stopping(news.pull))
        _record(change, watch, "news" if rounds < ROUNDS else "stopped")
        return True

    @asynccontextmanager
    async def _unless_changed(self, watch: Watch) -> AsyncIterator[UnitOfWork | None]:
        """The conversation's transaction, or None if the watch has changed since it was read."""
        session = await self._sessions.reopen(watch.resource_id, watch.scope)
        async with session.change() as change:
            yield change if await store.find(change.tx, watch.key) == watch else None


def _record(change: UnitOfWork, watch: Watch, outcome: str) -> None:
    change.record(PullRequestFact(name=str(watch.number), outcome=outcome))
