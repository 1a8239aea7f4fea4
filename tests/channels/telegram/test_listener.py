import asyncio

import aiohttp
import pytest

from channels.telegram import plugin
from contract import test_platforms
from fakes.host import until
from fakes.telegram import PRIVATE, FakeTelegram, message
from gateway.chat.port import COMMANDS, Misconfigured, Unavailable
from gateway.testing import RecordingHost, listening

SECRET = {"X-Telegram-Bot-Api-Secret-Token": "a-webhook-secret"}


@pytest.fixture
async def chat():
    async with FakeTelegram() as chat:
        yield chat


async def test_an_update_is_confirmed_only_once_stored_and_keeps_its_id_over_a_restart(chat):
    class Stuck(RecordingHost):
        async def receive(self, incoming):
            await super().receive(incoming)
            await asyncio.Future()

    await chat.push(message("hi"))
    async with listening(plugin.create(chat.env()), Stuck()) as host:
        first = await host.next()
    async with listening(plugin.create(chat.env())) as host:
        assert await host.next() == first
        await until(lambda: not chat.updates.pending)


async def test_a_failed_store_keeps_its_chat_in_order_and_holds_up_no_other(chat):
    await chat.push(message("one"), message("elsewhere", chat=PRIVATE), message("two", number=11))
    host = RecordingHost()
    host.fail = 1
    async with listening(plugin.create(chat.env()), host):
        await until(lambda: not chat.updates.pending)
    texts = [incoming.text for incoming in host.received]
    assert texts[0] == "elsewhere"
    assert [text for text in texts if text != "elsewhere"] == ["one", "two"]


async def test_an_unreadable_update_blocks_nothing_and_its_text_is_not_logged(chat, caplog):
    await chat.push({"text": "private words"}, message("next"))
    async with listening(plugin.create(chat.env())) as host:
        assert (await host.next()).text == "next"
    assert "Skipped" in caplog.text and "private words" not in caplog.text


async def test_ids_that_start_again_lower_are_not_skipped(chat, monkeypatch):
    monkeypatch.setattr("channels.telegram.listener.POLL_SECONDS", 0.02)
    await chat.push(message("before"))
    async with listening(plugin.create(chat.env())) as host:
        await host.next()
        await until(lambda: len(chat.called("getUpdates")) > 3)
        assert "offset" not in chat.called("getUpdates")[-1]
        chat.updates.add({"update_id": 5, "message": message("a week later")}, again=False)
        assert (await host.next()).text == "a week later"


async def test_a_move_is_told_before_the_new_groups_first_message(chat):
    class Host(RecordingHost):
        async def moved(self, room, to):
            await asyncio.sleep(0.01)
            self.received.append((room, to))

    old = {"id": -5, "type": "group"}
    await chat.push(message(chat=old, migrate_to_chat_id=-100), message("hi"))
    async with listening(plugin.create(chat.env()), Host()) as host:
        first = await host.next()
        assert host.received == [("-5", "-100"), first]


async def test_listening_sets_the_menu_and_asks_for_its_own_kinds_of_update(chat):
    chat.updates.configure({"allowed_updates": ["poll"]})
    async with listening(plugin.create(chat.env())) as host:
        await until(lambda: chat.commands)
        await chat.push(message("hi"))
        assert (await host.next()).text == "hi"
    assert [command["command"] for command in chat.commands] == list(COMMANDS)


async def test_a_refused_menu_does_not_stop_the_bot(chat, caplog):
    chat.refuse("setMyCommands", 429, "Too Many Requests", retry_after=900)
    async with listening(plugin.create(chat.env())) as host:
        await until(lambda: "rate limited" in caplog.text)
        await chat.push(message("hi"))
        assert (await host.next()).text == "hi"


@pytest.mark.parametrize("privacy", [True, False])
async def test_privacy_mode_is_warned_of_at_start(privacy, caplog):
    async with FakeTelegram(privacy=privacy) as chat, listening(plugin.create(chat.env())):
        assert ("/setprivacy" in caplog.text) == privacy


async def test_polling_removes_an_old_webhook_and_keeps_what_waited(chat, caplog):
    await chat.push(message("waited"))
    chat.updates.set_webhook({"url": f"{chat.url}/old"})
    async with listening(plugin.create(chat.env())) as host:
        assert (await host.next()).text == "waited"
    assert "webhook" in caplog.text


async def test_a_second_poller_is_named_as_the_cause(chat):
    chat.refuse("getUpdates", 409, "Conflict: terminated by other getUpdates request")
    with pytest.raises(Unavailable, match="another program"):
        async with listening(plugin.create(chat.env())):
            pass


async def test_a_refused_webhook_address_names_its_setting(chat):
    chat.refuse("setWebhook", 400, "Bad Request: bad webhook: An HTTPS URL must be provided")
    env = {"TELEGRAM_WEBHOOK_URL": chat.url, "TELEGRAM_WEBHOOK_SECRET": "secret"}
    with pytest.raises(Misconfigured, match="TELEGRAM_WEBHOOK_URL"):
        async with listening(plugin.create(chat.env() | env)):
            pass


async def test_a_bare_webhook_host_gets_the_gateways_path(chat):
    env = {"TELEGRAM_WEBHOOK_URL": f"{chat.url}/", "TELEGRAM_WEBHOOK_SECRET": "secret"}
    channel = plugin.create(chat.env() | env)
    async with listening(channel):
        assert chat.updates.webhook["url"] == f"{chat.url}/telegram/webhook"
    assert not channel.exclusive and plugin.create(chat.env()).exclusive


@pytest.mark.parametrize(
    ("headers", "body", "status"),
    [
        ({}, {"json": {"update_id": 1, "message": message("hi")}}, 401),
        (dict.fromkeys(SECRET, "wrong"), {"json": {"update_id": 1, "message": message("hi")}}, 401),
        (dict.fromkeys(SECRET, "wröng"), {"json": {"update_id": 1, "message": message("hi")}}, 401),
        (SECRET, {"data": b"\xff{"}, 400),
        (SECRET, {"json": [1]}, 400),
        (SECRET, {"json": {"update_id": 1, "message": 3}}, 200),
    ],
)
async def test_the_webhook_stores_nothing_without_the_secret_or_an_update(headers, body, status):
    async with (
        test_platforms.TestTelegramWebhook.driver().running() as driver,
        listening(driver.channel) as host,
    ):
        url = driver.env()["TELEGRAM_WEBHOOK_URL"]
        async with aiohttp.request("POST", url, headers=headers, **body) as response:
            assert (response.status, host.received) == (status, [])


async def test_a_webhook_host_that_does_not_resolve_yet_is_tried_again(chat):
    said = "Bad Request: bad webhook: Failed to resolve host: Temporary failure in name resolution"
    chat.refuse("setWebhook", 400, said)
    env = {"TELEGRAM_WEBHOOK_URL": chat.url, "TELEGRAM_WEBHOOK_SECRET": "secret"}
    with pytest.raises(Unavailable, match=r"TELEGRAM_WEBHOOK_URL.*resolve host"):
        async with listening(plugin.create(chat.env() | env)):
            pass
