from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from fakes.openai import Responses
from gateway.models import gateways
from gateway.models.catalogue import Catalogue


@pytest.fixture
async def connect(monkeypatch):
    """Starts a fake provider of the given class; gives it and a model that talks to it."""
    async with AsyncExitStack() as stack:

        async def connect(kind):
            server = await stack.enter_async_context(kind())
            if kind is Responses:
                official = replace(gateways._PROVIDERS["openai"], url=f"{server.url}/v1")
                monkeypatch.setitem(gateways._PROVIDERS, "openai", official)
            catalogue = Catalogue([gateways.Providers(server.env())])
            stack.push_async_callback(catalogue.aclose)
            return server, await catalogue.resolve(getattr(kind, "model_id", "openai/rig"))

        yield connect
