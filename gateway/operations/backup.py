"""A backup of a gateway on SQLite, taken while it runs: the database, and two files beside it."""

import os
import sqlite3
import tempfile
from contextlib import aclosing, closing
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from gateway.operations import archive
from gateway.operations.folders import Folders
from gateway.storage import StorageError, meta
from gateway.storage.sqlite import Sqlite

MANIFEST = "backup"  # its key in the copy's `meta` table


@dataclass(frozen=True)
class Backup:
    """The files of one backup. Only the database is always there."""

    database: Path

    @property
    def web(self) -> Path:
        """The web chat's own database."""
        return self.database.with_name(f"{self.database.name}.web")

    @property
    def folders(self) -> Path:
        """The conversations' folders, checkouts and branches."""
        return self.database.with_name(f"{self.database.name}.folders.tar.gz")

    @property
    def files(self) -> tuple[Path, ...]:
        """The database comes last, because a backup counts as made once that appears."""
        return self.web, self.folders, self.database


class Manifest(BaseModel):
    """What a restore needs to know about the gateway that a backup was taken of."""

    data: Path
    has_folders: bool


async def take(folders: Folders, backup: Backup) -> list[Path]:
    """The files appear whole and with mode 600. Returns what could not be read.

    The database is copied first, so that the folders hold all the work that it calls done.
    """
    target = backup.database
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as staging:
        draft = Backup(Path(staging, "draft"))
        back_up(folders.database, draft.database)
        if folders.web.exists():
            back_up(folders.web, draft.web)
        contents = archive.contents(folders)
        unreadable = await archive.pack(folders.data, contents, draft.folders) if contents else []
        manifest = Manifest(data=folders.data.resolve(), has_folders=bool(contents))
        async with aclosing(Sqlite(draft.database)) as copy:  # a `Storage` would upgrade it
            await copy.open()
            async with copy.transaction() as tx:
                meta.put(tx, MANIFEST, manifest.model_dump_json())
        for made, final in zip(draft.files, backup.files, strict=True):
            if made.exists():
                made.chmod(0o600)
                with made.open("rb") as file:
                    os.fsync(file.fileno())
                made.replace(final)
    return unreadable


def back_up(source: Path, target: Path) -> None:
    """Copy a SQLite database as it is at one moment, and check the copy. No writer is held up."""
    try:
        with (
            closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=rw", uri=True)) as live,
            closing(sqlite3.connect(target)) as copy,
        ):
            live.backup(copy)
            copy.execute("PRAGMA journal_mode = DELETE")  # one file, with nothing beside it
            [verdict] = copy.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        target.unlink(missing_ok=True)
        raise StorageError(f"cannot copy {source}: {verdict}")
    target.chmod(0o600)
