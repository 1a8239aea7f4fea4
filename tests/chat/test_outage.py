"""What people see and can do while the model is down."""

import pytest

from fakes.talk import ask, click, give, plan, ran, running
from rig.script import call, fail, say

WRITE = call("write_file", path="log", content="written")
BRIEF = 'limits.model_outage = "0.01s"'


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("gateway.controller.run.model_call._PAUSES", (0, 0))


async def stalled(stage):
    """A thread whose approved work has given up on the model, which is back by now."""
    await ask(thread := stage.thread(), plan(), fail(WRITE, 503, times=6), by=stage.bob)
    await click(thread, "Approve", by=stage.carol)
    await thread.button("Retry")
    return thread


async def test_one_notice_stays_and_a_new_message_tries_again_at_once():
    async with running() as stage:
        await (dm := stage.dm()).ask(fail(say("never"), 503, times=1000))
        await dm.sees("keep trying")
        await ask(dm, say("answered"))
        assert dm.text.count("keep trying") == 1 and dm.text.endswith("answered")


async def test_retry_keeps_the_approval_through_a_restart_and_is_not_for_everyone():
    everyone = {"GATEWAY_ALLOWED_USERS": "telegram:*"}
    async with running(toml=BRIEF, env=everyone) as stage:
        thread = await stalled(stage)
        await stage.restart()
        await click(thread, "Retry", by=stage.mallory)
        assert not ran(stage)
        await click(thread, "Retry", by=stage.bob)
        assert ran(stage) == ["written"] and "Retried by bob" in thread.text and not thread.buttons


async def test_retry_drops_an_approval_whose_approver_has_lost_the_right():
    async with running(toml=BRIEF) as stage:
        thread = await stalled(stage)
        await stage.restart(env={"GATEWAY_APPROVERS": "$alice"})
        await give(thread, "retry")
        assert "not available in plan mode" in thread.text and not ran(stage)


@pytest.mark.parametrize(("approver", "goes_on"), [("$alice", True), ("$carol", False)])
async def test_retry_keeps_a_chosen_mode_only_while_its_asker_may_approve(approver, goes_on):
    async with running(toml=BRIEF) as stage:
        await ask(thread := stage.thread(), say("hello"))
        await give(thread, "mode", "build")
        await ask(thread, call("list_files"), fail(WRITE, 503, times=4))
        await thread.button("Retry")
        await stage.restart(env={"GATEWAY_APPROVERS": approver})
        await click(thread, "Retry")
        assert bool(ran(stage)) == goes_on


async def test_a_later_request_voids_the_button():
    async with running(toml=BRIEF) as stage:
        thread = await stalled(stage)
        [retry] = thread.buttons
        await ask(thread, say("something else"))
        assert not thread.buttons
        await thread.press(retry)
        await stage.idle()
        assert not ran(stage) and thread.text.endswith("something else")
