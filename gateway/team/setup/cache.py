"""The results of a repository's set-ups, which no command can see or change.

Each entry is a folder named for its recipe and its dependencies, and holds:

    ready   what set-up made; it appears whole or not at all, and never changes
    spare   a copy made ahead of time, so that the next thread need not wait for one
    stale   present if somebody has asked for the entry to be built anew
"""

import asyncio
import logging
import os
import shutil
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from filelock import Timeout

from gateway.tasks import Tasks
from gateway.team import disk
from gateway.team.setup.capture import Manifest

KEPT_PER_RECIPE = 2
UNUSED_SECONDS = 14 * 24 * 3600
FREE_BYTES = 2**30  # that a copy must leave for the database, or a tenth of the disk if less

log = logging.getLogger(__name__)


class SetupCache:
    """One repository's cache. `tasks` takes the work that nobody waits for."""

    def __init__(self, folder: Path, tasks: Tasks) -> None:
        self._folder, self._tasks = folder, tasks

    async def take(self, key: str, target: Path, build: Callable[[Path], Awaitable[Path]]) -> None:
        """Put a private copy of an entry at `target`. Raises `OSError` if the disk fails.

        If the entry is missing, `build` gets an empty folder and returns the result within it.
        Whoever else wants the entry meanwhile waits for that.
        """
        entry = self._folder / key
        async with disk.lock(_lock_of(entry)):
            await disk.remove_leftovers(entry, "*")
            if (entry / "stale").exists():
                await _empty(entry)
            if not (entry / "ready").exists():
                async with disk.scratch(entry, "build") as folder:
                    made = await build(folder)
                    await asyncio.to_thread(os.sync)  # or a power cut could leave it half written
                    made.rename(entry / "ready")
            await _make_spare(entry)
            (entry / "spare").rename(target)
        self._tasks.spawn(self._restock(entry))

    def clear(self, recipe: str) -> None:
        """Give up a recipe's entries, without waiting for one that is being built or copied."""
        for entry in self._folder.glob(f"{recipe}-*/"):
            with suppress(FileNotFoundError):
                (entry / "stale").touch()
        self._tasks.spawn(self._prune())

    async def _restock(self, entry: Path) -> None:
        try:
            await self._prune()
            async with disk.lock(_lock_of(entry)):
                if (entry / "ready").exists():
                    await _make_spare(entry)
        except OSError as error:
            log.warning("no spare copy of the set-up cache was made: %s", error)

    async def _prune(self) -> None:
        kept: list[str] = []
        for entry, used_at in self._entries().items():
            recipe = entry.name.partition("-")[0]
            is_usable = (entry / "ready").exists() and not (entry / "stale").exists()
            is_recent = time.time() - used_at < UNUSED_SECONDS
            if is_usable and is_recent and kept.count(recipe) < KEPT_PER_RECIPE:
                kept.append(recipe)
            else:
                await _remove_unless_busy(entry)

    def _entries(self) -> dict[Path, float]:
        """When each was last used, the latest first. Taking the spare changes that time."""
        found = {}
        for entry in self._folder.glob("*/"):
            with suppress(FileNotFoundError):
                found[entry] = entry.stat().st_mtime
        return dict(sorted(found.items(), key=lambda item: -item[1]))


async def _make_spare(entry: Path) -> None:
    if (entry / "spare").exists():
        return
    size, usage = Manifest.read(entry / "ready").size, shutil.disk_usage(entry)
    if usage.free < size + min(FREE_BYTES, usage.total // 10):
        raise OSError(f"the disk has no room for another {size / 2**20:,.0f} MB")
    async with disk.scratch(entry, "copy") as folder:
        await disk.copy(entry / "ready", folder / "spare")
        (folder / "spare").rename(entry / "spare")


async def _remove_unless_busy(entry: Path) -> None:
    with suppress(Timeout):
        async with await disk.lock(_lock_of(entry)).acquire(blocking=False):
            await _empty(entry)
            await disk.remove(entry)


async def _empty(entry: Path) -> None:
    """Move each part out of sight first, so that a kill leaves no half of one under its name."""
    async with disk.scratch(entry, "trash") as trash:
        for name in ("spare", "ready", "stale"):
            with suppress(FileNotFoundError):
                (entry / name).rename(trash / name)


def _lock_of(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.lock")
