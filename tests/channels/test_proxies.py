"""Every channel reaches its platform through the proxy that the environment names."""

import asyncio
from importlib import import_module

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from gateway.chat.port import Unavailable
from gateway.testing import listening
from rig import Discord, Slack, Telegram
from rig.server import free_port

pytestmark = pytest.mark.parametrize("platform", [Discord, Slack, Telegram])


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in ("http_proxy", "https_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


def create(chat, replace=("", "")):
    env = {name: value.replace(*replace) for name, value in chat.env().items()}
    return import_module(f"channels.{chat.name}").plugin.create(env)


async def test_https_is_tunnelled_through_the_proxy(platform, monkeypatch):
    methods = []

    async def refuse(request):
        methods.append(request.method)
        return web.Response(status=403)

    async with platform() as chat, RawTestServer(refuse) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"127.0.0.1:{proxy.port}")
        channel = create(chat, ("http://", "https://"))
        with pytest.raises(Unavailable):
            await channel.open()
        await channel.close()
    assert methods == ["CONNECT"]


async def test_calls_events_and_files_all_take_the_proxy(platform, monkeypatch):
    """The simulator serves as the proxy, and the addresses that it gives out lead nowhere."""
    async with platform() as chat:
        monkeypatch.setenv("HTTP_PROXY", chat.url)
        nowhere = free_port()
        monkeypatch.setattr(chat, "port", nowhere)
        async with listening(channel := create(chat)) as host:
            await asyncio.wait_for(chat.connected.wait(), 5)
            await chat.say(ana := chat.user("ana"), "see", chat.dm(ana), files={"a.txt": b"a"})
            [file] = (await host.next()).attachments
            assert str(nowhere) in chat.url and await channel.download(file, 9) == b"a"


async def test_a_host_in_no_proxy_is_reached_directly(platform, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("NO_PROXY", "example.com, 127.0.0.1")
    async with platform() as chat, listening(create(chat)) as host:
        assert host.connections == 1
