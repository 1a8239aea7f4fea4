import os
import socket
from contextlib import AsyncExitStack

import pytest

from gateway.models.catalogue import Catalogue
from gateway.models.gateways import Providers


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch, tmp_path):
    """Left alone, the clouds' SDKs look for the developer's credentials and a metadata server."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_", "AZURE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    look_up, strays = socket.getaddrinfo, []

    def guarded(host, *args, **more):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strays.append(host)
            raise socket.gaierror(f"a test may not reach {host}")
        return look_up(host, *args, **more)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    yield
    assert not strays


@pytest.fixture
async def resolve():
    """Gives the model for some variables and an id."""
    async with AsyncExitStack() as stack:

        async def resolve(env, model_id, options=None):
            catalogue = Catalogue([Providers(env, options and {model_id: options})])
            stack.push_async_callback(catalogue.aclose)
            return await catalogue.resolve(model_id)

        yield resolve


@pytest.fixture
async def connect(resolve):
    """Starts a fake provider of the given class; gives it and a model that talks to it."""
    async with AsyncExitStack() as stack:

        async def connect(kind, model_id=None, options=None):
            server = await stack.enter_async_context(kind())
            model_id = model_id or getattr(kind, "model_id", "openai/rig")
            options = options or getattr(kind, "options", None)
            return server, await resolve(server.env(), model_id, options)

        yield connect
