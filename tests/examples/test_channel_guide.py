"""The guide's channel, found by its entry point and run by `gateway run`."""

import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from fakes.host import until
from fakes.web import Gateway
from rig import Model
from rig.script import call, say, script

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "examples/channel"


def install(site):
    """What pip leaves for an editable install, with no build tool and so no network."""
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    info = site / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    lines = []
    for group, entries in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in entries.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    return {"PYTHONPATH": f"{site}:{PACKAGE}"}


def test_the_guide_shows_the_whole_package_in_under_100_lines():
    guide = (ROOT / "docs/adding-a-channel.md").read_text()
    files = [(PACKAGE / name).read_text() for name in ("threadgate_relay.py", "pyproject.toml")]

    assert all(text in guide for text in files)
    assert sum(text.count("\n") for text in files) < 100


@pytest.mark.slow
async def test_the_channel_carries_a_plan_its_approval_and_the_result(tmp_path):
    posts, statuses = [], [429]

    async def take(request):
        assert request.headers["Authorization"] == "Bearer relay-token"
        if statuses:
            return web.Response(status=statuses.pop())
        posts.append(await request.json())
        return web.Response()

    async def tell(token="relay-token", **event):
        url, headers = f"{gateway.url}/relay/events", {"Authorization": f"Bearer {token}"}
        body = {"room": "r1", "user": "ana", "at": time.time()} | event
        async with aiohttp.request("POST", url, json=body, headers=headers) as answer:
            return await answer.json() if answer.ok else answer.status

    task = script(
        call("submit_plan", title="Greet", plan="Write a greeting."),
        call("write_file", path="hi.txt", content="hi"),
        say("All written."),
    )
    async with Model() as model, RawTestServer(take) as relay:
        env = {
            "RELAY_TOKEN": "relay-token",
            "RELAY_URL": str(relay.make_url("/replies")),
            "GATEWAY_ALLOWED_USERS": "relay:ana",
        }
        async with Gateway(tmp_path, env | model.env() | install(tmp_path / "site")) as gateway:
            assert await tell("wrong", id="1", text=task) == 401
            assert await tell(id="1") == 400
            for _ in range(2):
                await tell(id="1", text=task)
            [card] = await until(lambda: [post for post in posts if post["buttons"]], 30)
            approve = {button["label"]: button["data"] for button in card["buttons"]}["Approve"]

            assert (await tell(id="2", user="mallory", data=approve))["whisper"]
            assert not (gateway.workspace / "hi.txt").exists()
            await tell(id="3", data=approve)
            await until(lambda: any("All written." in post["text"] for post in posts), 30)

    assert (gateway.workspace / "hi.txt").read_text() == "hi"
    assert len(model.requests) == 3


@pytest.mark.slow
def test_the_channel_passes_the_shipped_contract_suite(tmp_path):
    """From a copy, so that nothing of this repository's test set-up helps it."""
    shutil.copytree(PACKAGE, tmp_path, dirs_exist_ok=True)
    done = subprocess.run([sys.executable, "-m", "pytest", "-v"], cwd=tmp_path, capture_output=True)

    assert done.returncode == 0, done.stdout.decode()
    assert b"its_card_is_approved[colons] PASSED" in done.stdout
