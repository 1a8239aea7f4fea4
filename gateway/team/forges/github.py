"""GitHub and GitHub Enterprise, through the REST API."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from gateway.team.forges.adapter import (
    GitHubStyle,
    choose_pull,
    comment_of,
    oldest_first,
    stamps_of,
)
from gateway.team.forges.api import Json
from gateway.team.forges.github_app import HEADERS, App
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

_VERDICTS: dict[str, Verdict] = {"APPROVED": "approved", "CHANGES_REQUESTED": "changes requested"}
_STATES: dict[str | None, CheckState] = {
    None: "pending",  # a check run has no conclusion until it is complete
    "pending": "pending",
    "success": "passed",
    "failure": "failed",
    "error": "failed",
    "timed_out": "failed",
    "startup_failure": "failed",
}


class GitHub(GitHubStyle):
    """A `Forge`; the port documents each method."""

    headers: ClassVar[Mapping[str, str]] = HEADERS

    async def account(self) -> str:
        """An App is no user, and has a name of its own."""
        if isinstance(self._credentials, App):
            return await self._credentials.account()
        return await super().account()

    async def verify(self) -> str | None:
        """GitHub tells an App its permissions, and a token only those of its owner."""
        rights = await self._api.get(self._repo, lambda it: dict(it.get("permissions", {})))
        await self.recently_changed()
        if isinstance(self._credentials, App):
            return self._credentials.verify()
        if not rights.get("push", True) and await self.account():
            raise self._cannot_push()
        return None

    async def may_write(self, user: User) -> bool:
        """`author_association` would not do: a member of the organisation may only read."""
        if user.is_bot:
            return False
        path = f"{self._repo}/collaborators/{user.login}/permission"
        try:
            return await self._api.get(path, lambda it: it["permission"] in ("admin", "write"))
        except NotFound:
            return False

    async def find_pull_request(self, branch: str, commit: str) -> PullRequest | None:
        """See `Forge.find_pull_request`."""
        query = {"head": f"{self.site.project.partition('/')[0]}:{branch}", "state": "all"}
        pulls = await self._api.all(f"{self._repo}/pulls", self._pull, query)
        return choose_pull(pulls, branch, commit)

    async def open_pull_request(self, branch: str, base: str, text: Description) -> PullRequest:
        """See `Forge.open_pull_request`."""
        new = {"title": text.title, "body": text.body, "draft": text.draft}
        path = f"{self._repo}/pulls"
        return await self._api.send("POST", path, {"head": branch, "base": base, **new}, self._pull)

    async def update_pull_request(self, pull: PullRequest, text: Description) -> PullRequest:
        """Only the GraphQL API can make a pull request a draft, or ready."""
        path, new = f"{self._repo}/pulls/{pull.number}", {"title": text.title, "body": text.body}
        updated, node = await self._api.send(
            "PATCH", path, new, lambda it: (self._pull(it), it.get("node_id"))
        )
        if updated.draft != text.draft:
            name = "convertPullRequestToDraft" if text.draft else "markPullRequestReadyForReview"
            mutation = f"{name}(input: {{pullRequestId: $id}}) {{ clientMutationId }}"
            request = {"query": f"mutation($id: ID!) {{ {mutation} }}", "variables": {"id": node}}
            url = f"{self.site.api_url.removesuffix('/v3')}/graphql"
            if errors := await self._api.send("POST", url, request, _graphql_errors):
                raise Rejected(f"GitHub did not change whether it is a draft: {errors}")
        return replace(updated, draft=text.draft)

    async def recently_changed(self) -> dict[int, str]:
        """See `Forge.recently_changed`."""
        query = {"state": "all", "sort": "updated", "direction": "desc", "per_page": "50"}
        return await self._api.get(f"{self._repo}/pulls", stamps_of, query)

    async def diff(self, number: int) -> str:
        """See `Forge.diff`."""
        return await self._api.text(f"{self._repo}/pulls/{number}", "application/vnd.github.diff")

    async def comments(self, subject: Subject, number: int) -> list[Comment]:
        """A token's owner is also shown their own unsubmitted review, which is left out."""
        found = await self._plain_comments(number)
        if subject == "pull_request":
            path = f"{self._repo}/pulls/{number}"
            reviews = dict(filter(None, await self._api.all(f"{path}/reviews", _review)))
            on_lines = await self._api.all(f"{path}/comments", _line_comment)
            found += reviews.values()
            found += [one for review, one in on_lines if review is None or review in reviews]
        return oldest_first(found)

    async def checks(self, pull: PullRequest) -> list[Check]:
        """Check runs, and the older commit statuses."""
        path = f"{self._repo}/commits/{pull.commit}"
        try:
            runs = await self._api.all(f"{path}/check-runs", _check_run, under="check_runs")
        except Refused:  # a fine-grained token may be able to read Actions and not Checks
            runs = await self._actions_jobs(pull.commit)
        return runs + await self._api.all(f"{path}/status", _status, under="statuses")

    async def log(self, check: Check) -> str:
        """GitHub keeps the logs of Actions only, and redirects to another host for them."""
        if not check.job:
            return ""
        path = f"{self._repo}/actions/jobs/{check.job}/logs"
        return await self._api.text(path, HEADERS["Accept"], tail=True)

    async def _actions_jobs(self, commit: str) -> list[Check]:
        path, jobs = f"{self._repo}/actions/runs", []
        query = {"head_sha": commit}
        for run in await self._api.all(path, lambda it: int(it["id"]), query, "workflow_runs"):
            jobs += await self._api.all(f"{path}/{run}/jobs", _job, under="jobs")
        return jobs


def _graphql_errors(it: Json) -> str:
    return " ".join(error["message"] for error in it.get("errors", ()))


def _review(it: Json) -> tuple[int, Comment] | None:
    if it["state"] == "PENDING":
        return None
    return it["id"], comment_of(it, "review", _VERDICTS.get(it["state"]))


def _line_comment(it: Json) -> tuple[int | None, Comment]:
    line = it.get("line") or it.get("original_line")
    return it.get("pull_request_review_id"), comment_of(it, "line", line=line)


def _job(it: Json) -> Check:
    state = _STATES.get(it["conclusion"], "skipped")
    return Check(it["name"], state, it["html_url"] or "", job=str(int(it["id"])))


def _check_run(it: Json) -> Check:
    check, output = _job(it), it.get("output") or {}
    summary = "\n".join(filter(None, (output.get(key) for key in ("title", "summary", "text"))))
    is_actions = (it.get("app") or {}).get("slug") == "github-actions"
    return replace(check, summary=summary, job=check.job if is_actions else "")


def _status(it: Json) -> Check:
    state = _STATES.get(it["state"], "skipped")
    return Check(it["context"], state, it["target_url"] or "", it["description"] or "")
