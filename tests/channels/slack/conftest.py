import pytest

from channels.slack import plugin
from fakes.slack import FullerSlack
from gateway.testing import listening


@pytest.fixture(autouse=True)
def no_haste(monkeypatch):
    """A busy machine must not pass for a slow Slack."""
    monkeypatch.setattr("channels.slack.directory._PATIENCE", 30)
    monkeypatch.setattr("channels.slack.channel._OPTIONAL_SECONDS", 30)


@pytest.fixture
async def slack():
    async with FullerSlack() as simulator:
        yield simulator


@pytest.fixture
def ana(slack):
    return slack.user("ana")


@pytest.fixture
async def channel(slack):
    channel = plugin.create(slack.env())
    await channel.open()
    yield channel
    await channel.close()


@pytest.fixture
async def host(channel):
    async with listening(channel) as host:
        yield host
