"""What a forge must do for the gateway: one repository's pull requests, issues and checks.

An adapter translates and nothing more. Who is heard, what starts a turn and what a pull request
says are decided above this port, once, for every forge. All text in these records was written by
somebody on the forge, and is untrusted.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Protocol

Kind = Literal["github", "gitlab", "gitea"]
Subject = Literal["pull_request", "issue"]  # GitLab numbers the two separately
Verdict = Literal["approved", "changes requested"]
CheckState = Literal["pending", "passed", "failed", "skipped"]

NAMES: Mapping[Kind, str] = {"github": "GitHub", "gitlab": "GitLab", "gitea": "Gitea"}


@dataclass(frozen=True, slots=True)
class Site:
    """Where a repository's API is."""

    kind: Kind
    api_url: str  # with no trailing slash
    project: str  # "owner/name"; on GitLab, with any subgroups in between

    @property
    def name(self) -> str:
        """The forge's name, for people."""
        return NAMES[self.kind]

    @property
    def key(self) -> str:
        """Identifies the repository in stored rows, whichever URL git reaches it by."""
        return f"{self.api_url} {self.project}".lower()


@dataclass(frozen=True, slots=True)
class Login:
    """What git signs in with over HTTP."""

    user: str
    password: str = field(repr=False)


@dataclass(frozen=True, slots=True)
class User:
    """An account on the forge."""

    id: int
    login: str
    is_bot: bool = False  # False where the payload does not say; `Forge.may_write` finds out


@dataclass(frozen=True, slots=True)
class Description:
    """What the gateway writes on a pull request."""

    title: str
    body: str
    draft: bool = False


@dataclass(frozen=True, slots=True)
class PullRequest:
    """A pull request, or on GitLab a merge request."""

    number: int
    url: str
    title: str  # without the prefix that marks a draft on some forges
    body: str  # with LF line ends
    author: User
    state: Literal["open", "merged", "closed"]
    draft: bool
    branch: str
    commit: str  # the branch's head
    from_fork: bool
    base: str  # the branch that it is to be merged into
    base_commit: str  # as the forge last saw that branch
    conflicts: bool | None  # None if the forge does not say, or does not know yet


@dataclass(frozen=True, slots=True)
class Issue:
    """An issue's opening."""

    number: int
    url: str
    title: str
    body: str
    author: User
    is_open: bool
    labels: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Comment:
    """A comment, a review's summary, or a comment on a line."""

    id: str  # unique within its issue or pull request, and unchanged by an edit
    author: User
    body: str
    url: str
    created_at: datetime
    verdict: Verdict | None = None
    path: str = ""  # the file, for a comment on a line
    line: int | None = None


@dataclass(frozen=True, slots=True)
class Check:
    """The latest result of one CI job or commit status."""

    name: str
    state: CheckState  # "skipped" also covers a cancelled job and one that is allowed to fail
    url: str
    summary: str = ""
    job: str = ""  # how `Forge.log` finds the log; only the adapter that made it reads it


class ForgeError(Exception):
    """A request failed. The text is fit to show to people, and holds no secret."""


class Unavailable(ForgeError):
    """The forge gave no usable answer. A write may have happened, so look before repeating it."""


class RateLimited(ForgeError):
    """Nothing was done. Requests fail at once, unsent, for the next `retry_after` seconds."""

    def __init__(self, text: str, retry_after: float) -> None:
        super().__init__(text)
        self.retry_after = retry_after


class Refused(ForgeError):
    """The token is wrong or lacks a permission. Nothing was done; the operator has to act."""


class NotFound(ForgeError):
    """There is no such thing, or the token may not see it."""


class Rejected(ForgeError):
    """The forge will not do this. Nothing was done, and repeating will not help."""


class Forge(Protocol):
    """One repository on one forge. Every method may do I/O and raise a `ForgeError`."""

    site: Site

    @property
    def is_near_limit(self) -> bool:
        """Whether little of the rate limit is left, so that what can wait should. No I/O."""

    async def git_login(self) -> Login | None:
        """The current login for git, or None if the repository's URL is on another host.

        Call it for each git command, because an App's token expires.
        """

    async def account(self) -> str:
        """The login that the gateway's comments appear under; empty if the forge will not say."""

    async def verify(self) -> str | None:
        """Check that the token may push and read pull requests. Returns a warning, if any."""

    async def may_write(self, user: User) -> bool:
        """Whether `user` is a person, not a bot, who may push to the repository now."""

    async def issue(self, number: int) -> Issue:
        """The issue with this number."""

    async def pull_request(self, number: int) -> PullRequest:
        """The pull request with this number."""

    async def find_pull_request(self, branch: str, commit: str) -> PullRequest | None:
        """The open pull request of our own `branch`, or else a closed one that ends at `commit`."""

    async def open_pull_request(self, branch: str, base: str, text: Description) -> PullRequest:
        """Open a pull request. One attempt: after an error, find it before trying again."""

    async def update_pull_request(self, pull: PullRequest, text: Description) -> PullRequest:
        """Replace the title and body, and make it a draft or ready. Safe to repeat."""

    async def recently_changed(self) -> Mapping[int, str]:
        """One page of the pull requests that changed last, each with a stamp of that change.

        It is a hint that costs one request. A check or a conflict need not change the stamp.
        """

    async def diff(self, number: int) -> str:
        """The pull request's unified diff. A huge one is cut at its end."""

    async def comments(self, subject: Subject, number: int) -> Sequence[Comment]:
        """All comments and submitted reviews, by anyone, oldest first."""

    async def comment(self, subject: Subject, number: int, body: str) -> str:
        """Post a comment and return its URL. One attempt. The text is never run as a command."""

    async def checks(self, pull: PullRequest) -> Sequence[Check]:
        """The checks on the pull request's head."""

    async def log(self, check: Check) -> str:
        """The end of the check's log; empty if the forge does not keep it."""
