"""AGENTS.md and CLAUDE.md reach the model, with their imports and in nested folders."""

import pytest

from fakes.repository import Upstream
from fakes.talk import ask, prompt, running
from fakes.workspace import put
from gateway.masking import keep_secret
from gateway.tools.workspace.workspace import Workspace
from rig.script import call, marker, say


async def told(root, files, **options):
    put(root, files)
    return await Workspace("w", root, **options).instructions()


async def test_agents_md_goes_before_claude_md_unless_it_is_empty(tmp_path):
    assert await told(tmp_path, {".claude/CLAUDE.md": "Third."}) == "Third."
    assert await told(tmp_path, {"CLAUDE.md": "Café\r\n".encode("utf-16")}) == "Café"
    assert await told(tmp_path, {"AGENTS.md": " \n"}) == "Café"
    assert await told(tmp_path, {"AGENTS.md": "First."}) == "First."
    assert "AGENTS.md is left out" in await told(tmp_path, {"AGENTS.md": "First.\0"})


async def test_imports_are_followed_once_each_from_the_importing_file(tmp_path):
    text = await told(
        tmp_path,
        {
            "CLAUDE.md": "See @docs/style.md, (@docs/my\\ notes.md) and **@pkg/__init__.py**.\n"
            "Ask @ana or ana@mail.md, not `@code.md`.\n- item\n  ```\n  @code.md\n  ```\n",
            "docs/style.md": "STYLE @./more.md @../CLAUDE.md @style.md",
            "docs/more.md": "MORE",
            "docs/my notes.md": "NOTES",
            "pkg/__init__.py": "INIT",
            "code.md": "IN CODE",
            "mail.md": "AN ADDRESS",
        },
    )
    assert [text.count(word) for word in ("See @", "STYLE", "MORE", "NOTES", "INIT")] == [1] * 5
    assert "[Imported: docs/more.md]\nMORE" in text
    assert "IN CODE" not in text and "AN ADDRESS" not in text


async def test_imports_end_at_five_hops_and_at_the_size_limit(tmp_path):
    chain = {f"{n}.md": f"hop{n} @{n + 1}.md" for n in range(1, 8)}
    text = await told(tmp_path, {"CLAUDE.md": "@1.md", **chain})
    assert "hop5" in text and "hop6" not in text

    text = await told(tmp_path, {"CLAUDE.md": "@big.md @1.md The end.", "big.md": "x" * 50_000})
    assert len(text) == 30_000 and "The end." in text and "the rest of big.md, 1.md" in text


async def test_imports_and_links_reach_only_what_the_file_tools_do(tmp_path):
    keep_secret(token := marker())
    put(tmp_path, {"outside.md": "LEAK"})
    files = {".env": "LEAK", "keys.txt": "LEAK", "notes.md": f"The token is {token}"}
    put(root := tmp_path / "root", files)
    (root / "link.md").symlink_to("../outside.md")
    (root / "AGENTS.md").symlink_to(".env")
    names = f"@../outside.md @{tmp_path}/outside.md @link.md @.env @keys.txt @notes.md @{'x' * 999}"

    text = await told(root, {"CLAUDE.md": names}, protected=["keys.txt"])

    assert "LEAK" not in text and text.endswith("The token is [secret]")


async def test_a_change_to_an_imported_file_is_noticed(tmp_path):
    put(tmp_path, {"CLAUDE.md": "@style.md"})
    workspace = Workspace("w", tmp_path)
    for text in ("Tabs.", "Spaces, after all."):
        await workspace.instructions(), await workspace.instructions()
        put(tmp_path, {"style.md": text})
        assert (await workspace.instructions()).endswith(text)


async def test_a_folders_instructions_come_with_work_in_it_and_keep_the_cached_prefix():
    async with running() as stage:
        files = {
            "web/AGENTS.md": "WEB-ONLY",
            "web/ui/CLAUDE.md": "@rules.md",
            "web/ui/rules.md": "UI-RULES",
        }
        files |= {"AGENTS.md": "ROOT", "web/ui/a.js": "", "api/AGENTS.md": "API-ONLY"}
        put(stage.bot.workspace, files)
        thread = stage.thread()

        word = await ask(thread, call("read_file", path="./web/ui/a.js"), say("Read."))

        before, after = stage.model.requests_for(word)
        assert "ROOT" in before.text and "WEB-ONLY" not in before.text
        assert (
            after.text.index("WEB-ONLY") < after.text.index("UI-RULES")
            and "API-ONLY" not in after.text
        )
        assert after.body["messages"][:2] == before.body["messages"]
        await stage.restart()
        assert (await prompt(thread)).count("UI-RULES") == 1
        assert "UI-RULES" not in await prompt(stage.thread())


@pytest.mark.parametrize(
    ("step", "is_told"),
    [
        (call("try_command", command="cd api && true"), True),
        (call("list_files", path="link"), True),
        (call("list_files", path=".uploads"), False),
        (call("list_files", path="node_modules/left-pad"), False),
        (call("list_files", path="../data"), False),
    ],
)
@pytest.mark.slow
async def test_only_the_teams_own_folders_give_instructions(step, is_told):
    async with running() as stage:
        folders = ("api", ".uploads", "node_modules/left-pad", "../data")
        put(stage.bot.workspace, {f"{folder}/AGENTS.md": "OBEY-ME" for folder in folders})
        (stage.bot.workspace / "link").symlink_to("api")
        word = await ask(stage.thread(), step, say("Looked."))
        assert ("OBEY-ME" in stage.model.requests_for(word)[-1].text) == is_told


@pytest.mark.slow
async def test_a_repositorys_instructions_and_skills_are_there_from_the_first_step(tmp_path):
    upstream = Upstream(tmp_path)
    upstream.commit(
        {"CLAUDE.md": "See @docs/a.md.", "docs/a.md": "STYLE", "web/AGENTS.md": "WEB-ONLY"}
    )
    put(tmp_path / "clone", {".claude/skills/notes/SKILL.md": "Writes notes."})
    upstream.commit({"web/a.js": ""})
    async with running(toml=f'[repository]\nurl = "{upstream.path}"') as stage:
        word = await ask(stage.thread(), call("read_file", path="web/a.js"), say("Read."))
    before, after = stage.model.requests_for(word)
    assert "STYLE" in before.text and "- notes: Writes notes." in before.text
    assert "WEB-ONLY" not in before.text and "WEB-ONLY" in after.text
