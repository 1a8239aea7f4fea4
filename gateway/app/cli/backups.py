"""The commands that copy all of the data: `backup`, `restore` and `copy-database`."""

from datetime import UTC, datetime
from pathlib import Path

from gateway.app.cli.admin import opened, sqlite_file
from gateway.app.config.environment import keep_password
from gateway.app.config.errors import SettingsError
from gateway.app.config.settings import Settings
from gateway.operations import output
from gateway.operations.backup import Backup, take
from gateway.operations.restore import distrust
from gateway.operations.restore import restore as put_in_place
from gateway.storage import Storage, StorageError, copying
from gateway.storage.database import InUse
from gateway.team.repository.git import GitError

_RUNNING = "the gateway is running; stop it first"
_DISTRUSTED = (
    "Grants and the approvals of work under way are dropped, and calls that may have run since "
    "the backup count as outcome unknown. Repeat any `forget` or `users --remove` made since."
)


async def backup(settings: Settings, name: str) -> None:
    """Write a backup under `name`, or under the time if that is a folder."""
    if settings.database_url:
        raise SettingsError("the database is PostgreSQL; back it up with pg_dump --format=custom")
    sqlite_file(settings)
    folders, files = settings.folders, Backup(_target(settings, name))
    if taken := next(filter(Path.exists, reversed(files.files)), None):
        raise SettingsError(f"{taken} exists already; choose a new name")
    try:
        unreadable = await take(folders, files)
    except (StorageError, GitError) as error:
        raise SettingsError(str(error)) from None
    except OSError as error:
        raise SettingsError(f"cannot write {files.database}: {error.strerror}") from None
    for file in filter(Path.exists, reversed(files.files)):
        print(f"Wrote {file}.")
    for path in unreadable:
        print(output.line(f"Left out, as this user may not read it: {path}"))
    shared = f", and the shared workspace {folders.shared}" if folders.shared else ""
    secrets = ".env, MCP sign-ins, the web chat's secret"
    print(f"Left out: {secrets}, gateway.toml, caches that are made again{shared}.")


async def restore(settings: Settings, name: str | None, after_pg_restore: bool) -> None:
    """Put the backup `name` in place, or finish what `pg_restore` began."""
    if settings.database_url:
        await _finish_pg_restore(settings, after_pg_restore and not name)
    elif after_pg_restore or not name:
        raise SettingsError("the database is SQLite; name the file that `gateway backup` wrote")
    else:
        await _restore_sqlite(settings, Backup(Path(name).expanduser().absolute()))
    print(_DISTRUSTED)


async def copy_database(settings: Settings, url: str | None) -> None:
    """Copy the SQLite database into an empty PostgreSQL one."""
    if not (url := url or settings.database_url):
        raise SettingsError("name the PostgreSQL database, or set GATEWAY_DATABASE_URL")
    keep_password(url)
    if not Storage(url).is_postgres:
        raise SettingsError("the target must be like postgresql://user:password@host/name")
    try:
        counts = await copying.copy_database(str(sqlite_file(settings)), url)
    except StorageError as error:
        raise SettingsError(str(error)) from None
    print(f"Copied {sum(counts.values())} rows. Start the gateway with GATEWAY_DATABASE_URL set.")


def _target(settings: Settings, name: str) -> Path:
    target, folders = Path(name).expanduser(), settings.folders
    is_protected = target.resolve().is_relative_to(folders.data.resolve())
    for folder in (
        folders.workspaces,
        folders.repositories,
        None if is_protected else folders.shared,
    ):
        if folder and target.resolve().is_relative_to(folder.resolve()):
            raise SettingsError(f"the agent can read {folder}; put the backup elsewhere")
    if not (name.endswith("/") or target.is_dir()):
        return target
    try:
        target.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SettingsError(f"cannot make the folder {target}: {error.strerror}") from None
    return target / f"gateway-{datetime.now(UTC):%Y%m%d-%H%M%S}.db"


async def _restore_sqlite(settings: Settings, files: Backup) -> None:
    if not files.database.is_file():
        raise SettingsError(
            f"{files.database} is no file; name the database that `gateway backup` wrote"
        )
    try:
        restored = await put_in_place(files, settings.folders)
    except InUse:
        raise SettingsError(_RUNNING) from None
    except StorageError as error:
        raise SettingsError(f"{error}; nothing was changed") from None
    except OSError as error:
        raise SettingsError(f"cannot restore {files.database}: {error}") from None
    print(f"Restored {files.database}.")
    if restored.lacked_folders:
        print(f"There is no {files.folders}, so the folders and branches are as they were.")
    if restored.set_aside:
        print(f"What it replaced is in {restored.set_aside}; delete that once all is well.")


async def _finish_pg_restore(settings: Settings, is_restored: bool) -> None:
    if not is_restored:
        raise SettingsError(
            "the database is PostgreSQL; use pg_restore, and then run "
            "`gateway restore --after-pg-restore` before any gateway starts"
        )
    async with opened(settings) as storage, storage.database.transaction() as tx:
        if await storage.database.has_other_gateways(tx):
            raise SettingsError(_RUNNING)
        await distrust(tx)
