"""A copy of a SQLite database that is in use."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from gateway.storage import StorageError


def back_up(source: Path, target: Path) -> None:
    """`target` appears whole, with mode 600, or not at all. Writers are not held up."""
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as folder:
        draft = Path(folder, "draft")
        draft.touch(mode=0o600)
        try:
            with (
                closing(sqlite3.connect(f"{source.as_uri()}?mode=rw", uri=True)) as live,
                closing(sqlite3.connect(draft)) as copy,
            ):
                live.backup(copy)  # in one step, and so of one moment
                copy.execute("PRAGMA journal_mode = DELETE")  # one file, with nothing beside it
                [verdict] = copy.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.Error as error:
            raise StorageError(f"cannot back up {source}: {error}") from error
        if verdict != "ok":
            raise StorageError(f"{source} is damaged: {verdict}")
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(target)
