import asyncio
import json
import logging
import time

import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from slack_sdk.signature import SignatureVerifier

from channels.slack import SlackChannel, listener, plugin, receiver
from fakes.host import until
from fakes.slack import place
from gateway.chat.port import Button, Form, Misconfigured, Post, Whisper
from gateway.testing import RecordingHost, listening

FORM = Form("Request changes", "What should change?", "form-1", "Type it in the thread.")


class HeldHost(RecordingHost):
    """Stores nothing until it is let go."""

    def __init__(self):
        super().__init__()
        self.holding, self.let_go = asyncio.Event(), asyncio.Event()

    async def receive(self, incoming):
        self.holding.set()
        await self.let_go.wait()
        return await super().receive(incoming)


async def card(slack, channel):
    topic = slack.topic()
    await channel.send(place(topic), Post("Plan", (Button("Change", "change"),)), "k")
    return topic


async def test_a_mention_that_comes_twice_is_one_message(slack, ana, host):
    await slack.say(ana, "hi", slack.thread())
    first = await host.next()
    assert await host.next() == first
    assert (first.text, first.to_bot) == ("hi", True)


async def test_a_silent_socket_is_noticed_and_replaced_by_one(slack, ana, channel, monkeypatch):
    monkeypatch.setattr(listener, "HEARTBEAT", 0.3)
    slack.mute_next_socket()
    async with listening(channel) as host:
        monkeypatch.undo()
        await slack.say(ana, "still there?", slack.dm(ana))
        assert (await host.next()).text == "still there?"
        assert host.disconnections == ["the socket went silent"]
        assert host.connections == len(slack.called("apps.connections.open")) == 2
        assert len(slack.delivery.sockets) == 1


async def test_a_refresh_is_no_outage_and_the_old_socket_still_acknowledges(
    slack, ana, channel, monkeypatch
):
    # The message is held for over a second. Only a lost acknowledgement may bring it again.
    monkeypatch.setattr("rig.slack_delivery.DEADLINE", 30)
    async with listening(channel, HeldHost()) as host:
        old = slack.delivery.sockets[0]
        await slack.say(ana, "one", slack.dm(ana))
        await host.holding.wait()
        await slack.refresh()
        await until(lambda: host.connections == 2)
        host.let_go.set()
        await until(lambda: old.closed)
        await slack.say(ana, "two", slack.dm(ana))
        assert [(await host.next()).text for _ in "12"] == ["one", "two"]
        assert not host.disconnections


async def test_turning_socket_mode_off_names_the_switch(slack, channel):
    task = asyncio.create_task(channel.listen(RecordingHost()))
    await slack.connected.wait()
    await slack.delivery.sockets[0].send_json({"type": "disconnect", "reason": "link_disabled"})
    with pytest.raises(Misconfigured, match="Socket Mode is off"):
        await task


async def test_a_bad_app_token_is_not_retried(slack):
    channel = plugin.create(slack.env() | {"SLACK_APP_TOKEN": "xapp-wrong"})
    with pytest.raises(Misconfigured, match="SLACK_APP_TOKEN"):
        async with listening(channel):
            pass
    assert len(slack.called("apps.connections.open")) == 1


async def test_unreadable_and_unwanted_payloads_are_acknowledged_and_block_none(slack, ana, host):
    await slack.delivery.sockets[0].send_str("not json")
    for event in ({"type": "message", "channel": "C1"}, {"type": "app_home_opened"}, 7):
        assert await slack.delivery.interaction({"event": event}) == {}
    await slack.say(ana, "next", slack.dm(ana))
    assert (await host.next()).text == "next"


async def test_a_form_returns_to_the_thread_of_its_card(slack, ana, channel, host):
    topic, host.respond = await card(slack, channel), FORM
    await slack.click(ana, "Change", topic)
    press = await host.next()
    await until(lambda: slack.modals)
    host.respond = None
    await slack.answer(ana, "use <b> & less")
    form = await host.next()
    assert (form.conversation, form.data, form.text) == (place(topic), "form-1", "use <b> & less")
    assert form.id != press.id and not slack.violations


