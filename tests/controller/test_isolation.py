"""One person's data stays out of another's run, and the model stays out of the database."""

import asyncio

import pytest

from fakes.controller import Bench, call, until
from gateway import ToolContext, Workspace, keep_secret


async def test_a_waiting_run_sees_nothing_that_was_passed_for_someone_else(bench):
    seen = []

    def who(context: ToolContext) -> str:
        seen.append(dict(context.request_context))
        return "seen"

    await bench.start(tools=[who])
    await bench.controller.create_session(request_context={"user": "ana"})
    [waiting] = await bench.park(call("who"))
    await bench.controller.create_session(request_context={"user": "ben", "token": "bens"})
    await bench.answer(waiting)
    assert seen == [{"user": "ana"}]


async def test_an_empty_resource_is_not_the_default_one(bench):
    session = await bench.start()
    with pytest.raises(ValueError, match="empty"):
        await bench.controller.create_session("")
    with pytest.raises(ValueError, match="empty"):
        await bench.controller.set_resource_id(session, "")


@pytest.mark.parametrize("given_again", [True, False])
async def test_a_run_resumes_in_its_own_workspace_or_not_at_all(stored, tmp_path, given_again):
    await stored.start(workspace=Workspace("shared", tmp_path / "shared"))
    await stored.controller.create_session(workspace=Workspace("own", tmp_path / "own"))
    write = call("write_file", path="notes.txt", content="mine")
    [question] = await stored.park(call("ask_user", question="Now?"), write)
    await stored.restart()
    if given_again:
        await stored.controller.create_session(workspace=Workspace("own", tmp_path / "own"))
    await stored.reply(question, "yes")
    assert not (tmp_path / "shared" / "notes.txt").exists()
    assert (tmp_path / "own" / "notes.txt").exists() == given_again
    assert bool(stored.heard.of("error")) != given_again


async def test_a_job_leaves_a_run_until_its_workspace_is_back(postgres_url, tmp_path, monkeypatch):
    bench, own = Bench(postgres_url), Workspace("own", tmp_path / "own")
    try:
        await bench.start(workspace=Workspace("shared", tmp_path / "shared"))
        await bench.controller.create_session(workspace=own)
        sending = await bench.stream()
        await bench.controller.aclose()
        await sending
        bench.model.will(call("write_file", path="notes.txt", content="mine"))
        controller = bench.make(**bench.settings)
        await controller.init()
        await asyncio.sleep(0.5)  # the job comes, and must do nothing
        assert len(bench.model.requests) == 1
        await controller.create_session(workspace=own)
        await until((tmp_path / "own" / "notes.txt").exists)
    finally:
        await bench.aclose()


@pytest.mark.parametrize("name", ["state.db", "state.db-wal", "state.db-journal"])
async def test_the_database_is_out_of_the_models_reach(tmp_path, name):
    bench = Bench(tmp_path / "state.db")
    try:
        session = await bench.start(workspace=Workspace("all", tmp_path))
        bench.model.will(call("write_file", path=name, content="x"), call("read_file", path=name))
        assert (await session.send_message("go")).status == "complete"
        assert [result.is_error for result in await bench.results()] == [True, True]
    finally:
        await bench.aclose()


async def test_a_program_can_register_a_secret(bench):
    keep_secret("hunter-two-2")
    session = await bench.start()
    bench.model.will(call("look", at="hunter-two-2"), "It is hunter-two-2.")
    assert (await session.send_message("Is it hunter-two-2?")).text == "It is [secret]."
    assert bench.model.last.prompts + bench.model.last.results == [
        "Is it [secret]?",
        "saw [secret]",
    ]
