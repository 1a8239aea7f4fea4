import asyncio
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from fakes.gateway import running
from gateway.storage.timers import Timer
from gateway.team import schedules
from gateway.team.schedules import Schedule
from rig.script import call, result, say, script

YEARLY = "0 9 29 2 *"  # so that only the tests make it fire


async def scheduled(stage, chat, prompt, by=None):
    ask = call("schedule", cron=YEARLY, timezone="Europe/Paris", prompt=prompt)
    await chat.ask(ask, result("got: "), by=by)
    await chat.click("Approve")
    await chat.sees("is set")
    await stage.idle()
    return (await stage.rows("SELECT id FROM schedules"))[-1]["id"]


async def comes_due(stage, id, ago=0):
    async with stage.gateway.storage.database.transaction() as tx:
        stage.gateway.chat.timers.set(tx, "schedule", id, time.time() - ago)
    await stage.idle()


async def test_it_asks_first_and_then_fires_once_however_long_the_downtime(database):
    async with running(database=database, toml='[permissions.tools]\nschedule = "allow"') as stage:
        chat, prompt = stage.thread(), script(say("the summary"))
        await chat.ask(call("schedule", cron=YEARLY, timezone="Asia/Tokyo", prompt=prompt))
        await chat.button("Approve")
        assert all(part in chat.text for part in (YEARLY, "Asia/Tokyo", prompt))
        assert not chat.labelled("Always") and not await stage.rows("SELECT 1 FROM schedules")
        await chat.click("Approve")
        await stage.idle()
        [first] = await stage.rows("SELECT due_at FROM timers")
        due = datetime.fromtimestamp(first["due_at"], ZoneInfo("Asia/Tokyo"))
        assert (due.month, due.day, due.hour) == (2, 29, 9)

        await stage.gateway.chat.pause()
        await stage.gateway.storage.database.execute("UPDATE timers SET due_at = ?", 1e9)
        await stage.restart()
        await chat.sees("the summary")
        await stage.idle()
        await stage.restart()
        await stage.idle()

        assert len(stage.model.requests_for(prompt)) == 1
        assert [row["due_at"] for row in await stage.rows("SELECT * FROM timers")] == [
            first["due_at"]
        ]


async def test_two_firings_of_one_timer_make_one_run(database):
    async with running(database=database) as stage:
        chat, prompt = stage.dm(), script(say("the summary"))
        await scheduled(stage, chat, prompt)
        [row] = await stage.rows("SELECT * FROM timers")
        fire = stage.gateway.chat.timers._handlers["schedule"]

        await asyncio.gather(fire(Timer(**row)), fire(Timer(**row)))
        await stage.idle()
        await fire(Timer(**row))  # the clock has been set back
        await stage.idle()

        assert len(stage.model.requests_for(prompt)) == 1


@pytest.mark.slow
async def test_it_needs_the_same_approvals_and_does_not_pile_up_behind_a_card():
    async with running(env={"GATEWAY_DEFAULT_MODE": "build"}) as stage:
        chat = stage.dm()
        id = await scheduled(stage, chat, script(call("execute_command", command="echo x >> log")))
        for _ in range(3):
            await comes_due(stage, id)
        assert stage.file("log") is None and not await stage.rows("SELECT 1 FROM inputs")
        await chat.click("Approve")
        await stage.idle()
        assert stage.file("log") == "x\n" and not chat.buttons


@pytest.mark.slow
async def test_it_runs_with_its_askers_standing_as_it_is_when_it_fires():
    async with running(env={"GATEWAY_DEFAULT_MODE": "build"}) as stage:
        chat, command = stage.thread(), call("execute_command", command="echo x >> log")
        await chat.ask(command)
        await chat.click("Always allow")
        await stage.idle()
        id = await scheduled(stage, chat, script(command))
        await comes_due(stage, id)
        assert stage.file("log") == "x\nx\n"

        await stage.restart(env={"GATEWAY_ALLOWED_USERS": "$carol", "GATEWAY_APPROVERS": "$carol"})
        await comes_due(stage, id)
        await comes_due(stage, id)
        assert chat.text.count("is paused") == 1

        await stage.restart(env={"GATEWAY_ALLOWED_USERS": "$alice,$carol"})
        await comes_due(stage, id)
        await chat.button("Approve")  # the grant no longer covers her
        assert stage.file("log") == "x\nx\n"


@pytest.mark.slow
async def test_its_asker_or_an_approver_may_cancel_it_and_nobody_else(database):
    async with running(database=database) as stage:
        chat = stage.thread()
        id = await scheduled(stage, chat, "**sum up** @everyone")
        await chat.command("schedules", by=stage.bob)
        assert "**sum up**" in (await chat.sees("To cancel one")).text
        await chat.command("schedules", f"cancel {id}", by=stage.bob)
        await stage.dm().command("schedules", f"cancel {id}")
        await stage.idle()
        assert await stage.rows("SELECT 1 FROM schedules")

        await chat.command("schedules", f"Cancel {id}", by=stage.carol)
        await chat.sees("is cancelled")
        id = await scheduled(stage, chat, "his own", by=stage.bob)
        await chat.command("schedules", f"cancel {id}", by=stage.bob)
        await stage.idle()

        assert not await stage.rows("SELECT id FROM schedules UNION SELECT key FROM timers")
        assert not stage.violations()


async def test_a_wrong_schedule_gets_no_card_and_there_is_a_limit(monkeypatch):
    monkeypatch.setattr(schedules, "LIMIT", 1)
    good = {"cron": YEARLY, "timezone": "UTC", "prompt": "hello"}
    async with running() as stage:
        chat = stage.dm()
        for name, value in (
            *(("cron", cron) for cron in ("* * * * * *", "61 * * * *", "0 0 31 2 *", "daily")),
            *(("timezone", zone) for zone in ("Mars/Base", "../etc", "")),
            *(("prompt", prompt) for prompt in (" ", "x" * 4001)),
        ):
            word = await chat.ask(call("schedule", **good | {name: value}))
            assert f"Wrong arguments for schedule. {name}" in (await stage.asked(word, 1)).text
        await scheduled(stage, chat, "one")
        await chat.ask(call("schedule", **good), result())
        await chat.click("Approve")
        await chat.sees("already")


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("2031-03-29T01:30", "2031-03-30T01:00"),  # 02:30 is skipped, so it fires at 03:00
        ("2031-10-25T00:30", "2031-10-26T00:30"),  # 02:30 comes twice: the first counts
        ("2031-10-26T00:30", "2031-10-27T01:30"),
        ("2031-10-26T01:10", "2031-10-27T01:30"),  # asked within the repeated hour
    ],
)
def test_a_daily_time_comes_once_on_the_days_when_clocks_change(after, expected):
    schedule = Schedule.model_construct(cron="30 2 * * *", timezone="Europe/Paris")
    moment = datetime.fromisoformat(after).replace(tzinfo=UTC).timestamp()
    assert f"{schedule.next_after(moment).astimezone(UTC):%Y-%m-%dT%H:%M}" == expected
