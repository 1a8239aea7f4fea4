"""The first five minutes: `gateway run`, its printed link, and a real browser."""

import re

import pytest

from fakes.host import until
from fakes.web import Gateway
from rig import Model
from rig.script import say, script

pytestmark = pytest.mark.slow

expect = pytest.importorskip("playwright.async_api").expect


async def open_printed_link(gateway, page):
    printed = await until(lambda: re.search(r"http://\S+#key=\S+", gateway.log.read_text()))
    await page.goto(printed[0])


async def test_the_tour_goes_from_plan_through_a_kill_to_its_result(tmp_path, page):
    approve = page.get_by_role("button", name="Approve")
    waiting = page.locator(".card.open")
    async with Gateway(tmp_path, {}) as gateway:
        await open_printed_link(gateway, page)
        await page.get_by_role("button", name="Show me how this works").click()
        await page.get_by_role("button", name="Request changes").click()
        await page.get_by_role("dialog").get_by_role("textbox").fill("One more line")
        await page.get_by_role("button", name="Submit").click()
        await expect(waiting).to_contain_text("Revision 1")
        await expect(page.locator("#count")).to_have_text("1")

        await gateway.kill()
        await expect(page.locator("#offline")).to_be_visible()
        await gateway.start()
        await expect(page.locator("#offline")).to_be_hidden()

        await approve.click()
        await expect(waiting).to_contain_text("Ready to publish this?")
        await page.reload()
        await expect(waiting).to_contain_text("# Revision 1")
        await approve.click()

        await expect(page.locator(".message", has_text="gateway init")).to_contain_text("Scripted")
        await expect(page.locator(".card")).to_contain_text(["Operator"] * 3)
        await expect(waiting).to_have_count(0)
        await expect(page.locator("#count")).to_be_hidden()
        assert not any(gateway.workspace.iterdir())
        assert await gateway.stop() == 0


async def test_html_in_a_reply_stays_text(tmp_path, page):
    html = '<img src=x onerror="document.title=1"><script>document.title=1</script><h1>big</h1>'
    async with Model() as model, Gateway(tmp_path, model.env()) as gateway:
        await open_printed_link(gateway, page)
        await page.get_by_role("textbox", name="Message").fill(script(say(f"{html} **done**")))
        await page.keyboard.press("Enter")

        await expect(page.locator(".posted .text")).to_have_text(f"{html} done")
        await expect(page.locator(".posted strong")).to_have_text("done")
        await expect(page.locator("#log :is(img, script, h1)")).to_have_count(0)
