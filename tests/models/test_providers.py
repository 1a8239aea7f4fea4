"""What differs between providers: the API, the clouds' sign-in, a model's options, Ollama."""

import json
import subprocess
import sys

import pytest
from pydantic_ai.models.openai import OpenAIResponsesModel

from fakes.anthropic import Anthropic
from fakes.bedrock import Bedrock
from fakes.google import Google
from fakes.ollama import Ollama
from fakes.openai import Azure, ChatCompletions, OpenRouter, Responses
from fakes.provider import Provider, Refusal
from fakes.vertex import VertexClaude, VertexGemini
from gateway.models import gateways
from gateway.models.errors import ContextTooLong, ModelError
from gateway.models.messages import File, Message, ToolSpec
from gateway.models.options import ModelOptions

READ = ToolSpec("read", "Read.", {"type": "object", "properties": {}})
USE_RESPONSES = Refusal(
    400, "Function tools are not supported in /v1/chat/completions. Please use /v1/responses."
)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def ask(model, files=()):
    messages = [Message("u", "user", "hi", files=files)]
    return model.complete(instructions="", messages=messages, tools=[READ])


class AnyAzure(Azure):
    fault_in = Provider.fault_in


@pytest.mark.parametrize("host", ["api.openai.com", "eu.api.openai.com", "US.api.openai.com:443"])
async def test_each_of_openais_hosts_gets_responses(host):
    """Resolving a model contacts nothing."""
    providers = gateways.Providers({"OPENAI_BASE_URL": f"https://{host}/v1", "OPENAI_API_KEY": "k"})
    assert isinstance(await providers.resolve("openai/gpt-6.2-sol"), OpenAIResponsesModel)
    await providers.aclose()


async def test_a_proxy_that_asks_for_responses_gets_them_from_then_on(connect):
    server, model = await connect(ChatCompletions)
    server.will(USE_RESPONSES, Responses.reply("1"), Responses.reply("2"))

    assert [(await ask(model)).text for _ in range(2)] == ["1", "2"]
    assert server.paths == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    assert [body["store"] for body in server.bodies] == [False] * 3


async def test_a_server_that_lacks_the_other_api_is_quoted_on_the_first(connect):
    server, model = await connect(ChatCompletions)
    server.will(USE_RESPONSES, Refusal(404, "Not found"), server.reply("ok"))

    with pytest.raises(ModelError, match="Function tools are not supported"):
        await ask(model)
    assert (await ask(model)).text == "ok"


async def test_the_api_that_is_set_is_the_only_one_tried(connect):
    server, model = await connect(AnyAzure, options=ModelOptions(api="chat"))
    server.will(USE_RESPONSES)

    with pytest.raises(ModelError, match="Please use /v1/responses"):
        await ask(model)
    assert server.paths == ["/openai/v1/chat/completions"]


async def test_an_azure_deployment_without_responses_gets_chat_completions(connect):
    server, model = await connect(AnyAzure, "azure/our-llama")
    server.will(Refusal(400, "Model not supported"), ChatCompletions.reply("ok"))

    assert (await ask(model)).text == "ok"
    assert server.paths == ["/openai/v1/responses", "/openai/v1/chat/completions"]


@pytest.mark.parametrize(
    "ending",
    ["", "/openai/v1/", "/openai/deployments/d/chat/completions?api-version=2025-01-01-preview"],
)
async def test_azures_address_may_be_pasted_in_any_of_the_portals_forms(resolve, ending):
    async with Azure() as server:
        env = server.env() | {"AZURE_OPENAI_ENDPOINT": server.url + ending}
        server.will(server.reply("ok"))
        await ask(await resolve(env, "azure/ours"))

    assert (server.paths, server.bodies[0]["model"]) == (["/openai/v1/responses"], "ours")
    assert server.headers[0]["api-key"] == server.key


async def test_bedrock_signs_with_the_keys_that_are_set(resolve):
    async with Bedrock() as server:
        keys = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "secret-for-tests"}
        env = server.env() | keys | {"AWS_BEARER_TOKEN_BEDROCK": ""}
        server.will(server.reply("ok"))
        assert (await ask(await resolve(env, server.model_id))).text == "ok"

    assert server.headers[0]["Authorization"].startswith("AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/")
    assert server.paths == ["/model/us.anthropic.claude-sonnet-5-5/converse-stream"]


@pytest.mark.parametrize(("kind", "maker"), [(VertexGemini, "google"), (VertexClaude, "anthropic")])
async def test_vertex_is_asked_in_the_project_and_the_location(connect, kind, maker):
    server, model = await connect(kind)
    server.will(kind.reply("ok"))

    assert (await ask(model)).text == "ok"
    assert f"/projects/shop/locations/europe-west1/publishers/{maker}/" in server.paths[0]


