"""The configured repository: where it is, who we are to it, and the one mirror of it on disk."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from gateway.masking import keep_secret
from gateway.team.forges.address import host_of, url_parts
from gateway.team.repository.git import Git, GitError, locked
from gateway.team.settings import Repository

PREFIX = "threadgate/"  # of every branch that we make
_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$GIT_LOGIN" "$GIT_PASSWORD"; }; f"""
_TOKEN_LENGTH = 20  # a "user name" this long is a token


@dataclass(frozen=True)
class Heads:
    branches: dict[str, str]  # the commit of each
    default: str | None  # None in an empty repository


class Remote:
    def __init__(self, table: Repository, env: Mapping[str, str], folder: Path) -> None:
        self.table, self.env = table, env
        self.url = table.url  # without credentials
        self.token_env = table.token_env or "GITHUB_TOKEN"
        self.api_url = table.api_url or "https://api.github.com"
        self.token = env.get(self.token_env, "")
        self._login = {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "credential.helper",
            "GIT_CONFIG_VALUE_0": "",  # turns off the system's, which might store the password
        }
        parts = url_parts(table.url)
        path = parts["path"] if parts else table.url
        api_host = urlsplit(self.api_url).hostname or ""
        on_github = host_of(table.url) in (api_host, api_host.removeprefix("api."))
        name = path.strip("/").removesuffix(".git")
        self.github = table.github or (name if on_github and name.count("/") == 1 else None)
        if parts and "scheme" in parts.groupdict():
            self._take_login(parts, on_github)
        digest = hashlib.sha256(self.url.encode()).hexdigest()[:10]
        self.folder = folder / f"{re.sub(r'[^A-Za-z0-9]+', '-', Path(name).name)[:40]}-{digest}"
        self.mirror = self.folder / "mirror"

    async def heads(self, git: Git) -> Heads:
        listed = await git(
            "ls-remote", "--symref", "--", self.url, "HEAD", "refs/heads/*", env=self._login
        )
        found = re.findall(r"^(\w+)\trefs/heads/(.+)$", listed, re.MULTILINE)
        branches = {name: commit for commit, name in found}
        if wanted := (self.table.branch or "").strip():
            if wanted not in branches:
                raise GitError(f"it has no branch {wanted!r}, which repository.branch names")
            return Heads(branches, wanted)
        head = re.search(r"^ref: refs/heads/(.+)\tHEAD$", listed, re.MULTILINE)
        if head and head[1] in branches:
            return Heads(branches, head[1])
        theirs = [name for name in branches if not name.startswith(PREFIX)]
        if len(theirs) > 1:
            raise GitError("it names no default branch; set repository.branch")
        return Heads(branches, next(iter(theirs), None))

    async def fresh_start(self) -> str | None:
        """The default branch's commit as of now, fetched into the mirror."""
        async with locked(self.mirror, self.env) as git:
            await git.create()
            default = (await self.heads(git)).default
            return await self.fetch(git, default) if default else None

    @property
    def objects(self) -> Path:
        """The mirror's object store, which a command must be able to read to use git."""
        return self.mirror / "objects"

    async def default_commit(self) -> str | None:
        """The default branch's commit, or None in an empty repository."""
        return await self.fresh_start()

    async def blobs(self, commit: str) -> dict[str, str]:
        """Each path in `commit`, with an id that changes when the file's content does."""
        async with locked(self.mirror, self.env) as git:
            entries = (line.split("\t", 1) for line in await git.fields("ls-tree", "-r", commit))
        return {path: entry.split()[2] for entry, path in entries}

    async def export(self, commit: str, folder: Path) -> None:
        """Write the files of `commit` into an empty folder."""
        folder.mkdir(parents=True, exist_ok=True)
        async with locked(self.mirror, self.env, folder) as git:
            (self.mirror / "index").unlink(missing_ok=True)
            await git("read-tree", "--reset", "-u", commit)

    async def fetch(self, git: Git, branch: str) -> str:
        ref = f"refs/fetched/{hashlib.sha256(branch.encode()).hexdigest()[:16]}"
        refspec = f"+refs/heads/{branch}:{ref}"
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules")
        await git("fetch", *options, "--", self.url, refspec, env=self._login)
        if not (commit := await git("for-each-ref", "--format=%(objectname)", ref)):
            raise GitError("it is a shallow clone; run `git fetch --unshallow` there")
        return commit

    async def push(self, git: Git, commit: str, branch: str) -> None:
        refspec = f"{commit}:refs/heads/{branch}"
        await git("push", "--quiet", "--", self.url, refspec, env=self._login)

    def _take_login(self, parts: re.Match[str], on_github: bool) -> None:
        """Credentials reach git through its environment, and answer this one host only."""
        scheme, host, path = parts["scheme"].lower(), parts["host"], parts["path"]
        written, _, password = (parts["login"] or "").partition(":")
        if scheme not in ("http://", "https://"):
            self.url = f"{scheme}{written}{'@' * bool(written)}{host}{path}"
            return
        self.url, user = f"{scheme}{host}{path}", unquote(written)
        if len(user) >= _TOKEN_LENGTH and not password:
            keep_secret(user)
        # A GITHUB_TOKEN that happens to be set is not for some other host.
        meant = on_github or "token_env" in self.table.model_fields_set
        password = unquote(password) or (self.token if meant else "")
        if user or password:
            self._login |= {
                "GIT_LOGIN": user or "x-access-token",
                "GIT_PASSWORD": password,
                "GIT_CONFIG_COUNT": "2",
                "GIT_CONFIG_KEY_1": f"credential.{scheme}{host}.helper",
                "GIT_CONFIG_VALUE_1": _HELPER,
            }
