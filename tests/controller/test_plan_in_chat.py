"""One approval for contained work, as people in a chat meet it."""

from datetime import UTC, datetime

import pytest

from fakes.talk import NO_SANDBOX, ask, click, codes, command, plan, running, tell
from gateway import Sandbox
from rig.script import call, say, together


@pytest.fixture(autouse=True)
async def needs_a_sandbox():
    if why := await Sandbox.probe():
        pytest.skip(why)


def logged(stage):
    return [word for log in stage.bot.home.rglob("log") for word in log.read_text().split()]


async def test_one_approval_covers_edits_deletions_and_contained_commands():
    work = together(
        call("write_file", path="scrap", content="x"), call("delete_file", path="scrap"), command()
    )
    async with running(env={"GATEWAY_WORKSPACE": ""}) as stage:
        chat, began = stage.dm(), datetime.now(UTC)
        word = await ask(chat, call("try_command", command="echo tried"), plan(), work, say("done"))
        assert "Approving allows edits, deletions and sandboxed commands" in chat.text
        await stage.restart()
        await click(chat, "Approve")
        assert (logged(stage), codes(chat)) == (["ran"], [])

        first, *_, last = (request.body["messages"] for request in stage.model.requests_for(word))
        assert last[1] == first[1]
        assert any(f"{at:%Y-%m-%d}" in str(first[1]) for at in (began, datetime.now(UTC)))


@pytest.mark.parametrize(
    "settings",
    [
        {"toml": NO_SANDBOX, "env": {"GATEWAY_WORKSPACE": ""}},
        {"toml": "sandbox.network = true", "env": {"GATEWAY_WORKSPACE": ""}},
        {"toml": 'permissions.categories.execute = "ask"', "env": {"GATEWAY_WORKSPACE": ""}},
        {},
    ],
    ids=["no sandbox", "network", "a rule", "a shared workspace"],
)
async def test_any_other_command_still_gets_a_card(settings):
    async with running(**settings) as stage:
        chat = stage.dm()
        await ask(chat, plan(), command(), say("done"))
        assert "sandboxed commands" not in chat.text
        await click(chat, "Approve")
        assert (logged(stage), len(codes(chat))) == ([], 1)


async def test_changes_requested_to_a_second_plan_are_not_covered_by_the_first():
    async with running(env={"GATEWAY_WORKSPACE": ""}) as stage:
        chat = stage.dm()
        await ask(chat, plan(commands=["echo ran >> log"]), plan("More."), command(), say("done"))
        await click(chat, "Approve")
        await tell(chat, "No, do something else.")
        assert "done" in chat.text and logged(stage) == []
