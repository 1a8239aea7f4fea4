"""Runs git on a directory of the gateway's own, with no setting that the agent could write."""

import asyncio
import fcntl
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

from gateway.masking import mask

_TIMEOUT_SECONDS = 900
_INHERITED = (
    *("PATH", "HOME", "TMPDIR", "SSH_AUTH_SOCK", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO"),
    *("http_proxy", "https_proxy", "HTTPS_PROXY", "ALL_PROXY", "no_proxy", "NO_PROXY"),
)
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_CONFIG_GLOBAL": os.devnull,  # an unsandboxed command can write the user's own
    # Refs are read from their files, and forges use SHA-1. Git 3 has other defaults for both.
    "GIT_DEFAULT_REF_FORMAT": "files",
    "GIT_DEFAULT_HASH": "sha1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_AUTHOR_NAME": "threadgate",
    "GIT_AUTHOR_EMAIL": "threadgate@localhost",
    "GIT_COMMITTER_NAME": "threadgate",
    "GIT_COMMITTER_EMAIL": "threadgate@localhost",
}
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    f"core.attributesFile={os.devnull}",
    f"core.excludesFile={os.devnull}",
    "core.fsmonitor=false",
    "core.fsync=objects,reference",
    "core.fsyncMethod=batch",  # one flush for all the objects that a command writes
    "core.quotePath=false",
    "credential.helper=",  # turns off the system's, which might store the password
    "submodule.recurse=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=60",
    # Branches borrow the mirror's objects, so it must never drop one.
    "gc.auto=0",
    "maintenance.auto=false",
)
# These outrank any .gitattributes, which could otherwise pick a program or hide a change.
_ATTRIBUTES = "* -working-tree-encoding !diff !merge !conflict-marker-size\n"
_LEFTOVERS = ("*.lock", "*.draft", "refs/**/*.lock", "objects/pack/tmp_*")


class GitError(Exception):
    """Something went wrong with the repository. The text is fit to show in a chat."""

    def __init__(self, text: str) -> None:
        super().__init__(mask(text))


class Entry(NamedTuple):
    """What a tree holds at one path."""

    mode: str
    id: str

    @property
    def is_submodule(self) -> bool:
        """Whether `id` is a commit of another repository."""
        return self.mode == "160000"

    @property
    def is_link(self) -> bool:
        """Whether this is a symbolic link."""
        return self.mode == "120000"

    @property
    def is_blob(self) -> bool:
        """Whether this is a file or a symbolic link, and not a submodule or an absent path."""
        return self.mode.startswith(("10", "12"))


