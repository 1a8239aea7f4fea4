import pytest

from fakes.controller import Bench


@pytest.fixture
async def bench():
    """In memory."""
    yield (made := Bench())
    await made.aclose()


@pytest.fixture
async def stored(database):
    """On each kind of database."""
    yield (made := Bench(database))
    await made.aclose()
