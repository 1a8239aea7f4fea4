"""What the adapters share. Gitea's API is modelled on GitHub's, so those two share more."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import ClassVar

from gateway.team.forges.api import Api, Credentials, Json
from gateway.team.forges.port import (
    Check,
    Comment,
    Issue,
    Login,
    PullRequest,
    Refused,
    Site,
    Subject,
    User,
    Verdict,
)


class Adapter:
    """Signs in to a forge."""

    git_user: ClassVar[str] = "x-access-token"
    headers: ClassVar[Mapping[str, str]] = {}
    page_size: ClassVar[tuple[str, int]] = ("per_page", 100)

    def __init__(self, site: Site, credentials: Credentials, serves_git: bool) -> None:
        self.site = site
        self._credentials, self._serves_git = credentials, serves_git
        self._api = Api(site, credentials, self.headers, self.page_size)
        self._account: str | None = None

    @property
    def is_near_limit(self) -> bool:
        """See `Forge.is_near_limit`."""
        return self._api.is_near_limit

    async def git_login(self) -> Login | None:
        """See `Forge.git_login`."""
        return Login(self.git_user, await self._credentials.token()) if self._serves_git else None

    async def account(self) -> str:
        """See `Forge.account`."""
        if self._account is None:
            try:
                self._account = await self._api.get(
                    "/user", lambda me: str(me.get("login") or me["username"])
                )
            except Refused:  # a token can be good for the repository and not for this
                return ""
        return self._account

    def _cannot_push(self) -> Refused:
        return Refused(f"{self._credentials.source} may read {self.site.project}, but not push.")


class GitHubStyle(Adapter):
    """The requests and payloads that are the same on GitHub and Gitea."""

    @property
    def _repo(self) -> str:
        return f"/repos/{self.site.project}"

    async def issue(self, number: int) -> Issue:
        """See `Forge.issue`."""
        return await self._api.get(f"{self._repo}/issues/{number}", _issue)

    async def pull_request(self, number: int) -> PullRequest:
        """See `Forge.pull_request`."""
        return await self._api.get(f"{self._repo}/pulls/{number}", self._pull)

    async def comment(self, subject: Subject, number: int, body: str) -> str:
        """See `Forge.comment`."""
        path = f"{self._repo}/issues/{number}/comments"
        return await self._api.send("POST", path, {"body": body}, lambda it: str(it["html_url"]))

    async def _plain_comments(self, number: int) -> list[Comment]:
        path = f"{self._repo}/issues/{number}/comments"
        return await self._api.all(path, lambda it: comment_of(it, "comment"))

    def _pull(self, it: Json) -> PullRequest:
        head, base = it["head"], it["base"]
        is_merged = it.get("merged") or it.get("merged_at")
        return PullRequest(
            number=int(it["number"]),
            url=it["html_url"],
            title=it["title"],
            body=text_of(it["body"]),
            author=user_of(it["user"]),
            state="merged" if is_merged else "open" if it["state"] == "open" else "closed",
            draft=bool(it.get("draft")),
            branch=head["ref"],
            commit=head["sha"],
            from_fork=(head["repo"] or {}).get("id") != base["repo"]["id"],
            base=base["ref"],
            base_commit=base["sha"],
            conflicts=None if it.get("mergeable") is None else not it["mergeable"],
        )


def choose_pull(pulls: Iterable[PullRequest], branch: str, commit: str) -> PullRequest | None:
    """What `Forge.find_pull_request` promises. No forge's own filter is relied on."""
    ours = [pull for pull in pulls if pull.branch == branch and not pull.from_fork]
    fitting = [pull for pull in ours if pull.state == "open" or pull.commit == commit]
    return max(fitting, key=lambda pull: (pull.state == "open", pull.number), default=None)


def oldest_first(comments: Iterable[Comment]) -> list[Comment]:
    """In order of writing, without reviews that only wrap their line comments."""
    return sorted((it for it in comments if it.body or it.verdict), key=lambda it: it.created_at)


def newest_of_each(statuses: Iterable[tuple[int, Check]]) -> list[Check]:
    """For each name, the check with the greatest id."""
    return list({it.name: it for _, it in sorted(statuses, key=lambda it: it[0])}.values())


def text_of(value: str | None) -> str:
    """A body, which a forge may give as null and a browser sends with CRLF."""
    return (value or "").replace("\r\n", "\n")


def user_of(it: Json) -> User:
    """A GitHub or Gitea user. A deleted one is null; Gitea's own accounts have negative ids."""
    if not it:
        return User(0, "ghost", is_bot=True)
    return User(it["id"], it["login"], is_bot=it.get("type") == "Bot" or it["id"] < 0)


def comment_of(
    it: Json, kind: str, verdict: Verdict | None = None, line: int | None = None
) -> Comment:
    """A GitHub or Gitea comment or review. Each `kind` has its own series of ids."""
    return Comment(
        id=f"{kind} {it['id']}",
        author=user_of(it["user"]),
        body=text_of(it["body"]),
        url=it["html_url"],
        created_at=datetime.fromisoformat(it.get("submitted_at") or it["created_at"]),
        verdict=verdict,
        path=it.get("path") or "",
        line=line,
    )


def stamps_of(pulls: Json) -> dict[int, str]:
    """What `Forge.recently_changed` promises, from any forge's list."""
    return {int(it.get("iid") or it["number"]): str(it["updated_at"]) for it in pulls}


def _issue(it: Json) -> Issue:
    return Issue(
        number=int(it["number"]),
        url=it["html_url"],
        title=it["title"],
        body=text_of(it.get("body")),
        author=user_of(it["user"]),
        is_open=it["state"] == "open",
        labels=tuple(one if isinstance(one, str) else one["name"] for one in it["labels"] or ()),
    )
