import pytest

from fakes.discord import Server, running
from rig import discord_objects


@pytest.fixture
async def server():
    async with Server() as server:
        yield server


@pytest.fixture
async def bot(server):
    async with running(server) as pair:
        yield pair


@pytest.fixture
def channel(bot):
    return bot[0]


@pytest.fixture
def host(bot):
    return bot[1]


@pytest.fixture
def ana(server):
    return server.user("ana")


@pytest.fixture
async def thread(server, channel, host, ana):
    """A thread that the bot opened under Ana's mention, as (the simulator's, the port's)."""
    seen = server.thread()
    await server.say(ana, "hello", seen)
    conversation = (await host.next()).conversation
    await channel.start_thread(conversation, "hello")
    return seen, conversation


@pytest.fixture
def everyone_has_role_7(monkeypatch):
    member = discord_objects.member
    monkeypatch.setattr(discord_objects, "member", lambda user: member(user) | {"roles": ["7"]})
