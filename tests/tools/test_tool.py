import asyncio
import functools
import gc
import json
import subprocess
import sys
import threading
import weakref
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from gateway.masking import keep_secret
from gateway.models.messages import File
from gateway.tools.tool import MAX_OUTPUT, CallContext, Output, ToolError, as_tool
from gateway.tools.workspace.workspace import Workspace


def repeat(text: str, times: int = 2) -> str:
    """Repeat a text."""
    return text * times


def returning(value):
    return as_tool(lambda: value, name="constant")


def test_signature_and_docstring_make_a_compact_schema():
    def plan(
        title: Annotated[str, Field(description="Short")],
        context: CallContext,
        options: list[str] | None = None,
    ):
        """Make a plan."""

    spec = as_tool(plan).spec
    assert (spec.name, spec.description) == ("plan", "Make a plan.")
    assert spec.parameters == {
        "type": "object",
        "required": ["title"],
        "properties": {
            "title": {"type": "string", "description": "Short"},
            "options": {"type": "array", "items": {"type": "string"}},
        },
    }


def test_nested_types_are_validated_and_have_no_titles():
    @dataclass
    class Step:
        state: Literal["open", "done"]

    class Task(BaseModel):
        steps: list[Step]
        parts: list["Task"] = []

    def write(task: Task): ...

    tool = as_tool(write)
    assert "title" not in json.dumps(tool.spec.parameters)
    assert tool.check({"task": {"steps": [{"state": "open"}]}})["task"].steps == [Step("open")]


def test_parameters_may_have_any_name():
    def odd(json: int, model_id: str, _x: int, field_a: int = Field(4)): ...

    args = {"json": 1, "model_id": "m", "_x": 3}
    assert as_tool(odd).check(args) == {**args, "field_a": 4}


@pytest.mark.parametrize(
    ("args", "named"),
    [
        ({}, "text: Field required"),
        ({"text": "a", "times": "many"}, "times: Input should be a valid integer"),
        ({"text": "a", "colour": 1}, "colour: Extra"),
        ({"text": "a", "field_times": 1}, "field_times: Extra"),
    ],
)
async def test_wrong_arguments_are_named(args, named, context):
    with pytest.raises(ToolError, match=named):
        as_tool(repeat).check(args)
    output = await as_tool(repeat).run(args, context)
    assert output.is_error and named in output.text


async def test_context_is_filled_in_and_cannot_be_forged(context):
    async def who(where: "CallContext"):
        return where.author

    assert await as_tool(who).run({}, context) == Output("ana")
    assert (await as_tool(who).run({"where": {}}, context)).is_error


async def test_sync_functions_run_off_the_loop(context):
    output = await as_tool(lambda: threading.get_ident(), name="where").run({}, context)
    assert int(output.text) != threading.get_ident()


@pytest.mark.parametrize("error", [ToolError("no"), KeyError("k"), SystemExit(2), StopIteration()])
async def test_whatever_a_tool_raises_is_an_error_result(error, context):
    def fail():
        raise error

    output = await as_tool(fail).run({}, context)
    assert output.is_error
    assert output.text == "no" or type(error).__name__ in output.text


async def test_cancellation_passes_through(context):
    async def wait():
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError):
        await asyncio.wait_for(as_tool(wait).run({}, context), 0.01)


async def test_results_become_json_or_files(context):
    output = await returning({"é": [date(2020, 1, 2), None]}).run({}, context)
    assert output.text == '{"é":["2020-01-02",null]}'
    picture = File("a.png", b"x", "image/png")
    assert (await returning(picture).run({}, context)).files == (picture,)


async def test_text_is_masked_storable_and_bounded(context):
    keep_secret("hunter2-hunter2")
    assert (await returning("a\0b\ud800").run({}, context)).text == "a\ufffdb\ufffd"
    text = (await returning(f"head{'hunter2-hunter2' * 9000}tail").run({}, context)).text
    assert len(text) <= MAX_OUTPUT and "cut" in text and "hunter" not in text
    assert text.startswith("head") and text.endswith("tail")


async def test_partials_decorated_functions_and_callable_objects_are_tools(context):
    @functools.wraps(repeat)
    def loud(**args):
        return repeat(**args).upper()

    class Greeter:
        async def __call__(self, text: str):
            return f"hi {text}"

    for function, expected in [
        (functools.partial(repeat, times=3), "aaa"),
        (loud, "AA"),
        (Greeter(), "hi a"),
    ]:
        assert (await as_tool(function).run({"text": "a"}, context)).text == expected
    assert list(as_tool(functools.partial(repeat, "a")).spec.parameters["properties"]) == ["times"]


def test_closures_share_a_schema_only_if_their_signatures_agree():
    def make(kind, default):
        def pick(value: kind = default): ...

        return as_tool(pick)

    assert make(int, 1).spec.parameters is make(int, 1).spec.parameters
    assert make(int, 2).check({}) == {"value": 2}
    assert make(str, 2).spec.parameters["properties"]["value"]["type"] == "string"


def test_schemas_are_shared_and_keep_no_workspace_alive(root):
    workspace = Workspace("a", root)
    for ours, theirs in zip(workspace.tools(), Workspace("b", root).tools(), strict=True):
        assert ours.spec.parameters is theirs.spec.parameters
    gone = weakref.ref(workspace)
    del workspace, ours
    gc.collect()
    assert gone() is None


def test_renaming_leaves_the_original_alone():
    tool = as_tool(repeat, category="read")
    other = as_tool(tool, name="again")
    assert as_tool(tool) is tool
    assert (tool.spec.name, other.spec.name, other.category) == ("repeat", "again", "read")


def test_what_cannot_be_a_tool_is_refused_at_once():
    with pytest.raises(ValueError, match="name="):
        as_tool(lambda: 1)
    with pytest.raises(TypeError, match="Python function"):
        as_tool("repeat")


def test_importing_loads_no_heavy_library():
    code = (
        "import sys, gateway.tools.grants, gateway.tools.mcp, gateway.tools.browser.browser;"
        "import gateway.tools.browser.playwright, gateway.tools.workspace.workspace;"
        "print({'pydantic_ai', 'mcp', 'playwright'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


async def test_whatever_a_validator_raises_is_an_error_result(context):
    def price(item: Annotated[str, AfterValidator({"tea": "tea"}.__getitem__)]): ...

    output = await as_tool(price).run({"item": "gin"}, context)
    assert output.is_error and "Wrong arguments for price. KeyError" in output.text


async def test_a_result_that_json_cannot_hold_is_still_a_success(context):
    assert await returning({"digest": b"\xff"}).run({}, context) == Output("{'digest': b'\\xff'}")


async def test_slow_tools_hold_up_neither_each_other_nor_asyncios_own_threads(context):
    together = threading.Barrier(41, timeout=60)
    tool = as_tool(lambda: together.wait(), name="wait")
    running = asyncio.gather(*(tool.run({}, context) for _ in range(40)))
    await asyncio.to_thread(together.wait)
    assert not any(output.is_error for output in await running)
