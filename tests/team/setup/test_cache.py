import asyncio
import shutil
from base64 import b64encode

import pytest

from team.repository.steps import opened, put
from team.setup.steps import FILES, bytes_under

slow = pytest.mark.slow
either_backend = pytest.mark.parametrize(
    "backend", ["bubblewrap", pytest.param("landlock", marks=slow)], indirect=True
)
TOKEN = "registry/token-0123456789"


@either_backend
async def test_a_later_thread_gets_a_copy_that_leads_to_its_own_code(team):
    first, later = await team.thread("first"), await team.thread("a-later-thread")
    assert "It made .env" in await first.run("true", "try_command")
    put(later.paths, {"code.txt": "mine\n"})
    assert await later.output("sh .env/run; cat .env/link") == "mine left 1 tool mine"
    assert await first.output("sh .env/run", "try_command") == "main left 1 tool"
    assert team.builds == 1 and "Set-up" not in await first.run("true")


@slow
@either_backend
async def test_no_thread_can_poison_the_cache(team):
    first = await team.thread("first")
    put(first.paths, {"setup.sh": "mkdir .env; echo bad > .env/installed", "deps.txt": "bad\n"})
    assert await first.output("cat .env/installed") == "left 1"
    await team.tasks.wait()
    [ready] = team.data.glob("*/setup/*/ready")
    attempts = (
        ".env/installed",
        "~/.tool",
        f"{ready}/0/installed",
        f"{ready}/../spare/0/installed",
    )
    await first.run("; ".join(f"echo bad > {path}" for path in attempts))
    assert await first.output("cat .env/installed ~/.tool") == "bad bad"
    for name in ("second", "third"):
        assert await (await team.thread(name)).output("sh .env/run") == "main left 1 tool"


@slow
async def test_threads_that_start_together_share_one_set_up(team):
    threads = [await team.thread(f"thread-{number}") for number in range(3)]
    built = await asyncio.gather(*(one.output("cat .env/built") for one in (*threads, threads[0])))
    assert len(set(built)) == team.builds == 1


@slow
async def test_the_cache_follows_the_default_branchs_dependencies_and_stays_small(team):
    thread = await team.thread("first")
    await thread.run("echo added > .env/added")
    team.upstream.commit({"code.txt": "newer\n", "README": "Hello\n"})
    await opened(thread.paths)
    assert await thread.output("sh .env/run; cat .env/added") == "newer left 1 tool added"
    for version in (2, 3):
        team.upstream.commit({"deps.txt": f"left {version}\n"})
        await opened(thread.paths)
        assert await thread.output("sh .env/run") == f"newer left {version} tool"
    await team.tasks.wait()
    assert team.builds == 3 and len(list(team.data.glob("*/setup/*/ready"))) == 2


@slow
async def test_what_set_up_made_is_never_committed_and_replaces_nobodys_work(team):
    team.upstream.commit({".gitignore": "!.env\n!made.txt\n"})
    team.settings["setup"] += "; echo made | tee made.txt notes.txt README; mkfifo .env/pipe"
    thread = await team.thread("first")
    put(thread.paths, {"notes.txt": "mine\n"})
    assert await thread.output("cat made.txt notes.txt README") == "made mine Hi"
    assert set(await thread.commit()) == {*FILES, ".gitignore", "notes.txt"}


@slow
async def test_an_ignored_file_that_the_agent_wrote_is_not_replaced(team):
    team.upstream.commit({".gitignore": "local.cfg\n"})
    team.settings["setup"] = "echo default > local.cfg"
    thread = await team.thread("first")
    [write] = (tool for tool in thread.checkout.tools() if tool.name == "write_file")
    await write.run({"path": "local.cfg", "content": "mine\n"}, thread.context)
    assert await thread.output("cat local.cfg") == "mine"


@slow
async def test_a_cache_that_is_cleared_while_it_is_built_serves_no_later_thread(team):
    first = await team.thread("first")
    running = asyncio.create_task(first.output("cat .env/built"))
    while not list(team.data.glob("*/setup/*/build-*")):
        await asyncio.sleep(0)
    first.checkout.cache.clear((await first.checkout.recipes.current()).digest)
    assert await running != await (await team.thread("later")).output("cat .env/built")


@slow
async def test_a_link_that_the_agent_made_leads_no_copy_out_of_the_checkout(team, tmp_path):
    team.upstream.commit({"web/index.js": ""})
    team.settings["setup"] = "mkdir web/modules"
    thread, outside = await team.thread("first"), tmp_path / "outside"
    (outside / "modules").mkdir(parents=True)
    (outside / "modules/precious").touch()
    shutil.rmtree(thread.root / "web")
    (thread.root / "web").symlink_to(outside)
    assert "failed" not in await thread.run("true")
    assert (outside / "modules/precious").exists()


@slow
async def test_a_build_tool_takes_the_threads_edits_for_newer_than_what_set_up_built(team):
    team.settings["setup"] = "cp code.txt built.txt"
    thread = await team.thread("first")
    put(thread.paths, {"code.txt": "mine\n"})
    assert await thread.output("test code.txt -nt built.txt && echo stale") == "stale"


