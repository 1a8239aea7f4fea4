"""Runs git on a directory of the gateway's own, with no setting that the agent could write."""

import asyncio
import fcntl
import os
import shutil
import signal
import tempfile
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import PIPE

from gateway.masking import mask

_TIMEOUT_SECONDS = 900
_INHERITED = (
    *("PATH", "HOME", "TMPDIR", "SSH_AUTH_SOCK", "GIT_SSH_COMMAND", "GIT_SSL_CAINFO"),
    *("http_proxy", "https_proxy", "HTTPS_PROXY", "ALL_PROXY", "no_proxy", "NO_PROXY"),
)
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_CONFIG_GLOBAL": os.devnull,  # an unsandboxed command can write the user's own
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
    "core.quotePath=false",
    "submodule.recurse=false",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=60",
    # Branches borrow the mirror's objects, so it must never drop one.
    "gc.auto=0",
    "maintenance.auto=false",
)
# These outrank any .gitattributes, which could otherwise pick a program or hide a change.
_ATTRIBUTES = "* -filter -working-tree-encoding !diff !merge\n"
_LEFTOVERS = ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*")


class GitError(Exception):
    """Its text is fit to show in a chat."""

    def __init__(self, text: str, status: int | None = None) -> None:
        super().__init__(mask(text))
        self.status = status


class Git:
    """One git directory, for as long as it is `locked`."""

    def __init__(self, directory: Path, env: dict[str, str], lock: int) -> None:
        self.directory, self._env, self._lock = directory, env, lock

    async def __call__(
        self, *args: str, stdin: str = "", env: Mapping[str, str] | None = None
    ) -> str:
        # Not a pipe: uvloop raises on writing to one whose reader has already exited.
        with tempfile.TemporaryFile() as given:
            given.write(os.fsencode(stdin))
            given.seek(0)
            process = await asyncio.create_subprocess_exec(
                _program(),
                *(word for setting in _SETTINGS for word in ("-c", setting)),
                *args,
                stdin=given,
                stdout=PIPE,
                stderr=PIPE,
                cwd=self.directory,
                env={**self._env, **(env or {})},
                pass_fds=[self._lock],  # a git that outlives a killed gateway keeps the lock
                start_new_session=True,
            )
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                output, errors = await process.communicate()
        except TimeoutError:
            raise GitError(f"git {args[0]} did not end within {_TIMEOUT_SECONDS} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                await process.wait()
        if process.returncode:
            why = " ".join(mask(errors.decode(errors="replace")).split())[:600]
            raise GitError(f"git {args[0]} failed: {why}", process.returncode)
        return os.fsdecode(output).removesuffix("\n")

    async def fields(self, command: str, *args: str) -> list[str]:
        """For output that holds file names."""
        return (await self(command, "-z", *args)).split("\0")[:-1]

    def on_a_draft_index(self) -> "Git":
        """For a look at the files after which no new one is tracked."""
        draft = shutil.copy2(self.directory / "index", self.directory / "index.draft")
        return Git(self.directory, self._env | {"GIT_INDEX_FILE": str(draft)}, self._lock)

    async def create(self) -> None:
        """Also completes a directory that a crash left half made."""
        await self("init", "--quiet", "--template=")
        write(self.directory / "info/attributes", _ATTRIBUTES)

    async def commit(self, tree: str, message: str, *parents: str) -> str:
        options = (word for parent in parents for word in ("-p", parent))
        return await self("commit-tree", *options, tree, stdin=mask(message))

    async def versions(self, start: str, end: str) -> dict[str, list[tuple[str, str]]]:
        """For each file that changed on the way: every mode and content it had, oldest first."""
        options = ("--reverse", "--first-parent", "--raw", "--no-abbrev", "--no-renames")
        fields = await self.fields("log", *options, "--format=", f"{start}..{end}")
        found: dict[str, list[tuple[str, str]]] = {}
        for change, path in zip(fields[::2], fields[1::2], strict=True):
            old_mode, mode, old, new, _ = change.lstrip("\n:").split()
            found.setdefault(path, [(old_mode, old)]).append((mode, new))
        return found

    async def contains(self, commit: str, ancestor: str) -> bool:
        return not await self("rev-list", "-1", ancestor, f"^{commit}")


@asynccontextmanager
async def locked(
    directory: Path, env: Mapping[str, str], work_tree: Path | None = None
) -> AsyncIterator[Git]:
    """Excludes every other task and process, so any lock file of git's is a dead one's."""
    known = {**os.environ, **env}
    own = {name: known[name] for name in _INHERITED if name in known} | _ENVIRONMENT
    own["GIT_DIR"] = str(directory)
    if work_tree:
        own["GIT_WORK_TREE"] = str(work_tree)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with open(directory / "in-use", "w") as lock:
            await _acquire(lock.fileno())
            for leftover in [path for glob in _LEFTOVERS for path in directory.glob(glob)]:
                leftover.unlink()
            yield Git(directory, own, lock.fileno())
    except OSError as error:
        raise GitError(f"the checkout's disk failed: {error.strerror}") from error


def write(path: Path, text: str) -> None:
    """Whole or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new")
    draft.write_bytes(os.fsencode(text))
    draft.replace(path)


def read(path: Path) -> str:
    return os.fsdecode(path.read_bytes()) if path.exists() else ""


async def _acquire(lock: int) -> None:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        await asyncio.sleep(0.05)
    raise GitError("another process is still using it")


def _program() -> str:
    if not (found := shutil.which("git")):
        raise GitError("git is not installed")
    return os.path.abspath(found)
