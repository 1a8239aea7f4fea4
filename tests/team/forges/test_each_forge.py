"""What only one forge does."""

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from fakes.forge_github import APP_ID
from fakes.forges import adapter
from gateway.masking import mask
from gateway.team.forges.port import Description, Refused, User

LOG = "setting up\n" * 50_000 + "FAILED test_greeting\n"


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(65537, 2048)


def as_app(github, key):
    form = (serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL)
    pem = key.private_bytes(*form, serialization.NoEncryption()).decode()
    github.app_key = key.public_key()
    return adapter(github, {"GITHUB_APP_KEY": pem.replace("\n", "\\n")}, app_id=int(APP_ID)), pem


async def failing(forge):
    commit = await forge.push({"greeting.txt": "hello\n"}, "work")
    await forge.report(commit, "tests", "failed", log=LOG)
    api = adapter(forge)
    return api, await api.pull_request(await forge.new_pull("work"))


@pytest.mark.parametrize("forge", ["github", "gitlab"], indirect=True)
async def test_the_end_of_a_jobs_log_is_read_and_a_bot_may_not_write(forge):
    api, pull = await failing(forge)
    await forge.say(pull.number, "Beep", by="robot")

    [check], [comment] = await api.checks(pull), await api.comments("pull_request", pull.number)

    log = await api.log(check)
    assert log.endswith("FAILED test_greeting\n") and len(log) < 100_000
    assert check.url.startswith(f"{forge.url}/acme/app/")
    assert not await api.may_write(comment.author)


@pytest.mark.parametrize("forge", ["github", "gitlab"], indirect=True)
async def test_a_forks_branch_of_the_same_name_is_not_ours(forge):
    api, pull = await failing(forge)
    forge.pulls[pull.number].is_fork = True
    assert await api.find_pull_request("work", pull.commit) is None


async def test_github_gives_jobs_to_a_token_without_checks_and_their_host_gets_no_token(github):
    api, pull = await failing(github)
    github.faults["check-runs"] = [web.json_response({}, status=403)]

    [check] = await api.checks(pull)

    assert check.state == "failed" and "FAILED" in await api.log(check)
    assert ["Authorization" in headers for headers in github.storage_headers] == [False]


async def test_a_github_app_keeps_its_masked_token_until_it_expires_or_is_revoked(github, key):
    api, pem = as_app(github, key)
    first = (await api.git_login()).password

    assert await api.verify() is None and await api.account() == "threadgate[bot]"
    assert (await api.git_login()).password == first
    assert mask(first) == "[secret]" and pem.splitlines()[3] not in mask(pem)

    github.tokens.remove(first)
    github.app_token_seconds = 30
    assert await api.recently_changed() == {}
    assert (await api.git_login()).password != (await api.git_login()).password


async def test_a_github_app_that_cannot_work_says_why(github, key):
    with pytest.raises(Refused, match=r"GITHUB_APP_KEY must hold .*\.pem"):
        await adapter(github, {"GITHUB_APP_KEY": "/etc/app.pem"}, app_id=APP_ID).verify()
    github.faults["/installation"] = [web.json_response({}, status=404)]
    with pytest.raises(Refused, match="not installed on acme/app"):
        await as_app(github, key)[0].verify()
    github.app_permissions["contents"] = "read"
    with pytest.raises(Refused, match="permission to write: contents"):
        await as_app(github, key)[0].verify()


async def test_gitlab_runs_no_quick_action_from_our_text(gitlab):
    await gitlab.push({"greeting.txt": "hello\n"}, "work")
    api, text = adapter(gitlab), "/approve\n/mer\rge\r\n/usr/bin/env is a path\n/assign @sam"

    pull = await api.open_pull_request("work", "main", Description("Title", text))
    await api.update_pull_request(pull, Description("Title", text))
    await api.comment("pull_request", pull.number, text)

    assert gitlab.quick_actions == [] and "\n/usr/bin/env is a path\n" in pull.body


async def test_gitlab_gives_the_checks_of_a_merged_result_only_for_the_current_head(gitlab):
    commit = await gitlab.push({"greeting.txt": "hello\n"}, "work")
    api, number = adapter(gitlab), await gitlab.new_pull("work")
    merge = gitlab.upstream("commit-tree", "work^{tree}", "-p", "main", "-p", commit, "-m", "Trial")
    gitlab.trial_merges[number] = merge
    await gitlab.report(merge, "tests", "failed")
    await gitlab.report(merge, "optional", "failed")

    checks = await api.checks(await api.pull_request(number))
    assert {it.name: it.state for it in checks} == {"tests": "failed", "optional": "skipped"}
    await gitlab.push({"greeting.txt": "hello!\n"}, "work")
    assert await api.checks(await api.pull_request(number)) == []


@pytest.mark.slow
async def test_gitea_never_takes_a_team_that_reads_for_writers(gitea):
    server, api = gitea.server, adapter(gitea)
    units = {"repo.code": "read", "repo.pulls": "read", "repo.issues": "write"}
    team = server.call("POST", "/orgs/acme/teams", {"name": gitea.name, "units_map": units})["id"]
    server.call("PUT", f"/teams/{team}/members/sam")
    server.call("PUT", f"/teams/{team}/repos/acme/{gitea.name}")
    sam, ana = (User(server.call("GET", f"/users/{it}")["id"], it) for it in ("sam", "ana"))

    assert not await api.may_write(sam) and "administrators" in await api.verify()

    await gitea.api("PUT", "/collaborators/gateway", {"permission": "admin"})
    assert await api.verify() is None
    assert (await api.may_write(sam), await api.may_write(ana)) == (False, True)


@pytest.mark.slow
async def test_gitea_gives_the_log_of_an_actions_job_to_an_owner(gitea):
    workflow = "on: push\njobs:\n  tests:\n    runs-on: here\n    steps:\n      - run: make test\n"
    await gitea.push({".gitea/workflows/ci.yaml": workflow}, "work")
    api = adapter(gitea)
    pull = await api.pull_request(await gitea.new_pull("work"))
    gitea.server.fail_a_job(gitea.name, "setting up\nFAILED test_greeting")

    [check] = await api.checks(pull)

    assert check.state == "failed" and check.url.startswith(f"{gitea.url}/acme/")
    with pytest.raises(Refused, match="owner"):
        await api.log(check)
    owner = adapter(gitea, {"GITEA_TOKEN": gitea.server.new_token("root", "read:repository")})
    assert (await owner.log(check)).endswith("FAILED test_greeting\n")


async def test_gitlab_keeps_internal_notes_to_itself(gitlab):
    number = await gitlab.new_issue("Title", "")
    await gitlab.say(number, "Between us", on="issue")
    gitlab.issues[number].notes[0].kind = "internal"
    assert await adapter(gitlab).comments("issue", number) == []
