"""What everyday work costs people in clicks and in messages to read, with default settings."""

import pytest

from fakes.forge_github import GitHub
from fakes.forges import table
from fakes.talk import ask, click, everywhere, plan, running
from rig.script import call, say, saying, stream, words

TEST = "grep -q hello greeting.txt && echo passed"


def tasks(status):
    return call("task_write", tasks=[{"content": "Change the greeting", "status": status}])


@pytest.fixture
async def forge(tmp_path):
    async with GitHub(tmp_path) as github:
        await github.push({"greeting.txt": "hi\n"})
        yield github


@everywhere
async def test_a_question_takes_no_click_and_a_tested_change_two(platform, forge):
    async with running(platform, toml=table(forge), env=forge.env) as stage:
        question, change = stage.thread(), stage.thread()
        history = saying("Let me look.", call("try_command", command="git log --oneline"))
        await ask(question, history, say("Ana did."))
        assert len(question.messages) == 2 and not question.buttons

        long_patch = "hello\n" + "".join(f"line {number}\n" for number in range(2000))
        steps = [
            saying("I will read it first.", call("read_file", path="greeting.txt")),
            saying("Let me reproduce that.", call("try_command", command=TEST)),
            saying("Here is my plan.", plan("Say hello.")),
            saying("Starting now.", tasks("in_progress")),
            saying("Editing.", call("write_file", path="greeting.txt", content=long_patch)),
            saying("Testing.", call("execute_command", command=TEST)),
            saying("It passes.", tasks("completed")),
            saying("Publishing.", call("publish", title="Say hello")),
        ]
        await ask(change, *steps)
        card = change.buttons[0].message.text
        assert all(
            part in card for part in ("The plan", "Say hello.", "edits", "sandboxed commands")
        )
        for _ in range(2):
            await click(change, "Approve")

        assert forge.upstream.published and not change.buttons
        assert len(change.messages) <= 8
        positions = [change.text.index(step["text"]) for step in steps]
        assert positions == sorted(positions)
        assert b"+line 1999" in next(data for m in change.messages for data in m.files.values())
        assert not stage.violations()


async def test_remarks_are_all_shown_however_many_and_however_written():
    async with running() as stage:
        remarks = [*(f"Remark {n}. {'So. ' * 60}" for n in range(12)), "Long. " * 400, "```\nopen"]
        looks = (saying(remark.strip(), call("list_files")) for remark in remarks)
        await ask(thread := stage.thread(), *looks, stream(100, 200))

        assert [thread.text.count(f"Remark {n}.") for n in range(12)] == [1] * 12
        assert thread.text.count("Long.") == 400 and len(thread.messages) <= 6
        assert thread.messages[-1].text.split() == words(100)


async def test_a_command_that_asks_for_further_hosts_names_them_although_a_plan_is_approved():
    async with running() as stage:
        reaching = call("execute_command", command="true", hosts=["mirror.example.com"])
        await ask(thread := stage.thread(), plan(commands=["true"]), reaching, by=stage.bob)
        await click(thread, "Approve")
        await click(thread, "Approve", by=stage.bob)

        assert "mirror.example.com" in thread.buttons[0].message.text
