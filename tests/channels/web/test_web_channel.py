import asyncio
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web
from aiohttp.test_utils import make_mocked_request

from channels.web import WebChannel, guard
from fakes.web import Client, served
from gateway.chat.port import Button, Conversation, Misconfigured, Post, Upload
from rig.server import free_port

HERE = Conversation("web", "operator", "t1", direct=True)
CARD = Post("Run it?", (Button("Approve", "c1:yes"),))


def link_of(folder, base="http://127.0.0.1:1"):
    return WebChannel(folder=folder, waiting=None).link(base)


async def test_a_restart_keeps_the_link_the_threads_and_the_cards(start):
    async with start() as first:
        await first.client.say("t1", "Fix the\nbuild")
        await first.channel.send(HERE, CARD, "k1")
        before = await first.client.changes("t1")
    async with start() as second:
        assert second.link == first.link
        assert await second.client.changes("t1") == before
        await second.client.press("t1", "c1:yes")

        assert [click.data for click in second.host.received] == ["c1:yes"]
    assert [thread["title"] for thread in before["threads"]] == ["Fix the build"]
    assert [message["typed"] for message in before["messages"]] == [True, False]


async def test_a_message_shows_as_sent_only_once_stored_and_resending_is_harmless(chat):
    chat.host.fail = 1
    assert (await chat.client.say("t1", "hi", id="m1")).status == 503
    assert [message["state"] for message in await chat.client.messages("t1")] == ["sending"]

    for _ in range(2):
        assert (await chat.client.say("t1", "hi", id="m1")).status == 200
    assert [message["state"] for message in await chat.client.messages("t1")] == ["sent"]
    assert chat.host.received == chat.host.refused


async def test_a_message_cut_off_by_a_crash_is_delivered_with_its_page_closed(start):
    async with start() as first:
        first.host.fail = 1
        await first.client.say("t1", "hi")
    async with start() as second:
        assert [await second.host.next()] == first.host.refused


async def test_a_post_sent_twice_under_one_key_shows_once(chat):
    assert await chat.channel.find(HERE, CARD, "k1", 0) is None
    ids = {await chat.channel.send(HERE, CARD, "k1") for _ in range(2)}
    for _ in range(2):
        await chat.channel.upload(HERE, Upload("a.txt", b"a", "text/plain"), "k1")

    assert ids == {await chat.channel.find(HERE, CARD, "k1", 0)}
    assert len(await chat.client.messages("t1")) == 2


async def test_a_page_on_one_process_sees_what_another_posts(chat, start):
    await chat.channel.send(HERE, Post("old"), "k1")
    revision = (await chat.client.changes("t1"))["revision"]
    async with start(port=free_port()) as other:
        news = asyncio.create_task(chat.client.changes("t1", after=revision))
        await asyncio.sleep(0.05)
        await other.channel.send(HERE, Post("new"), "k2")

    assert [message["html"] for message in (await news)["messages"]] == ["<p>new</p>\n"]


async def test_a_post_to_the_room_itself_has_a_thread_and_working_buttons(chat):
    room = Conversation("web", "operator", direct=True)
    await chat.channel.send(room, CARD, "k1")
    [thread] = (await chat.client.changes(""))["threads"]
    await chat.client.press(thread["id"], "c1:yes")
    card = {"code": "a1", "kind": "plan", "summary": "Ship", "asked_by": "", "since": 1.0}
    chat.cards.append(card | {"conversation": room.key})

    assert (await chat.host.next()).conversation == room
    assert (await chat.client.call("GET", "/web/waiting"))[0]["thread"] == thread["id"]


async def test_the_operator_sees_every_card_and_decides_only_the_chats_own(chat):
    card = {"code": "a1", "kind": "plan", "summary": "Ship", "asked_by": "Ana", "since": 1.0}
    chat.cards += [card | {"conversation": key} for key in ("slack:C1:171.2", HERE.key)]
    await chat.channel.send(HERE, CARD, "k1")

    listed = await chat.client.call("GET", "/web/waiting")
    assert [card["thread"] for card in listed] == [None, "t1"]
    assert (await chat.client.press("t1", "a-slack-card:yes")).status == 404
    assert (await chat.client.press("t2", "c1:yes")).status == 404
    assert chat.host.received == []


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wröng"}, 401),
        ({"Origin": "http://example.com"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "example.com"}, 403),
        ({"Host": "127.0.0.1.example.com"}, 403),
        ({"Host": "["}, 403),
    ],
)
async def test_every_route_with_data_needs_the_secret_and_our_own_origin(chat, headers, status):
    private = [r for r in chat.channel.routes() if r.path != "/" and "static" not in r.path]
    answers = [await chat.client.request(r.method, r.path.format(id=1), headers) for r in private]

    assert len(answers) > 10 and {answer.status for answer in answers} == {status}