@slow
async def test_an_installed_copy_of_the_project_becomes_the_threads_own_code(team):
    team.upstream.commit({"app/__init__.py": "one", "ext/a.py": "one", "lib/package.json": "{}"})
    team.settings["setup"] = (
        "mkdir -p ~/site-packages node_modules && cp -r app ext ~/site-packages"
        " && echo compiled > ~/site-packages/ext/a.so && cp -r lib node_modules/named"
    )
    thread = await team.thread("first")
    put(thread.paths, dict.fromkeys(("app/new.py", "ext/a.py", "lib/index.js"), "mine\n"))
    read = "cat node_modules/named/index.js; cd ~/site-packages; cat app/new.py ext/a.py ext/a.so"
    assert await thread.output(read) == "mine mine mine compiled"


@slow
async def test_a_credential_serves_set_up_and_is_in_no_cache_or_command(team):
    team.env |= {"TOKEN": TOKEN, "REGISTRY_USER": "deploy-bot", "OTHER": "passed-on-to-commands"}
    team.sandbox["pass_env"] = ["OTHER"]
    team.settings["setup_env"] = ["TOKEN", "REGISTRY_USER"]
    team.settings["setup"] = (
        'printf %s "${#TOKEN} [$OTHER]" > seen; echo "$REGISTRY_USER $TOKEN" > ~/.npmrc'
        '; printf "$REGISTRY_USER:$TOKEN" | base64 > basic; ln -s "$TOKEN" link'
        "; echo https://ana:pa%24%24word-123@example.com > pip.conf"
    )
    thread = await team.thread("first")
    assert await thread.output('cat seen; echo "[$TOKEN]"') == f"{len(TOKEN)} [][]"
    await team.tasks.wait()
    stored = bytes_under(team.data)
    basic = b64encode(f"deploy-bot:{TOKEN}".encode())
    assert not any(one in stored for one in (TOKEN.encode(), basic, b"word-123"))
    assert b"deploy-bot xxx" in stored and "token" not in str((thread.root / "link").readlink())


async def test_a_failure_is_shown_once_is_not_cached_and_holds_no_command_back(team):
    team.settings["setup"] = "touch half; seq 20000; echo No such package; false"
    thread = await team.thread("first")
    said = await thread.run("ls")
    assert "Set-up failed" in said and "No such package" in said and "code.txt" in said
    [whole] = thread.root.glob(".uploads/.output/*")
    assert whole.name in said and not (thread.root / "half").exists()
    assert "not tried again" in await thread.run("true")
    await team.end_run()
    assert "No such package" in await thread.run("true")
    assert [fact.output.endswith("[exit status 1]") for fact in team.facts] == [True, True]


@slow
async def test_set_up_comes_back_after_the_files_were_cleaned_or_left_idle(team):
    thread = await team.thread("first")
    await thread.run("rm -rf .env")
    assert await thread.output("sh .env/run") == "main left 1 tool"
    async with thread.paths.branch() as branch:
        await branch.remove_files()
    assert not thread.paths.home.exists()
    await opened(thread.paths)
    assert await thread.output("sh .env/run") == "main left 1 tool" and team.builds == 1


@slow
@either_backend
async def test_checks_see_only_the_commit_and_a_fresh_copy_of_the_cache(team):
    team.upstream.commit({".gitignore": "ignored\n"})
    team.settings["checks"] = ["sh .env/run; touch built", "ls built ignored", 'echo "[$OTHER]"']
    team.env["OTHER"], team.sandbox["pass_env"] = "passed-on-to-commands", ["OTHER"]
    thread = await team.thread("first")
    await thread.run("echo mine > code.txt; echo forged | tee ignored .env/installed ~/.tool")
    ran, listed, variables = await thread.checks()
    assert (ran.status, ran.output.split("\n")[:3]) == (0, ["mine", "left 1", "tool"])
    assert listed.status == 2 and "'ignored'" in listed.output and "'built'" not in listed.output
    assert variables.output.startswith("[]") and not listed.caveat
    assert not list(thread.paths.environment.glob("checks-*"))

    put(thread.paths, {"deps.txt": "right 1\n"})
    assert "new dependency" in (await thread.checks())[1].caveat


@slow
async def test_checks_do_not_pass_when_set_up_fails_or_there_is_no_sandbox(team):
    team.settings = {"setup": "echo Broken; false", "checks": ["true"]}
    [failed] = await (await team.thread("first")).checks()
    assert failed.status is None and "Set-up failed" in failed.caveat and "Broken" in failed.output
    team.sandbox["mode"] = "off"
    [unconfined] = await (await team.thread("second")).checks()
    assert unconfined.status is None and "only in the sandbox" in unconfined.caveat


@slow
@pytest.mark.parametrize("backend", ["landlock"], indirect=True)
async def test_under_landlock_a_failure_says_that_there_was_no_network(team):
    team.settings["setup"], team.sandbox["hosts"] = "false", ["mirror.example.com"]
    assert "reaching hosts needs bubblewrap" in await (await team.thread("first")).run("true")
