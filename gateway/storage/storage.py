"""`Storage`: an address, and once it is open the database and cluster behind it."""

import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Self

from gateway.extras import missing
from gateway.storage.cluster import Alone, Cluster
from gateway.storage.database import Database, NotSetUp, StorageError
from gateway.storage.schema import migrate
from gateway.storage.sqlite import Sqlite, unused


class Storage:
    """A SQLite file (or the folder for one), a `postgresql://` URL, or by default memory."""

    _database: Database
    _cluster: Cluster

    def __init__(self, url_or_path: str | os.PathLike[str] | None = None) -> None:
        self._address = os.fspath(url_or_path or ":memory:")
        self._opened: AsyncExitStack | None = None
        self._users, self._lent, self._counting = 0, False, asyncio.Lock()

    @property
    def database(self) -> Database:
        """The open database, for the gateway's own packages. Its tables are no public API."""
        return self._database

    @property
    def cluster(self) -> Cluster:
        """How the processes on the open database divide their work."""
        return self._cluster

    @property
    def is_open(self) -> bool:
        """Whether `open` has succeeded, and `aclose` has not been called since."""
        return self._opened is not None

    @property
    def is_postgres(self) -> bool:
        """Whether the address names a PostgreSQL database."""
        return self._address.lower().startswith(("postgresql://", "postgres://"))

    @property
    def files(self) -> tuple[Path, ...]:
        """The SQLite file and those beside it, whether or not they exist. Others have none."""
        path = None if self.is_postgres else self._path()
        suffixes = ("", "-wal", "-shm", "-journal", ".lock") if path else ()
        return tuple(Path(f"{path}{suffix}") for suffix in suffixes)

    async def open(self, *, exclusive: bool = True, create: bool = True) -> Self:
        """Connect and migrate. Only what runs no agent may pass `exclusive=False`.

        Raises:
            StorageError: it is out of reach, newer than this release, or in use; or it
                does not exist, and `create` is false.
        """
        if not self._opened:
            async with AsyncExitStack() as stack:
                if self.is_postgres:
                    await self._open_postgres(stack, create)
                else:
                    await self._open_sqlite(stack, exclusive, create)
                stack.push_async_callback(self._cluster.aclose)
                self._opened = stack.pop_all()
        return self

    async def aclose(self) -> None:
        """Disconnect. It may be opened again."""
        opened, self._opened = self._opened, None
        if opened:
            await opened.aclose()

    async def __aenter__(self) -> Self:
        return await self.open()

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    @asynccontextmanager
    async def shared(self) -> AsyncIterator[None]:
        """Open for as long as any controller uses it, or for longer if its owner opened it."""
        async with self._counting:
            if not self._users:
                self._lent = self.is_open
                await self.open()
            self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not (self._users or self._lent):
                await self.aclose()

    async def _open_postgres(self, stack: AsyncExitStack, create: bool) -> None:
        if not (find_spec("psycopg") and find_spec("procrastinate")):
            raise StorageError(missing("postgres"))
        from gateway.storage.pg.cluster import Peers
        from gateway.storage.pg.database import Postgres
        from gateway.storage.pg.pooler import require_sessions
        from gateway.storage.pg.schema import prepare

        await require_sessions(self._address)
        await prepare(self._address, create)
        self._database = Postgres(self._address)
        stack.push_async_callback(self._database.aclose)
        self._cluster = peers = Peers(self._address)
        await peers.open()

    def _path(self) -> Path | None:
        """The SQLite file, or None for memory."""
        name = self._address.removeprefix("sqlite:///")
        if "://" in name:
            raise StorageError("a database URL must start with postgresql:// or sqlite:///")
        if name == ":memory:":
            return None
        path = Path(name).expanduser().resolve()
        return path / "gateway.db" if path.is_dir() else path

    async def _open_sqlite(self, stack: AsyncExitStack, exclusive: bool, create: bool) -> None:
        if path := self._path():
            if not (create or os.path.exists(path)):
                raise NotSetUp(f"there is no database at {path}")
            try:
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                if not path.exists():
                    path.touch(mode=0o600)
                if exclusive:
                    stack.enter_context(unused(path, shared_in_process=True))
            except OSError as error:
                raise StorageError(f"cannot use {path}: {error.strerror}") from error
        self._database = database = Sqlite(path)
        self._cluster = Alone()
        await database.open()
        stack.push_async_callback(database.aclose)
        await migrate(database, create)
        await database.use_write_ahead_log()
