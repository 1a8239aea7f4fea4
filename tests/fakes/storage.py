"""What the storage tests share."""

import asyncio
import contextlib
import inspect

from gateway.storage import Storage


async def until(probe, seconds=40):
    async with asyncio.timeout(seconds):
        while True:
            found = probe()
            if found := (await found if inspect.isawaitable(found) else found):
                return found
            await asyncio.sleep(0.01)


@contextlib.asynccontextmanager
async def peers(url, count=2):
    """Each has connections and a worker of its own, as a process would."""
    storages = [Storage(url) for _ in range(count)]
    try:
        yield await asyncio.gather(*(storage.open() for storage in storages))
    finally:
        await asyncio.gather(*(storage.aclose() for storage in storages))


async def defer(storage, key, detail="", kind="test", **options):
    async with storage._database.transaction() as tx:
        storage._cluster.defer(tx, kind, key, detail, **options)


def hurry(monkeypatch):
    """Take over after 2 s and not 10."""
    from gateway.storage.pg import heartbeat

    times = {"BEAT": 0.1, "SILENT": 2, "TRUSTED": 1.5, "GRACE": 1}
    for name, seconds in times.items():
        monkeypatch.setattr(heartbeat, f"{name}_SECONDS", seconds)


@contextlib.asynccontextmanager
async def silenced(storage):
    """No heartbeat leaves it, while its jobs go on."""
    async with storage._cluster._heartbeat._turn:
        yield
