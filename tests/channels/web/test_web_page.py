"""The page in a real browser, against the port."""

import base64
import time

import pytest

from channels.web.channel import forget
from channels.web.inbound import conversation
from fakes.web import send
from gateway.chat.port import Button, Form, Post, Upload, Whisper

pytestmark = pytest.mark.slow

expect = pytest.importorskip("playwright.async_api").expect

PIXEL = base64.b64decode("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==")


async def test_a_whole_exchange_works_by_keyboard(chat, page):
    await page.goto(chat.link)
    await expect(page.get_by_role("textbox", name="Message")).to_be_focused()
    assert chat.client.secret not in page.url
    await page.keyboard.type("/mo")
    await expect(page.get_by_role("option")).to_have_count(2)
    for key in ("ArrowDown", "Tab", "x", "Enter"):
        await page.keyboard.press(key)
    message = await chat.host.next()
    assert message.text == "/model x"

    card = Post("**Plan**", (Button("Request changes", "c1:change"),))
    id = await chat.channel.send(message.conversation, card, "k1")
    form = Form("Request changes", "What should change?", "c1:form", "")
    chat.host.respond = lambda click: form if click.text is None else Whisper("<b>Noted</b>")
    await expect(page.locator("#spoken")).to_contain_text("Plan")
    await page.keyboard.press("Shift+Tab")
    await expect(page.locator(".card")).to_be_focused()
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("What should change?")).to_be_focused()
    await page.keyboard.type("Add tests")
    await page.keyboard.press("Control+Enter")
    await expect(page.locator("#toasts")).to_contain_text("<b>Noted</b>")
    assert (chat.host.received[-1].data, chat.host.received[-1].text) == ("c1:form", "Add tests")

    await chat.channel.edit(message.conversation, id, Post("Changes requested"))
    await expect(page.locator(".card")).to_contain_text("Changes requested")
    await expect(page.get_by_role("textbox", name="Message")).to_be_focused()
    await expect(page.get_by_role("textbox", name="Message")).to_have_value("Add tests")

    await page.get_by_role("link", name="New thread").press("Enter")
    await expect(page.locator(".card")).to_have_count(0)
    await page.get_by_role("link", name="Waiting").press("Tab")
    await page.keyboard.press("Tab")  # past the search
    await page.keyboard.press("Enter")
    await expect(page.locator(".card")).to_have_count(1)


async def test_what_is_typed_while_the_gateway_is_down_arrives_once_and_in_order(start, page):
    async with start() as chat:
        await page.goto(chat.link)
        await expect(page.locator("#connection")).to_have_text("Connected")
    await expect(page.locator("#offline")).to_be_visible()
    await send(page, "first")
    await send(page, "second")
    await page.keyboard.type("a draft")
    await expect(page.locator(".sending")).to_have_count(2)

    async with start() as chat:
        await page.reload()
        await expect(page.locator(".typed .text")).to_have_text(["first", "second"])
        await expect(page.locator(".sending")).to_have_count(0)
        await expect(page.get_by_role("textbox", name="Message")).to_have_value("a draft")
        assert list({m.id: m.text for m in chat.host.received}.values()) == ["first", "second"]


async def test_files_go_in_and_come_out(chat, page):
    await page.goto(chat.link)
    data = b"more than the server's own limit on a body" * 2**15
    file = {"name": "<i>notes.txt", "mimeType": "text/plain", "buffer": data}
    await page.locator("#picker").set_input_files(file)
    await page.get_by_role("button", name="Send").click()
    message = await chat.host.next()
    assert await chat.channel.download(message.attachments[0], len(data)) == data
    await expect(page.locator("#title")).to_have_text("<i>notes.txt")

    svg = Upload("x.svg", b"<svg onload='alert(1)'/>", "image/svg+xml")
    await chat.channel.upload(message.conversation, svg, "k1")
    await chat.channel.upload(message.conversation, Upload("dot.gif", PIXEL, "image/gif"), "k2")
    await expect(page.locator("#log img")).to_have_attribute("alt", "dot.gif")
    async with page.expect_download() as started:
        await page.get_by_role("button", name="x.svg").click()
    assert (await (await started.value).path()).read_bytes() == svg.data


async def test_a_file_that_is_taken_out_of_a_draft_leaves_the_store(chat, page):
    await page.goto(chat.link)
    file = {"name": "oops.txt", "mimeType": "text/plain", "buffer": b"not for the bot"}
    async with page.expect_response("**/web/files?*") as uploaded:
        await page.locator("#picker").set_input_files(file)
    path = f"/web/files/{(await (await uploaded.value).json())['ref']}"
    assert (await chat.client.request("GET", path)).status == 200
    async with page.expect_response(f"**{path}"):
        await page.get_by_role("button", name="Remove oops.txt").click()
    assert (await chat.client.request("GET", path)).status == 404


async def test_a_forgotten_thread_leaves_an_open_page(chat, page, tmp_path):
    await page.goto(chat.link)
    await send(page, "regrettable")
    message = await chat.host.next()
    await expect(page.locator("#threads")).to_contain_text("regrettable")
    await expect(page.locator(".sending")).to_have_count(0)

    await forget(next(tmp_path.rglob("chat.db")), message.conversation)

    await expect(page.locator("body")).not_to_contain_text("regrettable")