@dataclass(frozen=True)
class Git:
    """One git directory, usable for as long as it is `locked`."""

    directory: Path
    lock: int
    env: Mapping[str, str] = field(repr=False)
    settings: tuple[str, ...]

    async def __call__(
        self,
        *args: str,
        stdin: str = "",
        into: IO[bytes] | None = None,
        may_fail: bool = False,
        timeout: float | None = None,
    ) -> str:
        """Run a git command and return its output, or write that `into` a file.

        With `may_fail`, exit status 1 is an answer ("no match", "conflicts") and not an error.
        """
        timeout = timeout or _TIMEOUT_SECONDS
        # Not a pipe: uvloop raises on writing to one whose reader has already exited.
        with tempfile.TemporaryFile() as given:
            given.write(os.fsencode(stdin))
            given.seek(0)
            process = await asyncio.create_subprocess_exec(
                _program(),
                *(word for setting in self.settings for word in ("-c", setting)),
                *args,
                stdin=given,
                stdout=into or subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self.directory,
                env=dict(self.env),
                pass_fds=[self.lock],  # a git that outlives a killed gateway keeps the lock
                start_new_session=True,
            )
        try:
            async with asyncio.timeout(timeout):
                output, errors = await process.communicate()
        except TimeoutError:
            raise GitError(f"git {args[0]} did not end within {timeout:g} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode and not (may_fail and process.returncode == 1):
            why = " ".join(mask(errors.decode(errors="replace")).split())[:600]
            raise GitError(f"git {args[0]} failed: {why}")
        return os.fsdecode(output or b"").removesuffix("\n")

    @property
    def index(self) -> Path:
        """The index file in use."""
        return Path(self.env.get("GIT_INDEX_FILE") or self.directory / "index")

    def using(self, *settings: str, **env: str | Path) -> "Git":
        """The same directory with more `name=value` settings and environment variables."""
        more = {name: str(value) for name, value in env.items()}
        return replace(self, env={**self.env, **more}, settings=(*self.settings, *settings))

    @contextmanager
    def draft_index(self, *, copy: bool = False) -> Iterator["Git"]:
        """Work on a throw-away index, which starts empty or as a copy of the real one."""
        draft = self.directory / f"{secrets.token_hex(8)}.draft"
        if copy:
            shutil.copy2(self.index, draft)
        try:
            yield self.using(GIT_INDEX_FILE=draft)
        finally:
            draft.unlink(missing_ok=True)

    async def create(self) -> None:
        """Make the git directory, or complete one that a crash left half made."""
        await self("init", "--quiet", "--template=")
        self.pin_attributes()

    def pin_attributes(self) -> None:
        """Write the attributes that no file in a checkout can override."""
        write(self.directory / "info/attributes", _ATTRIBUTES)

    async def fields(self, command: str, *args: str, may_fail: bool = False) -> list[str]:
        """The NUL-separated output of a command that prints file names."""
        return (await self(command, "-z", *args, may_fail=may_fail)).split("\0")[:-1]

    async def resolve(self, name: str) -> str:
        """The id that `name` stands for, or "" if there is no such object here."""
        found = await self("cat-file", "--batch-check=%(objectname)", "-z", stdin=f"{name}\0")
        return "" if found.endswith(" missing") else found

    async def commit_at(self, ref: str) -> str:
        """The commit at a full ref. Unless the ref has been packed, this starts no process."""
        return read(self.directory / ref).strip() or await self("rev-parse", ref)

    async def commit(self, tree: str, message: str, *parents: str) -> str:
        """Make a commit and return its id. No ref moves."""
        options = (word for parent in parents for word in ("-p", parent))
        return await self("commit-tree", *options, tree, stdin=mask(message))

    async def set_refs(self, refs: Mapping[str, str | None]) -> None:
        """Point each ref at a commit, or delete it."""
        lines = (f"update {ref} {id}\n" if id else f"delete {ref}\n" for ref, id in refs.items())
        await self("update-ref", "--stdin", stdin="".join(lines))

    async def contains(self, commit: str, ancestor: str) -> bool:
        """Whether `ancestor` is `commit` or part of its history."""
        return not await self("rev-list", "-1", ancestor, f"^{commit}")

    async def entries(
        self, tree: str, *options: str, paths: Iterable[str] = ()
    ) -> dict[str, Entry]:
        """Everything in a tree, or at and under `paths`."""
        listed = await self.fields("ls-tree", "-r", *options, tree, *literally(paths))
        lines = (line.split("\t", 1) for line in listed)
        return {path: Entry(*about.split()[::2]) for about, path in lines}

    async def changes(self, before: str, after: str) -> dict[str, Entry]:
        """Each path that differs, with what `after` holds there. A removed one has mode 000000."""
        fields = await self.fields("diff-tree", "-r", before, after)
        return {path: _sides(change)[1] for change, path in _pairs(fields)}

    async def versions(self, start: str, end: str) -> dict[str, list[Entry]]:
        """For each path that changed on the way: every version that it had, oldest first."""
        options = ("--reverse", "--first-parent", "--raw", "--no-abbrev", "--no-renames")
        fields = await self.fields("log", *options, "--format=", f"{start}..{end}")
        found: dict[str, list[Entry]] = {}
        for change, path in _pairs(fields):
            old, new = _sides(change)
            found.setdefault(path, [old]).append(new)
        return found

    async def stage(self, entries: Mapping[str, Entry]) -> None:
        """Put entries into the index, whatever the files hold. Mode 000000 removes a path."""
        lines = "".join(f"{mode} {id}\t{path}\0" for path, (mode, id) in entries.items())
        await self("update-index", "-z", "--index-info", stdin=lines)

    async def make_tree(self, entries: Mapping[str, Entry], start: str = "--empty") -> str:
        """The id of the tree `start` with `entries` laid over it."""
        with self.draft_index() as draft:
            await draft("read-tree", start)
            await draft.stage(entries)
            return await draft("write-tree")


@asynccontextmanager
async def locked(directory: Path, env: Mapping[str, str]) -> AsyncIterator[Git]:
    """Use a git directory alone. Any lock file of git's that is found in it is a dead process's."""
    known = {**os.environ, **env}
    own = {name: known[name] for name in _INHERITED if name in known} | _ENVIRONMENT
    # A relative entry would find programs in the checkout.
    own["PATH"] = os.pathsep.join(filter(os.path.isabs, os.get_exec_path(own)))
    own["GIT_DIR"] = str(directory)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with open(directory / "in-use", "w") as lock:
            await _acquire(lock.fileno())
            for leftover in [path for glob in _LEFTOVERS for path in directory.glob(glob)]:
                leftover.unlink()
            yield Git(directory, lock.fileno(), own, (*_SETTINGS, *_system_filters_off()))
    except OSError as error:
        raise GitError(f"the checkout's disk failed: {error.strerror}") from error


def literally(paths: Iterable[str]) -> list[str]:
    """Arguments that name exactly these paths, whatever characters they hold."""
    return [f":(literal){path}" for path in paths]


def write(path: Path, text: str) -> None:
    """Replace a small file, whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(os.fsencode(text))
    draft.replace(path)


def read(path: Path) -> str:
    """A small file's text, or "" if there is no such file."""
    try:
        return os.fsdecode(path.read_bytes())
    except FileNotFoundError:
        return ""


def _pairs(fields: list[str]) -> Iterator[tuple[str, str]]:
    return zip(fields[::2], fields[1::2], strict=True)


def _sides(raw_change: str) -> tuple[Entry, Entry]:
    old_mode, mode, old, new, _ = raw_change.lstrip("\n:").split()
    return Entry(old_mode, old), Entry(mode, new)


async def _acquire(lock: int) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        await asyncio.sleep(0.05)
    raise GitError("another process is still using it")


@cache
def _system_filters_off() -> tuple[str, ...]:
    """Settings that blank the system's filters, which the agent's .gitattributes could select."""
    listing = ("config", "--system", "--includes", "--name-only", "--get-regexp", r"^filter\.")
    found = subprocess.run([_program(), *listing], capture_output=True, text=True, cwd="/", env={})
    return tuple(f"{name}=" for name in found.stdout.splitlines())


def _program() -> str:
    if not (found := shutil.which("git")):
        raise GitError("git is not installed")
    return os.path.abspath(found)
