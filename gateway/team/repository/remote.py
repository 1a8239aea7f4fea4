"""The configured repository: where it is, how we sign in to it, and its one mirror on disk."""

import hashlib
import re
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from urllib.parse import unquote

from pydantic import Field

from gateway.controller.records import Record
from gateway.masking import keep_secret
from gateway.team.forges.address import url_parts
from gateway.team.forges.connect import NoForge, connect
from gateway.team.forges.port import Forge, ForgeError, Login
from gateway.team.repository import lfs, merging, submodules
from gateway.team.repository.git import Git, GitError, locked, read, write
from gateway.team.settings import Repository

PREFIX = "threadgate/"  # of every branch that we make
_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$GIT_LOGIN" "$GIT_PASSWORD"; }; f"""
_TOKEN_LENGTH = 20  # a "user name" this long is a token
_FETCH = ("fetch", "--quiet", "--prune", "--no-tags", "--no-write-fetch-head")
_MOST_PACKS = 50  # then they are joined, in a way that keeps the objects that no ref reaches
_ANSWER_SECONDS = 20  # how long a request waits for the remote when an older fetch would do


class Fetched(Record):
    """The remote as one fetch found it."""

    began_at: float = 0
    branches: dict[str, str] = Field(default_factory=dict)  # the commit of each
    head: str | None = None  # the branch that the remote calls its default
    default: str | None = None  # the branch that this place works from; None if there is none

    @property
    def tip(self) -> str | None:
        """The default branch's commit."""
        return self.branches.get(self.default or "")


class _Failure(Record):
    at: float = 0
    reason: str = ""


