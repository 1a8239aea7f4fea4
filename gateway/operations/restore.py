"""Puts a backup in the place of a stopped gateway's data."""

import shutil
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from gateway.chat.approvals import store as cards
from gateway.chat.approvals.waiting import reopen
from gateway.controller import permissions
from gateway.controller.records import ThreadRecord
from gateway.controller.store import thread_table
from gateway.operations import archive
from gateway.operations.backup import MANIFEST, Backup, Manifest, back_up
from gateway.operations.folders import Folders
from gateway.storage import Storage, StorageError, Transaction, meta
from gateway.storage.database import NotSetUp
from gateway.storage.sqlite import unused
from gateway.team import audit


@dataclass(frozen=True)
class Restored:
    """What a restore has done."""

    set_aside: Path | None  # holds what it replaced
    lacked_folders: bool  # so those that were there have stayed


async def restore(backup: Backup, folders: Folders) -> Restored:
    """Nothing is replaced until all of the backup has been read and checked.

    Raises:
        StorageError: a gateway is running, or the backup is damaged or of a newer release.
    """
    folders.data.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        unused(folders.database),
        tempfile.TemporaryDirectory(dir=folders.data, prefix=".restoring-") as staging,
    ):
        staged = Folders(Path(staging))
        manifest = await _stage_database(backup, staged, folders)
        if backup.web.exists():
            staged.web.parent.mkdir()
            back_up(backup.web, staged.web)
        if backup.folders.exists():
            archive.unpack(backup.folders, staged.data)
        is_whole = backup.folders.exists() or bool(manifest and not manifest.has_folders)
        aside = _set_aside(folders, with_folders=is_whole)
        # The database comes last, so that no gateway carries on from half a restore.
        for name, path in reversed(_parts(staged, with_folders=True).items()):
            _move(path, (folders.data / name).resolve())
    return Restored(aside, lacked_folders=not is_whole)


async def distrust(tx: Transaction, moved: tuple[Path, Path] | None = None) -> None:
    """Allow for all that may have happened since the database was copied.

    `moved` is where the data folder was then, and where it is now.
    """
    waiting = {card.call_id: card for card in await cards.everywhere(tx)}
    async for thread in thread_table.every(tx):
        if thread.grants or thread.run:
            _distrust_thread(thread, moved)
            for call in thread.run.pending if thread.run else ():
                if card := waiting.get(call.request.id):
                    await reopen(tx, card, call)
            thread_table.save(tx, thread)
    audit.record(tx, "restore", name="backup", outcome="restored")


def _distrust_thread(thread: ThreadRecord, moved: tuple[Path, Path] | None) -> None:
    thread.grants = []
    if not (run := thread.run):
        return
    run.withdraw_approval("plan")
    for call, _ in run.calls():
        if moved and call.root and Path(call.root).is_relative_to(moved[0]):
            call.root = str(moved[1] / Path(call.root).relative_to(moved[0]))
        if call.status == "ready" and run.status != "parked":
            call.status = "running"  # the next claim ends it as one that a crash cut off
        elif call.status == "ready" or (call.status, call.waits_for) == ("pending", "approval"):
            thread.doubts.append(permissions.digest(call.request))


async def _stage_database(backup: Backup, staged: Folders, folders: Folders) -> Manifest | None:
    """Returns its manifest, which a backup by an earlier release lacks."""
    back_up(backup.database, staged.database)
    try:
        storage = await Storage(staged.database).open(exclusive=False, create=False)
    except NotSetUp:
        raise StorageError(f"{backup.database} is not a backup of the gateway") from None
    async with storage, storage.database.transaction() as tx:
        text = await meta.get(tx, MANIFEST)
        manifest = Manifest.model_validate_json(text) if text else None
        meta.remove(tx, MANIFEST)
        await distrust(tx, (manifest.data, folders.data.resolve()) if manifest else None)
    return manifest


def _set_aside(folders: Folders, *, with_folders: bool) -> Path | None:
    if not (parts := _parts(folders, with_folders=with_folders)):
        return None
    prefix = f"replaced-{datetime.now(UTC):%Y%m%d-%H%M%S}-"
    aside = Path(tempfile.mkdtemp(dir=folders.data, prefix=prefix))
    for name, path in parts.items():
        _move(path, aside / name)
    return aside


def _parts(folders: Folders, *, with_folders: bool) -> dict[Path, Path]:
    """All that a backup replaces, by its name within the data folder. The database is first."""
    found = {
        # A database may be a link to another disk, and SQLite keeps its log beside the real file.
        Path(f"{file}{suffix}"): Path(f"{file.resolve()}{suffix}")
        for file in (folders.database, folders.web)
        for suffix in ("", "-wal", "-shm")
    }
    for folder in (folders.workspaces, folders.repositories) if with_folders else ():
        found |= {path: path for path in folder.glob("*")}  # the folder may be a mount point
    return {name.relative_to(folders.data): path for name, path in found.items() if path.exists()}


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    shutil.move(source, target)
