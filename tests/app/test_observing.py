"""What an operator sees of a running gateway: its metrics and its logs."""

import asyncio

import aiohttp
import pytest
from prometheus_client.parser import text_string_to_metric_families

from fakes.gateway import running
from gateway.app.config.settings import load_settings
from gateway.app.serve.logs import configure_logs
from rig.script import call, fail, marker, say, slow


async def scraped(stage):
    async with aiohttp.ClientSession() as http:
        text = await (await http.get(f"{stage.bot.url}/metrics")).text()
    families = text_string_to_metric_families(text)
    samples = (sample for family in families for sample in family.samples)
    return {(one.name.removeprefix("gateway_"), *one.labels.values()): one.value for one in samples}


async def test_metrics_count_turns_tokens_errors_and_depths(database):
    async with running(database=database) as stage:
        chat, busy = stage.dm(), stage.dm()
        stage.chat.faults.inject("500", method="sendMessage")
        await chat.turn()
        await chat.ask(fail(say("never"), status=401))
        await chat.ask(call("submit_plan", title="T", plan="P"))
        await stage.idle()
        await stage.asked(await busy.ask(slow(say("never"), 60)))
        await busy.say("next")
        await stage.heard()
        while await stage.rows("SELECT 1 FROM posts WHERE due = 1"):  # the sign that it was heard
            await asyncio.sleep(0.01)

        figures = await scraped(stage)

        [spent] = await stage.rows("SELECT SUM(tokens) AS tokens FROM spending")
    tokens = [figures["tokens_total", "telegram", kind] for kind in ("prompt", "completion")]
    assert min(tokens) > 0 and sum(tokens) == spent["tokens"]
    assert figures["turns_total", "telegram", "complete"] == 1
    assert figures["turns_total", "telegram", "error"] == 1
    assert figures["turn_seconds_count", "telegram"] == 3
    assert sum(count for key, count in figures.items() if key[0] == "errors_total") == 1
    depths = [figures[name,] for name in ("waiting_cards", "queued_messages", "outbox_posts")]
    assert depths == [1, 1, 0]


@pytest.mark.slow
async def test_logs_have_ids_and_no_message_text(own_logs, capsys):
    configure_logs(load_settings({"GATEWAY_LOG_LEVEL": "debug"}))
    async with running(also=["slack", "discord"], env={"GATEWAY_DEFAULT_MODE": "build"}) as all_:
        text = marker()
        for stage in map(all_.on, ("telegram", "slack", "discord")):
            chat = stage.thread()
            stage.chat.faults.inject("500")
            steps = (call("read_file", path=text), call("execute_command", command=f"{text} x"))
            await chat.ask(fail(steps[0]), steps[1], say(f"{text} done"), text=text)
            await chat.click("Approve")
            await chat.sees("done")
            await chat.say(text, by=stage.mallory, mention=True)
            await chat.command("mode", text)
        await all_.idle()
        ids = [row["id"] for row in await all_.rows("SELECT id FROM threads")]

    logged = capsys.readouterr().err
    assert text not in logged
    assert all(id in logged for id in (*ids, all_.id(all_.mallory)))
