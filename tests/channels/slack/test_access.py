"""Whom `slack:*` lets in."""

import pytest

from channels.slack import directory
from fakes.gateway import running
from fakes.slack import FullerSlack
from gateway.chat.inbound import ordering
from rig.script import say

EVERYONE_AND_BOB = {"GATEWAY_ALLOWED_USERS": "slack:*,$bob"}


@pytest.mark.parametrize("facts", [{"is_restricted": True}, {"team_id": "T0PARTNER"}])
async def test_a_guest_or_a_partner_gets_in_only_by_id(facts):
    async with running(FullerSlack(), env=EVERYONE_AND_BOB) as stage:
        stage.chat.profiles = {stage.mallory.id: facts, stage.bob.id: facts}
        thread = stage.thread()
        await thread.turn()
        await thread.ask(say("intruded"), by=stage.mallory, mention=True)
        await thread.ask(say("named"), by=stage.bob)
        await thread.sees("named")
        await stage.idle()
        assert "intruded" not in thread.text


async def test_a_message_waits_while_slack_cannot_say_who_wrote_it(monkeypatch):
    monkeypatch.setattr(directory, "_FAILURE_LIFE", 0)
    monkeypatch.setattr(ordering, "_RETRY", 0.05)
    async with running(FullerSlack(), env=EVERYONE_AND_BOB) as stage:
        stage.chat.faults.inject("500", 10_000, "users.info")
        await (thread := stage.thread()).ask(say("member"))
        await thread.ask(say("named"), by=stage.bob, mention=True)
        await thread.sees("named")
        assert "member" not in thread.text
        stage.chat.faults.clear()
        await thread.sees("member")
        assert not stage.violations()
