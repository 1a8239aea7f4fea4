"""A reply that is silent, endless or declined."""

import asyncio

import pytest

from fakes.anthropic import Anthropic
from fakes.openai import ChatCompletions, Responses
from fakes.provider import STALL
from gateway.models import options, streaming
from gateway.models.errors import Declined, ModelError
from gateway.models.messages import Message, ToolCall, ToolResult

HI = Message("u", "user", "hi")
PINGS = {Anthropic: {"type": "ping"}, ChatCompletions: b": keep-alive\n\n"}


def ask(model, *messages):
    return model.complete(instructions="", messages=messages or [HI])


def skip_pauses(monkeypatch, longest):
    """The event loop's clock moves by at most `longest` seconds between two readings."""
    loop = asyncio.get_running_loop()
    real = loop.time
    shown = read_at = real()

    def time():
        nonlocal shown, read_at
        now = real()
        shown, read_at = shown + min(now - read_at, longest), now
        return shown

    monkeypatch.setattr(loop, "time", time)


@pytest.mark.parametrize("kind", [ChatCompletions, Responses, Anthropic])
async def test_a_silent_stream_times_out(connect, monkeypatch, kind):
    monkeypatch.setattr(options, "SILENCE_SECONDS", 0.2)
    server, model = await connect(kind)
    server.will([kind.reply("a")[0], STALL])

    with pytest.raises(ModelError, match="stopped answering") as failure:
        await ask(model)
    assert failure.value.retryable


@pytest.mark.slow
@pytest.mark.parametrize("kind", PINGS)
async def test_pings_count_as_life(connect, monkeypatch, kind):
    server, model = await connect(kind)
    server.will(kind.reply("Loaded."))
    await ask(model)  # what a first reply imports would hold up the pings
    monkeypatch.setattr(options, "SILENCE_SECONDS", 1.5)
    skip_pauses(monkeypatch, 0.2)  # one that stops the server too is not the server's silence
    server, model = await connect(kind)
    first, *rest = kind.reply("Thought it over.")
    server.will([first, *[0.1, PINGS[kind]] * 20, *rest])

    assert (await ask(model)).text == "Thought it over."


async def test_pings_do_not_keep_a_reply_open_for_ever(connect, monkeypatch):
    monkeypatch.setattr(streaming, "LONGEST_SECONDS", 0.2)
    server, model = await connect(Anthropic)
    server.will([server.reply("a")[0], *[0.02, PINGS[Anthropic]] * 5000])

    with pytest.raises(ModelError, match="had not finished") as failure:
        await ask(model)
    assert not failure.value.retryable


@pytest.mark.parametrize(
    ("delta", "cap"),
    [
        ({"content": "again " * 5000}, streaming.MOST_TEXT),
        ({"reasoning_content": "again " * 5000}, streaming.MOST_OUTPUT),
        (
            {"tool_calls": [{"index": 0, "function": {"name": "a", "arguments": "x" * 30_000}}]},
            streaming.MOST_OUTPUT,
        ),
    ],
    ids=["text", "reasoning", "arguments"],
)
async def test_an_endless_reply_is_cut(connect, delta, cap):
    server, model = await connect(ChatCompletions)
    event = server.reply("a")[0]
    event["choices"][0]["delta"] = delta
    server.will([*[event] * (cap // 30_000 + 1), STALL])

    assert (await ask(model)).finish == "length"


async def test_leaked_reasoning_does_not_count_as_the_answers_text(connect):
    server, model = await connect(ChatCompletions)
    server.will(server.reply("<reasoning>", *["hmm " * 10_000] * 7, "</reasoning>", "Four."))

    assert (await ask(model)).text == "Four."


class Touchy(Anthropic):
    """Declines any history that holds the word."""

    def fault_in(self, body):
        is_declined = "forbidden" in str(body)
        self.will(self.reply(finish="filtered") if is_declined else self.reply("Gladly."))
        return super().fault_in(body)


ASKED = [Message("1", "user", "something forbidden")]
READ = [
    Message("1", "user", "read it"),
    Message("2", "assistant", tool_calls=(ToolCall("c", "read", {}),)),
    Message("3", "tool", tool_results=(ToolResult("c", "read", "forbidden"),)),
]


@pytest.mark.parametrize("turn", [ASKED, READ], ids=["a request", "a result"])
@pytest.mark.parametrize("restarts", [False, True])
async def test_what_was_declined_does_not_spoil_the_thread(connect, turn, restarts):
    earlier = [Message("a", "user", "we like cats"), Message("b", "assistant", "Noted.")]
    server, model = await connect(Touchy)
    with pytest.raises(Declined):
        await ask(model, *earlier, *turn)
    if restarts:
        server, model = await connect(Touchy)

    for _ in range(2):
        assert (await ask(model, *earlier, *turn, HI)).text == "Gladly."
    assert len(server.bodies) == 3 and "we like cats" in str(server.bodies[-1])


async def test_a_declined_request_that_another_model_answered_is_withheld_too(connect):
    _, model = await connect(Touchy)
    with pytest.raises(Declined):
        await ask(model, *ASKED)

    answered = Message("2", "assistant", "Here is the forbidden thing.")
    assert (await ask(model, *ASKED, answered, HI)).text == "Gladly."


async def test_a_declined_attempt_is_counted_with_the_one_that_passes(connect):
    _, model = await connect(Touchy)
    once, twice = await ask(model), await ask(model, *ASKED, HI)

    assert twice.usage == once.usage + once.usage
