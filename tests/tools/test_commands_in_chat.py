"""Which commands take a card, from a message in a chat to the model and back."""

import pytest

from fakes.talk import BUILD, NO_SANDBOX, ask, click, codes, command, plan, ran, running
from gateway.tools.workspace import servers
from rig.script import call, say

on_bubblewrap = pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)

ALLOWED = '[permissions.tools]\nexecute_command = "allow"\n'
LISTEN = 'import socket, time; s = socket.create_server(("", 8000)); time.sleep(600)'
SERVER = call("execute_command", command=f"python3 -ISc '{LISTEN}'", background=True)


@pytest.fixture
def toml(backend):
    return f'[sandbox]\nbackend = "{backend["backend"]}"\n'


def trial(text="echo is $((6 * 7)); echo tried >> log"):
    return call("try_command", command=text)


async def test_a_trial_takes_no_card_and_a_contained_command_only_the_plan(toml):
    async with running(toml=toml, env={"GATEWAY_WORKSPACE": ""}) as stage:
        await ask(talk := stage.dm(), trial())
        assert "is 42" in talk.text and not codes(talk)
        await ask(talk, plan(), command(), call("read_file", path="log"))
        await click(talk, "Approve")
        assert talk.text.split()[-3:] == ["Result:", "1", "ran"] and not codes(talk)


@on_bubblewrap
@pytest.mark.parametrize(
    "rule",
    ['tools]\nexecute_command = "ask"', 'categories]\nexecute = "ask"'],
    ids=["tool", "category"],
)
async def test_a_rule_for_commands_covers_trials(toml, rule):
    async with running(toml=f"{toml}[permissions.{rule}\n") as stage:
        await ask(talk := stage.dm(), trial())
        assert "is 42" not in talk.text and codes(talk)


async def test_with_no_sandbox_there_is_no_trial():
    async with running(toml=NO_SANDBOX) as stage:
        word = await ask(stage.dm(), say("Hello."))
        assert "try_command" not in stage.model.requests_for(word)[0].tools


@on_bubblewrap
async def test_further_hosts_take_a_card_that_names_them_whatever_allows_the_command(toml):
    async with running(toml=toml + ALLOWED) as stage:
        talk, text = stage.dm(), "echo ran >> log"
        asking = call("execute_command", command=text, hosts=["Example.com"])
        await ask(talk, plan(commands=[text]), asking, say("Done."))
        await click(talk, "Approve")
        assert "example.com" in talk.text and codes(talk) and not ran(stage)


@on_bubblewrap
@pytest.mark.slow
async def test_a_server_outlasts_a_card_but_not_a_restart_and_the_model_is_told(toml, monkeypatch):
    monkeypatch.setattr(servers, "START_SECONDS", 30)
    visit = call("execute_command", command=": < /dev/tcp/127.0.0.1/8000 && echo up >> log")
    async with running(toml=toml, env=BUILD) as stage:
        talk = stage.dm()
        word = await ask(talk, SERVER, visit, visit, say("Done."))
        await click(talk, "Approve")
        await click(talk, "Approve")
        await stage.restart()
        await click(talk, "Approve")
        assert ran(stage) == ["up"]
        assert "process 1 is gone" in stage.model.requests_for(word)[-1].text
