"""Brings a database up to date with the numbered steps in `migrations/`."""

import importlib.util
import re
from pathlib import Path

from gateway.storage import meta
from gateway.storage.database import Database, InUse, NotSetUp, StorageError, Transaction

MIGRATIONS = Path(__file__).parent / "migrations"


async def migrate(database: Database, create: bool) -> None:
    """In one transaction, so that a crash or a second starting process finds all or nothing."""
    steps = _steps()
    async with database.transaction() as tx:
        tx.lock("schema")
        version = 0
        if await database.has_table(tx, "meta"):
            version = int(await meta.get(tx, "schema") or 0)
        elif not create:
            raise NotSetUp("the database is empty; `gateway run` sets it up")
        if version > len(steps):
            raise StorageError(
                f"the database has schema {version}, but this release knows only "
                f"{len(steps)}; it is untouched, and a newer threadgate will open it"
            )
        if 0 < version < len(steps) and await database.has_other_gateways(tx):
            # It would go on writing the old forms, and would drop the fields that it does not know.
            raise InUse("an older threadgate is running on this database; stop it before upgrading")
        for number, name in enumerate(steps[version:], version + 1):
            await _apply(name, database, tx)
            meta.put(tx, "schema", str(number))


def _steps() -> list[str]:
    names = sorted({file.stem for file in MIGRATIONS.glob("[0-9]*") if file.is_file()})
    for number, name in enumerate(names, 1):
        if not name.startswith(f"{number:03}_"):
            raise RuntimeError(f"the migration {name} should have the number {number:03}")
    return names


async def _apply(name: str, database: Database, tx: Transaction) -> None:
    if (sql := MIGRATIONS / f"{name}.sql").exists():
        script = re.sub(r"--.*", "", sql.read_text("utf-8")).format_map(database.types)
        for statement in filter(str.strip, script.split(";")):
            tx.execute(statement)
    file = MIGRATIONS / f"{name}.py"
    if file.exists() and (spec := importlib.util.spec_from_file_location(name, file)):
        module = importlib.util.module_from_spec(spec)
        assert spec.loader
        spec.loader.exec_module(module)
        await module.upgrade(tx)
