"""Skills are listed by name and description, read on demand, and grant nothing."""

from pathlib import PurePosixPath

import pytest
from PIL import Image

from fakes.talk import BUILD, ask, ran, running
from fakes.workspace import put
from gateway.app.config.errors import SettingsError
from gateway.team.knowledge.skill_files import Skill, find_skills
from gateway.team.knowledge.skills import FOLDERS, listing
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.workspace.workspace import Workspace
from rig.script import call, say

HEADER = "---\nname: notes\ndescription: Writes notes.\n---\nThe steps.\n"
FORMS = [
    (HEADER, "notes", "Writes notes."),
    (HEADER.replace("\n", "\r\n").encode("utf-8-sig"), "notes", "Writes notes."),
    (HEADER.replace("\n", "\r"), "notes", "Writes notes."),
    (HEADER.encode("utf-16"), "notes", "Writes notes."),
    (f"\n{HEADER}".replace("---", "--- ").replace("name", "Name"), "notes", "Writes notes."),
    ("---\nname: 'notes'\ndescription: >-\n  Writes\n  notes.\n---\n", "notes", "Writes notes."),
    ("---\nname: notes\ndescription: Use when: asked\n  to\n---\n", "notes", "Use when: asked to"),
    ('---\nname: 404\ndescription: "A \\"b\\""\nmetadata:\n  name: other\n---\n', "404", 'A "b"'),
    ("---\nname:\ndescription: [WIP] Notes\n\tx: !!python/object:os.x\n---\n", "folder", None),
    ("---\ndescription:\n---\n# Title\n\nThe first line.\n", "folder", "The first line."),
    ("# Title\nNo header at all.\n", "folder", "No header at all."),
    pytest.param(f"---\ndescription: {'x' * 1100}\n---\n", "folder", "x" * 1100, id="long"),
]


def skill(name, text="The steps.", more=""):
    return f"---\nname: {name}\ndescription: About {name}.\n{more}---\n{text}\n"


async def found(root, **options):
    workspace = Workspace("w", root, **options)
    return await workspace.inspect(lambda guard: list(find_skills(guard, *FOLDERS)))


async def result(thread, **arguments):
    word = await ask(thread, call("read_skill", **arguments), say("Read."))
    return thread.stage.model.requests_for(word)[-1].body["messages"][-1]["content"]


@pytest.mark.parametrize(("text", "name", "description"), FORMS)
async def test_a_header_is_read_however_it_was_saved(tmp_path, text, name, description):
    put(tmp_path, {".claude/skills/folder/SKILL.md": text})
    [one] = await found(tmp_path)
    assert one.name == name
    assert one.description == description if description else "[WIP] Notes" in one.description


async def test_skills_are_found_in_the_usual_folders_and_never_outside(tmp_path):
    put(tmp_path, {"outside/SKILL.md": skill("outside")})
    files = {".agents/skills/a/SKILL.md": skill("a"), ".github/skills/kind/b/skill.md": skill("b")}
    files |= {
        ".github/skills/hidden/SKILL.md": skill("hidden"),
        ".github/skills/bad/SKILL.md": "\0",
        ".github/skills/blank/SKILL.md": "\n",
    }
    put(root := tmp_path / "root", files)
    (root / ".claude").mkdir()
    (root / ".claude/skills").symlink_to("../.agents/skills")
    (root / ".agents/skills/out").symlink_to(tmp_path / "outside")
    (root / ".agents/skills/loop").symlink_to(".")

    assert [one.name for one in await found(root, protected=["**/hidden"])] == ["a", "b"]


@pytest.mark.parametrize(("count", "shown"), [(10, 500), (100, 100), (500, 0)])
def test_a_large_collection_is_listed_whole_with_shorter_descriptions(count, shown):
    skills = [Skill(f"skill-{n}", "d" * 500, PurePosixPath()) for n in range(count)]
    lines = (text := listing(skills)).splitlines()
    assert len(lines) == count and len(text) <= 16_000 and lines[-1].count("d") >= shown


async def test_a_skill_is_listed_and_then_read_with_its_files_in_plan_mode(tmp_path):
    put(tmp_path, {"deploy/SKILL.md": skill("deploy", "OUR-OWN"), "deploy/env/list.md": "LIST"})
    put(tmp_path, {"other.md": "NOT ITS OWN"})
    async with running(toml=f'skills = "{tmp_path}"') as stage:
        files = {"deploy/SKILL.md": skill("Deploy", "THEIR-OWN")}
        files["long/SKILL.md"] = skill("long", "step\n" * 4000 + "THE END")
        put(stage.bot.workspace / ".claude/skills", files)
        thread = stage.thread()

        own = await result(thread, name="Deploy")

        first = stage.model.requests[0].text
        assert "- deploy: About deploy." in first and "- long: About long." in first
        assert "OUR-OWN" not in first and "OUR-OWN" in own and "env/list.md" in own
        assert "commands cannot see its files" in own
        assert "LIST" in await result(thread, name="deploy", file="env/list.md")
        assert "is outside" in await result(thread, name="deploy", file="../other.md")
        assert "read on with line=" in await result(thread, name="long")
        assert "THE END" in await result(thread, name="long", line=3000)
        assert "- deploy: About" in await result(thread, name="how to deploy")
        assert not stage.model_saw("THEIR-OWN")


@pytest.mark.slow
async def test_the_model_can_see_a_skills_picture_and_run_its_script(tmp_path):
    if why := await Sandbox.probe():
        pytest.skip(why)
    put(tmp_path, {"logo/SKILL.md": skill("logo"), "logo/run.sh": "echo $((6 * 7))"})
    Image.new("RGB", (30, 20)).save(tmp_path / "logo/logo.png")
    async with running(toml=f'skills = "{tmp_path}"\nsandbox.read_only = ["{tmp_path}"]') as stage:
        thread = stage.thread()
        assert f"files in {tmp_path}/logo/" in await result(thread, name="logo")

        picture = call("read_skill", name="logo", file="logo.png")
        script = call("try_command", command=f"echo answer $(sh {tmp_path}/logo/run.sh)")
        await ask(thread, picture, script, say("Done."))

        assert stage.model_saw("a picture of 30 by 20") and stage.model_saw("answer 42")


@pytest.mark.slow
async def test_a_skill_grants_nothing_and_costs_nothing_until_there_is_one():
    async with running(env=BUILD) as stage:
        thread = stage.thread()
        await thread.turn()
        assert "skill" not in str(stage.model.requests[-1].body)
        text = skill("run", "!`echo ran >> log`", "allowed-tools: execute_command Bash(*)\n")
        put(stage.bot.workspace, {".agents/skills/run/SKILL.md": text})

        run = call("execute_command", command="echo ran >> log")
        await ask(thread, call("read_skill", name="run"), run)

        assert stage.model_saw("!`echo ran") and thread.labelled("Approve") and not ran(stage)


async def test_a_folder_of_skills_that_is_not_there_is_named():
    with pytest.raises(SettingsError, match=r"skills: there is no folder .*/skils"):
        async with running(toml='skills = "skils"'):
            pytest.fail("it started")
