"""The page in a real browser, against the whole gateway."""

import asyncio
import contextlib
import re
import time

import pytest

from fakes.command import files_holding
from fakes.gateway import PLATFORMS
from fakes.talk import ask, plan, running
from fakes.web import Client, send, visit
from rig.script import call, fail, marker, paused, say, script, stream

pytestmark = pytest.mark.slow

expect = pytest.importorskip("playwright.async_api").expect

WEB = {"GATEWAY_WEB": "true"}


async def test_a_failure_marks_its_thread_and_each_firing_has_its_own_time(page):
    async with running(env=WEB) as stage:
        await visit(page, stage)
        prompt = script(say("fired"))
        cron = f"0 {(time.gmtime().tm_hour + 12) % 24} * * *"  # never due by itself in this test
        await send(page, script(call("schedule", cron=cron, timezone="UTC", prompt=prompt)))
        await page.get_by_role("button", name="Approve").click()
        await expect(page.locator(".card.open")).to_have_count(0)
        fired = page.locator(".posted", has=page.get_by_text("fired", exact=True))
        for count in (1, 2):
            await stage.idle()
            await fire_schedules(stage)
            await expect(fired).to_have_count(count)
        for stamp in await fired.locator("time").all():
            await expect(stamp).to_be_visible()

        await stage.idle()
        with posts_held(stage):
            await send(page, script(fail(say("never"), status=401)))
            await page.get_by_role("link", name="New thread").click()
            await expect(page.locator("#title")).to_have_text("New thread")

        await expect(page.locator("#threads").get_by_role("img", name="unread")).to_be_visible()


@contextlib.contextmanager
def posts_held(stage):
    """Nothing is posted in the web chat until the block ends."""
    channel, ended = stage.gateway.chat.channels["web"].channel, asyncio.Event()

    async def held(*args, send=channel.send):
        await ended.wait()
        return await send(*args)

    channel.send = held
    try:
        yield
    finally:
        ended.set()


async def fire_schedules(stage):
    async with stage.gateway.storage.database.transaction() as tx:
        for timer in await tx.fetch("SELECT kind, key FROM timers WHERE kind = 'schedule'"):
            stage.gateway.chat.timers.set(tx, timer["kind"], timer["key"], time.time())


async def test_feedback_on_a_card_that_was_decided_meanwhile_is_kept(page):
    async with running(env=WEB) as stage:
        await visit(page, stage)
        await send(page, script(plan(), say("carried out")))
        await page.get_by_role("button", name="Request changes").click()
        await page.get_by_label("What should change?").fill(feedback := "Again " * 99 + "please")
        client = Client(stage.gateway.chat.channels["web"].channel.link(stage.bot.url))
        await client.say(page.url.partition("#thread=")[2], "/approve")
        await expect(page.locator("#log")).to_contain_text("carried out")

        await page.get_by_role("button", name="Submit").click()

        await expect(page.get_by_role("textbox", name="Message")).to_have_value(feedback)


async def test_waiting_says_who_asked_where_and_for_what(page):
    toml = 'permissions.tools.write_file = "ask"'
    async with running(toml=toml, env=WEB | {"GATEWAY_DEFAULT_MODE": "build"}) as stage:
        await ask(stage.thread(), call("write_file", path="a.txt", content="a"), text="Take notes")
        await visit(page, stage)

        await page.get_by_role("link", name="Waiting").click()

        card = page.locator("#cards li")
        await expect(card).to_contain_text(
            re.compile("a.txt.*Take notes.*Asked by alice · Telegram")
        )
        await expect(card.get_by_role("link", name="Open in Telegram")).to_have_attribute(
            "href", re.compile(r"https://t\.me/c/\d+/\d+")
        )


@pytest.mark.parametrize("platform", PLATFORMS)
async def test_a_waiting_card_has_its_chats_name_and_a_link_to_its_thread(platform):
    async with running(platform, env=WEB) as stage:
        for talk in (stage.thread(), stage.dm()):
            await ask(talk, plan())
        client = Client(stage.gateway.chat.channels["web"].channel.link(stage.bot.url))

        group, direct = await client.call("GET", "/web/waiting")

        _, room, thread = group["conversation"].split(":")
        assert group["chat"] and room not in group["chat"] and direct["chat"] == "a direct chat"
        assert group["url"].startswith("http") and thread.replace(".", "") in group["url"]


