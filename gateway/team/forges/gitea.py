"""Gitea and Forgejo."""

import logging
import re
from dataclasses import replace
from typing import ClassVar
from urllib.parse import urljoin, urlsplit

from gateway.team.forges.adapter import (
    GitHubStyle,
    choose_pull,
    comment_of,
    newest_of_each,
    oldest_first,
    stamps_of,
)
from gateway.team.forges.api import Json
from gateway.team.forges.port import (
    Check,
    CheckState,
    Comment,
    Description,
    NotFound,
    PullRequest,
    Refused,
    Rejected,
    Subject,
    User,
    Verdict,
)

_DRAFT = re.compile(r"(?:(?:WIP:|\[WIP\])\s*)*", re.IGNORECASE)
_WRITES = ("write", "admin", "owner")
_VERDICTS: dict[str, Verdict] = {"APPROVED": "approved", "REQUEST_CHANGES": "changes requested"}
_STATES: dict[str, CheckState] = {
    "pending": "pending",
    "success": "passed",
    "failure": "failed",
    "error": "failed",
}
_NOT_ADMIN = (
    "Gitea tells only a repository's administrators who may write to it. Make the token's "
    "account one, or members of teams that it cannot see will not be heard."
)

log = logging.getLogger(__name__)


class Gitea(GitHubStyle):
    """A `Forge`; the port documents each method."""

    page_size: ClassVar[tuple[str, int]] = ("limit", 50)

    async def verify(self) -> str | None:
        """See `Forge.verify`."""
        rights = await self._api.get(self._repo, lambda it: dict(it["permissions"]))
        if not rights.get("push"):
            raise self._cannot_push()
        await self.recently_changed()
        if rights.get("admin") or all((await self._teams()).values()):
            return None
        return _NOT_ADMIN

    async def may_write(self, user: User) -> bool:
        """Only an administrator may ask outright; any other token has to work it out."""
        if user.is_bot:
            return False
        path = f"{self._repo}/collaborators/{user.login}/permission"
        try:
            return await self._api.get(path, lambda it: it["permission"] in _WRITES)
        except NotFound:
            return False
        except Refused:
            return await self._is_known_to_write(user)

    async def find_pull_request(self, branch: str, commit: str) -> PullRequest | None:
        """Gitea cannot filter by branch, so this reads all open ones and the last closed ones."""
        path = f"{self._repo}/pulls"
        pulls = await self._api.all(path, self._pull, {"state": "open"})
        if found := choose_pull(pulls, branch, commit):
            return found
        query = {"state": "closed", "sort": "recentupdate", "limit": "50"}
        pulls = await self._api.get(path, lambda page: [*map(self._pull, page)], query)
        return choose_pull(pulls, branch, commit)

    async def open_pull_request(self, branch: str, base: str, text: Description) -> PullRequest:
        """See `Forge.open_pull_request`."""
        new = {"head": branch, "base": base, **_fields(text)}
        return await self._api.send("POST", f"{self._repo}/pulls", new, self._pull)

    async def update_pull_request(self, pull: PullRequest, text: Description) -> PullRequest:
        """See `Forge.update_pull_request`."""
        path = f"{self._repo}/pulls/{pull.number}"
        return await self._api.send("PATCH", path, _fields(text), self._pull)

    async def recently_changed(self) -> dict[int, str]:
        """See `Forge.recently_changed`."""
        query = {"state": "all", "sort": "recentupdate", "limit": "50"}
        return await self._api.get(f"{self._repo}/pulls", stamps_of, query)

    async def diff(self, number: int) -> str:
        """See `Forge.diff`."""
        return await self._api.text(f"{self._repo}/pulls/{number}.diff")

    async def comments(self, subject: Subject, number: int) -> list[Comment]:
        """Line comments are listed only under their review."""
        found = await self._plain_comments(number)
        if subject == "pull_request":
            path = f"{self._repo}/pulls/{number}/reviews"
            for id, review, has_lines in filter(None, await self._api.all(path, _review)):
                found.append(review)
                if has_lines:
                    found += await self._api.get(f"{path}/{id}/comments", _line_comments)
        return oldest_first(found)

    async def checks(self, pull: PullRequest) -> list[Check]:
        """The list holds every status ever set, so the newest of each name is taken."""
        path = f"{self._repo}/commits/{pull.commit}/statuses"
        statuses = await self._api.all(path, lambda it: (int(it["id"]), _status(it, pull)))
        return newest_of_each(statuses)

    async def log(self, check: Check) -> str:
        """A status names its job only by a link. Gitea 1.25 lists the runs, for an owner only."""
        if not check.job:
            return ""
        path, page = f"{self._repo}/actions", urlsplit(check.url).path
        query = {"head_sha": check.job}
        for run, run_page in await self._api.all(f"{path}/runs", _linked, query, "workflow_runs"):
            if page.startswith(f"{run_page}/"):
                jobs = await self._api.all(f"{path}/runs/{run}/jobs", _linked, under="jobs")
                if job := next((job for job, job_page in jobs if job_page == page), None):
                    return await self._api.text(f"{path}/jobs/{job}/logs", tail=True)
        return ""

    def _pull(self, it: Json) -> PullRequest:
        pull = super()._pull(it)
        title = _DRAFT.sub("", pull.title, count=1)
        return replace(
            pull,
            title=title,
            draft=pull.draft or title != pull.title,
            branch=it["head"]["label"],  # `ref` becomes refs/pull/N/head once the branch is deleted
            # `mergeable` is also false for a draft, and while Gitea is still checking.
            conflicts=False if it["mergeable"] else None,
        )

    async def _is_known_to_write(self, user: User) -> bool:
        """Those who can be assigned are the writers, plus the members of teams that only read."""
        assignable = await self._api.get(f"{self._repo}/assignees", _ids)
        if user.id not in assignable:
            return False
        teams = await self._teams()
        if all(teams.values()):
            return True
        for team in (team for team, writes in teams.items() if writes):
            try:
                return await self._api.get(f"/teams/{team}/members/{user.login}", bool)
            except (NotFound, Refused):
                continue
        log.warning("%s is not heard. %s", user.login, _NOT_ADMIN)
        return False

    async def _teams(self) -> dict[int, bool]:
        """For each team that has the repository, whether it may push."""
        try:
            return await self._api.get(f"{self._repo}/teams", _team_rights)
        except Rejected:  # 405: a person owns the repository
            return {}


