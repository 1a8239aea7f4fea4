import asyncio
import contextlib
import subprocess
import sys

import pytest

from channels.telegram import plugin
from fakes.host import until
from fakes.telegram import FakeTelegram, message
from gateway.chat.port import Unavailable
from gateway.testing import RecordingHost


@pytest.fixture
async def chat():
    async with FakeTelegram() as chat:
        await chat.push(message("waiting"))  # so that the look for another poller ends at once
        yield chat


async def problems(env):
    return [(f.level, f.setting, f.text) for f in await plugin.check(env) if f.level != "ok"]


def test_importing_the_plugin_loads_no_sdk():
    code = "import sys, channels.telegram; print({'telegram', 'aiohttp'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_a_sound_bot_passes_and_loses_no_message_to_the_check(chat):
    assert await problems(chat.env()) == []
    assert [found.level for found in await plugin.check_rivals(chat.env())] == ["ok"]
    assert len(chat.updates.pending) == 1


async def test_privacy_mode_is_a_warning(chat):
    chat.privacy = True
    [(level, _, text)] = await problems(chat.env())
    assert level == "warning" and "/setprivacy" in text


@pytest.mark.parametrize(
    ("env", "setting"),
    [
        ({"TELEGRAM_BOT_TOKEN": "@my_bot"}, "TELEGRAM_BOT_TOKEN"),
        ({"TELEGRAM_API_URL": "localhost:8081"}, "TELEGRAM_API_URL"),
        ({"TELEGRAM_WEBHOOK_URL": "example.com/hook"}, "TELEGRAM_WEBHOOK_URL"),
        ({"TELEGRAM_WEBHOOK_URL": "https://example.com"}, "TELEGRAM_WEBHOOK_SECRET"),
        (
            {"TELEGRAM_WEBHOOK_URL": "https://example.com", "TELEGRAM_WEBHOOK_SECRET": "a+b="},
            "TELEGRAM_WEBHOOK_SECRET",
        ),
    ],
)
async def test_a_wrong_setting_is_named(chat, env, setting):
    assert [found[:2] for found in await problems(chat.env() | env)] == [("failure", setting)]


@pytest.mark.parametrize("own", [False, True])
async def test_a_competing_webhook_is_named_by_its_host_and_left_alone(chat, own):
    chat.updates.set_webhook({"url": f"{chat.url}/hidden-path"})
    env = {"TELEGRAM_WEBHOOK_URL": chat.url, "TELEGRAM_WEBHOOK_SECRET": "secret"} if own else {}
    [(level, setting, text)] = await problems(chat.env() | env)
    assert (level, setting) == ("failure", "TELEGRAM_WEBHOOK_URL")
    assert "127.0.0.1" in text and "hidden-path" not in text
    assert chat.updates.webhook["url"].endswith("/hidden-path")


async def test_a_competing_poller_is_found(chat, monkeypatch):
    monkeypatch.setattr("channels.telegram.listener._RIVAL_SECONDS", 25)  # the rival cuts it short
    rival = plugin.create(chat.env())

    async def poll():
        while True:
            with contextlib.suppress(Unavailable):
                await rival.listen(RecordingHost())

    await rival.open()
    polling = asyncio.create_task(poll())
    await until(lambda: not chat.updates.pending)
    [found] = await plugin.check_rivals(chat.env())
    polling.cancel()
    await asyncio.wait([polling])
    await rival.close()
    assert found.level == "failure" and "another program" in found.text
