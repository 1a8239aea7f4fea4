"""Whom `slack:*` lets in."""

import pytest

from fakes.gateway import running
from fakes.slack import FullerSlack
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
