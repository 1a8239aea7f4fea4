"""A bug is reproduced, mended, tested and published, with a real pip and an index on loopback.

Only the chat, the index and the repository are looked at.
"""

import asyncio
import base64
import io
import json
import sys
import zipfile
from pathlib import Path

import pytest
from aiohttp import web

from fakes.network import PRIVATE, site
from rig import Stage
from rig.script import call, marker, result, say
from team.setup.steps import bytes_under

pytestmark = [pytest.mark.slow, pytest.mark.deadlines, pytest.mark.usefixtures("backend")]

GATEWAY = str(Path(sys.executable).with_name("gateway"))
TOKEN = "index-token-0123456789"
TEST = ".venv/bin/python test.py"
BACKEND = """
import os, zipfile

def build_editable(folder, config_settings=None, metadata_directory=None):
    name = "app-1-py3-none-any.whl"
    with zipfile.ZipFile(os.path.join(folder, name), "w") as wheel:
        wheel.writestr("app.pth", os.path.abspath("src"))
        for part, text in PARTS.items():
            wheel.writestr("app-1.dist-info/" + part, text)
    return name
"""


def described(name, *requires):
    needs = "".join(f"Requires-Dist: {one}\n" for one in requires)
    return {
        "METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{needs}",
        "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "RECORD": "",
    }


PROJECT = {
    "pyproject.toml": '[build-system]\nrequires=[]\nbuild-backend="maker"\nbackend-path=["."]',
    "maker.py": f"PARTS = {described('app', 'left')!r}\n{BACKEND}",
    "src/app.py": "import left\nGREETING = 'helo'\n",
    "test.py": "import app\nassert app.GREETING == 'hello', app.GREETING\nprint('1 passed')\n",
    ".gitignore": "__pycache__\n",
}


async def serve_index(request):
    """It has every package. For `left` it wants the token."""
    login = base64.b64decode(request.headers.get("Authorization", "")[6:]).decode()
    if login != f"bot:{TOKEN}" and "left" in request.path:
        raise web.HTTPUnauthorized(headers={"WWW-Authenticate": "Basic"})
    _, _, name, file = request.path.split("/")
    if not file:
        wheel = f"{name}-1-py3-none-any.whl"
        return web.Response(text=f'<a href="{wheel}">{wheel}</a>', content_type="text/html")
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        wheel.writestr(f"{name}.py", "")
        for part, text in described(name).items():
            wheel.writestr(f"{name}-1.dist-info/{part}", text)
    return web.Response(body=data.getvalue())


async def test_a_question_takes_no_click_and_a_tested_change_takes_two(upstream):
    upstream.commit(PROJECT)
    reached, go_on = asyncio.Event(), asyncio.Event()

    async def hesitant(request):
        reached.set()
        await go_on.wait()
        return await serve_index(request)

    stage = Stage(f"{GATEWAY} run", "telegram", env={"TOKEN": TOKEN}, patience=90, start=False)
    async with site(PRIVATE, hesitant) as index, stage:
        host = f"{PRIVATE}:{index.port}"
        setup = (
            "python3 -m venv .venv && .venv/bin/pip config set global.index-url "
            f"http://bot:$TOKEN@{host}/simple && .venv/bin/pip install -e ."
        )
        (stage.bot.home / "gateway.toml").write_text(
            f'[sandbox]\nhosts = ["{host}"]\n[repository]\nurl = "{upstream.path}"\n'
            f'setup = {json.dumps(setup)}\nsetup_env = ["TOKEN"]\nchecks = ["{TEST}"]\n'
        )
        await stage.bot.start()
        question, change, addition = stage.thread(), stage.thread(), stage.thread()

        await question.ask(call("try_command", command=TEST), say(cut_off := marker()))
        await stage.until(reached.is_set, "pip to ask the index")
        await stage.bot.restart()
        go_on.set()
        await question.sees(cut_off)
        await question.ask(call("try_command", command=TEST), result())
        await question.sees("AssertionError: helo")
        assert not question.buttons
        index.seen.clear()

        await change.ask(
            call("try_command", command=TEST),
            call("submit_plan", title="Spell hello", plan="Mend it and run the test."),
            call("edit_file", path="src/app.py", old="helo", new="hello"),
            call("execute_command", command=TEST),
            call("publish", title="Spell hello"),
            say(done := marker()),
        )
        await change.click("Approve")
        await change.sees(f"✅ {TEST}: exit status 0")
        await change.click("Approve")
        await change.sees(done)
        await change.settled()
        assert stage.model_saw("1 passed") and len(change.messages) <= 8 and index.seen == []
        [branch] = upstream.published
        assert upstream("diff", "--name-only", "main", branch) == "src/app.py"

        install = ".venv/bin/pip install -q --retries 0 -i {}/simple right"
        await addition.ask(
            call("submit_plan", title="Add right", plan="Install it."),
            call("execute_command", command=install.format("https://index.example.com")),
            call("execute_command", command=install.format(f"http://{host}")),
            call("execute_command", command=f".venv/bin/python -c 'import right' && {TEST}"),
            result(),
        )
        await addition.click("Approve")
        await addition.sees("AssertionError: helo")
        assert stage.model_saw("index.example.com:443 is not among the allowed hosts")
        await question.ask(
            call("try_command", command=".venv/bin/python -c 'import right'"), result()
        )
        await question.sees("No module named 'right'")

        await stage.bot.kill()
        assert (
            TOKEN.encode() not in bytes_under(stage.bot.home / "data") + stage.bot.log.read_bytes()
        )
        assert not stage.model_saw(TOKEN) and not stage.violations()
