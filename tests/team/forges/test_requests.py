"""How the adapters treat a forge: its limits, its caches, its redirects and its failures."""

import time

import pytest
from aiohttp import web

from fakes.forges import adapter
from gateway.team.forges.port import RateLimited, Rejected, Unavailable
from rig.server import Server, free_port


@pytest.fixture
async def elsewhere():
    """Another origin, which notes the headers of every request."""

    async def note(request):
        server.seen.append(request.headers)
        return web.json_response([])

    server = Server()
    server.seen = []
    server.app.router.add_route("*", "/{path:.*}", note)
    async with server:
        yield server


async def test_an_unchanged_answer_is_not_sent_again_and_a_new_page_is_still_found(github):
    api, number = adapter(github), await github.new_issue("Title", "")
    for count in range(100):
        await github.say(number, f"Comment {count}", on="issue")
    first = await api.comments("issue", number)
    github.requests.clear()

    assert await api.comments("issue", number) == first
    assert {status for *_, status in github.requests} == {304}
    await github.say(number, "One more", on="issue")
    assert (await api.comments("issue", number))[100].body == "One more"


@pytest.mark.parametrize(
    ("status", "headers", "seconds"),
    [
        (429, {"Retry-After": "120"}, 120),
        (403, {"Retry-After": "120"}, 120),
        (403, {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": "+900"}, 900),
        (429, {"RateLimit-Remaining": "0", "RateLimit-Reset": "+900"}, 900),
        (429, {}, 60),
    ],
)
async def test_nothing_is_sent_during_a_rate_limit(github, status, headers, seconds):
    later = str(int(time.time()) + 900)
    headers = {name: later if value == "+900" else value for name, value in headers.items()}
    api = adapter(github)
    github.faults["GET"] = [web.json_response({}, status=status, headers=headers)]

    for _ in range(2):
        with pytest.raises(RateLimited) as limit:
            await api.recently_changed()
        assert limit.value.retry_after == pytest.approx(seconds, abs=30)

    assert len(github.requests) == 1


async def test_a_short_rate_limit_is_waited_out(gitlab):
    gitlab.faults["GET"] = [web.json_response({}, status=429, headers={"Retry-After": "0"})]
    assert await adapter(gitlab).recently_changed() == {}


async def test_the_token_follows_no_redirect_or_link_to_another_origin(github, elsewhere):
    api, number = adapter(github), await github.new_issue("Title", "")
    moved = f"{github.url}/api/v3/repos/acme/app/issues/{number}"
    github.faults["issues/7"] = [web.Response(status=301, headers={"Location": moved})]
    github.faults["issues/8"] = [web.Response(status=302, headers={"Location": elsewhere.url})]
    comment = {"id": 1, "user": None, "body": "Hi", "html_url": "", "created_at": "2026-01-01"}
    link = {"Link": f'<{elsewhere.url}/comments?page=2>; rel="next"'}
    github.faults["comments"] = [web.json_response([comment], headers=link)]

    assert (await api.issue(7)).number == number
    with pytest.raises(Rejected, match="redirects to"):
        await api.issue(8)
    assert len(await api.comments("issue", number)) == 1

    assert [path.endswith("/comments") for _, path, _ in github.requests[-2:]] == [True, True]
    assert elsewhere.seen == []


@pytest.mark.parametrize(
    "answer",
    [
        lambda: web.Response(text="<html>Please sign in</html>"),
        lambda: web.json_response({"unexpected": True}),
        lambda: web.Response(status=502, text="<html>Bad gateway</html>"),
    ],
)
async def test_an_unusable_answer_means_unavailable(gitlab, answer):
    gitlab.faults["GET"] = [answer()]
    with pytest.raises(Unavailable, match="GitLab") as error:
        await adapter(gitlab).pull_request(1)
    assert "html" not in str(error.value)


async def test_a_forge_that_is_down_is_unavailable(github):
    with pytest.raises(Unavailable, match="no answer"):
        await adapter(github, url=f"http://127.0.0.1:{free_port()}/acme/app").issue(1)


async def test_a_write_whose_answer_is_lost_is_not_repeated(github):
    number = await github.new_issue("Title", "")
    github.faults["POST"] = ["lose"]
    with pytest.raises(Unavailable):
        await adapter(github).comment("issue", number, "Once")
    assert [note.body for note in github.issues[number].notes] == ["Once"]


async def test_a_netrc_file_does_not_get_in_the_way(github, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login someone password other\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert await adapter(github).account() == "gateway"
