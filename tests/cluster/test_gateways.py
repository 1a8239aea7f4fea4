"""Real processes. The first to join holds the listener, and whatever starts before the second."""

import asyncio

import pytest

from fakes.fleet import Fleet
from fakes.postgres import Postgres
from rig.script import call, marker, result, say, slow

pytestmark = pytest.mark.slow

BUILD = {"GATEWAY_DEFAULT_MODE": "build"}
ALLOWED = '[permissions.categories]\nexecute = "allow"'
HELD = call("execute_command", command="echo ran >> log; until [ -e go ]; do sleep 0.1; done")


async def running_a_command(fleet, *then, talk=None):
    talk = talk or fleet.dm()
    await talk.ask(HELD, *then)
    await fleet.until(lambda: fleet.file("log"), "the command to start")
    return talk


def let_go(fleet):
    (fleet.bot.workspace / "go").touch()


async def test_two_start_together_share_slack_and_run_each_approved_call_once(postgres_url):
    async with Fleet(postgres_url, "slack", env=BUILD) as fleet:
        await asyncio.gather(fleet.join(), fleet.join())

        async def approve(number):
            thread, done = fleet.thread(), marker()
            await thread.ask(call("execute_command", command=f"echo {number} >> log"), say(done))
            button = await thread.button("Approve")
            await asyncio.gather(thread.press(button), thread.press(button, by=fleet.carol))
            await thread.sees(done)
            return thread, done

        ended = await asyncio.gather(*map(approve, range(6)))
        await fleet.idle()
        assert sorted(fleet.file("log").split()) == list("012345")
        for thread, done in ended:
            assert (thread.text.count(done), thread.buttons) == (1, [])


async def test_two_first_messages_that_reach_two_processes_share_a_thread(postgres_url):
    async with Fleet(postgres_url, "slack") as fleet:
        await asyncio.gather(fleet.join(), fleet.join())
        talks = [fleet.dm() for _ in range(8)]
        await asyncio.gather(*(talk.turn() for talk in talks * 2))
        assert fleet.rows("SELECT count(*) FROM threads") == [(8,)]


async def test_a_newcomer_leaves_a_running_call_alone_and_can_stop_it(postgres_url):
    async with Fleet(postgres_url, "slack", env=BUILD, toml=ALLOWED) as fleet:
        await fleet.join()
        finishing = await running_a_command(fleet, say(done := marker()))
        stopped = [fleet.dm(), fleet.dm()]  # Slack takes its connections in turn
        for talk in stopped:
            await fleet.asked(await talk.ask(slow(say("too late"), 300)))
        await fleet.join()
        for talk in stopped:
            await talk.command("stop")
        jobs = "SELECT 1 FROM procrastinate_jobs WHERE task_name LIKE 'advance%'"
        await fleet.until(lambda: len(fleet.rows(jobs)) <= 2, "the stopped runs to let go")
        let_go(fleet)
        await finishing.sees(done)
        await fleet.idle()
        assert fleet.file("log") == "ran\n"
        assert len(finishing.messages) <= 2 and not fleet.model_saw("restart")


@pytest.mark.parametrize("platform", ["telegram", "discord"])
@pytest.mark.parametrize("fate", ["killed", "frozen"])
async def test_a_peer_takes_over_and_nothing_runs_twice(postgres_url, platform, fate):
    async with Fleet(postgres_url, platform, env=BUILD, toml=ALLOWED) as fleet:
        first = await fleet.join()
        await (known := fleet.dm()).turn()
        after = call("execute_command", command="echo after >> log")
        talk = await running_a_command(fleet, after, say(done := marker()))
        second = await fleet.join()
        await first.kill() if fate == "killed" else first.freeze()
        let_go(fleet)

        await known.ask(say(meanwhile := marker()))
        await known.sees(meanwhile)
        await talk.sees(done)
        await fleet.idle()
        if fate == "frozen":
            events = fleet.rows("SELECT * FROM events ORDER BY session, seq")
            first.thaw()
            await fleet.until(lambda: "others have taken" in first.tail(1000), "it to notice")
            await fleet.quiet()
            assert fleet.rows("SELECT * FROM events ORDER BY session, seq") == events
            assert await second.stop() == 0
            await known.turn()  # it is of use again
        assert fleet.file("log") == "ran\nafter\n"
        assert (talk.text.count(done), known.text.count(meanwhile)) == (1, 1)


async def test_sigterm_hands_over_runs_and_their_queues(postgres_url):
    async with Fleet(postgres_url, env=BUILD, toml=ALLOWED) as fleet:
        first = await fleet.join()
        talk = await running_a_command(fleet, result("outcome:"), talk=fleet.thread())
        marks = [marker() for _ in range(3)]
        for mark in marks:  # the asker's own would join the run
            await talk.ask(say(mark), by=fleet.bob, mention=True)
        await fleet.join()
        stopping = asyncio.create_task(first.stop(30))
        await fleet.until(lambda: "stopping" in first.tail(), "it to begin stopping")
        let_go(fleet)
        assert await stopping == 0
        assert len(fleet.rows("SELECT 1 FROM procrastinate_workers")) == 1
        await talk.sees(marks[-1])
        await talk.turn()
        assert [word for word in talk.text.split() if word in marks] == marks
        assert fleet.file("log") == "ran\n"


async def test_a_restart_of_the_database_is_survived(postgres_installed):
    with Postgres() as server:
        async with Fleet(server.new_database(), env=BUILD, toml=ALLOWED) as fleet:
            members = await asyncio.gather(fleet.join(), fleet.join())
            talk = await running_a_command(fleet, say(done := marker()))
            await asyncio.to_thread(server.stop)
            for member in members:
                await fleet.answers(member, "/readyz", 503)
                assert await member.status("/healthz") == 200
            let_go(fleet)
            await (other := fleet.dm()).ask(say(meanwhile := marker()))
            await asyncio.sleep(12)  # past the time after which a silent process counts as dead
            await asyncio.to_thread(server.start)
            await talk.sees(done)
            await other.sees(meanwhile)
            for member in members:
                await fleet.answers(member, "/readyz", 200)
                assert "others have taken" not in member.tail(1000)
            assert fleet.file("log") == "ran\n"
            assert other.text.count(meanwhile) == 1
