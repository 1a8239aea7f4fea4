"""One poll of a repository: reads the forge, and hands what is new to the reporter."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from gateway.team.forges.port import ForgeError, NotFound, PullRequest, RateLimited, Refused
from gateway.team.pull_requests.news import Observation, Visit, choose, compare
from gateway.team.pull_requests.reporter import Reporter
from gateway.team.pull_requests.store import UNOPENED, Key, Watch
from gateway.team.pull_requests.voices import sort_voices
from gateway.team.repository.branch import PathsOf
from gateway.team.repository.git import GitError
from gateway.team.repository.remote import Remote

_OPENING_SECONDS = 600  # how long a pull request that was about to be opened is looked for

log = logging.getLogger(__name__)


class Poller:
    """Polls one repository. Its memory only saves requests; the table has what was reported.

    So a kill, or a second process, may repeat a look and never repeats a report.
    """

    def __init__(self, remote: Remote, reporter: Reporter, paths_of: PathsOf) -> None:
        self._remote, self._forge, self._reporter = remote, remote.forge(), reporter
        self._paths_of = paths_of
        self._visits: dict[Key, Visit] = {}
        # For each pull request, the two commits that git last merged, and the files in conflict.
        self._merges: dict[Key, tuple[str, str, list[str]]] = {}
        self._failures = 0  # polls in a row
        self._polling = asyncio.Lock()

    async def poll(self, watches: Sequence[Watch]) -> None:
        """Does nothing while the last poll is still going."""
        if self._polling.locked():
            return
        async with self._polling:
            errors = await self._look_at_some(watches)
        if any(isinstance(error, RateLimited) for error in errors):
            return  # a rate limit ends by itself, and counts as neither failure nor recovery
        self._failures = self._failures + 1 if errors else 0
        if not errors:
            await self._reporter.recovered(watches)
        elif self._failures > 1 or isinstance(errors[0], Refused):  # one hiccup is no outage
            await self._reporter.trouble(watches, str(errors[0]))

    async def _look_at_some(self, watches: Sequence[Watch]) -> list[ForgeError]:
        for ended in self._visits.keys() - {watch.key for watch in watches}:
            del self._visits[ended]
            self._merges.pop(ended, None)
        try:
            stamps = await self._forge.recently_changed()
        except ForgeError as error:
            return [error]
        errors = []
        is_scarce = self._forge.is_near_limit  # what is left is for people's work
        for watch in choose(watches, self._visits, stamps, time.time(), only_urgent=is_scarce):
            errors += (failed := await self._look(watch))
            self._visits[watch.key] = Visit(time.time(), stamps.get(watch.number), bool(failed))
        return errors

    async def _look(self, watch: Watch) -> list[ForgeError]:
        """Report one pull request's news. Returns why any part of it could not be read."""
        try:
            if watch.number == UNOPENED:
                await self._find(watch)
                return []
            pull = await self._forge.pull_request(watch.number)
        except NotFound:  # the repository has just answered, so it is the pull request that is gone
            await self._reporter.end(watch, None)
            return []
        except ForgeError as error:
            return [error]
        if pull.state != "open":
            await self._end(watch, pull)
            return []
        found, errors = await self._observe(watch, pull)
        news, told = compare(watch, found, time.time())
        if told != watch:
            await self._reporter.tell(watch, told, news)
        return errors

    async def _find(self, watch: Watch) -> None:
        """`publish` is opening the pull request, or was killed while it did."""
        pull = await self._forge.find_pull_request(watch.branch, watch.commit)
        if pull or time.time() > watch.active_at + _OPENING_SECONDS:
            await self._reporter.found(watch, pull)

    async def _end(self, watch: Watch, pull: PullRequest) -> None:
        """After a merge, the conversation's next request starts from the new default branch."""
        if pull.state == "merged" and (paths := self._paths_of(watch.resource_id, watch.scope)):
            await paths.note_merged(watch.branch, pull.commit)
        await self._reporter.end(watch, pull)

    async def _observe(
        self, watch: Watch, pull: PullRequest
    ) -> tuple[Observation, list[ForgeError]]:
        """Each part is read apart, so a token that may not read checks still hears reviews."""
        found, errors = Observation(pull, conflicts=pull.conflicts), []
        try:
            comments = await self._forge.comments("pull_request", pull.number)
            new = [comment for comment in comments if comment.id not in watch.seen]
            heard = (await sort_voices(self._forge, new)).heard
            found = replace(found, comment_ids=frozenset(it.id for it in new), comments=heard)
        except ForgeError as error:
            errors.append(error)
        try:
            found = replace(found, checks=await self._forge.checks(pull))
        except ForgeError as error:
            errors.append(error)
        is_told = watch.conflicts and watch.commit == pull.commit
        if pull.conflicts is None or (pull.conflicts and not is_told):
            try:
                files = await self._conflicting_files(watch, pull)
            except GitError as error:
                log.warning("git could not tell whether #%d conflicts: %s", pull.number, error)
            else:
                conflicts = pull.conflicts or bool(files)
                found = replace(found, conflicts=conflicts, conflicting_files=files)
        return found, errors

    async def _conflicting_files(self, watch: Watch, pull: PullRequest) -> list[str]:
        """Git is asked, because a forge names no files and may not say whether there are any."""
        commits = (pull.commit, pull.base_commit)
        if pull.conflicts or self._merges.get(watch.key, ())[:2] != commits:
            files = await self._remote.conflicts(pull.branch, pull.base)
            self._merges[watch.key] = (*commits, files)
        return self._merges[watch.key][2]