@pytest.mark.parametrize(
    ("kind", "variable", "value"),
    [
        (Azure, "AZURE_OPENAI_ENDPOINT", ""),
        (Azure, "AZURE_OPENAI_API_KEY", ""),
        (Bedrock, "AWS_REGION", ""),
        (Bedrock, "AWS_BEARER_TOKEN_BEDROCK", ""),
        (Bedrock, "AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"),
        (VertexGemini, "GOOGLE_CLOUD_PROJECT", ""),
        (VertexGemini, "GOOGLE_APPLICATION_CREDENTIALS", "no-such-file.json"),
    ],
)
async def test_a_cloud_that_is_half_set_up_names_the_variable(resolve, kind, variable, value):
    async with kind() as server:
        with pytest.raises(ModelError, match=variable):
            await resolve(server.env() | {variable: value}, kind.model_id)


@pytest.mark.parametrize(
    ("kind", "model_id", "effort", "longest"),
    [
        (ChatCompletions, None, '"reasoning_effort": "low"', "max_completion_tokens"),
        (ChatCompletions, "openai/local", '"reasoning_effort": "low"', "max_tokens"),
        (Azure, "azure/ours", '"effort": "low"', "max_output_tokens"),
        (OpenRouter, None, '"effort": "low"', "max_tokens"),
        (Ollama, None, '"think": "low"', "num_predict"),
        (Anthropic, None, '"effort": "low"', "max_tokens"),
        (Google, None, '"thinking_level": "LOW"', "maxOutputTokens"),
        slow(Bedrock, None, '"effort": "low"', "maxTokens"),
    ],
)
async def test_a_models_options_reach_its_provider(connect, kind, model_id, effort, longest):
    options = ModelOptions(reasoning_effort="low", max_output_tokens=4321, context_window=50_000)
    server, model = await connect(kind, model_id, options)
    server.will(kind.reply("ok"))

    await ask(model)

    sent = json.dumps(server.bodies[0])
    assert effort in sent and f'"{longest}": 4321' in sent
    assert model.context_tokens == 50_000


@pytest.mark.parametrize(
    ("card", "wanted", "window"),
    [
        ({}, None, 32_768),
        ({"longest_window": 8192}, None, 8192),
        ({"longest_window": 8192}, 100_000, 8192),
        ({"parameters": "top_k  20\nnum_ctx   65536"}, None, 65_536),
        ({"parameters": "num_ctx 65536"}, 16_384, 16_384),
    ],
)
async def test_ollama_is_told_the_window_and_may_drop_nothing(connect, card, wanted, window):
    kind = type("WithCard", (Ollama,), card)
    server, model = await connect(kind, options=ModelOptions(context_window=wanted))
    server.will(server.reply("A cat.", thought="hmm"))

    assert (await ask(model, (File("cat.png", b"cat", "image/png"),))).text == "A cat."

    (sent,) = server.bodies
    assert model.context_tokens == sent["options"]["num_ctx"] == window
    assert (server.paths, sent["truncate"], sent["shift"]) == (["/api/chat"], False, False)
    assert sent["messages"][-1]["images"] == ["Y2F0"]


async def test_ollama_is_not_sent_what_its_model_cannot_take(connect):
    kind = type("Plain", (Ollama,), {"capabilities": ("completion", "tools")})
    server, model = await connect(kind, options=ModelOptions(reasoning_effort="high"))
    server.will(server.reply("I see none."))

    assert (await ask(model, (File("cat.png", b"cat", "image/png"),))).left_out == ("cat.png",)
    assert "think" not in server.bodies[0] and "Y2F0" not in str(server.bodies[0])


async def test_ollama_is_known_by_its_port_when_it_is_set_up_as_a_compatible_server(
    resolve, monkeypatch
):
    async with Ollama() as server:
        monkeypatch.setattr(gateways, "_OLLAMA_PORT", f":{server.url.rpartition(':')[2]}")
        model = await resolve({"OPENAI_BASE_URL": f"{server.url}/v1"}, "openai/qwen3")
        server.will([{"error": server.too_long}])
        with pytest.raises(ContextTooLong):
            await ask(model)

    assert server.bodies[0]["options"]["num_ctx"] == 32_768


async def test_ollama_behind_a_proxy_that_passes_only_v1_is_sent_what_it_keeps(resolve):
    async with ChatCompletions() as server:
        server.will(Refusal(404, "No such route"), server.reply("ok"))
        model = await resolve({"OLLAMA_BASE_URL": f"{server.url}/v1"}, "ollama/qwen3")

        assert ((await ask(model)).text, model.context_tokens) == ("ok", 4096)


@pytest.mark.slow
@pytest.mark.parametrize("sdks", [[], ["openai"], ["anthropic"]], ids=str)
def test_only_the_sdk_in_use_is_imported(sdks):
    env = {"OPENAI_BASE_URL": "http://127.0.0.1:9", "ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}
    program = f"""if True:
        import asyncio, sys
        import gateway.app.cli, gateway.app.wiring
        from gateway.models.gateways import Providers
        providers = Providers({env | {"ANTHROPIC_API_KEY": "unused"}})
        for sdk in {sdks}:
            asyncio.run(providers.resolve(sdk + "/any"))
        every = {{"openai", "anthropic", "google.genai", "google.auth", "boto3"}}
        print(*sorted(every & sys.modules.keys()))
        """
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == sdks
