import json
import re
import subprocess
import sys

import pytest
from yarl import URL

from channels.slack import plugin
from gateway.chat.port import Misconfigured


async def troubles(env):
    findings = await plugin.check(env)
    assert findings
    assert not any(env[s.name] in str(findings) for s in plugin.secrets if s.name in env)
    return [(f.level, f.setting) for f in findings if f.level != "ok"]


def test_the_prefilled_link_holds_the_manifest():
    link = URL(re.search(r"https://\S+", plugin.secrets[0].how)[0])
    assert json.loads(link.query["manifest_json"]) == json.loads(plugin.manifest())


def test_finding_the_plugin_loads_no_sdk():
    code = "import sys, channels.slack; sys.exit('slack_sdk' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


async def test_a_good_set_up_passes_without_opening_a_socket(slack):
    slack.scopes = json.loads(plugin.manifest())["oauth_config"]["scopes"]["bot"]
    assert await troubles(slack.env()) == []
    assert not slack.connected.is_set()


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("SLACK_BOT_TOKEN", "xoxb-wrong"),
        ("SLACK_BOT_TOKEN", "xoxb-cut\nin two"),
        ("SLACK_BOT_TOKEN", "xapp-rig-app-token"),
        ("SLACK_APP_TOKEN", "xoxb-rig-bot-token"),
        ("SLACK_API_URL", "localhost/api"),
    ],
)
async def test_a_wrong_setting_is_named(slack, setting, value):
    assert await troubles(slack.env() | {setting: value}) == [("failure", setting)]


async def test_a_persons_token_is_not_a_bots(slack):
    slack.api.methods["auth.test"] = (600, lambda _: {"user_id": "U1", "team_id": "T1"})
    assert await troubles(slack.env()) == [("failure", "SLACK_BOT_TOKEN")]


@pytest.mark.parametrize(("scope", "level"), [("chat:write", "failure"), ("files:read", "warning")])
async def test_a_missing_scope_is_named(slack, scope, level):
    slack.scopes = set(json.loads(plugin.manifest())["oauth_config"]["scopes"]["bot"]) - {scope}
    assert await troubles(slack.env()) == [(level, "SLACK_BOT_TOKEN")]
    assert scope in str(await plugin.check(slack.env()))


async def test_a_bot_token_alone_is_good_but_not_enough(slack):
    env = slack.env()
    del env["SLACK_APP_TOKEN"]
    assert await troubles(env) == [("failure", "SLACK_APP_TOKEN")]
    assert await troubles(env | {"SLACK_SIGNING_SECRET": "s3cret"}) == []
    with pytest.raises(Misconfigured, match=r"SLACK_APP_TOKEN.*SLACK_SIGNING_SECRET"):
        plugin.create(env)
