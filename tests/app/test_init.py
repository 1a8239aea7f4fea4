import re

import pytest

from gateway.app.config.environment import load_environment, saved_environment
from rig import Discord, Slack, Telegram
from rig.server import Server, free_port


@pytest.fixture(autouse=True)
def no_running_gateway(home, monkeypatch):
    monkeypatch.setenv("GATEWAY_PORT", str(free_port()))


def flags(env):
    return [word for name, value in env.items() for word in ("--set", f"{name}={value}")]


def point_at(home, *servers):
    """The addresses are there already; the tokens are what `init` is to ask for."""
    env = {name: value for server in servers for name, value in server.env().items()}
    (home / ".env").write_text("".join(f"{k}={v}\n" for k, v in env.items() if k.endswith("URL")))
    return env


async def test_questions_lead_to_a_model_and_every_platform(gateway, home, model):
    async with Telegram() as telegram, Slack() as slack, Discord() as discord:
        env = point_at(home, telegram, slack, discord) | model.env()
        answers = [
            *("compatible", env["OPENAI_BASE_URL"], "rig", model.key),
            *("Telegram ", f' TELEGRAM_BOT_TOKEN="{telegram.token}" '),
            *("slak", "slack", slack.token, slack.app_token),
            *("discord", discord.token, ""),
        ]
        status, said = await gateway("init", typed="\n".join(answers) + "\n")

    assert status == 0 and "failure" not in said
    assert load_environment().items() >= env.items()
    for link in ("t.me/BotFather", "api.slack.com/apps?new_app=1", "discord.com/oauth2/authorize"):
        assert link in said
    assert not any(secret in said for secret in (model.key, telegram.token, slack.app_token))


@pytest.mark.parametrize(
    ("answers", "saved"), [("retry\n{right}", "{right}"), ("save", "{right}x"), ("skip", "")]
)
@pytest.mark.slow
async def test_a_refused_token_is_saved_only_on_request(gateway, home, answers, saved):
    async with Telegram() as telegram:
        point_at(home, telegram)
        typed = f"skip\ntelegram\n{{right}}x\n{answers}\n\n".format(right=telegram.token)
        status, said = await gateway("init", typed=typed)

    assert status == 0 and "failure  TELEGRAM_BOT_TOKEN: " in said
    assert load_environment().get("TELEGRAM_BOT_TOKEN", "") == saved.format(right=telegram.token)


async def test_stopping_halfway_keeps_what_passed(gateway, home, model):
    point_at(home, model)

    status, said = await gateway("init", typed=f"openai\nrig\n{model.key}\n")

    assert status == 2 and "--help" in said
    assert said.index(f"requests go to {model.url}") < said.index("OPENAI_API_KEY")
    assert load_environment()["OPENAI_API_KEY"] == model.key


@pytest.mark.parametrize("cloud", ["azure", "bedrock", "vertex"])
async def test_choosing_a_cloud_gives_the_command_that_sets_it_up(gateway, monkeypatch, cloud):
    status, said = await gateway("init", typed=f"{cloud}\ndone\n")
    words = re.search(r"  gateway (init .*)", said)[1].split()
    assert status == 0

    for name in words[4::2]:
        monkeypatch.setenv(name, "http://127.0.0.1/given")
    status, said = await gateway(*words, "--no-check")

    assert status == 0 and "is not a setting" not in said
    assert saved_environment().keys() == {"GATEWAY_MODEL", *words[4::2]}
    assert saved_environment()["GATEWAY_MODEL"].startswith(f"{cloud}/")


async def test_a_key_that_is_not_named_after_its_provider_is_tried_too(gateway, home):
    async with Server() as refusing:  # it has no routes
        (home / ".env").write_text(f"GATEWAY_MODEL=google/any\nGOOGLE_BASE_URL={refusing.url}")
        status, said = await gateway("init", "--set", "GEMINI_API_KEY=a-wrong-key")

    assert status == 1 and "failure  GATEWAY_MODEL" in said
    assert "GEMINI_API_KEY" not in saved_environment()


async def test_flags_keep_the_other_lines_and_close_the_file(gateway, home, model, monkeypatch):
    file = home / ".env"
    file.write_bytes(b"\xef\xbb\xbf# mine\r\n\r\nexport gateway_model=wrong\r\nA='b c' # why")
    monkeypatch.setenv("OPENAI_API_KEY", model.key)

    status, _ = await gateway(
        *("init", "--model", "openai/rig", "--allow", "telegram:7", "--set", "OPENAI_API_KEY"),
        *flags({"OPENAI_BASE_URL": f"{model.url}/v1"}),
    )

    assert status == 0 and len(model.requests) == 1
    assert file.read_text().splitlines() == [
        *("# mine", "", "GATEWAY_MODEL=openai/rig", "A='b c' # why"),
        *("GATEWAY_ALLOWED_USERS=telegram:7", f"OPENAI_API_KEY={model.key}"),
        f"OPENAI_BASE_URL={model.url}/v1",
    ]
    assert file.stat().st_mode & 0o777 == 0o600
    assert [path.name for path in home.iterdir()] == [".env"]


async def test_any_value_is_read_back_as_it_was_given(gateway):
    value = 'it\'s "a" #1 \\n\\ ${HOME}\nB=2'

    await gateway("init", "--set", f"A_PASSWORD={value}")

    assert load_environment()["A_PASSWORD"] == value and "B" not in load_environment()


@pytest.mark.parametrize(
    "wrong",
    [
        {"OPENAI_API_KEY": "sk-wrong-1"},
        {"TELEGRAM_BOT_TOKEN": "1:wrong"},
        {"GATEWAY_ALLOWED_USERS": "telegram:@ana"},
    ],
)
@pytest.mark.slow
async def test_flags_save_nothing_if_one_fails(gateway, home, model, wrong):
    async with Telegram() as telegram:
        status, said = await gateway("init", *flags(model.env() | telegram.env() | wrong))

    assert status == 1 and next(iter(wrong)) in said
    assert not (home / ".env").exists()
    assert ("--no-check" in said) == ("GATEWAY_ALLOWED_USERS" not in wrong)


async def test_allow_adds_to_the_list_and_set_replaces_it(gateway, home):
    (home / ".env").write_text("GATEWAY_ALLOWED_USERS='telegram:7, slack:U1'")

    await gateway("init", "--allow", "telegram:8,", "--allow", "telegram:7")
    assert load_environment()["GATEWAY_ALLOWED_USERS"] == "telegram:7,slack:U1,telegram:8"

    await gateway("init", "--set", "GATEWAY_ALLOWED_USERS=telegram:9")
    assert load_environment()["GATEWAY_ALLOWED_USERS"] == "telegram:9"


async def test_no_check_saves_without_asking_anyone(gateway, model):
    status, _ = await gateway("init", "--no-check", *flags(model.env()))

    assert (status, model.requests) == (0, [])
    assert load_environment()["GATEWAY_MODEL"] == "openai/rig"


async def test_a_value_that_would_make_the_file_unreadable_is_not_saved(gateway, home):
    status, said = await gateway("init", "--no-check", "--set", "A_TOKEN=\u201cabc\u201d")

    assert status == 1 and "A_TOKEN: has curly quotes" in said
    assert not (home / ".env").exists()


async def test_it_names_the_remedy_where_no_sandbox_works(gateway, monkeypatch):
    async def probe(backend):
        return "bubblewrap is not installed; install it"

    monkeypatch.setattr("gateway.tools.sandbox.sandbox.Sandbox.probe", probe)

    status, said = await gateway("init", "--allow", "telegram:7")

    assert status == 0 and "no command can run: bubblewrap is not installed; install it" in said
