"""The wire format, against llama-server and Ollama themselves."""

import httpx2
import pytest

from fakes import local_servers
from fakes.gateway import running
from gateway.models.errors import ContextTooLong, ModelError
from gateway.models.messages import File, Message, ToolCall, ToolResult, ToolSpec
from gateway.models.options import ModelOptions

pytestmark = [pytest.mark.real_servers, pytest.mark.timeout(600)]

PATH = {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]}
READ = ToolSpec("read", "Read a file.", PATH)
FRANCE = Message("q", "user", "What is the capital of France?")
STRICT = """\
{%- set turns = namespace(next="user") %}
{%- for message in messages if message.role != "system" %}
  {%- for call in message.tool_calls or [] if call.id | length != 9 %}
    {{- raise_exception("A tool call id must have a length of 9.") }}
  {%- endfor %}
  {%- if message.role != "tool" and not message.tool_calls %}
    {%- if message.role != turns.next %}{{ raise_exception("Roles must alternate.") }}{% endif %}
    {%- set turns.next = "assistant" if turns.next == "user" else "user" %}
  {%- endif %}
{%- endfor %}"""


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    with local_servers.llama_server(tmp_path_factory.mktemp("llama")) as env:
        yield env


@pytest.fixture(scope="module")
def ollama(tmp_path_factory):
    with local_servers.ollama(tmp_path_factory.mktemp("ollama")) as env:
        yield env


@pytest.fixture(params=[("llama_server", "openai/small"), ("ollama", "ollama/small")], ids=min)
def server(request):
    """The variables and the id that reach the model."""
    name, model_id = request.param
    return request.getfixturevalue(name), model_id


@pytest.fixture
async def model(server, resolve):
    return await resolve(*server, ModelOptions(max_output_tokens=48))


def reading(number):
    """A turn in which the model reads a file."""
    id = f"run:7/{number}"
    return [
        Message(f"u{number}", "user", f"Read file{number}.txt"),
        Message(
            f"c{number}",
            "assistant",
            tool_calls=(ToolCall(id, "read", {"path": f"file{number}.txt"}),),
        ),
        Message(f"r{number}", "tool", tool_results=(ToolResult(id, "read", "Some words."),)),
        Message(f"a{number}", "assistant", "Done."),
    ]


async def test_an_answer_is_streamed_and_counted(model):
    pieces = []
    reply = await model.complete(instructions="Be brief.", messages=[FRANCE], on_text=pieces.append)

    assert "Paris" in reply.text and len(pieces) > 1 and "".join(pieces) == reply.text
    assert reply.usage.prompt_tokens > 10 and reply.usage.completion_tokens > 1


async def test_a_history_of_calls_is_taken_and_a_new_call_comes_back(model):
    history = [message for number in range(5) for message in reading(number)][:-3]

    reply = await model.complete(instructions="", messages=history, tools=[READ])

    assert [(it.name, it.args) for it in reply.tool_calls] == [("read", {"path": "file4.txt"})]
    assert (reply.text, reply.finish) == ("", "stop")


async def test_the_longest_reply_is_kept_to(server, resolve):
    model = await resolve(*server, ModelOptions(max_output_tokens=3))
    reply = await model.complete(instructions="", messages=[FRANCE])

    assert (reply.finish, reply.usage.completion_tokens) == ("length", 3)


@pytest.mark.parametrize("effort", ["none", "high"])
async def test_an_effort_does_not_stop_a_model_that_cannot_reason(server, resolve, effort):
    model = await resolve(*server, ModelOptions(effort, max_output_tokens=10))
    assert "Paris" in (await model.complete(instructions="", messages=[FRANCE])).text


async def test_a_prompt_beyond_the_window_is_refused_and_not_cut(model):
    long = [Message("u", "user", "word " * local_servers.WINDOW), Message("a", "assistant", "Yes.")]
    with pytest.raises(ContextTooLong):
        await model.complete(instructions="", messages=[*long, FRANCE])


async def test_a_model_without_sight_answers_and_the_picture_is_named(model):
    picture = File("dot.gif", b"GIF89a\1\0\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\1D\0;", "image/gif")
    asked = Message("u", "user", FRANCE.text, files=(picture,))

    reply = await model.complete(instructions="", messages=[asked])

    assert reply.text and reply.left_out == ("dot.gif",)


async def test_a_question_in_chat_is_answered_with_the_gateways_own_prompt_and_tools(server):
    env, model_id = server
    toml = f'[model_options."{model_id}"]\nmax_output_tokens = 32'
    async with running(toml=toml, env=env | {"GATEWAY_MODEL": model_id}) as stage:
        stage.patience, chat = 500, stage.dm()
        await chat.say(FRANCE.text)
        await chat.sees("Paris")


async def test_ollama_loads_the_model_with_more_than_its_default_of_4096_tokens(ollama, resolve):
    model = await resolve(ollama, "ollama/small", ModelOptions(max_output_tokens=1))
    await model.complete(instructions="", messages=[FRANCE])

    (loaded,) = httpx2.get(ollama["OLLAMA_BASE_URL"].replace("/v1", "/api/ps")).json()["models"]
    assert loaded["context_length"] == model.context_tokens > 4096


@pytest.mark.parametrize("effort", ["minimal", "medium", "max"])
async def test_ollama_takes_each_effort_and_its_reasoning_is_not_shown(ollama, resolve, effort):
    model = await resolve(ollama, "ollama/thinker", ModelOptions(effort, max_output_tokens=8))
    reply = await model.complete(instructions="", messages=[FRANCE])

    assert reply.text == "" and reply.provider["parts"][0]["fields"]["content"]


@pytest.mark.parametrize(("name", "why"), [("toolless", "takes no tools"), ("absent", "not found")])
async def test_ollama_says_why_a_model_cannot_serve(ollama, resolve, name, why):
    with pytest.raises(ModelError, match=why) as failure:
        model = await resolve(ollama, f"ollama/{name}")
        await model.complete(instructions="", messages=[FRANCE], tools=[READ])
    assert not failure.value.retryable


async def test_a_strict_template_takes_a_history_with_a_stopped_run(tmp_path, resolve):
    with local_servers.llama_server(tmp_path, STRICT + local_servers.JINJA) as env:
        model = await resolve(env, "openai/small", ModelOptions(max_output_tokens=20))
        history = [Message("h", "user", "Hello."), *reading(0)[:-1], FRANCE]
        reply = await model.complete(instructions="Be brief.", messages=history, tools=[READ])

    assert reply.text or reply.tool_calls


async def test_llama_server_without_jinja_is_said_to_take_no_tools(tmp_path, resolve):
    with local_servers.llama_server(tmp_path, "chatml", "--no-jinja") as env:
        model = await resolve(env, "openai/small")
        with pytest.raises(ModelError, match="takes no tools") as failure:
            await model.complete(instructions="", messages=[FRANCE], tools=[READ])
    assert not failure.value.retryable
