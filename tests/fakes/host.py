"""Waiting for a condition."""

import asyncio


async def until(probe, seconds=15):
    """Return `probe()` once it is truthy."""
    async with asyncio.timeout(seconds):
        while not (found := probe()):
            await asyncio.sleep(0.01)
    return found