async def test_a_form_that_cannot_open_is_replaced_by_a_whisper(slack, ana, channel, host):
    topic, host.respond = await card(slack, channel), FORM
    slack.refuse("views.open", "expired_trigger_id")
    await slack.click(ana, "Change", topic)
    await until(lambda: FORM.otherwise in slack.text(topic, ana))


async def test_a_form_that_was_not_stored_stays_open(slack, ana, channel, host):
    topic, host.respond = await card(slack, channel), FORM
    await slack.click(ana, "Change", topic)
    await until(lambda: slack.modals)
    host.fail = 1
    await slack.answer(ana, "a long thought")
    await until(lambda: host.refused and slack.modals)
    assert not slack.violations


async def test_a_click_that_was_not_stored_is_told_privately(slack, ana, channel, host):
    topic, host.fail = await card(slack, channel), 1
    await slack.click(ana, "Change", topic)
    await until(lambda: "try again" in slack.text(topic, ana))
    assert slack.text(topic) == "Plan"


async def test_a_slow_store_still_meets_the_deadline(slack, ana, channel, monkeypatch):
    monkeypatch.setattr(receiver, "_PATIENCE", 0.01)
    async with listening(channel, HeldHost()) as host:
        host.respond, room = Whisper("Not yours"), slack.thread()
        assert await slack.delivery.interaction(slack._slashed(ana, "new", room).payloads[0]) == {}
        host.let_go.set()
        await until(lambda: slack.text(room, ana) == "Not yours")


async def test_a_commands_whisper_is_private_and_pings_nobody(slack, ana, host):
    host.respond, room = Whisper("<!channel> *no*"), slack.thread()
    await slack.slash(ana, "approve", room)
    await until(lambda: slack.text(room, ana) == "<!channel> *no*")
    assert not slack.text(room) and not slack.violations


@pytest.mark.slow
async def test_logs_hold_no_text_and_no_token(slack, ana, channel, caplog):
    caplog.set_level(logging.DEBUG)
    async with listening(channel) as host:
        host.fail = 1
        await slack.say(ana, "maple", slack.dm(ana))
        await channel.send((await host.next()).conversation, Post("maple"), "k")
    assert "Could not store" in caplog.text
    assert not any(secret in caplog.text for secret in ("maple", slack.token, slack.app_token))


async def test_http_takes_only_fresh_signed_requests_while_listening(slack):
    channel = SlackChannel(
        bot_token=slack.token, signing_secret="right", api_url=slack.env()["SLACK_API_URL"]
    )
    app = web.Application()
    app.add_routes(channel.routes())
    event = {"type": "message", "channel": "D1", "user": "U1", "ts": "1.0", "text": "é"}
    said = json.dumps({"type": "event_callback", "event": event}, ensure_ascii=False)

    async with TestClient(TestServer(app)) as client:

        async def post(body=said, secret="right", age=0):
            at = str(int(time.time()) - age)
            signature = SignatureVerifier(secret).generate_signature(timestamp=at, body=body)
            headers = {"X-Slack-Request-Timestamp": at, "X-Slack-Signature": signature}
            return (await client.post("/slack/events", data=body, headers=headers)).status

        assert await post() == 503
        async with listening(channel) as host:
            assert [await post(secret="wrong"), await post(age=600)] == [401, 401]
            assert (await client.post("/slack/events", data=said)).status == 401
            assert await post("{broken") == 400
            host.fail = 1
            assert await post() == 500
            assert not host.received
            assert await post() == 200
            assert [message.text for message in host.received] == ["é"]
        assert await post() == 503


def test_socket_mode_opens_no_route():
    assert SlackChannel(bot_token="b", app_token="a", signing_secret="s").routes() == []
