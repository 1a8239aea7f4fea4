"""Whole folders: copied, deleted, and locked against other tasks and processes."""

import asyncio
import os
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE

from filelock import AsyncFileLock


def lock(path: Path) -> AsyncFileLock:
    """A lock that a killed process lets go of."""
    return AsyncFileLock(path, run_in_executor=False)


@asynccontextmanager
async def scratch(parent: Path, purpose: str) -> AsyncIterator[Path]:
    """A new folder that is deleted afterwards. The caller holds the lock for `remove_leftovers`."""
    await remove_leftovers(parent, purpose)
    (folder := parent / f"{purpose}-{secrets.token_hex(4)}").mkdir(parents=True)
    try:
        yield folder
    finally:
        await remove(folder)


async def remove_leftovers(parent: Path, purpose: str) -> None:
    """Delete the scratch folders that a killed process left, under a lock that covers them."""
    for leftover in list(parent.glob(f"{purpose}-*")):
        await remove(leftover)


async def copy(source: Path, target: Path) -> None:
    """Copy with links, modes and times. `cp` shares the blocks where the file system can."""
    process = await asyncio.create_subprocess_exec(
        "cp", "-a", source, target, stdin=DEVNULL, stdout=DEVNULL, stderr=PIPE
    )
    try:
        _, errors = await process.communicate()
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()
    if process.returncode:
        raise OSError(errors.decode(errors="replace").partition("\n")[0])


async def remove(folder: Path) -> None:
    """`delete` in a thread. What cannot be deleted stays."""
    await asyncio.to_thread(delete, folder, ignore_errors=True)


def delete(folder: Path, *, ignore_errors: bool = False) -> None:
    """Delete a folder, with the read-only ones that some build tools leave. It follows no link."""
    if is_folder(folder):
        shutil.rmtree(folder, ignore_errors=True)
    if is_folder(folder):
        _unlock(folder)
        for parent, names, _ in os.walk(folder):
            for name in names:
                _unlock(Path(parent, name))
        shutil.rmtree(folder, ignore_errors=ignore_errors)


def is_folder(path: Path) -> bool:
    """False for a link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def _unlock(path: Path) -> None:
    if is_folder(path):
        with suppress(OSError):
            path.chmod(0o700)
