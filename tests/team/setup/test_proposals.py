import json

import pytest
from aiohttp import web

from fakes.network import PUBLIC, Names, site
from fakes.talk import ask, click, give, running
from rig.script import call

slow = pytest.mark.slow
pytestmark = pytest.mark.usefixtures("backend")


def repository(upstream, more=""):
    return f'[repository]\nurl = "{upstream.path}"\n{more}'


def told(stage):
    return stage.model.requests[-1].text


def offered(stage):
    return "propose_setup" in stage.model.requests[-1].tools


def download(url):
    return f"python3 -c 'import urllib.request as r; print(r.urlopen(\"{url}\").read().decode())'"


async def test_only_an_approver_can_keep_or_drop_a_proposal_and_it_holds_for_one_place(upstream):
    proposal = call("propose_setup", setup="sh setup.sh", checks=["sh .env/run"], hosts=[])
    trial = call("try_command", command="sh .env/run")
    async with running(toml=repository(upstream)) as stage:
        first, later, elsewhere = stage.thread(), stage.thread(), stage.dm()
        await ask(first, proposal, trial, by=stage.bob)
        assert "No set-up is kept" in told(stage) and not first.labelled("Always")
        await click(first, "Approve", by=stage.bob)
        assert not await stage.rows("SELECT * FROM setups")
        await click(first, "Approve", by=stage.alice)
        assert "left 1" in first.text

        await stage.restart()
        await ask(later, trial)
        assert "left 1" in later.text and "Checks, run offline" in told(stage)
        await ask(elsewhere, trial)
        assert "left 1" not in elsewhere.text

        await give(later, "setup", "drop", by=stage.bob)
        await give(later, "setup")
        assert "sh setup.sh" in later.messages[-1].text
        await give(later, "setup", "drop", by=stage.carol)
        await give(later, "setup")
        assert "There is no set-up" in later.messages[-1].text
        cached = stage.bot.data.glob
        await stage.until(lambda: not list(cached("repositories/*/setup/*/ready")), "no cache")
        entries = await stage.rows("SELECT * FROM audit WHERE kind = 'setup' ORDER BY id")
        bob, carol = stage.id(stage.bob), stage.id(stage.carol)
        expected = [("approved", bob), ("ran", bob), ("dropped", carol)]
        assert [(entry["outcome"], entry["person"]) for entry in entries] == expected


@slow
async def test_its_hosts_are_open_to_set_up_alone(upstream, monkeypatch):
    async def package(_):
        return web.Response(text="the package")

    Names(monkeypatch)["index.example.com"] = PUBLIC
    rules = '[permissions.categories]\nother = "allow"'
    async with site(PUBLIC, package) as index, running(toml=repository(upstream, rules)) as stage:
        host = f"index.example.com:{index.port}"
        fetch, thread = download(f"http://{host}/"), stage.thread()
        setup = {"setup": f"{fetch} > got", "checks": []}
        await ask(thread, call("propose_setup", **setup), call("try_command", command="cat got"))
        await click(thread, "Approve")
        assert f'call propose_setup again, adding hosts=["{host}"]' in thread.text
        assert "⚠️ Set-up failed" in thread.text and index.seen == []

        await ask(
            thread,
            call("propose_setup", **setup, hosts=[host]),
            call("submit_plan", title="Look", plan="Look."),
            call("execute_command", command=f"cat got; {fetch}"),
        )
        assert host in thread.messages[-1].text and "replaces" in thread.messages[-1].text
        for _ in range(2):
            await click(thread, "Approve")
        assert "the package" in thread.text and len(index.seen) == 1
        assert f'run the command again with hosts=["{host}"]' in thread.text
        refused = await stage.rows("SELECT * FROM audit WHERE kind = 'network'")
        assert [(one["name"], one["person"]) for one in refused] == [
            (host, stage.id(stage.alice))
        ] * 2


@slow
@pytest.mark.parametrize(
    ("backend", "arguments", "reason"),
    [
        ("bubblewrap", {"hosts": ["127.0.0.1:8080"]}, "only the operator can list"),
        ("bubblewrap", {"hosts": ["*"]}, "is not a host"),
        ("bubblewrap", {"setup": " "}, "Give a set-up command"),
        ("landlock", {"hosts": ["index.example.com"]}, "needs bubblewrap"),
    ],
    indirect=["backend"],
)
async def test_a_proposal_that_could_not_work_raises_no_card(upstream, backend, arguments, reason):
    async with running(toml=repository(upstream, f'[sandbox]\nbackend = "{backend}"')) as stage:
        thread = stage.thread()
        await ask(thread, call("propose_setup", **{"setup": "true", "checks": []} | arguments))
        assert reason in thread.text and not thread.buttons


@slow
async def test_the_operators_set_up_takes_no_proposal_and_shows_no_credential(upstream):
    setup = "echo https://ana:correct-horse@example.com; sh setup.sh"
    async with running(toml=repository(upstream, f"setup = {json.dumps(setup)}")) as stage:
        first, later = stage.thread(), stage.thread()
        await ask(first, call("try_command", command="cat .env/built"))
        assert not offered(stage) and "sh setup.sh" in told(stage)
        await give(first, "setup")
        assert "operator's settings" in first.text and "horse" not in first.text + told(stage)
        await give(first, "setup", "refresh")
        await ask(later, call("try_command", command="cat .env/built"))
        assert len(await stage.rows("SELECT 1 FROM audit WHERE outcome = 'ran'")) == 2
