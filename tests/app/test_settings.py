import os
import urllib.request

import pytest

from gateway.app.config.settings import SettingsError, load_environment, load_settings
from gateway.masking import MASK, mask

CLEAN = "GATEWAY_ALLOWED_USERS=telegram:7,slack:U0123ABCD\nGATEWAY_PORT=9000\n"


def test_nothing_set_gives_the_defaults(home):
    settings = load_settings(load_environment())

    assert (settings.host, settings.port) == ("127.0.0.1", 8787)
    assert (settings.allowed_users, settings.approvers) == ((), None)
    assert settings.database == home / "data" / "gateway.db"
    assert (settings.config, settings.env_file) == (home / "gateway.toml", home / ".env")
    assert settings.warnings == {}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "  # why\n\n"),
        CLEAN.replace("=", " = "),
        CLEAN.replace("=", '="').replace("\n", '"\n'),
        CLEAN.replace("=", "=' ").replace("\n", " '\n"),
        CLEAN.replace("GATEWAY", "  export GATEWAY"),
        CLEAN.replace(",", ", ").replace("ABCD", "ABCD,"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", " "),
        CLEAN.replace(",", ",\u00a0"),
        CLEAN.replace(":", " : "),
        CLEAN.replace("telegram", "Telegram"),
        CLEAN.lower(),
        CLEAN.upper(),
        CLEAN.rstrip(),
        "GATEWAY_PORT=1\n" + CLEAN + "GATEWAY_MODEL=\n",
    ],
)
def test_a_file_as_people_save_it_gives_the_same_settings(settings_from, text):
    settings = settings_from(text)

    assert settings.allowed_users == ("telegram:7", "slack:U0123ABCD")
    assert (settings.port, settings.model, settings.warnings) == (9000, None, {})


def test_groups_roles_and_everyone_can_be_named(settings_from):
    settings = settings_from("GATEWAY_APPROVERS=Slack:Group:s0123abcd, discord:ROLE:42, discord:*")

    assert settings.approvers == ("slack:group:S0123ABCD", "discord:role:42", "discord:*")


def test_words_are_read_in_any_case(settings_from):
    settings = settings_from(
        "GATEWAY_MODEL=OpenAI/Qwen/Qwen3:8B\nGATEWAY_DEFAULT_MODE=Build\n"
        "GATEWAY_WEB=Yes\nGATEWAY_LOG_FORMAT=JSON\nGATEWAY_LOG_LEVEL=debug"
    )

    assert (settings.model, settings.default_mode) == ("openai/Qwen/Qwen3:8B", "build")
    assert (settings.web, settings.log_format, settings.log_level) == (True, "json", "DEBUG")


def test_the_process_wins_and_is_never_written_to(settings_from, monkeypatch):
    monkeypatch.setenv("GATEWAY_PORT", "9001")
    monkeypatch.setenv("GATEWAY_WEB", "")

    settings = settings_from("GATEWAY_PORT=9000\nGATEWAY_WEB=true\nOPENAI_API_KEY=sk-12345")

    assert (settings.port, settings.web) == (9001, None)
    assert settings.env["OPENAI_API_KEY"] == "sk-12345"
    assert "OPENAI_API_KEY" not in os.environ


def test_dollar_signs_are_kept_and_a_reference_is_pointed_out(settings_from):
    settings = settings_from('A_PASSWORD="pa$HOME${HOME}"\nOPENAI_API_KEY=${OTHER}')

    assert settings.env["A_PASSWORD"] == "pa$HOME${HOME}"
    assert list(settings.warnings) == ["OPENAI_API_KEY"]


