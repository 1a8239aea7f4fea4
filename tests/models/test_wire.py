"""What holds for every provider, with its real SDK against a fake server."""

import base64
import json
from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from fakes.anthropic import Anthropic
from fakes.bedrock import Bedrock
from fakes.google import Google
from fakes.ollama import Ollama
from fakes.openai import Azure, ChatCompletions, OpenRouter, Responses
from fakes.provider import HANG_UP, Refusal
from fakes.vertex import VertexClaude, VertexGemini
from gateway.models.errors import ContextTooLong, Declined, ModelError
from gateway.models.messages import File, Message, ToolCall, ToolResult, ToolSpec

CLOUDS = [Azure, Bedrock, VertexClaude, VertexGemini]
ALL = [ChatCompletions, Responses, OpenRouter, Ollama, Anthropic, Google]
ALL += [pytest.param(kind, marks=pytest.mark.slow) for kind in CLOUDS]
every_provider = pytest.mark.parametrize("kind", ALL)
HI = Message("u1", "user", "hi")
READ = ToolSpec("read", "Read.", {"type": "object", "properties": {"path": {"type": "string"}}})
PHOTO = File("cat.png", b"\x89PNG a cat", "image/png")
PAPER = File("paper.pdf", b"%PDF-1.7 text", "application/pdf")


def ask(model, *messages, **more):
    return model.complete(instructions="Be brief.", messages=messages or [HI], tools=[READ], **more)


def stored(reply):
    """The reply and its results as the loop keeps them: under its own call ids, through JSON."""
    calls = tuple(replace(call, id=f"run:7/{n}") for n, call in enumerate(reply.tool_calls))
    message = Message("a1", "assistant", reply.text, tool_calls=calls, provider=reply.provider)
    results = tuple(ToolResult(call.id, call.name, f"inside {call.args}") for call in calls)
    adapter = TypeAdapter(Message)
    message = adapter.validate_json(adapter.dump_json(message))
    return message, Message("t1", "tool", tool_results=results)


def sent(server):
    return json.dumps(server.bodies[-1])


def holds(server, file):
    encoders = (base64.b64encode, base64.urlsafe_b64encode)
    return any(encode(file.data).decode() in sent(server) for encode in encoders)


