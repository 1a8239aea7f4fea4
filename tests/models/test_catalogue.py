import asyncio
import subprocess
import sys
from types import SimpleNamespace

import pytest
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.test import TestModel as CannedModel

from gateway.models.catalogue import AvailableModel, Catalogue, model_id_of
from gateway.models.cost import has_price
from gateway.models.errors import ModelError
from gateway.models.gateways import KEY_VARIABLES, AuthStatus, Providers, default_model
from gateway.models.messages import Message

HI = [Message("u", "user", "hi")]
LOCAL = {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}  # never called


class Acme:
    id = "acme"
    fetches = 0

    async def list_models(self):
        self.fetches += 1
        return ["x/a", "acme/x/b", {"id": "x/c"}, SimpleNamespace(provider="x", model_name="d")]

    def auth_status(self, model_id):
        return True if model_id == "acme/x/a" else {"has_auth": False, "api_key_env_var": "ACME"}

    def resolve(self, model_id):
        return CannedModel(custom_output_text=f"I am {model_id}")


class Broken:
    id = "broken"

    def list_models(self, *_):
        raise RuntimeError("down")

    auth_status = resolve = list_models


async def test_a_custom_gateway_serves_its_prefix():
    model = await Catalogue([Broken(), Acme()]).resolve("acme/x/a")
    assert (await model.complete(instructions="", messages=HI)).text == "I am acme/x/a"


async def test_the_list_is_most_used_first_and_skips_a_failing_gateway():
    catalogue = Catalogue([Broken(), Acme(), Providers({"ANTHROPIC_API_KEY": "a-key-for-tests"})])

    listed = await catalogue.list({"acme/x/d": 2, "acme/x/a": 1})

    assert listed[:2] == [
        AvailableModel("acme/x/d", "x", "d", False, "ACME", 2),
        AvailableModel("acme/x/a", "x", "a", True, None, 1),
    ]
    assert [model.id for model in listed[2:4]] == ["acme/x/b", "acme/x/c"]
    assert {model.provider for model in listed[2:] if model.has_api_key} == {"anthropic"}
    assert await catalogue.auth_status("broken/x/a") == AuthStatus(False)
    with pytest.raises(ModelError, match="down"):
        await catalogue.resolve("broken/x/a")


async def test_the_list_is_fetched_again_only_when_invalidated():
    acme = Acme()
    catalogue = Catalogue([acme])
    await asyncio.gather(catalogue.list({}), catalogue.list({}))
    assert (await catalogue.list({"acme/x/c": 1}))[0].use_count == acme.fetches == 1

    catalogue.invalidate()
    await catalogue.list({})
    assert acme.fetches == 2


@pytest.mark.parametrize(
    ("model_id", "env", "remedy"),
    [
        ("gpt-5", {}, "provider/model"),
        ("opnai/gpt-5", {}, "openai"),
        ("openai/gpt-5", {"OPENAI_API_KEY": " "}, "OPENAI_API_KEY"),
        ("openai/m", {"OPENAI_BASE_URL": "localhost:8080"}, "OPENAI_BASE_URL"),
        ("anthropic/claude", {}, "ANTHROPIC_API_KEY"),
    ],
)
async def test_a_model_that_cannot_be_used_names_the_remedy(model_id, env, remedy):
    catalogue = Catalogue([Providers(env)])
    with pytest.raises(ModelError, match=remedy):
        await catalogue.resolve(model_id)
    assert not (await catalogue.auth_status(model_id)).has_auth


async def test_a_local_server_needs_no_key_and_is_connected_once():
    catalogue = Catalogue([Providers(LOCAL)])
    first, second = await asyncio.gather(*(catalogue.resolve("openai/m") for _ in range(2)))

    assert first is second and first.context_tokens == 128_000
    assert await catalogue.auth_status("openai/m") == AuthStatus(True, "OPENAI_API_KEY")
    await catalogue.aclose()


def test_each_key_gives_a_default_and_every_listed_model_has_a_price():
    for provider, variable in KEY_VARIABLES.items():
        assert default_model({variable: "k"}).startswith(f"{provider}/")
    assert default_model({"OPENAI_API_KEY": ""}) is None
    assert [model for model in Providers({}).list_models() if not has_price(model)] == []
    assert has_price("acme/openai/gpt-5")
    assert not has_price("openai/rig") and not has_price("ollama/gpt-oss")


async def test_function_models_work_with_or_without_a_stream():
    def whole(messages, info):
        return ModelResponse([TextPart(info.instructions), ToolCallPart("read", {"path": "a"})])

    async def streamed(messages, info):
        yield "Be "
        yield "brief."

    for function_model, calls in [
        (FunctionModel(whole), [{"path": "a"}]),
        (FunctionModel(stream_function=streamed), []),
    ]:
        model, shown = await Catalogue().resolve(function_model), []
        reply = await model.complete(instructions="Be brief.", messages=HI, on_text=shown.append)
        assert reply.text == "".join(shown) == "Be brief."
        assert [call.args for call in reply.tool_calls] == calls
        assert model.id == model_id_of(function_model)


async def test_whatever_a_custom_model_raises_is_a_model_error():
    model = await Catalogue().resolve(FunctionModel(lambda messages, info: 1 / 0))
    with pytest.raises(ModelError, match="ZeroDivisionError") as failure:
        await model.complete(instructions="", messages=HI)
    assert not failure.value.retryable


@pytest.mark.slow
def test_an_sdk_is_imported_only_when_its_model_is_resolved():
    program = f"""
import asyncio, sys
import gateway.memory.observations, gateway.models.cost, gateway.models.transcription
from gateway.models.catalogue import Catalogue, Providers
loaded = lambda: sorted({{"pydantic_ai", "openai", "anthropic", "google.genai"}} & set(sys.modules))
async def main():
    catalogue = Catalogue([Providers({LOCAL})])
    await catalogue.list({{}})
    print(loaded())
    await catalogue.resolve("openai/m")
    print(loaded())
asyncio.run(main())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == ["[]", "['openai', 'pydantic_ai']"]