def test_paths_become_absolute(settings_from, home):
    settings = settings_from("GATEWAY_DATA_DIR=~/state\nGATEWAY_WORKSPACE=./a/../repo/")

    assert (settings.data_dir, settings.workspace) == (home / "state", home / "repo")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("GATEWAY_ALLOWED_USERS=telegram:@ana", ["'telegram:@ana'", "like telegram:"]),
        ("GATEWAY_ALLOWED_USERS=7", ["'7'", "telegram:7"]),
        ("GATEWAY_ALLOWED_USERS=telegram:7,8", ["'8'", "telegram:7"]),
        ("GATEWAY_ALLOWED_USERS=slack:ana", ["'slack:ana'", "like slack:U"]),
        ("GATEWAY_ALLOWED_USERS=slack:ursula", ["'slack:ursula'", "like slack:U"]),
        ("GATEWAY_APPROVERS=telegarm:7", ["did you mean telegram?"]),
        ("GATEWAY_MODEL=gpt-5", ["provider/model"]),
        ("GATEWAY_MODEL=openai:gpt-5", ["provider/model"]),
        ("GATEWAY_PORT=eighty", ["whole number"]),
        ("GATEWAY_PORT=70000", ["65535"]),
        ("GATEWAY_HOST=localhost:80", ["no port"]),
        ("GATEWAY_WEB=perhaps", ["true or false"]),
        ("GATEWAY_LOG_FORMAT=xml", ["'plain' or 'json'"]),
        ("GATEWAY_LOG_LEVEL=loud", ["debug, info"]),
        ("GATEWAY_DATA_DIR=.env", ["is a file"]),
        ("GATEWAY_DATABASE_URL=mysql://me:hunter2@db/x", ["postgresql://"]),
    ],
)
def test_a_wrong_value_is_one_line_with_the_setting_and_its_form(settings_from, line, words):
    with pytest.raises(SettingsError) as raised:
        settings_from(line)

    text = str(raised.value)
    assert text.startswith(line.partition("=")[0] + ": ")
    assert all(word in text for word in words)
    assert "\n" not in text and "hunter2" not in text


@pytest.mark.parametrize(
    "line", ["TOKEN: abc123", "abc123", 'TOKEN="abc123', "TOKEN=\u201cabc123\u201d", "1:abc123="]
)
def test_a_broken_line_is_named_by_number_and_never_shown(settings_from, line):
    with pytest.raises(SettingsError, match=r"^\.env, line 4: ") as raised:
        settings_from(f"# first\nA=1\n\n{line}\nB=2\n")

    assert "abc123" not in str(raised.value)


def test_another_encoding_is_named_as_the_cause(settings_from):
    with pytest.raises(SettingsError, match="save it as UTF-8"):
        settings_from(CLEAN, "utf-16")


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("GATEWAY_ALOWED_USER", "GATEWAY_ALLOWED_USERS"),
        ("TELEGRAM_TOKEN", "TELEGRAM_BOT_TOKEN"),
        ("GATEWAY_MODELS", "GATEWAY_MODEL"),
        ("GATWAY_MODEL", "GATEWAY_MODEL"),
        ("ALLOWED_USERS", "GATEWAY_ALLOWED_USERS"),
        ("SLACK_TOKEN", "SLACK_BOT_TOKEN"),
        ("OPENAI_KEY", "OPENAI_API_KEY"),
        ("ANTROPIC_API_KEY", "ANTHROPIC_API_KEY"),
        ("TELEGRAM_WEBHOOK", "TELEGRAM_WEBHOOK_URL"),
    ],
)
def test_a_misspelt_variable_names_the_nearest(settings_from, name, meant):
    assert f"did you mean {meant}?" in settings_from(f"{name}=7").warnings[name]


def test_other_programs_variables_get_no_warning(settings_from, monkeypatch):
    monkeypatch.setenv("PORT", "80")
    names = ("GITHUB_TOKEN", "GROQ_API_KEY", "AZURE_OPENAI_API_KEY", "POSTGRES_PASSWORD")

    assert settings_from("".join(f"{name}=7\n" for name in names)).warnings == {}


def test_every_secret_is_masked_and_none_is_in_the_repr(home):
    secrets = {
        "TELEGRAM_BOT_TOKEN": "1:abcdefg",
        "SLACK_SIGNING_SECRET": "0a1b2c3d",
        "ACME_API_KEY": "sk-12345",
        "PGPASSWORD": "hunter22",
        "GATEWAY_DATABASE_URL": "postgresql://me:p%40ss-w0rd@db/x",
    }
    settings = load_settings(secrets)

    for value in [*secrets.values(), "p%40ss-w0rd", "p@ss-w0rd"]:
        assert mask(value) == MASK
        assert value not in repr(settings)


def test_dummy_keys_do_not_garble_replies(home):
    load_settings(
        {
            "OPENAI_API_KEY": "ollama",
            "OTHER_API_KEY": "lm-studio",
            "GATEWAY_DATABASE_URL": "postgresql://postgres:postgres@db/x",
        }
    )

    assert mask("ollama, lm-studio or postgres") == "ollama, lm-studio or postgres"


def test_a_proxy_in_the_file_reaches_the_libraries_and_a_token_does_not(home, monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    (home / ".env").write_text("https_proxy = http://127.0.0.1:3128\nNPM_TOKEN=npm_0123456789")

    load_environment()

    assert urllib.request.getproxies_environment() == {"https": "http://127.0.0.1:3128"}
    assert "NPM_TOKEN" not in os.environ
