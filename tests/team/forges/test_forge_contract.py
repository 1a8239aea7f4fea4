"""What the port promises, on each forge. Gitea is a real server."""

import asyncio

import pytest

from fakes.forges import adapter
from gateway.team.forges.port import Description, NotFound, Refused, Rejected


async def opened(forge, branch="work", **text):
    commit = await forge.push({"greeting.txt": f"hello from {branch}\n"}, branch)
    text = Description(**{"title": "Say hello", "body": "Because."} | text)
    pull = await adapter(forge).open_pull_request(branch, "main", text)
    assert pull.commit == commit
    return pull


async def test_a_pull_request_is_opened_found_updated_and_merged(forge):
    api = adapter(forge)
    assert await api.verify() is None
    pull = await opened(forge, body="Line one\r\nLine two", draft=True)
    assert (pull.title, pull.body, pull.draft) == ("Say hello", "Line one\nLine two", True)
    assert (pull.branch, pull.base, pull.state) == ("work", "main", "open")
    assert pull.author.login == "gateway" and pull.url.startswith(forge.url)
    assert (await api.find_pull_request("work", "another commit")).number == pull.number
    assert await api.find_pull_request("other", pull.commit) is None
    with pytest.raises(Rejected):
        await api.open_pull_request("work", "main", Description("Again", ""))
    assert "+++ b/greeting.txt\n@@ -1 +1 @@\n-hi\n+hello from work\n" in await api.diff(pull.number)

    for draft in (False, True, False):
        await api.update_pull_request(pull, Description("Greet", f"Draft is {draft}", draft))
        pull = await api.pull_request(pull.number)
        assert (pull.title, pull.body, pull.draft) == ("Greet", f"Draft is {draft}", draft)
    assert pull.number in await api.recently_changed()

    await forge.merge(pull.number)
    assert (await api.pull_request(pull.number)).state == "merged"
    assert (await api.find_pull_request("work", pull.commit)).state == "merged"
    assert await api.find_pull_request("work", "another commit") is None


async def test_each_branch_has_its_own_pull_request_and_conflict(forge):
    api, first, second = adapter(forge), await opened(forge, "one"), await opened(forge, "two")
    assert (await api.find_pull_request("one", "")).number == first.number
    assert (await api.find_pull_request("two", "")).number == second.number
    while (await api.pull_request(second.number)).conflicts is not False:
        await asyncio.sleep(0.05)

    await forge.close(first.number)
    await forge.push({"greeting.txt": "bonjour\n"})

    assert (await api.pull_request(first.number)).state == "closed"
    while (await api.pull_request(second.number)).conflicts is False:
        await asyncio.sleep(0.05)


async def test_comments_and_submitted_reviews_come_with_who_may_write(forge):
    api, pull = adapter(forge), await opened(forge)
    await forge.say(pull.number, "From a reader", by="rita")
    await forge.say(pull.number, "From a stranger", by="sam")
    await forge.review(pull.number, "Nearly", "changes requested", [("greeting.txt", 1, "Louder")])
    await forge.review(pull.number, "Unsent", None, [("greeting.txt", 1, "No")], "gateway", False)
    url = await api.comment("pull_request", pull.number, "Noted")

    comments = await api.comments("pull_request", pull.number)

    said = {it.body: it for it in comments if it.body}
    assert set(said) == {"From a reader", "From a stranger", "Nearly", "Louder", "Noted"}
    assert (said["Louder"].path, said["Louder"].line) == ("greeting.txt", 1)
    assert [it.verdict for it in comments if it.verdict] == ["changes requested"]
    assert len({it.id for it in comments}) == len(comments) and said["Noted"].url == url
    writers = {it.author.login for it in comments if await api.may_write(it.author)}
    assert writers == {"ana", "gateway"}


async def test_an_issue_is_read_and_answered(forge):
    api, number = adapter(forge), await forge.new_issue("Too quiet", "Say\r\nmore")
    await forge.say(number, "Agreed", on="issue")
    await api.comment("issue", number, "On it")

    issue = await api.issue(number)

    assert (issue.title, issue.body, issue.author.login) == ("Too quiet", "Say\nmore", "sam")
    assert issue.is_open and issue.url.endswith(f"/issues/{number}")
    assert [it.body for it in await api.comments("issue", number)] == ["Agreed", "On it"]
    for read in (api.issue, api.pull_request):
        with pytest.raises(NotFound):
            await read(99)


async def test_checks_give_their_latest_result_over_many_pages(forge):
    api, pull = adapter(forge), await opened(forge)
    assert await api.checks(pull) == []
    await forge.report(pull.commit, "lint", "pending")
    await forge.report(pull.commit, "tests", "pending")
    for number in range(shards := api.page_size[1] + 1):
        await forge.report(pull.commit, f"shard-{number}", "passed")
    await forge.report(pull.commit, "lint", "failed", "Two errors")

    checks = {it.name: it for it in await api.checks(pull)}

    lint = checks.pop("lint")
    assert (lint.state, lint.summary) == ("failed", "Two errors")
    assert lint.url == "https://ci.example.com/lint" and await api.log(lint) == ""
    assert checks.pop("tests").state == "pending"
    assert [it.state for it in checks.values()] == ["passed"] * shards


async def test_a_wrong_token_is_named_by_its_variable(forge):
    api = adapter(forge, {"MINE": "wrong-0123456789"}, token_env="MINE")
    with pytest.raises(Refused, match="MINE") as refusal:
        await api.verify()
    assert "wrong-0123456789" not in str(refusal.value)
