import sys
from datetime import timedelta

import pytest
from pydantic import ValidationError

from gateway.app.config.file import load_config
from gateway.app.config.settings import SettingsError, load_settings
from gateway.app.config.warnings import warnings
from gateway.masking import MASK, mask
from gateway.models.options import ModelOptions

CLEAN = """\
instructions = '''
Be brief.
Be kind.'''
[approvals]
remind_after = "1h"
notify = "slack:C0123ABCD"
[places."slack:C0123ABCD"]
mode = "build"
approvers = ["slack:U0123ABCD", "telegram:7"]
"""


def test_no_file_gives_the_defaults(home):
    config = load_config(load_settings({}))

    assert config.memory.observational and not config.browser.enabled
    assert (config.limits.steps_per_run, config.limits.concurrent_runs) == (200, 64)
    assert (config.sandbox.mode, config.sandbox.network) == ("auto", False)
    assert config.repository_for("slack:C1") is None
    assert config.budget_for("slack:C1").usd_per_day is None
    with pytest.raises(ValidationError):
        config.instructions = "changed"


def test_a_file_that_was_named_must_exist(home):
    with pytest.raises(SettingsError, match=r"^GATEWAY_CONFIG: .*other\.toml"):
        load_config(load_settings({"GATEWAY_CONFIG": "other.toml"}))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace('7"]', '7",]'),
        CLEAN.replace("slack:C0123ABCD", "Slack: c0123abcd").replace("U0123ABCD", "u0123abcd "),
        CLEAN.replace('"build"', '" Build"').replace("1h", "1 H"),
        CLEAN.replace('["slack:U0123ABCD", "telegram:7"]', '"slack:U0123ABCD, Telegram:7,"'),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_config(config_from, text):
    config = config_from(text)

    place = config.places["slack:C0123ABCD"]
    assert config.instructions == "Be brief.\nBe kind."
    assert config.approvals.remind_after == timedelta(hours=1)
    assert config.approvals.notify == "slack:C0123ABCD"
    assert (place.mode, place.approvers) == ("build", ("slack:U0123ABCD", "telegram:7"))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('instruction = "x"', "instruction is unknown; did you mean instructions?"),
        ("model = 'a/b'", "model is not a key of this file; set GATEWAY_MODEL in .env"),
        ("approvers = ['telegram:7']", "set GATEWAY_APPROVERS in .env"),
        ("[limits]\nmodel = 'a/b'", "the main model is GATEWAY_MODEL"),
        ("[aprovals]", "aprovals is unknown; did you mean approvals?"),
        ("[retention]\nKeep-For = '1d'", "retention.Keep-For is unknown; did you mean keep_for?"),
        ("[mcp.docs]\ncomand = 'x'", "mcp.docs.comand is unknown; did you mean command?"),
        ('[places."slack:C1".budget]\nusd = 1', "budget.usd is unknown; use one of tokens_per_day"),
        ('[places."slack:C1".approvals]\nquorom = 2', "quorom is unknown; did you mean quorum?"),
        ("[memory]\nfallback_model = 'a/b'", "above the first [table]"),
        ("[sandbox\n", "line 1"),
        ("[sandbox]\nmode =\u00a0'off'", "line 2, column 7); replace the no-break space"),
        ("instructions = \u201cHi\u201d", "replace the left double quotation mark"),
        ("[sandbox]\nmode = 'on'", "sandbox.mode: must be 'auto', 'required' or 'off'"),
        ("[sandbox]\npass_env = 'HOME'", "sandbox.pass_env: must be a list"),
        ("[permissions.tools]\ngrep = 'yes'", "permissions.tools.grep: must be 'allow'"),
        ("[permissions.categories]\nexec = 'ask'", "permissions.categories.exec: must be 'read'"),
        ("[approvals]\nquorum = 0", "approvals.quorum: must be greater than or equal to 1"),
        ("[approvals]\nexpire_after = 24", 'expire_after needs a unit, like "24h"'),
        ("[retention]\nkeep_for = 30", "keep_for needs a unit"),
        ("[retention]\nkeep_for = '6M'", "keep_for: there is no unit for months"),
        ("[modes.Plan]\n[modes.plan]", "modes: plan is there twice"),
        ("[permissions.categories]\nEdit = 'deny'\nedit = 'allow'", "edit is there twice"),
        ("[retention]\nkeep_for = 'a month'", "retention.keep_for: 'a month' is no duration"),
        ("[approvals]\nnotify = 'slack:#ops'", "'slack:#ops' must hold the id"),
        ('[places."slack:general"]', "'slack:general' must hold the id"),
        ('[places."telegram:-100:5"]', "not one thread"),
        ('[places."slack:C1"]\n[places."Slack:c1"]', "slack:C1 has two tables"),
        ('[places."slack:C1"]\napprovers = ["telegram:@ana"]', "approvers: 'telegram:@ana'"),
        ('[places."slack:C1"]\nmode = "biuld"', "mode: 'biuld' is no mode; did you mean build?"),
        ("[modes.review]\ntransitions_to = 'plna'", "did you mean plan?"),
        ("[people]\nana = ['telegram:7']\nben = ['Telegram:7']", "listed for ana and for ben"),
        ("[people]\nana = ['telegram:*']", "not one person's id"),
        ("[budget]\ntimezone = 'Paris'", "budget.timezone: 'Paris' is no time zone"),
        ("[repository]\ngithub = 'name'", "owner/name"),
        ("[repository]\nbranch = 'main'", "repository: needs a url"),
        ("[mcp.docs]", "mcp.docs: needs either command or url"),
        ("[mcp.docs]\ncommand = 'x'\ntoken_env = 'T'", "token_env does not go with command"),
        ("tools = ['tools.py:count']", "module:function"),
    ],
)
def test_a_mistake_is_one_line_that_names_the_key_and_the_remedy(config_from, text, said):
    with pytest.raises(SettingsError) as raised:
        config_from(text)

    assert str(raised.value).startswith("gateway.toml")
    assert said in str(raised.value) and "\n" not in str(raised.value)