class Remote:
    """A repository that conversations work on. Making one does no I/O.

    The mirror holds only what the remote has given out, so every conversation may read all of it.
    """

    def __init__(self, table: Repository, env: Mapping[str, str], folder: Path) -> None:
        self.table, self.env = table, env
        self.url = table.url  # without credentials
        self._forge: Forge | None = None
        self._origin = self._user = self._password = ""  # of an HTTP address
        parts = url_parts(table.url)
        name = (parts["path"] if parts else table.url).strip("/").removesuffix(".git")
        if parts and "scheme" in parts.groupdict():
            self._take_login(parts)
        self.name = Path(name).name
        digest = hashlib.sha256(self.url.encode()).hexdigest()[:10]
        self.folder = folder / f"{re.sub(r'[^A-Za-z0-9]+', '-', self.name)[:40]}-{digest}"
        self.mirror = self.folder / "mirror"

    @property
    def last_fetch(self) -> Fetched:
        """What the latest fetch that succeeded found. Its `began_at` is 0 if none has."""
        stored = Fetched.model_validate_json(read(self.mirror / "fetched") or "{}")
        return self._with_default(stored)

    @property
    def refs(self) -> str:
        """That fetch's branches, tags and pull requests' heads, in the format of `packed-refs`."""
        return read(self.mirror / "fetched-refs")

    def forge(self) -> Forge:
        """The repository's forge. Raises `NoForge`, with the reason, if it has none to use."""
        self._forge = self._forge or connect(self.table, self.env)
        return self._forge

    @property
    def has_forge(self) -> bool:
        """Whether `forge` gives one."""
        try:
            self.forge()
        except NoForge:
            return False
        return True

    async def fetch(self, max_age: float = 0, *, may_give_up: bool = False) -> Fetched:
        """Bring the mirror up to date, unless a fetch began in the last `max_age` seconds.

        With `may_give_up`, a remote that has been fetched before gets little time to answer.
        """
        asked_at = time.time()
        oldest = max(asked_at - max_age, float(read(self.mirror / "expired") or 0))
        if not oldest < self.last_fetch.began_at <= asked_at:
            async with locked(self.mirror, self.env) as git:
                # Whoever held the lock may just have done the work, or have waited in vain.
                if not oldest < self.last_fetch.began_at <= time.time():
                    await self._attempt(git, asked_at, may_give_up=may_give_up)
        return self._usable(self.last_fetch)

    def expire(self) -> None:
        """Have the next request fetch, in any process, however recent the last fetch was."""
        write(self.mirror / "expired", repr(time.time()))

    async def verify(self) -> None:
        """Raise `GitError` unless the remote can be read and has a default branch to start from."""
        async with locked(self.mirror, self.env) as git:
            await git.create()
            self._usable(self._with_default(_parse(await self._list(await self._signed_in(git)))))

    async def conflicts(self, branch: str, base: str) -> list[str]:
        """The files in which two of the remote's branches conflict, as of now."""
        branches = (await self.fetch()).branches
        if not {branch, base} <= branches.keys():
            return []
        async with locked(self.mirror, self.env) as git:
            return [*(await merging.merge(git, branches[base], branches[branch])).conflicts]

    async def download(self, commit: str) -> list[str]:
        """Fetch the submodules and LFS content of a commit that came from the remote.

        Returns what could not be had, and why.
        """
        async with locked(self.mirror, self.env) as git:
            if not ((trusted := self.last_fetch.tip) and await git.resolve(commit)):
                return []
            return await submodules.download(await self._signed_in(git), self.url, commit, trusted)

    async def push(self, git: Git, commit: str, branch: str, large: Collection[str] = ()) -> None:
        """Push a commit from a conversation's `git`, after the LFS content whose ids are `large`.

        The push is never forced.
        """
        if large:
            async with locked(self.mirror, self.env) as mirror:
                trusted = self.last_fetch.tip or await mirror.commit(await mirror("mktree"), "none")
                store = git.directory / "lfs"
                await lfs.upload(await self._signed_in(mirror), self.url, trusted, store, large)
        signed_in = await self._signed_in(git)
        try:
            await signed_in("push", "--quiet", "--", self.url, f"{commit}:refs/heads/{branch}")
        finally:
            self.expire()

    async def _attempt(self, git: Git, asked_at: float, *, may_give_up: bool) -> None:
        failure = _Failure.model_validate_json(read(self.mirror / "failed") or "{}")
        if asked_at < failure.at <= time.time():
            raise GitError(failure.reason)
        try:
            if is_first := not self.last_fetch.began_at:
                await git.create()
            timeout = _ANSWER_SECONDS if may_give_up and not is_first else None
            await self._fetch(await self._signed_in(git), timeout)
        except GitError as error:
            failure = _Failure(at=time.time(), reason=str(error))
            write(self.mirror / "failed", failure.model_dump_json())
            raise

    async def _fetch(self, git: Git, timeout: float | None) -> None:
        began_at, known = time.time(), self.mirror / "listing"
        listing = await self._list(git, timeout)
        if listing != read(known):  # so an unchanged remote costs one request
            known.unlink(missing_ok=True)
            pulls = "merge-requests" if "\trefs/merge-requests/" in listing else "pull"
            wanted = {
                "refs/heads/*": "refs/remotes/origin/*",
                "refs/tags/*": "refs/tags/*",
                f"refs/{pulls}/*/head": "refs/pull/*/head",
            }
            refspecs = (f"+{theirs}:{ours}" for theirs, ours in wanted.items())
            await git.using("fetch.unpackLimit=1")(*_FETCH, "--", self.url, *refspecs)
            await git("pack-refs", "--all")
            if len([*self.mirror.glob("objects/pack/*.pack")]) > _MOST_PACKS:
                await git("repack", "-d", "--geometric=2", "--no-write-bitmap-index")
            kinds = ("refs/remotes/origin/", "refs/tags/", "refs/pull/")
            refs = await git("for-each-ref", "--format=%(objectname) %(refname)", *kinds)
            write(self.mirror / "fetched-refs", refs and f"{refs}\n")
        found = re.findall(r"^(\w+) refs/remotes/origin/(.+)$", self.refs, re.MULTILINE)
        listed, branches = _parse(listing), {name: commit for commit, name in found}
        if listed.branches and not branches:
            raise GitError("it is a shallow clone; run `git fetch --unshallow` there")
        fetched = Fetched(began_at=began_at, branches=branches, head=listed.head)
        write(self.mirror / "fetched", fetched.model_dump_json())
        if branches == listed.branches:  # nobody pushed between the listing and the fetch
            write(known, listing)

    async def _list(self, git: Git, timeout: float | None = None) -> str:
        patterns = ("HEAD", "refs/heads/*", "refs/tags/*", "refs/*/head")
        return await git("ls-remote", "--symref", "--", self.url, *patterns, timeout=timeout)

    def _with_default(self, fetched: Fetched) -> Fetched:
        """Places share the mirror, and each may name another branch."""
        theirs = [name for name in fetched.branches if not name.startswith(PREFIX)]
        fallback = theirs[0] if len(theirs) == 1 else None
        usual = fetched.head if fetched.head in fetched.branches else fallback
        return fetched.model_copy(update={"default": (self.table.branch or "").strip() or usual})

    def _usable(self, fetched: Fetched) -> Fetched:
        if fetched.default and not fetched.tip:
            raise GitError(f"it has no branch {fetched.default!r}, which repository.branch names")
        if not (fetched.default or all(name.startswith(PREFIX) for name in fetched.branches)):
            raise GitError("it names no default branch; set repository.branch")
        return fetched

    async def _signed_in(self, git: Git) -> Git:
        """`git` with credentials in its environment, which answer the repository's host only."""
        if not (login := await self._login()):
            return git
        helper = f"credential.{self._origin}.helper={_HELPER}"
        return git.using(helper, GIT_LOGIN=login.user, GIT_PASSWORD=login.password)

    async def _login(self) -> Login | None:
        if not self._origin:
            return None
        login = None
        if not self._password:
            try:
                login = await self.forge().git_login()
            except NoForge:
                pass
            except ForgeError as error:
                raise GitError(str(error)) from None
        # A token that happens to be set is not for some other host, unless `token_env` names it.
        named = self.env.get(self.table.token_env or "", "").strip()
        password = self._password or (login.password if login else named)
        user = self._user or (login.user if login else "x-access-token")
        return Login(user, password) if password or self._user else None

    def _take_login(self, parts: re.Match[str]) -> None:
        """Move the credentials out of the URL."""
        scheme, host, path = parts["scheme"].lower(), parts["host"], parts["path"]
        written, _, password = (parts["login"] or "").partition(":")
        if scheme not in ("http://", "https://"):
            self.url = f"{scheme}{written}{'@' * bool(written)}{host}{path}"
            return
        self._origin, self._user = scheme + host, unquote(written)
        self.url = self._origin + path
        if len(self._user) >= _TOKEN_LENGTH and not password:
            keep_secret(self._user)
        self._password = unquote(password)


def _parse(listing: str) -> Fetched:
    found = re.findall(r"^(\w+)\trefs/heads/(.+)$", listing, re.MULTILINE)
    head = re.search(r"^ref: refs/heads/(.+)\tHEAD$", listing, re.MULTILINE)
    return Fetched(branches={name: id for id, name in found}, head=head[1] if head else None)