async def test_localhost_and_listed_hosts_are_accepted(start):
    async with start(hosts=["Chat.Internal"]) as chat:
        for host in ("localhost:9", "[::1]:9", "chat.internal"):
            headers = {"Host": host, "Origin": f"http://{host}"}
            assert (await chat.client.request("GET", "/web/waiting", headers)).status == 200


def test_another_machine_is_refused_whatever_it_claims():
    headers = {"Host": "localhost", "X-Forwarded-For": "127.0.0.1"}
    request = make_mocked_request("GET", "/", headers)

    guard.check_place(request.clone(remote="::ffff:127.0.0.1"), ())
    with pytest.raises(web.HTTPForbidden):
        guard.check_place(request.clone(remote="192.0.2.1"), ())


async def test_before_it_listens_only_the_page_is_served(tmp_path):
    async with served(WebChannel(folder=tmp_path, waiting=None)) as link:
        client = Client(link)
        page = await client.request("GET", "/")

        assert (await client.say("t1", "hi")).status == 503
        assert (await client.request("GET", "/web/static/absent.js")).status == 404
    assert page.status == 200 and client.secret.encode() not in page.body
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")


async def test_an_attached_sound_file_is_a_file_and_no_voice_note(chat):
    ref = await chat.client.upload("beep.mp3", b"ID3", "audio/mpeg")
    await chat.client.say("t1", "add it", files=[ref])

    assert [file.voice for file in (await chat.host.next()).attachments] == [False]


async def test_a_file_that_was_sent_cannot_be_discarded(chat):
    ref = await chat.client.upload("a.txt", b"sent")
    await chat.client.say("t1", "read it", files=[ref])
    await chat.client.call("DELETE", f"/web/files/{ref}")
    assert (await chat.client.request("GET", f"/web/files/{ref}")).body == b"sent"


async def test_a_file_is_never_served_as_active_content(chat):
    ref = await chat.client.upload("../x.html", b"<script>1</script>", "text/html")
    headers = (await chat.client.request("GET", f"/web/files/{ref}")).headers

    assert headers["Content-Type"] == "application/octet-stream"
    assert headers["Content-Disposition"] == "attachment"
    assert headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b"{", 400, "JSON"),
        (b'{"id": "m", "thread": "a:b", "text": "hi"}', 400, "thread"),
        (b'{"id": "m", "thread": "t1", "text": " "}', 400, "empty"),
        (b'{"id": "m", "thread": "t1", "files": ["gone"]}', 400, "Attach it again"),
        (b" " * (2**20 + 1), 413, "1 MB"),
    ],
    ids=["json", "thread", "empty", "file", "size"],
)
@pytest.mark.filterwarnings("ignore:Sending a large body")
async def test_a_bad_message_is_refused_with_its_cause(chat, body, status, cause):
    answer = await chat.client.request("POST", "/web/messages", data=body)

    assert answer.status == status and cause in await answer.text()
    assert await chat.client.messages("t1") == chat.host.received == []


def test_processes_that_start_together_share_one_private_secret(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        links = set(pool.map(link_of, [tmp_path / "web"] * 8))

    assert len(links) == 1 and link_of(tmp_path / "other") not in links
    [secret] = (tmp_path / "web").iterdir()
    assert stat.S_IMODE(secret.stat().st_mode) == 0o600
    assert stat.S_IMODE(secret.parent.stat().st_mode) == 0o700


def test_an_edited_secret_is_read_as_saved_or_refused_by_name(tmp_path):
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbfsixteen-or-more-letters\r\n")
    link = link_of(tmp_path, "http://0.0.0.0:8080/")
    assert link == "http://127.0.0.1:8080/#key=sixteen-or-more-letters"

    (tmp_path / "secret").write_text("")
    with pytest.raises(Misconfigured, match=r"secret must hold 16"):
        link_of(tmp_path)


async def test_a_message_sent_again_hides_no_later_post_from_an_open_page(chat):
    await chat.client.say("t1", "hi", id="m1")
    await chat.channel.send(HERE, Post("one"), "k1")
    revision = (await chat.client.changes("t1"))["revision"]
    await chat.client.say("t1", "hi", id="m1")
    await chat.channel.send(HERE, Post("two"), "k2")

    assert (await chat.client.changes("t1"))["revision"] > revision
    news = await chat.client.changes("t1", after=revision)
    assert news["messages"][-1]["id"] == "k2"
