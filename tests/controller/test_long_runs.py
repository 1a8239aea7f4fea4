"""What people asked and decided stays in the prompt, however long the work is."""

from itertools import pairwise

import pytest

from fakes.controller import Attached, call
from gateway import File, Workspace, as_tool
from gateway.models import streaming

PLAN = "1. Read every file.\n2. Clamp the total."


def read(number: int) -> str:
    return f"file {number}: " + "x" * 2000


@pytest.mark.slow
async def test_500_steps_on_a_small_window_keep_the_plan_in_every_request(bench, monkeypatch):
    monkeypatch.setattr(streaming, "_DEFAULT_CONTEXT_TOKENS", 12_000)
    chat, tools = Attached(), [as_tool(read, category="read")]
    session = await bench.start(channels=chat, tools=tools, max_steps=600)
    [question] = await bench.park(call("ask_user", question="Which total?"))
    bench.model.will(call("submit_plan", title="Clamp", plan=PLAN))
    await bench.reply(question, "The gross one.")
    bench.model.will(call("task_write", tasks=[{"content": "Mend the clamp"}]), call("work"))
    bench.model.will(*(call("read", number=number) for number in range(500)), "done")
    await session.respond_to_tool_suspension(
        session.pending[0].tool_call_id, {"action": "approved"}
    )
    await bench.hold.reached.wait()
    await chat.interject(session, "Leave negatives alone.")
    bench.hold.released.set()
    await session.wait_idle()

    requests = bench.model.requests[4:]
    assert (len(requests), bench.heard.turns[-1]) == (501, "complete")
    for request in requests:
        text = str(request.messages)
        assert request.prompts[0].startswith("go")
        assert all(line in text for line in PLAN.splitlines())
        assert all(one in text for one in ("gross one", "Mend the clamp", "negatives alone"))
    last = requests[-1]
    assert len(last.results) < 20 and "repeat the read-only call" in last.prompts[0]
    assert sum(a.prompts[0] != b.prompts[0] for a, b in pairwise(requests)) < 70


async def test_a_file_that_cannot_be_shown_is_reported_and_within_reach(bench, tmp_path):
    session = await bench.start(workspace=Workspace("w", tmp_path))
    await session.send_message("look", files=[File("big.png", bytes(15_000_000), "image/png")])
    assert [event.names for event in bench.heard.of("files_left_out")] == [("big.png",)]
    assert ".uploads/big.png" in bench.model.last.prompts[0]
    assert (tmp_path / ".uploads" / "big.png").stat().st_size == 15_000_000
