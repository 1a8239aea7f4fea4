"""Servers that bend the format or are strict about it, and tools with awkward schemas."""

import re

import jsonschema
import pytest

from fakes.anthropic import Anthropic
from fakes.openai import ChatCompletions
from gateway.models.messages import File, Message, ToolCall, ToolResult, ToolSpec
from gateway.models.schemas import fitted, plain_object

HI = [Message("u", "user", "hi")]
A, B = '{"path": "a"}', '{"path": "b"}'


def piece(arguments, name=None, id=None, index=0):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    "pieces",
    [
        [piece(A, "read", "1"), piece(B, "read", "2")],
        [piece(A, "read"), piece(B, "read")],
        [piece(A, "read", "1"), piece(B, "read", "1")],
        [piece(A, "read", "1", None), piece(B, "read", "2", None)],
        [piece("", "read", "1"), piece(A), piece("", "read", "2"), piece(B[:4]), piece(B[4:])],
        [piece(A[:4], "read", "1"), piece(A[4:], "read", "1"), piece(B, "read", "2", 1)],
        [piece("", "read", "1"), piece("", "read", "2", 1), piece(B, index=1), piece(A)],
        [piece({"path": "a"}, "read", "1"), piece({"path": "b"}, "read", "2", 1)],
    ],
    ids=["one index", "no ids", "one id", "no index", "in pieces", "name twice", "woven", "object"],
)
async def test_parallel_calls_are_told_apart(connect, pieces):
    server, model = await connect(ChatCompletions)
    events = server.reply(*"x" * len(pieces))
    for event, one in zip(events, pieces, strict=False):
        event["choices"][0]["delta"] = {"tool_calls": [one]}
    server.will(events)

    calls = (await model.complete(instructions="", messages=HI)).tool_calls
    assert [(it.name, it.args) for it in calls] == [("read", {"path": path}) for path in "ab"]


WHOLE, TEXT = {"type": "integer"}, {"type": "string"}
TEXTS = {"type": "array", "items": TEXT}
RECORDS = {"type": "array", "items": {"type": "object", "properties": {"n": WHOLE}}}


@pytest.mark.parametrize(
    ("schema", "sent", "taken"),
    [
        (WHOLE, "12", 12),
        ({"anyOf": [WHOLE, {"type": "null"}]}, " 12 ", 12),
        ({"type": "boolean"}, "False", False),
        (TEXT, 12, "12"),
        (TEXTS, '["a", "b"]', ["a", "b"]),
        (TEXTS, "a.py", ["a.py"]),
        (RECORDS, '[{"n": "1"}]', [{"n": 1}]),
        (RECORDS, {"n": 1}, [{"n": 1}]),
        (RECORDS["items"] | {"required": True}, {"n": "1"}, {"n": 1}),
        (WHOLE, None, "left out"),
        # These are right already, or could mean two things.
        (TEXT, "12", "12"),
        ({"type": ["string", "integer"]}, "12", "12"),
        (TEXT, 1.10, 1.1),
        (WHOLE, "1.5", "1.5"),
        ({"type": "number"}, "NaN", "NaN"),
        (TEXTS, "a, b", "a, b"),
    ],
)
async def test_an_argument_of_nearly_the_right_type_is_taken(connect, schema, sent, taken):
    server, model = await connect(ChatCompletions)
    server.will(server.reply(calls=[("do", {"it": sent})]))
    tool = ToolSpec("do", "Do.", {"type": "object", "properties": {"it": schema}})

    (call,) = (await model.complete(instructions="", messages=HI, tools=[tool])).tool_calls
    assert repr(call.args.get("it", "left out")) == repr(taken)


LOOP = {"anyOf": [{"$ref": "#/a"} for _ in range(30)]}
BY_ID = {"properties": {"repo": TEXT, "id": WHOLE}, "required": ["repo", "id"]}
BY_NAME = {"properties": {"repo": TEXT, "name": TEXT}, "required": ["repo", "name"]}


@pytest.mark.parametrize(
    "schema",
    [
        {"anyOf": [BY_ID, BY_NAME]},
        {"type": "object", "oneOf": [{"$ref": "#/$defs/id"}, BY_NAME], "$defs": {"id": BY_ID}},
        {"allOf": [{"anyOf": [BY_ID, BY_NAME]}, {"type": "object"}]},
    ],
)
async def test_a_union_at_the_top_of_a_schema_becomes_one_object(connect, schema):
    server, model = await connect(Anthropic)
    server.will(server.reply("ok"))

    await model.complete(instructions="", messages=HI, tools=[ToolSpec("find", "Find.", schema)])

    sent = server.bodies[0]["tools"][0]["input_schema"]
    assert (set(sent["properties"]), sent["required"]) == ({"repo", "id", "name"}, ["repo"])
    for args in ({"repo": "r", "id": 1}, {"repo": "r", "name": "n"}):
        jsonschema.validate(args, sent)


def test_a_schema_that_refers_to_itself_many_times_is_still_flattened():
    schema = {"anyOf": [{"$ref": "#"}] * 30, "properties": {"name": TEXT}}
    assert plain_object(schema)["properties"] == {"name": TEXT}
    assert fitted({"it": 1}, {**schema, "properties": {"it": {"$ref": "#/a"}}, "a": LOOP}) == {
        "it": 1
    }


class Mistral(ChatCompletions):
    """With the checks in Mistral's chat templates."""

    def fault_in(self, body):
        messages = body["messages"]
        ids = [call["id"] for one in messages for call in one.get("tool_calls", ())]
        if not all(re.fullmatch(r"[A-Za-z0-9]{9}", id) for id in ids):
            return "Tool call IDs should be alphanumeric strings with length 9!"
        spoken = (one["role"] for one in messages if "tool_calls" not in one)
        roles = [role for role in spoken if role in ("user", "assistant")]
        if roles != ["user", "assistant"] * (len(roles) // 2) + ["user"]:
            return "Conversation roles must alternate user/assistant/user/assistant/..."
        return super().fault_in(body)


@pytest.mark.parametrize(("name", "requests"), [("devstral-small", 2), ("local", 3)])
async def test_mistrals_templates_take_a_history_with_stops_and_errors(connect, name, requests):
    server, model = await connect(Mistral, f"openai/{name}")
    server.will(server.reply("1"), server.reply("2"))
    picture = File("cat.png", b"cat", "image/png")
    history = [
        Message("1", "user", "first"),
        Message("2", "user", "second", files=(picture,)),
        Message("3", "assistant", "Looking."),
        Message("4", "assistant", tool_calls=(ToolCall("run:7/0", "read", {}),)),
        Message("5", "tool", tool_results=(ToolResult("run:7/0", "read", "third"),)),
        Message("6", "user", "fourth"),
    ]

    for _ in range(2):
        await model.complete(instructions="Be brief.", messages=history)

    assert len(server.bodies) == requests
    assert re.search("first.*second.*Y2F0.*Looking.*third.*fourth", str(server.bodies[-1]))