async def test_a_wrong_link_shows_nothing_and_the_right_one_shows_what_waits(chat, page):
    card = {"code": "a1", "kind": "plan", "summary": "<u>Ship</u>", "asked_by": "Ana", "since": 1}
    chat.cards += [card | {"conversation": key} for key in ("slack:C1:1.2", "web:operator:t1")]
    await page.set_viewport_size({"width": 360, "height": 640})
    await page.goto(chat.link + "x")
    await expect(page.get_by_role("heading", name="This chat needs its link")).to_be_visible()

    await page.goto(chat.link)
    await page.get_by_role("button", name="Threads").click()
    await page.get_by_role("link", name="Waiting").click()

    await expect(page.locator(".summary")).to_have_text(["<u>Ship</u>"] * 2)
    await expect(page.get_by_role("link", name="Open thread")).to_have_count(1)
    await expect(page.get_by_text("Decide in Slack")).to_be_visible()
    assert await page.evaluate("() => document.documentElement.scrollWidth") == 360


async def test_a_message_that_waited_in_the_browser_keeps_the_time_it_was_typed(start, page):
    """An `/approve` counts only for a card that was shown before that time."""
    async with start() as chat:
        await page.goto(chat.link)
        await expect(page.locator("#connection")).to_have_text("Connected")
    await send(page, "/approve")
    await expect(page.locator(".sending")).to_have_count(1)
    # As if the page had been closed for a day. This also outweighs any delay on the way.
    await page.evaluate("""() => {
        const key = Object.keys(localStorage).find((key) => key.startsWith("outbox:"));
        const message = JSON.parse(localStorage.getItem(key));
        localStorage.setItem(key, JSON.stringify({ ...message, sent_at: message.sent_at - 86400 }));
    }""")
    await page.goto("about:blank")
    card_shown = time.time()

    async with start() as chat:
        await page.goto(chat.link)
        assert (await chat.host.next(30)).sent_at < card_shown


async def test_a_link_with_an_old_key_leaves_the_good_key(chat, page):
    await page.goto(chat.link)
    await expect(page.locator("#connection")).to_have_text("Connected")

    await page.goto("about:blank")
    await page.goto(chat.link + "old")

    await expect(page.locator("#connection")).to_have_text("Connected")


async def test_threads_are_told_apart_marked_found_and_renamed(chat, page):
    await chat.client.say("a", "/help")
    for thread in "abc":  # the list has no room for the letter in which they differ
        await chat.client.say(thread, f"Make the numbers more {thread}")
    await chat.client.say("c", "the ÉCLAIR")
    await page.set_viewport_size({"width": 360, "height": 640})
    await page.goto(chat.link)
    await expect(page.locator("#threads a")).to_contain_text(["more c(3)", "more b(2)", "more a"])
    await expect(page.locator("#news")).to_be_hidden()

    await chat.channel.send(conversation("a"), Post("⚠️ It failed."), "k1")

    await page.get_by_role("button", name="Threads, with news").click()
    await page.locator("#threads a", has=page.get_by_role("img", name="unread")).click()
    await expect(page.locator("#log")).to_contain_text("It failed.")
    await expect(page.locator("#news")).to_be_hidden()
    await page.get_by_role("button", name="Rename thread").click()
    await page.keyboard.type("<b>Mine")
    await page.keyboard.press("Enter")
    await expect(page.locator("#title")).to_have_text("<b>Mine")
    await page.get_by_role("button", name="Threads").click()
    await page.get_by_label("Search threads").fill("éclair")
    await expect(page.locator("#threads span")).to_have_text(["Make the numbers more c"])


async def test_a_reader_keeps_their_place_their_selection_and_stop_in_a_stream(chat, page):
    await page.set_viewport_size({"width": 360, "height": 640})
    await page.goto(chat.link)
    await send(page, "go")
    where = (await chat.host.next()).conversation
    wide = "|".join(["a cell of several words"] * 6)
    await chat.channel.send(where, Post(f"{wide}\n{'|'.join('-' * 6)}\n{wide}"), "k0")
    text = "line\n\n" * 60 + "Select this"
    await chat.channel.send(where, Post(text), "k1")
    chat.channel.typing_lasts = 300  # no gateway renews the sign, and Stop goes with it
    await chat.channel.typing(where, True)
    await expect(page.locator("#log")).to_contain_text("Select this")
    await page.locator("#log p").last.select_text()
    await page.mouse.move(180, 300)
    await page.mouse.wheel(0, -10_000)
    await expect(page.get_by_role("button", name="Jump to newest")).to_be_visible()

    await chat.channel.edit(where, "k1", Post(f"{text} and **more**"))

    await expect(page.locator("#log strong")).to_have_text("more")
    assert (await page.evaluate("getSelection().toString()")).startswith("Select this")
    await expect(page.locator(".posted time")).to_have_count(2)
    await expect(page.locator(".posted time").last).to_be_in_viewport()
    table = page.locator("#log .table")
    assert await table.evaluate("it => it.scrollWidth > 2 * it.clientWidth && it.clientHeight < 90")
    await expect(page.get_by_role("button", name="Stop")).to_be_in_viewport()
    await page.get_by_role("button", name="Jump to newest").click()
    await expect(page.locator("#log strong")).to_be_in_viewport()
    await page.get_by_role("button", name="Stop").press("Enter")
    await expect(page.get_by_role("textbox", name="Message")).to_be_focused()
    await page.keyboard.type("/mode")
    await expect(page.get_by_role("option", selected=True)).to_contain_text("switch the mode")
    await page.keyboard.press("Enter")
    assert [(await chat.host.next()).text for _ in range(2)] == ["/stop", "/mode"]