def _fields(text: Description) -> dict[str, str]:
    title = _DRAFT.sub("", text.title, count=1)
    return {"title": f"WIP: {title}" if text.draft else title, "body": text.body}


def _ids(users: Json) -> set[int]:
    return {it["id"] for it in users}


def _team_rights(teams: Json) -> dict[int, bool]:
    return {
        int(it["id"]): (it.get("units_map") or {}).get("repo.code", it["permission"]) in _WRITES
        for it in teams
    }


def _linked(it: Json) -> tuple[int, str]:
    return int(it["id"]), urlsplit(it["html_url"]).path


def _review(it: Json) -> tuple[int, Comment, bool] | None:
    if it["state"] in ("PENDING", "REQUEST_REVIEW"):
        return None
    review = comment_of(it, "review", _VERDICTS.get(it["state"]))
    return int(it["id"]), review, bool(it["comments_count"])


def _line_comments(comments: Json) -> list[Comment]:
    return [
        comment_of(it, "line", line=it["position"] or it["original_position"] or None)
        for it in comments
    ]


def _status(it: Json, pull: PullRequest) -> Check:
    url = urljoin(pull.url, it["target_url"]) if it["target_url"] else ""  # Actions give a path
    job = pull.commit if "/actions/runs/" in url else ""
    return Check(it["context"], _STATES.get(it["status"], "skipped"), url, it["description"], job)