def test_the_default_mode_must_be_built_in_or_in_the_file(config_from):
    assert "review" in config_from("[modes.Review]", GATEWAY_DEFAULT_MODE="review").modes
    with pytest.raises(SettingsError, match=r"^GATEWAY_DEFAULT_MODE: 'review' is no mode"):
        config_from("", GATEWAY_DEFAULT_MODE="review")


def test_a_place_overrides_key_by_key(config_from):
    config = config_from("""
        budget = { tokens_per_day = 1000, usd_per_day = 5, timezone = "Europe/Paris" }
        repository = { url = "git@host:a/b.git", branch = "dev", github = "a/b" }
        [places]
        "slack:C1" = { budget.usd_per_day = 9, repository.branch = "next" }
        "slack:C2".repository.url = "https://host/c/d.git"
        "slack:C3".repository.url = ""
    """)

    budget, first = config.budget_for("slack:C1"), config.repository_for("slack:C1")
    assert (budget.tokens_per_day, budget.usd_per_day, budget.timezone) == (1000, 9, "Europe/Paris")
    assert (first.url, first.branch, first.github) == ("git@host:a/b.git", "next", "a/b")
    second = config.repository_for("slack:C2")
    assert (second.url, second.branch, second.github) == ("https://host/c/d.git", "dev", None)
    assert config.repository_for("slack:C3") is None
    assert config.repository_for("slack:C4") == config.repository
    assert config.budget_for("slack:C4").usd_per_day == 5


def test_paths_and_tools_are_found_beside_the_file(home, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    folder = home / "etc"
    folder.mkdir()
    (folder / "tools_beside.py").write_text("def count(text): return len(text.split())")
    (folder / "team.toml").write_text("""
        tools = ["tools_beside:count"]
        sandbox.read_only = ["docs", "~/cache"]
        repository.url = "../repo"
        mcp = { own.command = "./server", other.command = "npx" }
    """)

    config = load_config(load_settings({"GATEWAY_CONFIG": "etc/team.toml"}))

    assert config.sandbox.read_only == (folder / "docs", home / "cache")
    assert config.repository.url == str(home / "repo")
    assert [server.command for server in config.mcp.values()] == [str(folder / "server"), "npx"]
    assert [tool("a b") for tool in config.load_tools()] == [2]


@pytest.mark.parametrize("path", ["no_such_module:f", "json:no_such", "json:__name__"])
def test_a_tool_that_does_not_load_is_named(config_from, monkeypatch, path):
    monkeypatch.setattr(sys, "path", sys.path[:])
    with pytest.raises(SettingsError, match=f"^tools: {path} "):
        config_from(f"tools = ['{path}']").load_tools()


def test_secrets_that_the_file_names_or_holds_are_masked(config_from):
    config = config_from(
        """
        repository = { url = "https://me:in-url-1@host/a.git", token_env = "FORGE" }
        mcp.one = { url = "https://host", headers.Authorization = "Bearer in-header-1" }
        mcp.two = { command = "x", env.ACME_TOKEN = "in-table-1" }
        """,
        FORGE="in-variable-1",
    )

    for secret in ("in-url-1", "in-header-1", "in-table-1", "in-variable-1"):
        assert mask(secret) == MASK and secret not in repr(config)


def test_a_variable_is_found_by_the_name_that_both_files_give_it(settings_from, home):
    (home / "gateway.toml").write_text("mcp.docs = {url = 'http://127.0.0.1', token_env = 'docs'}")
    load_config(settings := settings_from("docs=a-long-enough-token"))

    assert (settings.env["docs"], mask("a-long-enough-token")) == ("a-long-enough-token", MASK)


def test_a_models_options_are_read_in_any_case(config_from):
    config = config_from('[model_options."Ollama/qwen3:8b"]\nreasoning_effort = " High"')

    assert config.options_by_model == {"ollama/qwen3:8b": ModelOptions(reasoning_effort="high")}


@pytest.mark.parametrize(
    ("table", "lines", "remedy"),
    [
        ("ollama/qwen3", "", "put the id in quotes"),
        ('"qwen3"', "", "provider/model"),
        ('"olama/qwen3"', "", "did you mean ollama"),
        ('"ollama/qwen3"', 'api = "chat"', "only for openai/ and azure/"),
        ('"ollama/qwen3"', "context_window = 32", "in full"),
        ('"ollama/qwen3"', "context_window = 4096\nmax_output_tokens = 4096", "less than"),
    ],
)
def test_wrong_options_for_a_model_name_the_remedy(config_from, table, lines, remedy):
    with pytest.raises(SettingsError, match=remedy):
        config_from(f"[model_options.{table}]\n{lines}")


def test_options_under_a_misspelt_model_get_a_warning(config_from):
    config = config_from('[model_options."ollama/qwen3"]\n[model_options."openai/gpt-6-luna"]')

    ((key, text),) = warnings(load_settings({"GATEWAY_MODEL": "ollama/qwen3:8b"}), config).items()
    assert key == 'model_options."ollama/qwen3"' and "did you mean ollama/qwen3:8b" in text


def test_a_file_copied_with_its_markdown_fence_names_the_remedy(config_from):
    with pytest.raises(SettingsError, match="remove the Markdown backticks"):
        config_from('```toml\ninstructions = "Be brief."\n```')
