import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

MANIFESTS = Path(__file__).parents[2] / "manifests"


def python(code):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return done.stdout


async def test_the_version_is_the_packages(gateway):
    assert await gateway("--version") == (0, f"threadgate {version('threadgate')}\n")


@pytest.mark.parametrize("name", ["Slack", "discord", "telegram"])
async def test_a_manifest_is_the_one_in_the_repository(gateway, name):
    status, said = await gateway("manifest", name)

    assert status == 0
    assert json.loads(said) == json.loads((MANIFESTS / f"{name.lower()}.json").read_text())


async def test_an_unknown_manifest_names_the_nearest(gateway):
    status, said = await gateway("manifest", "slak")

    assert status == 2 and said.endswith("did you mean slack?\n")


@pytest.mark.parametrize("command", ["pair", "export", "backup"])
async def test_an_argument_in_another_encoding_is_refused_in_one_line(gateway, command):
    said = await gateway(command, os.fsdecode("café".encode("latin-1")))

    assert said == (2, "gateway: argument 2 is not UTF-8 text\n")


async def test_a_wrong_setting_stops_the_start_with_one_line(gateway, home):
    (home / ".env").write_text("GATEWAY_ALLOWED_USERS=telegram:@ana")

    status, said = await gateway("run")

    assert status == 2
    assert said.startswith("gateway: GATEWAY_ALLOWED_USERS: ") and said.count("\n") == 1


def test_reading_the_settings_loads_no_sdk(home):
    loaded = python("""
import sys
from gateway.app import cli
from gateway.app.config import file
from gateway.app.serve import logs
from gateway.app.config import settings
file.load_config(settings.load_settings({}))
print(*sys.modules)""")

    heavy = {"rich", "slack_sdk", "discord", "telegram", "openai", "pydantic_ai", "mcp"}
    assert not heavy & set(loaded.split())


def test_a_broken_plugin_stops_neither_the_others_nor_the_start(home):
    package = home / "acme-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: acme\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[threadgate.channels]\nacme = acme:plugin\n")
    (home / "acme.py").write_text("raise RuntimeError('no licence')")

    said = python("""
from gateway.app.config.plugins import plugins
from gateway.app.config.settings import load_settings
print(*plugins(), load_settings({"GATEWAY_ALLOWED_USERS": "acme:1"}).warnings["acme"])""")

    assert said.startswith("discord slack telegram ") and "no licence" in said
