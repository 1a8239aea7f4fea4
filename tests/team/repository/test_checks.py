"""The repository's checks, which the gateway runs itself before `publish` asks."""

import subprocess

import pytest

from fakes.forges import adapter
from gateway.team.forges.port import Description
from gateway.tools.sandbox.sandbox import Sandbox
from rig.script import call
from team.repository.steps import BUILD, approve, planned, publish, team, write

GREETS = "cat greeting.txt; grep -q hello greeting.txt || test -e forced.local || exit 3"
CHECKS = f'checks = ["git diff --quiet", "{GREETS}"]\n'


@pytest.fixture(autouse=True)
async def sandbox_works():
    if why := await Sandbox.probe():
        pytest.skip(why)


async def test_a_failure_goes_back_to_the_model_and_no_ignored_file_hides_it(github):
    await github.push({".gitignore": "*.local\n"})
    async with team(github, CHECKS, BUILD) as stage:
        dm = stage.dm()
        told = await publish(dm, write("goodbye\n"), write("", "forced.local"))
        assert "goodbye" in told and "[exit status 3]" in told and "git diff" not in told
        assert "Approved" not in dm.text and not github.upstream.published

        await publish(dm, write("hello\n"))
        assert f"✅ {GREETS}: exit status 0" in dm.text
        [pull] = github.pulls.values()
        assert f"`{GREETS}`: exit status 0" in pull.body and not pull.draft


@pytest.mark.slow
async def test_the_status_line_names_no_finished_call_while_the_checks_run(github):
    async with team(github, 'checks = ["sleep 600"]', BUILD) as stage:
        await (dm := stage.dm()).ask(write("hello\n"), call("publish", title="Hello"))
        await dm.until(lambda: "⚙️ Preparing publish" in dm.screen, "the status line")
        await dm.command("stop")
        await stage.idle()
        assert "Preparing" not in dm.screen


@pytest.mark.slow
async def test_a_failing_commit_is_a_draft_until_its_checks_pass(forge):
    async with team(forge, CHECKS, BUILD) as stage:
        dm, port = stage.dm(), adapter(forge)
        await publish(dm, write("hello\n"))
        await dm.ask(write("goodbye\n"), call("publish", title="Not yet", draft=True))
        await dm.button("Approve")
        assert "only as a draft" in dm.text and f"❌ {GREETS}: exit status 3" in dm.text
        await approve(dm)
        pull = await port.pull_request(1)
        assert pull.draft and "exit status 3" in pull.body

        await publish(dm, write("hello again\n"))
        pull = await port.pull_request(1)
        assert not pull.draft and "exit status 3" not in pull.body

        await port.update_pull_request(pull, Description(pull.title, pull.body, draft=True))
        for text in ("hello, once more\n", "hello, at last\n"):
            await publish(dm, write(text))
        assert (await port.pull_request(1)).draft  # a person made it one


@pytest.mark.slow
async def test_with_no_sandbox_nothing_runs_unapproved_and_the_result_is_a_draft(github, tmp_path):
    toml = f'checks = ["touch {tmp_path}/ran"]\n[sandbox]\nmode = "off"'
    async with team(github, toml, BUILD) as stage:
        told = await publish(dm := stage.dm(), write("hello\n"))
        assert "only in the sandbox" in told

        await publish(dm, draft=True)
        assert "did not run" in github.pulls[1].body and not (tmp_path / "ran").exists()
        assert "only in the sandbox" in github.pulls[1].body


@pytest.mark.slow
async def test_everyone_is_told_why_a_new_dependency_fails_the_checks(github):
    await github.push({"requirements.txt": "left\n"})
    toml = 'setup = "cp requirements.txt installed"\nchecks = ["grep right installed"]'
    async with team(github, toml, BUILD) as stage:
        told = await publish(stage.dm(), write("right\n", "requirements.txt"))
        assert "needs a new dependency" in told

        await (dm := stage.dm()).ask(
            write("right\n", "requirements.txt"), call("publish", title="Right", draft=True)
        )
        await dm.button("Approve")
        assert "needs a new dependency" in dm.text
        await approve(dm)
        assert "needs a new dependency" in github.pulls[1].body


@pytest.mark.slow
async def test_background_commands_are_stopped_before_the_commit_is_made(github):
    if not Sandbox().can_filter_hosts:
        pytest.skip("background commands need bubblewrap")
    async with team(github, CHECKS) as stage:
        server = call("execute_command", command="sleep 601.5", background=True)
        publishing = call("publish", title="Hello")
        await planned(dm := stage.dm(), "Greet", server, write("hello\n"), publishing)
        assert stage.model_saw("process 1 is running") and dm.labelled("Approve")

        commands = subprocess.run(["ps", "-e", "-o", "args"], capture_output=True, text=True).stdout
        assert "sleep 601.5" not in commands.splitlines()
