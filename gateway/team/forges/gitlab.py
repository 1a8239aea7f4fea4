"""GitLab, through the REST API. Its merge requests are the port's pull requests."""

import re
from datetime import datetime
from typing import ClassVar
from urllib.parse import quote

from gateway.team.forges.adapter import (
    Adapter,
    choose_pull,
    newest_of_each,
    oldest_first,
    stamps_of,
    text_of,
)
from gateway.team.forges.api import Json
from gateway.team.forges.port import (
    Check,
    CheckState,
    Comment,
    Description,
    Issue,
    NotFound,
    PullRequest,
    Subject,
    User,
    Verdict,
)

_DEVELOPER = 30  # the lowest access level that may push
_DRAFT = re.compile(r"(?:(?:draft:|\[draft\]|\(draft\))\s*)*", re.IGNORECASE)
_QUICK_ACTION = re.compile(r"^(?=/\w+(?:\s|$))", re.MULTILINE)
_FOLDERS: dict[Subject, str] = {"pull_request": "merge_requests", "issue": "issues"}
# A review's verdict appears only as a system note with these words.
_VERDICTS: dict[str, Verdict] = {
    "approved this merge request": "approved",
    "requested changes": "changes requested",
}
# `has_conflicts` is stale while GitLab checks, and also true for a branch with no commits.
_UNSURE = ("checking", "unchecked", "preparing", "commits_status")
_STATES: dict[str, CheckState] = {
    "success": "passed",
    "failed": "failed",
    "canceled": "skipped",
    "skipped": "skipped",
    "manual": "skipped",
}


class GitLab(Adapter):
    """A `Forge`; the port documents each method."""

    git_user: ClassVar[str] = "oauth2"

    @property
    def _project(self) -> str:
        return f"/projects/{quote(self.site.project, safe='')}"

    async def verify(self) -> str | None:
        """See `Forge.verify`."""
        levels = await self._api.get(self._project, _access_levels)
        if levels and max(levels) < _DEVELOPER:  # access through a shared group is not listed
            raise self._cannot_push()
        await self.recently_changed()
        return None

    async def may_write(self, user: User) -> bool:
        """A note does not say whether its author is a bot, but the author's profile does."""
        try:
            path = f"{self._project}/members/all/{user.id}"
            if not await self._api.get(path, lambda it: it["access_level"] >= _DEVELOPER):
                return False
            return await self._api.get(f"/users/{user.id}", lambda it: not it.get("bot"))
        except NotFound:
            return False

    async def issue(self, number: int) -> Issue:
        """See `Forge.issue`."""
        return await self._api.get(self._path("issue", number), _issue)

    async def pull_request(self, number: int) -> PullRequest:
        """See `Forge.pull_request`."""
        return await self._api.get(self._path("pull_request", number), _pull)

    async def find_pull_request(self, branch: str, commit: str) -> PullRequest | None:
        """See `Forge.find_pull_request`."""
        query = {"source_branch": branch, "state": "all"}
        pulls = await self._api.all(f"{self._project}/merge_requests", _pull, query)
        return choose_pull(pulls, branch, commit)

    async def open_pull_request(self, branch: str, base: str, text: Description) -> PullRequest:
        """See `Forge.open_pull_request`."""
        new = {"source_branch": branch, "target_branch": base, **_fields(text)}
        return await self._api.send("POST", f"{self._project}/merge_requests", new, _pull)

    async def update_pull_request(self, pull: PullRequest, text: Description) -> PullRequest:
        """See `Forge.update_pull_request`."""
        path = self._path("pull_request", pull.number)
        return await self._api.send("PUT", path, _fields(text), _pull)

    async def recently_changed(self) -> dict[int, str]:
        """See `Forge.recently_changed`."""
        query = {"state": "all", "order_by": "updated_at", "view": "simple", "per_page": "50"}
        return await self._api.get(f"{self._project}/merge_requests", stamps_of, query)

    async def diff(self, number: int) -> str:
        """See `Forge.diff`."""
        path = f"{self._path('pull_request', number)}/diffs"
        return "".join(await self._api.all(path, _file_diff))

    async def comments(self, subject: Subject, number: int) -> list[Comment]:
        """GitLab's docs say that the list of notes lacks replies, so this reads discussions."""
        path, page = f"{self._path(subject, number)}/discussions", self._page(subject, number)
        threads = await self._api.all(path, lambda it: [_note(page, one) for one in it["notes"]])
        return oldest_first(note for thread in threads for note in thread if note)

    async def comment(self, subject: Subject, number: int, body: str) -> str:
        """See `Forge.comment`."""
        path = f"{self._path(subject, number)}/notes"
        id = await self._api.send("POST", path, {"body": _inert(body)}, lambda it: it["id"])
        return f"{self._page(subject, number)}#note_{id}"

    async def checks(self, pull: PullRequest) -> list[Check]:
        """A commit's statuses are its CI jobs and the results that other systems report."""
        checks = await self._statuses(pull.commit)
        if not checks and (merged := await self._merged_result(pull)):
            return await self._statuses(merged)
        return checks

    async def log(self, check: Check) -> str:
        """See `Forge.log`."""
        if not check.job:
            return ""
        return await self._api.text(f"{self._project}/jobs/{check.job}/trace", tail=True)

    def _path(self, subject: Subject, number: int) -> str:
        return f"{self._project}/{_FOLDERS[subject]}/{number}"

    def _page(self, subject: Subject, number: int) -> str:
        return f"{self._web_url}/{_FOLDERS[subject]}/{number}"

    @property
    def _web_url(self) -> str:
        return f"{self.site.api_url.removesuffix('/api/v4')}/{self.site.project}/-"

    async def _statuses(self, commit: str) -> list[Check]:
        path = f"{self._project}/repository/commits/{commit}/statuses"
        statuses = await self._api.all(path, lambda it: (int(it["id"]), self._status(it)))
        return newest_of_each(statuses)

    async def _merged_result(self, pull: PullRequest) -> str | None:
        """The trial merge of the head that a "merged results" pipeline runs on, if there is one."""
        commit: str | None = await self._api.get(
            self._path("pull_request", pull.number),
            lambda it: (it.get("head_pipeline") or {}).get("sha"),
        )
        if commit in (None, pull.commit):
            return None
        path = f"{self._project}/repository/commits/{commit}"
        is_current = await self._api.get(path, lambda it: pull.commit in it["parent_ids"])
        return commit if is_current else None

    def _status(self, it: Json) -> Check:
        state = _STATES.get(it["status"], "pending")
        if state == "failed" and it.get("allow_failure"):
            state = "skipped"
        job = "" if it["target_url"] else str(it["id"])  # only an outside system gives a link
        url = it["target_url"] or f"{self._web_url}/jobs/{job}"
        return Check(it["name"], state, url, it["description"] or "", job)


