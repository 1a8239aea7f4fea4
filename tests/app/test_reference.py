"""The reference and the examples hold every setting, and nothing that is not one."""

import re
import tomllib
from pathlib import Path
from typing import get_args

import pytest

from gateway.app.config.file import Config
from gateway.app.config.plugins import plugins
from gateway.app.config.settings import VARIABLES, load_settings
from gateway.app.wiring import Gateway
from gateway.chat.policy import Table
from gateway.models.gateways import KEY_VARIABLES

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs" / "configuration.md").read_text()
ENV_EXAMPLE = (ROOT / ".env.example").read_text()
TOML_AS_COPIED = (ROOT / "gateway.example.toml").read_text()
TOML_EXAMPLE = re.sub(r"(?m)^# ", "", TOML_AS_COPIED)


def table_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Table):
        return annotation
    return next(filter(None, map(table_in, get_args(annotation))), None)


FIELDS = Config.model_fields
TABLES = {name: table for name in FIELDS if (table := table_in(FIELDS[name].annotation))}


def documented(heading):
    section = re.search(rf"^### {heading}.*?(?=^### |\Z)", REFERENCE, re.M | re.S)[0]
    return set(re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|[^|]*", section, re.M))))


@pytest.mark.parametrize("text", [REFERENCE, ENV_EXAMPLE], ids=["reference", "example"])
def test_every_variable_is_there(text):
    secrets = {secret.name for plugin in plugins().values() for secret in plugin.secrets}

    assert set(re.findall(r"\bGATEWAY_\w+", text)) == set(VARIABLES)
    assert set(re.findall(r"\w+", text)) >= {*secrets, *KEY_VARIABLES.values()}


def test_every_variable_that_a_channel_reads_is_in_the_reference():
    source = "".join(path.read_text() for path in ROOT.glob("channels/*/*.py"))
    read = set(re.findall(r'env\.get\("([A-Z_]+)"', source))

    assert read and read <= set(re.findall(r"`(\w+)`", REFERENCE))
    assert all(load_settings({name: "x"}).warnings == {} for name in read)


@pytest.mark.parametrize("name", TABLES)
def test_every_key_of_a_table_is_there(name):
    written = tomllib.loads(TOML_EXAMPLE)[name]
    named = getattr(FIELDS[name].annotation, "__origin__", None) is dict
    shown = {key for table in written.values() for key in table} if named else set(written)

    assert documented(rf"`\[{name}\b") == shown == set(TABLES[name].model_fields)


def test_every_top_level_key_is_there():
    assert set(tomllib.loads(TOML_EXAMPLE)) == set(FIELDS)
    assert documented("Top level") | set(re.findall(r"### `\[(\w+)", REFERENCE)) == set(FIELDS)


def test_the_examples_load(settings_from, config_from):
    assert settings_from(ENV_EXAMPLE).warnings == {}
    assert settings_from(re.sub(r"(?m)^# (?=\w+=)", "", ENV_EXAMPLE)).web is True
    assert config_from(TOML_EXAMPLE).repository_for("slack:C012AB3CD").branch == "release"


def test_the_example_file_as_copied_changes_nothing_and_starts(config_from):
    assert tomllib.loads(TOML_AS_COPIED) == {}
    Gateway(load_settings({}), config_from(TOML_AS_COPIED))


def test_the_example_file_passes_the_start_with_every_line_uncommented(config_from):
    """Making a `Gateway` does no I/O, so its addresses are not contacted."""
    env = {"OPENAI_API_KEY": "sk-example", "TICKETS_TOKEN": "example-token"}
    Gateway(load_settings(env), config_from(TOML_EXAMPLE))
