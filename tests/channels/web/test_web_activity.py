"""The Activity view in a real browser, against the whole gateway."""

import re
from datetime import UTC, date, datetime

import pytest

from fakes import forge_talk
from fakes.command import command, json_lines
from fakes.forges import *  # noqa: F403
from fakes.talk import ask, click, plan, running
from fakes.web import visit
from gateway.team.activity import store
from rig.script import call, fail, marker, say, script

pytestmark = pytest.mark.slow

expect = pytest.importorskip("playwright.async_api").expect

WEB = {"GATEWAY_WEB": "true"}


@pytest.mark.parametrize("forge", ["github"], indirect=True)
async def test_activity_shows_each_run_as_a_timeline_until_it_is_forgotten(forge, page):
    async with forge_talk.running(forge, env=WEB) as stage:
        group, secret = stage.thread(), marker()
        write = call("write_file", path="greeting.txt", content="<b>hello\n")
        await ask(group, plan("Write **it**."), write, call("publish", title="Hi"), text="<i>Greet")
        await click(group, "Approve", by=stage.carol)
        await click(group, "Approve")
        await ask(group, fail(say("never"), status=401), text=secret, by=stage.bob)
        # Both runs count for one day, and their bar is found by its date, even across midnight.
        [first, _] = await stage.rows(
            "UPDATE runs SET day = (SELECT min(day) FROM runs) RETURNING day"
        )
        day = date.fromisoformat(first["day"])
        await visit(page, stage)

        await page.get_by_role("link", name="Activity").click()

        await expect(page.locator("#figures dd").nth(3)).to_have_text("1 · 0 merged")
        bar = page.locator(".bars").first.get_by_title(f"{day:%b} {day.day}: 2, 1 failed")
        await expect(bar).to_have_count(1)
        await expect(page.locator("#runs b")).to_contain_text([secret, "<i>Greet"])
        await page.get_by_label("Outcome").select_option("Failed")
        await expect(page.locator("#runs a")).to_have_count(1)
        await expect(page.locator("#runs a")).to_contain_text(["was refused"])
        await page.locator("#runs a").click()
        await expect(page.locator(".is-error")).to_contain_text("was refused")
        await command(stage, "forget", "--person", stage.id(stage.bob), "--yes")
        await page.reload()
        await expect(page.locator("#run")).to_contain_text("has been forgotten")
        assert secret not in await page.content()

        await page.get_by_role("link", name="Activity").click()
        await page.get_by_label("Filter runs").fill("GREET")
        await expect(page.locator("#runs a")).to_have_count(1)
        await page.locator("#runs a").click()
        await expect(page.locator(".is-plan strong")).to_have_text("it")
        await expect(page.locator(".is-plan .decision")).to_contain_text("Approved by carol")
        published = page.locator(".is-call").last
        await expect(published).to_contain_text(re.compile("Checks.*Output.*pull", re.S))
        await expect(published.locator(".diff .added").last).to_have_text("+<b>hello")
        await expect(published.locator(".diff .added")).to_have_count(1)
        await expect(page.locator("#run :is(button, i)")).to_have_count(0)


async def test_activity_equals_the_report_and_hostile_words_stay_text(page):
    hostile = '<img src=x onerror="document.title=1">\u202eÉ'
    shown = hostile.replace("\u202e", "\\u202e")
    async with running(env=WEB | {"GATEWAY_DEFAULT_MODE": "build"}) as stage:
        (stage.bot.workspace / "a.txt").write_text(f"{hostile}\n")
        edit = call("edit_file", path="a.txt", old=hostile, new=hostile * 2)
        await ask(stage.dm(), call("read_file", path="a.txt"), edit, say("ok"), text=hostile)
        await ask(stage.thread(), say("ok"), text="Other")
        await stage.gateway.storage.database.execute("UPDATE runs SET name = ?", hostile)
        [report] = await json_lines(stage, "report", "--json")
        await visit(page, stage)

        await page.get_by_role("link", name="Activity").click()

        await expect(page.locator("#figures dd").nth(5)).to_have_text(
            f"{report['total']['tokens']:,}"
        )
        await page.get_by_text("By place").click()
        await expect(page.locator("#places td:nth-child(7)")).to_have_text(
            [f"{place['tokens']:,}" for place in report["places"]]
        )
        await expect(page.locator("#runs a").first).to_contain_text("Other")
        await expect(page.locator("#runs small").first).to_contain_text(shown)
        await page.get_by_label("Filter runs").fill("é rig0")
        await expect(page.locator("#runs a")).to_have_count(1)
        await page.locator("#runs a").click()
        await expect(page.locator(".output").first).to_contain_text(shown)
        await expect(page.locator(".diff .added").last).to_contain_text(shown * 2)
        await expect(page.locator("#main img:visible")).to_have_count(0)


async def test_a_subagents_calls_and_who_decided_them_are_in_the_timeline(page):
    toml = """
        permissions.tools.write_file = "ask"
        subagents.worker = { description = "works", instructions = "Work.", forked = true }"""
    async with running(toml=toml, env=WEB | {"GATEWAY_DEFAULT_MODE": "build"}) as stage:
        await ask(group := stage.thread(), call("list_files"), say("seen"))
        task = script(call("write_file", path="a.txt", content="inner"), say("reported"))
        await ask(group, call("subagent", agent_type="worker", task=task), text="Delegate")
        await visit(page, stage)
        await page.get_by_role("link", name="Activity").click()
        await page.locator("#runs a", has_text="Delegate").click()
        inner = page.locator(".step .step")
        await expect(inner).to_contain_text([re.compile("write_file.*Not finished")])

        await click(group, "Approve", by=stage.carol)
        await page.reload()

        await expect(inner).to_contain_text([re.compile("a.txt.*inner.*Approved by carol", re.S)])
        await expect(page.locator(".output").last).to_contain_text("reported")


async def test_runs_are_paged_and_filters_outlast_a_reload(page, database):
    async with running(env=WEB, database=database) as stage:
        await ask(stage.dm(), say("ok"), text="Real")
        async with stage.gateway.storage.database.transaction() as tx:
            [real] = await tx.fetch("SELECT * FROM runs")
            at = real["started_at"] - 10 * 86400
            old = {"started_at": at, "day": f"{datetime.fromtimestamp(at, UTC):%F}"}
            for number in range(60):  # all at one moment, which a page's end must not confuse
                own = {"id": f"{number:02}", "title": f"Old {number}", "place": "slack:C1"}
                store.start(tx, store.RunRow(**{**real, **old, **own}))
        await visit(page, stage)
        runs, requests = page.locator("#runs b"), page.locator("#figures dd").nth(1)
        await page.get_by_role("link", name="Activity").click()
        await expect(runs).to_contain_text(["Real"])

        await page.get_by_label("Period").select_option("Last 30 days")
        await expect(requests).to_have_text("61")
        await page.get_by_label("Place", exact=True).select_option("slack:C1")
        await page.reload()

        await expect(requests).to_have_text("60")
        await expect(page.locator(".bars").first.locator("li")).to_have_count(30)
        await page.get_by_role("button", name="Show older runs").click()
        await expect(runs).to_have_text([f"Old {number}" for number in reversed(range(60))])
        await expect(page.get_by_role("button", name="Show older runs")).to_be_hidden()
        await page.set_viewport_size({"width": 360, "height": 640})
        assert await page.locator("#scroll").evaluate("it => it.scrollWidth == it.clientWidth")
