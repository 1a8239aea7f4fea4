"""docs/tutorial.md, acted out on the Slack simulator and a real Gitea with a scripted model."""

import re
import tomllib
from pathlib import Path

import pytest

from fakes.command import command, doctor
from fakes.forges import *  # noqa: F403
from fakes.forges import table
from fakes.gateway import running
from gateway.app.agent.tour import CHECK, FILES
from rig import script
from rig.script import call, result, saying

ROOT = Path(__file__).parents[2]
TUTORIAL = (ROOT / "docs/tutorial.md").read_text()

TITLE = "Lose no cent when splitting a bill"
REQUEST = "splitting 10.00 among three people loses a cent. Please fix it."
REVIEW = "Please say who pays the odd cent."
OLD_DOCSTRING = '"""What each person pays."""'
SCRIPTS = {
    REQUEST: [
        call("read_file", path="bills.py"),
        call("try_command", command=CHECK),
        saying(
            "The tests show it too: the shares add up to 999 cents.",
            call(
                "submit_plan",
                title=TITLE,
                plan="1. In `bills.py`, hand out the cents that are left over.\n"
                "2. Run the tests, and open a pull request.",
            ),
        ),
        call(
            "edit_file",
            path="bills.py",
            old="    return [cents // people] * people\n",
            new="    share, rest = divmod(cents, people)\n"
            "    return [share + 1] * rest + [share] * (people - rest)\n",
        ),
        saying("The fix is in. Now the tests.", call("execute_command", command=CHECK)),
        call("publish", title=TITLE, body="The shares now add up to the bill."),
        result(),
    ],
    REVIEW: [
        call(
            "submit_plan",
            title="Say who pays the odd cent",
            plan="Add it to the docstring of `split`, and update the pull request.",
        ),
        call(
            "edit_file",
            path="bills.py",
            old=OLD_DOCSTRING,
            new='"""What each person pays. The first ones pay the odd cents."""',
        ),
        call("publish", title=TITLE, body="The shares now add up to the bill."),
        result(),
    ],
}

# What differs from one run to the next, and what stands for it.
VARYING = {
    r"\[(http\S+)\]\(\1\)": r"\1",
    r"https?://[^/\s]+": "FORGE",
    r"acme/\w+": "REPOSITORY",
    r"\b([0-9a-f]{10}|[0-9a-f]{40})\b": "HASH",
    r"Card `\w+`": "Card CODE",
    r"pair \w+": "pair CODE",
    r"slack:U\w+": "ID",
    r"\n\s*\n": "\n",
}


def script_for(text):
    """The model answers the tutorial's own words, which therefore need no directive."""
    return next(((said, steps) for said, steps in SCRIPTS.items() if said in text), None)


def steady(text):
    for pattern, stand_in in VARYING.items():
        text = re.sub(pattern, stand_in, text)
    return text.strip()


def fenced(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", page)


def quotations(page):
    return [re.sub(r"(?m)^> ?", "", lines) for lines in re.findall(r"(?m)(?:^>.*\n)+", page)]


def markdown_of(message):
    """A post as it was sent to Slack, with its buttons in brackets."""
    blocks = message.raw["blocks"]
    mention = ["@you" for block in blocks if block["type"] == "section"]
    texts = [block["text"] for block in blocks if block["type"] == "markdown"]
    buttons = " ".join(f"[{button.label}]" for button in message.buttons)
    return "\n".join([*mention, *texts, buttons])


async def act_out(gitea):
    """Every look that a post had while the gateway was idle, and all else that the reader sees."""
    [settings] = (tomllib.loads(text)["repository"] for text in fenced(TUTORIAL, "toml"))
    assert settings.pop("forge") == gitea.settings["forge"]
    toml = table(gitea, **settings | {"url": gitea.settings["url"], "poll_every": "0.2s"})
    unset = ["GATEWAY_ALLOWED_USERS", "GATEWAY_APPROVERS", "GATEWAY_WORKSPACE"]
    async with running("slack", toml=toml, env=gitea.env | dict.fromkeys(unset, "")) as stage:
        direct, thread, posts = stage.dm(), stage.thread(), []
        direct.user = thread.user = stage.chat.user("you")
        direct.conversation = stage.chat.dm(direct.user)

        async def look(talk):
            await stage.idle()
            posts.extend(map(markdown_of, talk.messages))

        async def approve_plan_and_patch():
            for _ in range(2):
                await thread.button("Approve")
                await look(thread)
                await thread.click("Approve")
                await look(thread)

        printed = await doctor(stage)
        await direct.say("hi")
        await look(direct)
        printed += await command(stage, "pair", re.search(r"pair (\w+)", posts[0])[1], "--approver")

        await thread.say(REQUEST)
        posts.append(f"@threadgate {REQUEST}")
        await approve_plan_and_patch()
        [pull] = await gitea.api("GET", "/pulls")

        await gitea.review(pull["number"], lines=[("bills.py", 2, REVIEW)], by="reviewer")
        await approve_plan_and_patch()
        await gitea.merge(pull["number"])
        await thread.sees("was merged")
        await look(thread)
    return [*dict.fromkeys(map(steady, posts))], steady(printed + pull["body"])


@pytest.mark.slow
async def test_the_tutorial_and_the_readme_quote_what_the_bot_really_says(gitea, monkeypatch):
    monkeypatch.setattr(script, "find", script_for)
    await gitea.push(FILES)
    reviewer = {"username": "reviewer", "email": "reviewer@example.com", "password": "x" * 12}
    gitea.server.call("POST", "/admin/users", reviewer | {"must_change_password": False})
    await gitea.api("PUT", "/collaborators/reviewer", {"permission": "write"})

    posts, printed = await act_out(gitea)

    quoted = [*map(steady, quotations(TUTORIAL))]
    assert quoted[-1] == posts[-1]
    assert [post for post in posts if post in quoted] == quoted
    output = steady("".join(fenced(TUTORIAL, "text"))).splitlines()
    assert [line for line in output if line not in printed.splitlines()] == []

    [excerpt] = fenced((ROOT / "README.md").read_text(), "text")
    lines = [line[len("you  ") :] for line in steady(excerpt).splitlines()]
    shown = re.sub(r"\*\*|`", "", "\n".join(posts))
    assert [line for line in lines if line.strip() not in shown] == []
