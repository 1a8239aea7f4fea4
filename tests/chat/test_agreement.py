"""Typed agreement approves nothing and refuses nothing."""

import pytest

from fakes.talk import BUILD, ask, click, command, everywhere, plan, ran, running, tell
from gateway.chat.approvals.agreement import is_bare
from rig.script import call

AGREEMENT = """
    yes|Yes.|YES!!!|y|yesss|Looks good!|looks good to me, thanks|LGTM 🚀|ok|O.K.|okay 👍🏽|👍
    :+1:|+1
    :thumbsup::skin-tone-3:|✅|✔️|Sure, go ahead|go for it|Do it|ship it :)
    approve|Approved.|I approve
    yes please|sounds good|That’s fine|let's do it|no objections|*yes*|`ok`|  yep \u00a0
    ｙｅｓ|Sí|ja|да
    好的|yes, approved, go ahead|Perfect, thank you!|makes sense|all good
    works for me|please proceed"""
FEEDBACK = """
    no|👎|yes 👎|:-1:|not good|don't do it|looks good but skip step 2|yes, and add tests|ok wait
    looks bad|is it|the plan|go back|do not|yes 2|ok ❌|/tmp|.|run it on staging|no thanks|no go"""


def _each(table):
    return [text for line in table.strip().split("\n") for text in line.split("|")]


@pytest.mark.parametrize(
    ("table", "bare"), [(AGREEMENT, True), (FEEDBACK, False)], ids=["yes", "no"]
)
def test_agreement_is_told_from_feedback(table, bare):
    assert [text for text in _each(table) if is_bare(text) != bare] == []


@everywhere
async def test_the_card_stays_and_the_bot_says_to_press_approve(platform):
    async with running(platform) as stage:
        thread = stage.thread()
        await ask(thread, plan(), call("write_file", path="log", content="written"))
        await tell(thread, "Looks good!")
        assert "Press Approve" in thread.text.replace("*", "")
        assert len(stage.model.requests) == 1 and not ran(stage)
        await click(thread, "Approve")
        assert ran(stage) == ["written"]


async def test_yes_answers_a_question_and_leaves_a_command_waiting():
    async with running(env=BUILD) as stage:
        await ask(dm := stage.dm(), call("ask_user", question="Go on?"), command())
        for _ in range(2):
            await tell(dm, "yes")
        assert f"Answered by {dm.user.name}: yes" in dm.text
        assert dm.labelled("Approve") and not ran(stage)
