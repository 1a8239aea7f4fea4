"""Everything at once, in an order that a seed picks. The promises hold whatever the order."""

import asyncio
import logging
import random

import pytest

from fakes.controller import call, subagent
from gateway import Mode, ThreadNotFound, ToolContext

STEPS = [
    call("deploy"),
    call("deploy") + call("look") + call("deploy"),
    call("ask_user", question="?") + call("deploy"),
    call("submit_plan", title="T", plan="P"),
    call("subagent", agent_type="scout", task="a") + call("subagent", agent_type="fork", task="b"),
    "one\ntwo\nthree",
]


async def settle(session, pick):
    for waiting in session.pending:
        id = waiting.tool_call_id
        if waiting.waits_for == "approval":
            await session.respond_to_tool_approval(id, pick(["approve", "approve", "decline"]))
        else:
            await session.respond_to_tool_suspension(id, {"action": pick(["approved", "rejected"])})


@pytest.mark.parametrize(
    "seed", [1, 2, *(pytest.param(n, marks=pytest.mark.slow) for n in range(3, 20))]
)
async def test_no_order_of_acts_breaks_a_promise(stored, seed, caplog):
    chance, ran = random.Random(seed), []
    pick = chance.choice

    async def deploy(context: ToolContext) -> None:
        ran.append(context.tool_call_id)
        await asyncio.sleep(0.001)

    session = await stored.start(
        agent=stored.agent(tools=[deploy, stored.look]),
        modes=[Mode(id="plan", transitions_to="build"), Mode(id="build")],
        subagents=[subagent(tools=[deploy]), subagent("fork", forked=True)],
    )
    stored.model.will(*chance.choices(STEPS, k=300))
    thread = session.thread

    async def elsewhere(act):
        if threads := await thread.list():
            await act(pick(threads).id)

    acts = [
        *[lambda: session.send_message("send"), lambda: session.follow_up("follow")] * 2,
        *[lambda: settle(session, pick)] * 8,
        lambda: session.steer("steer"),
        lambda: session.mode.switch("plan"),
        lambda: elsewhere(thread.switch),
        lambda: pick([thread.create, thread.clone, session.abort, session.resume])(),
        lambda: elsewhere(pick([thread.delete, thread.clone])),
    ]

    async def person():
        for _ in range(30):
            task = asyncio.create_task(pick(acts)())
            await asyncio.sleep(chance.random() / 200)
            if chance.random() < 0.1:
                task.cancel()
            [outcome] = await asyncio.gather(task, return_exceptions=True)
            if isinstance(outcome, Exception) and not isinstance(outcome, ThreadNotFound):
                raise outcome

    await asyncio.gather(*(person() for _ in range(3)))
    stored.model.steps.clear()
    for one in await thread.list():
        await thread.switch(one.id)
        await session.abort()
        assert (await session.send_message("last")).text == "ok"
        messages = await thread.messages()
        calls = [made.id for message in messages for made in message.tool_calls]
        assert calls == [got.tool_call_id for message in messages for got in message.tool_results]

    heard = stored.heard
    approved = {e.tool_call_id for e in heard.of("tool_settled") if e.outcome == "approved"}
    assert len(ran) == len(set(ran))
    assert set(ran) <= approved
    assert "error" not in heard.turns
    assert len(heard.of("subagent_start")) == len(heard.of("subagent_end"))
    assert [r.getMessage() for r in caplog.records if r.levelno >= logging.ERROR] == []
