import json
import logging
import sys

import pytest

from gateway.app.config.settings import load_settings
from gateway.app.serve.logs import configure_logs

SECRET = 'sk-"quoted"\\123'


@pytest.fixture
def logs(home, own_logs):
    def configure(form):
        env = {"GATEWAY_LOG_FORMAT": form, "GATEWAY_LOG_LEVEL": "debug", "A_API_KEY": SECRET}
        configure_logs(load_settings(env))

    return configure


def failure(text):
    try:
        raise RuntimeError(text)
    except RuntimeError as error:
        return error


@pytest.mark.parametrize("form", ["plain", "json"])
def test_a_secret_is_masked_in_messages_extras_and_tracebacks(logs, capsys, form):
    logs(form)
    error = failure(SECRET)

    logging.getLogger("gateway.x").debug("key %s", SECRET, extra={"id": SECRET}, exc_info=error)
    sys.excepthook(RuntimeError, error, error.__traceback__)

    written = capsys.readouterr().err
    assert written.count("[secret]") == 4 and "quoted" not in written


def test_json_is_one_object_a_line(logs, capsys):
    logs("json")

    logging.getLogger("channels.x").warning("a\nb", extra={"room": 7}, exc_info=failure("why"))

    [record] = map(json.loads, capsys.readouterr().err.splitlines())
    assert (record["level"], record["message"], record["room"]) == ("warning", "a\nb", "7")
    assert record["traceback"].endswith("RuntimeError: why")


def test_a_plain_record_cannot_pass_for_two(logs, capsys):
    logs("plain")

    logging.getLogger("gateway.x").info("a\nb", extra={"room": 7})

    assert capsys.readouterr().err.endswith(" info    gateway.x: a\\nb room=7\n")


@pytest.mark.parametrize("name", ["slack_bolt.App", "telegram.Bot", "discord.http", "httpx2"])
def test_an_sdk_never_logs_what_somebody_wrote(logs, capsys, name):
    logs("plain")
    words = "dear diary"

    logging.getLogger("aiosqlite").debug(words)
    logging.getLogger(name).info(words)
    logging.getLogger(name).error(words, exc_info=failure(words))

    written = capsys.readouterr().err
    assert words not in written
    assert written.count(name) == 1 and "RuntimeError" in written
