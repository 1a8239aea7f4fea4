import pytest

from fakes.network import PRIVATE, PUBLIC, Names, site


@pytest.fixture
def names(monkeypatch):
    names = Names(monkeypatch)
    names.update({"docs.example.com": PUBLIC, "inside.example.com": PRIVATE})
    return names


@pytest.fixture
async def public(names):
    async with site(PUBLIC) as server:
        yield server


@pytest.fixture
async def private(names):
    async with site(PRIVATE) as server:
        yield server