def _inert(text: str) -> str:
    """GitLab runs a line such as `/merge` as a quick action, unless its slash is escaped."""
    return _QUICK_ACTION.sub(r"\\", text.replace("\r", ""))


def _fields(text: Description) -> dict[str, str]:
    title = _DRAFT.sub("", text.title, count=1)
    return {"title": f"Draft: {title}" if text.draft else title, "description": _inert(text.body)}


def _access_levels(project: Json) -> list[int]:
    return [it["access_level"] for it in project.get("permissions", {}).values() if it]


def _user(it: Json) -> User:
    return User(int(it["id"]), it["username"])


def _issue(it: Json) -> Issue:
    return Issue(
        number=int(it["iid"]),
        url=it["web_url"],
        title=it["title"],
        body=text_of(it["description"]),
        author=_user(it["author"]),
        is_open=it["state"] == "opened",
        labels=tuple(it["labels"]),
    )


def _pull(it: Json) -> PullRequest:
    state = it["state"]  # "locked" is an open one that is being merged
    return PullRequest(
        number=int(it["iid"]),
        url=it["web_url"],
        title=_DRAFT.sub("", it["title"], count=1),
        body=text_of(it["description"]),
        author=_user(it["author"]),
        state=state if state in ("merged", "closed") else "open",
        draft=bool(it.get("draft")),
        branch=it["source_branch"],
        commit=it["sha"] or "",
        from_fork=it["source_project_id"] != it["target_project_id"],
        base=it["target_branch"],
        base_commit=(it.get("diff_refs") or {}).get("start_sha", ""),
        conflicts=None if it.get("detailed_merge_status") in _UNSURE else it.get("has_conflicts"),
    )


def _note(page: str, it: Json) -> Comment | None:
    """An internal note is left out, because the answer to it might be public."""
    verdict = _VERDICTS.get(it["body"]) if it["system"] else None
    if it.get("internal") or (it["system"] and not verdict):
        return None
    position = it.get("position") or {}
    return Comment(
        id=f"note {it['id']}",
        author=_user(it["author"]),
        body="" if verdict else text_of(it["body"]),
        url=f"{page}#note_{it['id']}",
        created_at=datetime.fromisoformat(it["created_at"]),
        verdict=verdict,
        path=position.get("new_path") or "",
        line=position.get("new_line") or position.get("old_line"),
    )


def _file_diff(it: Json) -> str:
    old, new = f"a/{it['old_path']}", f"b/{it['new_path']}"
    before, after = (
        "/dev/null" if it["new_file"] else old,
        "/dev/null" if it["deleted_file"] else new,
    )
    hunks = it["diff"] or "(GitLab shows no lines for this file.)\n"
    return f"diff --git {old} {new}\n--- {before}\n+++ {after}\n{hunks}"