async def test_a_long_answer_streams_to_its_end_and_a_selection_stays(page):
    async with running(env=WEB) as stage:
        await visit(page, stage)
        answer = page.locator(".posted .text")
        long = stream(360, rate=50, filler="and so on " * 6)  # 24 kB
        await send(page, script(paused(long, after=270)))
        await expect(answer).to_contain_text("w00001")
        await answer.evaluate("""it => {
            const words = it.firstChild.firstChild;
            getSelection().setBaseAndExtent(words, 0, words, 6);
            window.lengths = [];
            const note = () => lengths.push(it.textContent.length);
            new MutationObserver(note).observe(it, { subtree: true, characterData: true });
        }""")

        await expect(answer).to_contain_text(re.compile("w00000.*w00260", re.S))
        stage.model.released.set()
        await expect(answer).to_contain_text(re.compile("w00000.*w00359", re.S))

        await stage.idle()
        assert any(13_000 < length < 23_000 for length in await page.evaluate("lengths"))
        assert await page.evaluate("getSelection().toString()") == "w00000"
        await expect(page.locator("#log .files")).to_have_count(0)


async def test_lists_feedback_and_revised_plans_are_shown_whole(page):
    async with running(env=WEB) as stage:
        await visit(page, stage)
        await send(page, script(say("1. Tag:\n   ```\n   git tag\n   ```\n2. Push")))
        await expect(page.locator("#log ol > li")).to_have_count(2)
        await expect(page.locator("#log ol:only-of-type > li > pre")).to_have_text("git tag")
        await stage.idle()

        await send(page, script(plan("Old way."), plan("New way.", commands=["make"])))
        await page.get_by_role("button", name="Request changes").click()
        await page.get_by_label("What should change?").fill(feedback := "Again " * 99 + "please")
        await page.get_by_role("button", name="Submit").click()

        await expect(page.locator(".card").first).to_contain_text(feedback)
        await expect(page.locator(".posted:not(.card)", has_text="New way")).to_have_count(0)
        revised = page.locator(".card.open")
        await expect(revised).to_contain_text(re.compile("The plan.*New way.*make", re.S))
        await expect(revised.locator(".diff .removed")).to_have_text("-Old way.")


async def test_files_have_one_limit_commands_are_those_that_work_and_delete_forgets(page):
    async with running(env=WEB) as stage:
        secret, picker = marker(), page.locator("#picker")
        await visit(page, stage)
        await page.keyboard.type("Kept")
        await page.locator("#main").evaluate("""it => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File([new ArrayBuffer(25 * 2 ** 20)], "big"));
            it.dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }""")
        await expect(page.locator("#toasts")).to_have_text("big: That is over the limit of 20 MB.")
        await expect(page.get_by_role("textbox", name="Message")).to_have_value("Kept")
        await picker.set_input_files(
            {"name": "a", "mimeType": "text/plain", "buffer": secret.encode()}
        )
        await page.get_by_role("textbox", name="Message").fill("/")
        await expect(page.get_by_role("option", name="/usage")).to_be_visible()
        await expect(page.get_by_role("option", name="/diff")).to_have_count(0)
        await expect(page.get_by_role("button", name="Remove a")).to_be_visible()

        await send(page, "/status")
        await expect(page.locator("#toasts")).to_contain_text("still attached")
        await send(page, f"{secret} {script(say('read it'))}")
        await expect(page.locator("#log")).to_contain_text("read it")
        await stage.idle()
        assert stage.file(".uploads/a") == secret

        await page.get_by_role("button", name="Delete thread").click()
        await page.get_by_role("button", name="Delete", exact=True).click()

        await expect(page.locator("#title")).to_have_text("New thread")
        await expect(page.locator("#threads a")).to_have_count(0)
        assert files_holding(stage, secret) == []


async def test_the_tour_says_how_to_go_on_and_gives_way_to_a_real_model(page):
    async with running(env=WEB, start=False) as stage:
        real = {name: stage.bot.env[name] for name in ("GATEWAY_MODEL", "OPENAI_API_KEY")}
        stage.bot.change(None, dict.fromkeys([*real, "TELEGRAM_BOT_TOKEN"], ""))
        await stage.start(without=["telegram"])
        await visit(page, stage)
        await send(page, "hi")
        await page.get_by_role("button", name="Reject").click()
        await expect(page.locator(".posted").last).to_contain_text("gateway init")
        await send(page, "/model tour/scripted/tour")
        await expect(page.locator(".posted").last).to_contain_text("is now")

        await stage.stop()
        stage.bot.change(None, real)
        await stage.start(without=["telegram"])
        await send(page, script(say("a real answer")))

        await expect(page.locator(".posted").last).to_contain_text("a real answer")