@every_provider
async def test_text_streams_and_usage_is_counted(connect, kind):
    server, model = await connect(kind)
    server.will(kind.reply("Hel", "lo"))
    pieces = []

    reply = await ask(model, replace(HI, author="Ana"), on_text=pieces.append)

    assert (pieces, reply.text, reply.finish) == (["Hel", "lo"], "Hello", "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (100, 20)
    assert (reply.usage.cost_usd > 0) == (kind is not Ollama)
    assert sent(server).count("Be brief.") == 1 and "Ana: hi" in sent(server)
    assert (server.key in str(server.headers[0].values())) == (kind is not Ollama)


@every_provider
async def test_calls_go_out_and_their_results_come_back(connect, kind):
    server, model = await connect(kind)
    calls = [("read", {"path": "a"}), ("read", {"path": "b"})]
    server.will(kind.reply("Looking.", calls=calls), kind.reply("Done."))

    reply = await ask(model)
    after = await ask(model, HI, *stored(reply))

    assert [(call.name, call.args) for call in reply.tool_calls] == calls
    assert after.text == "Done."
    assert "inside {'path': 'b'}" in sent(server)


@every_provider
async def test_a_failure_is_marked_and_keeps_its_lines(connect, kind):
    server, model = await connect(kind)
    server.will(kind.reply("Looking.", calls=[("read", {})]), kind.reply("Done."))
    calling, results = stored(await ask(model))
    failure = replace(results.tool_results[0], result='FAILED "a"\n1 failed', is_error=True)

    await ask(model, HI, calling, replace(results, tool_results=(failure,)))

    assert json.dumps(failure.result)[1:-1] in sent(server)
    marks = ("[error]", '"is_error": true', '"status": "error"', '{"error": "FAILED')
    assert sum(mark in sent(server) for mark in marks) == 1


@pytest.mark.parametrize("kind", [Anthropic, Google, Responses])
async def test_signed_reasoning_goes_back_unseen_and_only_to_its_own_model(connect, kind):
    server, model = await connect(kind)
    server.will(kind.reply("On it.", thought="hmm", calls=[("read", {})]), kind.reply("Done."))
    reply = await ask(model)
    await ask(model, HI, *stored(reply))
    assert reply.text == "On it." and "c2lnbmVk" in sent(server)

    for other_kind in {Anthropic, Google, OpenRouter} - {kind}:
        other, successor = await connect(other_kind)
        other.will(other_kind.reply("Taken over."))
        assert (await ask(successor, HI, *stored(reply))).text == "Taken over."
        assert "c2lnbmVk" not in sent(other) and "hmm" not in sent(other)


async def test_reasoning_that_is_no_longer_accepted_is_left_out(connect):
    server, model = await connect(Anthropic)
    stale = Refusal(400, "Invalid `signature` in `thinking` block")
    server.will(server.reply(thought="hmm", calls=[("read", {})]), stale, server.reply("Done."))

    assert (await ask(model, HI, *stored(await ask(model)))).text == "Done."
    assert "c2lnbmVk" not in sent(server)


@every_provider
@pytest.mark.parametrize("ending", [[HANG_UP], []], ids=["cut", "clean early end"])
async def test_half_an_answer_is_a_failure_worth_retrying(connect, kind, ending):
    server, model = await connect(kind)
    server.will(kind.reply("a", "b", "c", "d", "e")[:4] + ending, ending)

    for _ in ("in the middle", "before the first event"):
        with pytest.raises(ModelError) as failure:
            await ask(model)
        assert failure.value.retryable


@every_provider
async def test_a_truncated_reply_says_so(connect, kind):
    server, model = await connect(kind)
    server.will(kind.reply("So", finish="length"))

    assert (await ask(model)).finish == "length"


@pytest.mark.parametrize("kind", [kind for kind in ALL if kind is not Ollama])
async def test_a_filtered_reply_is_taken_back_and_fails_for_good(connect, kind):
    server, model = await connect(kind)
    server.will(kind.reply("So", finish="filtered"))
    shown = []

    with pytest.raises(Declined) as failure:
        await ask(model, on_text=shown.append, on_retract=shown.clear)
    assert not (shown or failure.value.retryable)


@every_provider
async def test_each_refusal_says_whether_to_retry_and_is_tried_once(connect, kind):
    server, model = await connect(kind)
    refusals = [
        Refusal(429, "Slow down", retry_after=7),
        Refusal(500, "Oops"),
        Refusal(401, "Bad key"),
        Refusal(400, "No such option"),
        Refusal(400, kind.too_long),
    ]
    server.will(*refusals)
    errors = []
    for _ in refusals:
        with pytest.raises(ModelError) as failure:
            await ask(model)
        errors.append(failure.value)

    assert [error.retryable for error in errors] == [True, True, False, False, False]
    assert [isinstance(error, ContextTooLong) for error in errors] == [False] * 4 + [True]
    assert errors[0].retry_after == 7
    assert "key" in str(errors[2]) and "No such option" in str(errors[3])


async def test_an_error_never_repeats_the_key(connect):
    server, model = await connect(ChatCompletions)
    server.will(Refusal(400, "x" * 290 + server.key))

    with pytest.raises(ModelError) as failure:
        await ask(model)
    assert server.key[:8] not in str(failure.value)


@every_provider
async def test_an_odd_history_is_still_accepted(connect, kind):
    server, model = await connect(kind)
    server.will(kind.reply("Fine."))
    calls = (ToolCall("é" * 90, "no such.tool", {}, malformed="{"), ToolCall("lost", "read", {}))
    history = [
        Message("1", "user", ""),
        Message("2", "assistant", " "),
        Message("3", "user", "nul \0 and half \ud83d"),
        Message("4", "assistant", tool_calls=calls),
        Message("5", "tool", tool_results=(ToolResult("é" * 90, "no such.tool", "", True),)),
        Message("6", "user", "go on"),
    ]

    assert (await ask(model, *history)).text == "Fine."
    assert "Outcome unknown" in sent(server)


@pytest.mark.parametrize("kind", [ChatCompletions, Responses, Anthropic, Google])
async def test_files_from_people_and_tools_reach_the_model(connect, kind):
    server, model = await connect(kind)
    server.will(kind.reply("I see."))
    notes, archive = File("n.txt", b"\xef\xbb\xbfbuy milk"), File("a.zip", b"PK\0\xff")
    history = [
        Message("1", "user", "look", files=(PAPER, notes, archive)),
        Message("2", "assistant", tool_calls=(ToolCall("c", "read", {}),)),
        Message("3", "tool", tool_results=(ToolResult("c", "read", "", files=(PHOTO,)),)),
    ]

    await ask(model, *history)

    assert holds(server, PHOTO) and holds(server, PAPER)
    assert "\\nbuy milk" in sent(server) and "a.zip" in sent(server)


async def test_a_refused_picture_becomes_a_note_and_spoils_nothing(connect):
    server, model = await connect(Anthropic)
    broken = File("broken.png", b"not a picture", "image/png")
    good, bad = replace(HI, files=(PHOTO,)), Message("u2", "user", "and?", files=(broken,))
    server.will(server.reply("1"), Refusal(400, "Could not process image"))
    server.will(server.reply("2"), server.reply("3"))

    await ask(model, good)
    assert (await ask(model, good, bad)).text == "2"
    assert (await ask(model, good, bad)).text == "3"

    assert len(server.bodies) == 4
    assert holds(server, PHOTO) and not holds(server, broken) and "broken.png" in sent(server)


async def test_a_refusal_for_another_reason_does_not_cost_the_picture(connect):
    server, model = await connect(ChatCompletions)
    server.will(Refusal(400, "Bad day"), Refusal(400, "Bad day"), server.reply("A cat."))

    with pytest.raises(ModelError, match="Bad day"):
        await ask(model, replace(HI, files=(PHOTO,)))
    await ask(model, replace(HI, files=(PHOTO,)))
    assert holds(server, PHOTO)


@pytest.mark.parametrize("kind", [Anthropic, OpenRouter])
async def test_prompt_caching_is_asked_for(connect, kind):
    server, model = await connect(kind)
    server.will(kind.reply("ok"))

    await ask(model)
    assert "cache_control" in sent(server)


async def test_claude_is_told_to_drop_reasoning_from_another_mode(connect):
    server, model = await connect(Anthropic)
    server.will(server.reply("ok"))

    await ask(model)
    assert server.bodies[0]["thinking"]["block_binding"]["prefix_mismatch_behavior"] == "drop_block"
    assert "thinking-binding" in server.headers[0]["anthropic-beta"]
