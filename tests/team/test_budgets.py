from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from fakes.command import json_lines
from fakes.gateway import running
from gateway.app.config.errors import SettingsError
from gateway.team import budgets
from rig.script import call, cut, result, say, script, stream

PRICED = {"GATEWAY_MODEL": "openai/gpt-4o"}
MILLION = "[budget]\ntokens_per_day = 1_000_000\n"


@pytest.fixture(autouse=True)
def no_midnight(monkeypatch):
    """The day in which a test begins lasts until its end."""
    began = datetime.now(UTC)
    monkeypatch.setattr(budgets, "_now", lambda budget: began.astimezone(ZoneInfo(budget.timezone)))


async def spend(stage, **amounts):
    """As another process would: in the database alone."""
    await stage.idle()
    for column, amount in amounts.items():
        await stage.gateway.storage.database.execute(f"UPDATE spending SET {column} = ?", amount)


async def test_one_warning_then_no_model_call_until_the_places_next_day(database, monkeypatch):
    zone = "Pacific/Kiritimati"
    now = datetime(2031, 3, 4, 23, 59, tzinfo=ZoneInfo(zone))
    monkeypatch.setattr(budgets, "_now", lambda budget: now)
    async with running(toml=f'{MILLION}timezone = "{zone}"', database=database) as stage:
        chat = stage.dm()
        await chat.turn()
        await spend(stage, tokens=799_999)
        assert "80%" not in chat.text
        await chat.turn()
        await chat.sees("80%")
        await stage.idle()  # a post that a stop cuts off may be sent twice
        await stage.restart()
        await chat.turn()
        await spend(stage, tokens=1_000_000)

        word = await chat.ask(say("never"))

        refusal = await chat.sees("used up")
        assert f"00:00 on 2031-03-05 ({zone})" in refusal.text
        assert not stage.model.requests_for(word)
        assert chat.text.count("80%") == 1
        await stage.dm().turn()  # another place has its own budget
        now += timedelta(minutes=1)
        await chat.turn()


async def test_a_places_threads_share_its_own_cap_which_stops_a_run_midway():
    def toml(stage):
        room = stage.chat.thread().channel
        return f'{MILLION}[places."slack:{room}"]\nbudget = {{ tokens_per_day = 1 }}'

    async with running("slack", toml=toml) as stage:
        first, second = stage.thread(), stage.thread()
        task = script(say("found"))
        await first.ask(call("subagent", agent_type="explorer", task=task), say("never"))
        await first.sees("used up")
        await second.ask(say("never"))
        await second.sees("used up")
        assert len(stage.model.requests) == 1


async def test_usage_counts_subagents_and_memory_with_no_cap(database, monkeypatch):
    counted, on_usage = [], budgets.Budgets.on_usage

    def counting(self, change, model_id, usage):
        counted.append(usage.total_tokens)
        on_usage(self, change, model_id, usage)

    monkeypatch.setattr(budgets.Budgets, "on_usage", counting)
    toml = "[memory]\nobservation_threshold = 1"
    async with running(toml=toml, env=PRICED, database=database) as stage:
        chat = stage.dm()
        await chat.turn(call("subagent", agent_type="explorer", task=script(say("found"))))
        await chat.turn()
        await chat.command("usage")

        report = await chat.sees("no cap")

        assert any(not request.tools for request in stage.model.requests)  # the observer's
        assert len(counted) == len(stage.model.requests) >= 5
        assert f"{sum(counted):,} tokens and $" in report.text


async def test_a_dollar_cap_cannot_be_dodged_with_a_model_that_has_no_price():
    async with running(toml="[budget]\nusd_per_day = 5", env=PRICED) as stage:
        chat, task = stage.dm(), script(say("free"))
        await chat.command("model", "openai/rig")
        await stage.idle()
        assert "no known price" in chat.screen
        dodge = call("subagent", agent_type="explorer", task=task, model_id="openai/rig")
        await chat.ask(dodge, result("got: "))
        assert "no known price" in (await chat.sees("got: ")).text
        assert {request.body["model"] for request in stage.model.requests} == {"gpt-4o"}

        await spend(stage, usd=5.0)
        await chat.ask(say("never"))
        assert "$5.00 of $5.00" in (await chat.sees("used up")).text


async def test_a_model_chosen_before_the_dollar_cap_was_set_is_not_called():
    async with running(env=PRICED) as stage:
        chat = stage.dm()
        await chat.command("model", "openai/rig")
        await chat.sees("is now")
        await stage.restart(toml="[budget]\nusd_per_day = 5")
        await chat.ask(say("never"))
        await chat.sees("no known price")
        assert not stage.model.requests


@pytest.mark.parametrize(
    ("toml", "setting"),
    [
        ('fallback_model = "openai/rig"', "fallback_model"),
        ('[modes.build]\nmodel = "openai/rig"', "modes.build.model"),
        ('[subagents.explorer]\nmodel = "openai/rig"', "subagents.explorer.model"),
        ('[memory]\nobserver_model = "openai/rig"', "memory.observer_model"),
        ('[places."telegram:-1"]\nmodel = "openai/rig"', "telegram:-1"),
    ],
)
async def test_a_dollar_cap_with_an_unpriced_model_in_reach_stops_the_start(toml, setting):
    with pytest.raises(SettingsError, match=f"usd_per_day: openai/rig .*{setting}"):
        async with running(toml=f"{toml}\n[budget]\nusd_per_day = 5", env=PRICED):
            pass


async def test_an_unpriced_model_may_serve_the_places_that_have_no_dollar_cap():
    capped = '[places."telegram:-1"]\nbudget = { usd_per_day = 5 }\n'
    async with running(toml=f'{capped}model = "openai/gpt-4o"') as stage:
        await stage.dm().turn()
        with pytest.raises(SettingsError, match="GATEWAY_MODEL"):
            await stage.restart(toml=capped)


async def test_a_cap_on_the_sum_counts_the_whole_day_and_binds_every_place(database):
    async with running(database=database) as stage:
        first, second = stage.dm(), stage.dm()
        await first.turn()
        await spend(stage, tokens=999_999)
        await stage.restart(toml="budget.total_tokens_per_day = 1_000_000")

        await second.turn()
        await second.sees("80% of today's budget in all places")
        word = await first.ask(say("never"))

        await first.sees("budget in all places is used up")
        assert not stage.model.requests_for(word)
        await second.command("usage")
        assert "Used here today" in (await second.sees("Used in all places today: 1,00")).text


async def test_a_reply_that_was_stopped_or_broke_off_is_counted():
    async with running() as stage:
        stopped, broken, whole = stage.dm(), stage.dm(), stage.dm()
        await stage.asked(await stopped.ask(stream(1000, rate=20)))
        await stopped.until(lambda: "w00000" in stopped.screen, "the first word")
        await stopped.command("stop")
        await broken.ask(cut(say("all of it")))
        await whole.ask(say("all of it"))
        await broken.sees("all of it")
        await stage.idle()

        [report] = await json_lines(stage, "report", "--json")

        spent = {one["person"]: one["tokens"] for one in report["requests"]}
        assert spent[stage.id(stopped.user)] > 0
        assert spent[stage.id(broken.user)] > 1.5 * spent[stage.id(whole.user)]
        assert sum(spent.values()) == report["total"]["tokens"]


def test_a_sum_is_shown_alike_in_whichever_order_it_was_taken():
    assert budgets.dollars(0.2 + 0.3 + 0.035) == budgets.dollars(0.035 + 0.3 + 0.2) == "$0.54"
