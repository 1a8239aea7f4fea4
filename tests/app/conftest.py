import asyncio
import io
import logging
import os
import sys

import pytest

from gateway.app.cli import main
from gateway.app.config.file import load_config
from gateway.app.config.settings import load_environment, load_settings
from rig import Model

_INHERITED = ("PATH", "LANG", "PYTEST_CURRENT_TEST")


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty working folder, with none of the developer's variables."""
    monkeypatch.chdir(tmp_path)
    for name in set(os.environ) - set(_INHERITED):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return tmp_path


@pytest.fixture
def settings_from(home):
    def load(text, encoding="utf-8"):
        (home / ".env").write_bytes(text.encode(encoding))
        return load_settings(load_environment())

    return load


@pytest.fixture
def config_from(home):
    def load(text, encoding="utf-8", **env):
        (home / "gateway.toml").write_bytes(text.encode(encoding))
        return load_config(load_settings(env))

    return load


@pytest.fixture
def own_logs(monkeypatch):
    """Undoes `configure_logs`."""
    levels = {name: logging.getLogger(name).level for name in ("", "gateway", "channels")}
    monkeypatch.setattr(logging.getLogger(), "handlers", [])
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    yield
    logging.captureWarnings(False)
    for name, level in levels.items():
        logging.getLogger(name).setLevel(level)


@pytest.fixture
def gateway(home, own_logs, monkeypatch, capsys):
    """Runs the command in a thread, so that the simulators can answer it."""

    async def run(*words, typed=""):
        monkeypatch.setattr(sys, "argv", ["gateway", *words])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))

        def call():
            with pytest.raises(SystemExit) as ended:
                main()
            return ended.value.code

        status = await asyncio.to_thread(call)
        return status, "".join(capsys.readouterr())

    return run


@pytest.fixture
async def model():
    async with Model() as server:
        yield server
