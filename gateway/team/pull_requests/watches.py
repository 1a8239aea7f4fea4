"""Starts watches, and has each repository polled every `poll_every` while it has any."""

import contextlib
import time
from collections import defaultdict

from gateway.controller.tool_context import ToolContext
from gateway.storage import Storage
from gateway.storage.timers import Timer, Timers
from gateway.team.forges.connect import NoForge
from gateway.team.forges.port import ForgeError
from gateway.team.pull_requests import store
from gateway.team.pull_requests.poller import Poller
from gateway.team.pull_requests.reporter import Reporter
from gateway.team.pull_requests.store import UNOPENED, Watch
from gateway.team.repository.branch import PathsOf
from gateway.team.repository.checkout import checkout_of
from gateway.team.repository.remote import Remote

TIMER = "pull requests"  # its key is the site

_DORMANT_SECONDS = 60  # between looks at a site that the settings no longer give a way to


class Watches:
    """The way into the follow-through, for `publish` and for the timer."""

    def __init__(
        self, storage: Storage, timers: Timers, reporter: Reporter, paths_of: PathsOf
    ) -> None:
        self._storage, self._timers, self._reporter = storage, timers, reporter
        self._paths_of = paths_of
        self._pollers: dict[Remote, Poller] = {}
        timers.handle(TIMER, self._fire)

    async def start(
        self, context: ToolContext, branch: str, commit: str, number: int | None
    ) -> None:
        """Follow the branch's pull request for the conversation that publishes it.

        Call it with no number before opening one, so that a kill cannot leave it unwatched.
        """
        remote = checkout_of(context).paths.remote
        watch = Watch(
            site=remote.forge().site.key,
            branch=branch,
            number=number or UNOPENED,
            resource_id=context.resource_id,
            scope=context.scope or "",
            commit=commit,
            active_at=time.time(),
        )
        if number and not await store.is_known(self._storage.database, watch):
            # It was open before it was watched. What had been said by then is no news.
            with contextlib.suppress(ForgeError):
                said = await remote.forge().comments("pull_request", number)
                watch.seen = frozenset(comment.id for comment in said)
        due_at = time.time() + (0 if number else remote.table.poll_every.total_seconds())
        async with context.lease.core.change() as change:  # even if the run has been stopped
            await self._reporter.published(change, watch)
            self._timers.set(change.tx, TIMER, watch.site, due_at)

    async def _fire(self, timer: Timer) -> None:
        """Sets the next timer first, so that one process polls, and a kill ends no polling."""
        remotes = self._by_remote(await store.of_site(self._storage.database, timer.key))
        pauses = [remote.table.poll_every.total_seconds() for remote in remotes]
        async with self._storage.database.transaction() as tx:
            if not (await timer.claim(tx) and await store.is_any(tx, timer.key)):
                return
            due_at = time.time() + min(pauses, default=_DORMANT_SECONDS)
            self._timers.set(tx, TIMER, timer.key, due_at)
        for remote, watches in remotes.items():
            if remote not in self._pollers:
                self._pollers[remote] = Poller(remote, self._reporter, self._paths_of)
            await self._pollers[remote].poll(watches)

    def _by_remote(self, watches: list[Watch]) -> dict[Remote, list[Watch]]:
        """Places may reach one repository with different tokens.

        A watch is left out while its place has another repository, or no token.
        """
        found = defaultdict(list)
        for watch in watches:
            paths = self._paths_of(watch.resource_id, watch.scope)
            with contextlib.suppress(NoForge):
                if paths and paths.remote.forge().site.key == watch.site:
                    found[paths.remote].append(watch)
        return found
