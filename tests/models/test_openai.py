import json

import pytest

from fakes.openai import ChatCompletions, Responses
from fakes.provider import Refusal
from gateway.models.errors import ModelError
from gateway.models.messages import File, Message, ToolCall, ToolResult, ToolSpec
from gateway.models.sdks import openai as sdk
from gateway.models.transcription import transcribe
from rig import Model
from rig.script import call, cut, script

HI = [Message("u", "user", "hi")]


async def test_a_cut_call_is_void_and_the_next_attempt_is_whole(connect):
    server, model = await connect(Model)
    messages = [Message("u", "user", script(cut(call("read", path="notes.txt"), after=2)))]

    with pytest.raises(ModelError) as failure:
        await model.complete(instructions="", messages=messages)
    reply = await model.complete(instructions="", messages=messages)

    assert failure.value.retryable and not server.violations
    assert reply.tool_calls[0].args == {"path": "notes.txt"} and reply.provider is None


@pytest.mark.parametrize("tools", [[], [ToolSpec("read", "Read.", {"type": "object"})]])
async def test_our_shortcut_sends_the_same_request_as_the_plain_sdk(connect, monkeypatch, tools):
    history = [
        Message("1", "user", "é 🚀", files=(File("a.png", b"png", "image/png"),)),
        Message("2", "assistant", "Hm.", tool_calls=(ToolCall("c", "read", {"path": "a"}),)),
        Message("3", "tool", tool_results=(ToolResult("c", "read", "text"),)),
    ]
    bodies, headers = [], []
    for completions in (sdk.Completions, lambda client, name: client.chat.completions):
        monkeypatch.setattr(sdk, "Completions", completions)
        server, model = await connect(ChatCompletions)
        for _ in ("converted", "remembered"):
            server.will(server.reply("ok"))
            await model.complete(instructions="Be brief.", messages=history, tools=tools)
        bodies += server.bodies
        headers += [(one["Authorization"], one["Content-Type"]) for one in server.headers]

    assert bodies == [bodies[0]] * 4
    assert headers == [headers[0]] * 4


async def test_results_that_change_are_sent_as_they_are_now(connect):
    server, model = await connect(ChatCompletions)
    asking = Message("2", "assistant", tool_calls=(ToolCall("c", "read", {}),))
    for text in ("whole", "cut"):
        server.will(server.reply("ok"))
        results = Message("3", "tool", tool_results=(ToolResult("c", "read", text),))
        await model.complete(instructions="", messages=[*HI, asking, results])
        assert server.bodies[-1]["messages"][-1]["content"] == text


@pytest.mark.parametrize(
    ("sent", "args", "malformed"),
    [
        ("", {}, None),
        ("null", {}, None),
        ('{"a": "line\nbreak"}', {"a": "line\nbreak"}, None),
        ('{"a": ["\\u0000x\\ud800"]}', {"a": ["x\ufffd"]}, None),
        ('{"a": ', {}, '{"a":'),
        ("[1]", {}, "[1]"),
        ('{"a": NaN}', {}, '{"a": NaN}'),
        pytest.param("[" * 5000, {}, "[" * 5000, id="deep"),
    ],
)
async def test_odd_arguments_are_survived(connect, sent, args, malformed):
    server, model = await connect(ChatCompletions)
    server.will(server.reply(calls=[("read", sent)]))

    (made,) = (await model.complete(instructions="", messages=HI)).tool_calls
    assert (made.args, made.malformed) == (args, malformed)


@pytest.mark.parametrize(
    ("pieces", "text"),
    [
        (["<th", "ink>hmm</thi", "nk>\n\nDone"], "Done"),
        (["<thou", "ght>hmm</thought>Done"], "Done"),
        (["<think>hmm, never closed"], ""),
        (["a bare ", "<think>", " in the input"], "a bare <think> in the input"),
        (["`", "<think>", "` is a tag"], "`<think>` is a tag"),
        (["```\n", "<think>", "x", "</think>", "\n```"], "```\n<think>x</think>\n```"),
        (["a\0b \ud83d", "\ude80 \udc00"], "ab 🚀 \ufffd"),
        ([], ""),
    ],
)
async def test_only_visible_storable_text_is_passed_on(connect, pieces, text):
    server, model = await connect(ChatCompletions)
    server.will(server.reply(*pieces))
    shown = []

    reply = await model.complete(instructions="", messages=HI, on_text=shown.append)

    assert reply.text == "".join(shown) == text
    json.dumps(reply.provider, ensure_ascii=False).encode()


async def test_reasoning_with_only_a_closing_tag_is_taken_back_and_then_never_shown(connect):
    server, model = await connect(ChatCompletions)
    shown = []
    for _ in range(2):
        server.will(server.reply("so 4", "\n</think>", "\n\nIt is 4."))
        reply = await model.complete(
            instructions="",
            messages=HI,
            on_text=shown.append,
            on_retract=lambda: shown.append(None),
        )
        assert reply.text == "It is 4."

    assert shown[shown.index(None) + 1 :] == ["It is 4.", "It is 4."]


async def test_openai_is_told_to_store_nothing(connect):
    server, model = await connect(Responses)
    server.will(server.reply("ok"))

    await model.complete(instructions="", messages=HI)

    assert server.bodies[0]["store"] is False


async def test_no_reported_usage_is_none(connect):
    server, model = await connect(ChatCompletions)
    events = server.reply("ok")
    del events[-1]["usage"]
    server.will(events)

    assert (await model.complete(instructions="", messages=HI)).usage is None


async def test_a_voice_note_is_transcribed_or_the_reason_is_given():
    note = File("voice.oga", b"OggS", "audio/ogg; codecs=opus")
    async with ChatCompletions() as server:
        server.will({"text": " Ship it. "}, Refusal(400, "Audio is too short"))
        assert await transcribe(server.env(), "openai/whisper-1", note) == "Ship it."
        with pytest.raises(ModelError, match="too short"):
            await transcribe(server.env(), "openai/whisper-1", note)

    assert server.paths[0] == "/v1/audio/transcriptions"
    assert server.bodies[0]["file"].filename == "audio.ogg"
