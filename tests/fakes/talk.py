"""Steps that the chat layer's tests share."""

import re
from functools import partial
from types import SimpleNamespace

import pytest

from fakes import gateway
from rig.script import call, marker, result, say

BUILD = {"GATEWAY_DEFAULT_MODE": "build"}
NO_SANDBOX = '[sandbox]\nmode = "off"\n'

_OTHERS = (pytest.param(name, marks=pytest.mark.slow) for name in ("slack", "discord"))
everywhere = pytest.mark.parametrize("platform", ["telegram", *_OTHERS])


def _hurried(started):
    """Progress edits need not wait seconds for their turn: the simulators' limits are off."""
    for link in started.chat.channels.values():
        link.paced = SimpleNamespace(pace=lambda to: {to.key: 0.02})


running = partial(gateway.running, prepare=_hurried)


def command(word="ran"):
    """A call that adds `word` to the workspace's file `log` each time it runs."""
    return call("execute_command", command=f"echo {word} >> log")


def plan(text="Do it.", **more):
    return call("submit_plan", **{"title": "The plan", "plan": text} | more)


def ran(stage):
    return (stage.file("log") or "").split()


def codes(talk):
    """Those of the cards that wait, oldest first."""
    texts = (message.text for message in talk.messages if message.buttons)
    return [code for text in texts for code in re.findall(r"Card `?([0-9a-f]{5})", text)]


def seen_by(talk, user):
    return talk.stage.chat.text(talk.conversation, user)


async def ask(talk, *steps, **how):
    """Say it and let all come to rest. The model ends with its last result unless told not to."""
    ending = [] if steps and steps[-1]["op"] != "call" else [result("Result: ")]
    word = await talk.ask(*steps, *ending, **how)
    await talk.stage.idle()
    return word


async def tell(talk, text, **how):
    event = await talk.say(text, **how)
    await talk.stage.idle()
    return event


async def give(talk, name, text="", *, by=None):
    event = await talk.command(name, text, by=by)
    await talk.stage.idle()
    return event


async def click(talk, label, *, by=None):
    event = await talk.click(label, by=by)
    await talk.stage.idle()
    return event


async def prompt(talk, **how):
    """All that the model is shown for one more message."""
    word = await ask(talk, say(marker()), **how)
    return talk.stage.model.requests_for(word)[0].text
