from dataclasses import replace
from types import SimpleNamespace

import pytest

from fakes.network import PRIVATE, PUBLIC, Names, site


@pytest.fixture
def context(context):
    async def record(fact):
        facts.append(fact)

    facts = []
    return replace(context, run=SimpleNamespace(record=record, facts=facts))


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
