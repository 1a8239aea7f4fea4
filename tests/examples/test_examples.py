"""The programs in examples/, each as a process; and the reference that goes with them."""

import asyncio
import dataclasses
import inspect
import re
import shlex
import sys
from pathlib import Path
from typing import get_args

import pytest

import gateway
from rig import Model, Stage
from rig.script import call, marker, say, script

ROOT = Path(__file__).parents[2]


def test_every_example_is_run_here():
    assert {path.stem for path in ROOT.glob("examples/*.py")} == {"slack_bot", "approvals"}


async def test_the_slack_bot_runs_its_tool_once_that_is_approved():
    command = shlex.join([sys.executable, str(ROOT / "examples/slack_bot.py")])
    async with Stage(command, "slack", patience=60) as stage:
        thread, done = stage.thread(), marker()
        await thread.ask(call("restart_service", name="billing"), say(done))
        approve = await thread.button("Approve")
        assert not stage.model_saw("billing is running again")
        await thread.press(approve, by=stage.alice)
        await thread.sees(done)

        assert stage.model_saw("billing is running again")
        assert not stage.violations()


@pytest.mark.slow
async def test_an_approval_outlives_the_process_that_asked(tmp_path):
    async def run(text):
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, ROOT / "examples/approvals.py", text),
            cwd=tmp_path,
            env=model.env(),
            stdout=asyncio.subprocess.PIPE,
        )
        output, _ = await process.communicate()
        assert process.returncode == 0
        return output.decode().splitlines()

    async with Model() as model:
        request = script(call("refund", order=7), say("Done."))

        assert await run(request) == ["Waiting for approval: refund {'order': 7}"]
        assert await run("yes") == ["Refunding order 7", "Done."]
        assert await run("yes") == []


async def test_the_reference_names_everything_that_is_public():
    code = re.findall(r"`([^`\n]+)`", (ROOT / "docs/library.md").read_text())
    named = set(re.findall(r"\w+", " ".join(code)))
    agent, modes = gateway.Agent(id="a"), [gateway.Mode(id="m")]
    async with gateway.AgentController(id="c", agent=agent, modes=modes) as controller:
        session = await controller.create_session()

    wanted = set(gateway.__all__)
    made = "AgentController Agent Mode Subagent IntervalHandler ChannelsConfig Runtime OMConfig"
    for name in [*made.split(), "Memory", "Storage", "Workspace", "DisplayState", "Thread"]:
        wanted |= set(inspect.signature(getattr(gateway, name)).parameters)
    for part in (controller, session, *(v for k, v in vars(session).items() if k[0] != "_")):
        wanted |= {name for name in dir(part) if name[0] != "_"}
    for kind in get_args(gateway.Event):
        wanted |= {kind.type, *(field.name for field in dataclasses.fields(kind))}

    assert wanted - named == set()
