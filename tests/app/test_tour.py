import pytest

from gateway.app.agent import tour
from gateway.app.agent.tour import TOUR_MODEL, TourGateway
from gateway.models.catalogue import Catalogue
from gateway.models.messages import Message, ToolResult, ToolSpec

PLAN, BUILD = ["submit_plan"], ["write_file", "execute_command"]


class Visitor:
    """Plays the run loop, with a new model at each step as if after a restart."""

    def __init__(self):
        self.messages = []

    async def say(self, text, tools=PLAN):
        self.messages.append(Message("u", "user", text, author="Operator"))
        return await self._reply(tools)

    def settle(self, result, **how):
        [call] = self.messages[-1].tool_calls
        results = (ToolResult(call.id, call.name, result, **how),)
        self.messages.append(Message("t", "tool", tool_results=results))

    async def result(self, result, tools=BUILD, **how):
        self.settle(result, **how)
        return await self._reply(tools)

    async def _reply(self, tools):
        model = await Catalogue([TourGateway()]).resolve(TOUR_MODEL)
        specs = [ToolSpec(name, "", {"type": "object"}) for name in tools]
        pieces = []
        reply = await model.complete(
            instructions="Help.", messages=self.messages, tools=specs, on_text=pieces.append
        )
        assert reply.text.startswith("*Scripted tour") and len(pieces) > 1
        self.messages.append(Message("a", "assistant", reply.text, tool_calls=reply.tool_calls))
        return reply


@pytest.fixture
def visitor(monkeypatch):
    monkeypatch.setattr(tour, "_WORD_SECONDS", 0)
    return Visitor()


def calls(reply):
    return [call.name for call in reply.tool_calls]


async def test_it_plans_writes_runs_and_says_how_to_connect_a_model(visitor):
    [plan] = (await visitor.say("hi")).tool_calls
    [write] = (await visitor.result("Approved by Operator.")).tool_calls
    [command] = (await visitor.result("Wrote it.")).tool_calls
    end = await visitor.result("the real ``` output")

    assert [plan.name, write.name, command.name] == PLAN + BUILD
    assert "scripted tour" in plan.args["title"]
    assert write.args["path"] in plan.args["plan"] and command.args["command"] in plan.args["plan"]
    assert "````\nthe real ``` output\n````" in end.text
    assert calls(end) == [] and "gateway init" in end.text and ".env" in end.text


async def test_requested_changes_give_a_new_plan_that_is_then_followed(visitor):
    [first] = (await visitor.say("hi")).tool_calls
    [second] = (await visitor.result("Changes requested: more", PLAN, denied=True)).tool_calls
    [write] = (await visitor.result("Approved.")).tool_calls

    assert second.name == "submit_plan" and second.args["plan"] != first.args["plan"]
    assert "Revision 1" in second.args["plan"] and "Revision 1" in write.args["content"]


@pytest.mark.parametrize(
    ("earlier", "last", "how", "said"),
    [
        ([], "Rejected by Operator.", {"denied": True}, "nothing was changed"),
        (["Approved.", "Wrote it."], "Denied by Operator.", {"denied": True}, "did not run"),
        (["Approved."], "The disk is full.", {"is_error": True}, "The disk is full."),
    ],
)
async def test_a_no_or_a_failure_ends_it_truthfully(visitor, earlier, last, how, said):
    await visitor.say("hi")
    for result in earlier:
        await visitor.result(result)
    reply = await visitor.result(last, **how)

    assert calls(reply) == [] and said in reply.text and "gateway init" in reply.text


async def test_it_reaches_its_end_where_no_command_can_run(visitor):
    await visitor.say("hi")
    await visitor.result("Approved.")
    await visitor.result("Wrote it.")
    end = await visitor.result("No sandbox works here; install bubblewrap.", is_error=True)

    assert "install bubblewrap" in end.text and "the whole loop" in end.text


async def test_later_messages_start_it_again_only_when_asked(visitor):
    await visitor.say("hi")
    visitor.settle("Rejected.", denied=True)

    assert calls(await visitor.say("What is 2 + 2?")) == []
    assert calls(await visitor.say("Tour, please")) == PLAN


async def test_it_calls_only_the_tools_that_the_mode_offers(visitor):
    assert calls(await visitor.say("hi", ["write_file"])) == ["write_file"]
    reply = await visitor.result("Wrote it.", ["write_file"])

    assert calls(reply) == [] and "execute_command" in reply.text
