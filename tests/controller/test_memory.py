"""What of a thread its model is shown."""

import pytest
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

from fakes.controller import call
from gateway import Memory, OMConfig

LONG = "word " * 100


def observing(**config):
    given = {"observer_model_id": "test/p/observer", "observation_threshold": 100} | config
    return {"memory": Memory(observational=True), "om_config": OMConfig(**given)}


@pytest.mark.parametrize(("own", "prompts"), [(None, ["c"]), (Memory(last_messages=3), ["b", "c"])])
async def test_the_controllers_memory_is_for_agents_without_their_own(bench, own, prompts):
    memory = Memory(last_messages=1)
    session = await bench.start(agent=bench.agent(memory=own), memory=lambda context: memory)
    for text in "abc":
        await session.send_message(text)

    assert bench.model.last.prompts == prompts


async def test_notes_replace_old_messages_in_the_prompt_and_not_in_storage(stored):
    session = await stored.start(**observing())
    await stored.controller.load_om_progress(session)
    assert (await stored.controller.get_observational_memory_record(session), stored.heard) == (
        None,
        [],
    )
    stored.models["observer"].will("- likes words")
    await session.send_message(LONG)
    await session.send_message("next")
    [status] = stored.heard.of("om_status")

    assert (stored.model.last.prompts, await stored.said()) == (["next"], [LONG, "next"])
    assert "- likes words" in stored.model.last.instructions
    assert (status.observation_threshold, status.reflection_threshold) == (100, 40_000)
    session = await stored.restart()
    record = await stored.controller.get_observational_memory_record(session)
    assert (record.observations, record.generation) == ("- likes words", 0)
    assert (record.thread_id, record.resource_id) == (session.thread.id, "coder")
    await stored.controller.load_om_progress(session)
    assert stored.heard == [status] == [session.display_state.om_progress]


async def test_the_reflector_condenses_once_a_turn_with_the_model_chosen(bench):
    session = await bench.start(**observing(observer_model_id=None, reflection_threshold=1))
    await session.om.set_model(role="reflector", model_id="test/p/reflector")
    bench.model.will("hello", "- long notes", call("look"), call("look"))
    bench.models["reflector"].will("- still too long")
    await session.send_message(LONG)
    await session.send_message("next")

    assert [event.generation for event in bench.heard.of("om_status")] == [0, 1]
    assert "- still too long" in bench.model.last.instructions
    assert "- long notes" not in bench.model.last.instructions


async def test_a_failing_observer_drops_nothing_and_is_asked_again_only_next_turn(bench):
    session = await bench.start(**observing())
    (observer := bench.models["observer"]).will(ModelHTTPError(500, "observer"))
    await session.send_message(LONG)
    bench.model.will(call("look"), call("look"))

    assert (await session.send_message("next")).status == "complete"
    assert (bench.model.last.prompts, len(observer.requests)) == ([LONG, "next"], 1)
    await session.send_message("last")
    assert bench.model.last.prompts == ["last"]


async def test_notes_that_outgrow_a_small_model_are_condensed_and_never_block_the_thread(bench):
    def small(messages, info):
        instructions = info.instructions or ""
        said = sum(len(str(part.content)) for message in messages for part in message.parts)
        if len(instructions) + said > 12_000:
            raise ModelHTTPError(400, "small", {"error": "maximum context length exceeded"})
        return ModelResponse([TextPart("note\n" * 400 if "memory" in instructions else "ok")])

    settings = observing(observer_model_id=None, reflection_threshold=4_000)
    session = await bench.start(agent=bench.agent(model=FunctionModel(small)), **settings)

    assert {(await session.send_message(LONG)).status for _ in range(12)} == {"complete"}
    assert (await bench.controller.get_observational_memory_record(session)).generation > 0
