"""`gateway backup` beside a running gateway, and `gateway restore` afterwards."""

import gzip
import os
import shutil
import stat
import tarfile
from pathlib import Path

import pytest

from fakes.command import command, json_lines
from fakes.repository import Upstream, git
from fakes.talk import BUILD, NO_SANDBOX, ask, click, plan, ran, running, tell
from fakes.talk import command as logging
from gateway.app.config.errors import SettingsError
from rig.script import call, marker, say, together

OWN_FOLDERS = {"GATEWAY_WORKSPACE": ""}


async def restore(stage, file):
    await stage.stop()
    said = await command(stage, "restore", file)
    await stage.start()
    await stage.idle()
    return said


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


async def test_history_cards_and_folders_come_back_and_the_rest_is_set_aside(tmp_path):
    async with running(env=OWN_FOLDERS) as stage:
        chat, kept, later = stage.dm(), marker(), marker()
        await ask(chat, say("read"), text=kept, files={"a.txt": b"uploaded"})
        word = await ask(chat, plan(), say("carried out"))
        [folder] = stage.bot.data.glob("workspaces/*")
        (folder / "python").symlink_to("/usr/bin/python3")
        (folder / "run.sh").touch(mode=0o755)
        os.mkfifo(folder / "pipe")

        await command(stage, "backup", tmp_path / "copy.db")

        assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}
        await click(chat, "Reject")
        await ask(chat, say("later"), text=later)
        (folder / ".uploads/a.txt").write_text(later)
        with pytest.raises(SettingsError, match="is running"):
            await command(stage, "restore", tmp_path / "copy.db")

        said = await restore(stage, tmp_path / "copy.db")

        assert (folder / ".uploads/a.txt").read_text() == "uploaded"
        assert os.readlink(folder / "python") == "/usr/bin/python3"
        assert os.access(folder / "run.sh", os.X_OK)
        [aside] = stage.bot.data.glob("replaced-*")
        assert str(aside) in said and later.encode() in (aside / "gateway.db").read_bytes()
        assert (aside / "workspaces" / folder.name / ".uploads/a.txt").read_text() == later
        await click(chat, "Approve")
        await chat.sees("carried out")
        prompt = (await stage.asked(word, 1)).text
        assert kept in prompt and later not in prompt


async def test_a_restore_leaves_credentials_alone_and_a_backup_holds_none(tmp_path):
    async with running(env=OWN_FOLDERS | {"GATEWAY_WEB": "true"}) as stage:
        await ask(stage.dm(), say("read"), files={"a.txt": b"uploaded"})
        (sign_in := stage.bot.data / "mcp/tickets.json").parent.mkdir(exist_ok=True)
        sign_in.write_text(marker())
        secrets = {path: path.read_bytes() for path in (sign_in, stage.bot.data / "web/secret")}

        said = await command(stage, "backup", file := tmp_path / "copy.db")
        await restore(stage, file)

        assert "MCP sign-ins" in said and secrets == {path: path.read_bytes() for path in secrets}
        copies = [gzip.decompress(Path(f"{file}.folders.tar.gz").read_bytes()), file.read_bytes()]
        assert not any(secret.strip() in copy for secret in secrets.values() for copy in copies)


async def test_an_unpublished_branch_comes_back_in_another_folder(tmp_path):
    (upstream := Upstream(tmp_path)).commit({"a.txt": "theirs"})
    toml = f'[repository]\nurl = "{upstream.path}"'
    async with running(toml=toml, env=OWN_FOLDERS) as stage:
        chat = stage.dm()
        await ask(chat, plan(), call("write_file", path="b.txt", content="unpublished"))
        await click(chat, "Approve")
        await ask(chat, plan(), call("read_file", path="b.txt"))
        [repository] = stage.bot.data.glob("repositories/*")
        (repository / "setup").mkdir(exist_ok=True)
        (repository / "setup/cached").touch()

        await command(stage, "backup", f"{tmp_path}/copies/")

        [file] = tmp_path.glob("copies/gateway-*.db")
        with tarfile.open(f"{file}.folders.tar.gz") as archive:
            assert not any("cached" in name for name in archive.getnames())
        await stage.stop()
        shutil.rmtree(stage.bot.data)
        stage.bot.change(None, {"GATEWAY_DATA_DIR": str(tmp_path / "moved")})
        await restore(stage, file)

        [directory] = tmp_path.glob("moved/repositories/*/*/git")
        git(directory, "--git-dir=.", "--work-tree=.", "fsck", "--no-dangling")
        assert git(directory, "--git-dir=.", "--work-tree=.", "show", "HEAD:b.txt") == "unpublished"
        await click(chat, "Approve")
        await chat.sees("unpublished")


async def test_an_approved_call_that_had_not_started_does_not_run_again(tmp_path):
    async with running(toml=NO_SANDBOX) as stage:
        chat, go = stage.dm(), stage.bot.workspace / "go"
        commands = ["until [ -e go ]; do sleep 0.05; done", "echo ran >> log"]
        both = together(*(call("execute_command", command=one) for one in commands))
        word = await ask(chat, plan(commands=commands), both, logging(), say("finished"))
        await chat.click("Approve")
        await stage.asked(word, 1)
        while len(await json_lines(stage, "audit", "--kind", "tool_start")) < 2:
            pass
        await command(stage, "backup", tmp_path / "copy.db")
        go.touch()
        await chat.sees("finished")
        assert ran(stage) == ["ran", "ran"]

        await restore(stage, tmp_path / "copy.db")

        assert ran(stage) == ["ran", "ran"]
        ends = await json_lines(stage, "audit", "--kind", "tool_end")
        assert [end["outcome"] for end in ends] == ["ok", "unknown", "unknown", "denied"]


async def test_grants_are_dropped_and_a_waiting_call_is_marked_as_in_doubt(tmp_path):
    async with running(toml=NO_SANDBOX, env=BUILD) as stage:
        granted, waiting = stage.dm(), stage.dm()
        await ask(granted, logging("first"))
        await click(granted, "Always allow")
        await ask(waiting, logging("second"))
        await command(stage, "backup", tmp_path / "copy.db")
        await click(waiting, "Approve")

        await restore(stage, tmp_path / "copy.db")

        await ask(granted, logging("first"))
        assert granted.labelled("Approve") and ran(stage) == ["first", "second"]
        await waiting.button("Approve")
        assert "backup" in waiting.text


@pytest.mark.slow
async def test_an_approval_that_was_typed_since_is_not_caught_up_on(tmp_path):
    async with running("slack", toml=NO_SANDBOX, env=BUILD) as stage:
        thread = stage.thread()
        await ask(thread, logging())
        await command(stage, "backup", tmp_path / "copy.db")
        await tell(thread, "/approve", mention=True)
        assert ran(stage) == ["ran"]

        await restore(stage, tmp_path / "copy.db")

        await thread.until(lambda: "did not count" in thread.screen, "the refusal")
        assert ran(stage) == ["ran"]


@pytest.mark.parametrize("damaged", ["copy.db", "copy.db.folders.tar.gz"])
async def test_a_damaged_backup_changes_nothing(tmp_path, damaged):
    async with running(env=OWN_FOLDERS) as stage:
        await ask(stage.dm(), say("read"), files={"a.txt": b"uploaded"})
        await command(stage, "backup", tmp_path / "copy.db")
        await stage.stop()
        os.truncate(tmp_path / damaged, (tmp_path / damaged).stat().st_size // 2)
        before = contents(stage.bot.data)

        with pytest.raises(SettingsError, match=f"{damaged}.*nothing was changed"):
            await command(stage, "restore", tmp_path / "copy.db")

        assert contents(stage.bot.data) == before


async def test_a_database_without_its_archive_leaves_the_folders_alone(tmp_path):
    async with running(env=OWN_FOLDERS) as stage:
        await ask(stage.dm(), say("read"), files={"a.txt": b"uploaded"})
        await command(stage, "backup", tmp_path / "copy.db")
        (tmp_path / "copy.db.folders.tar.gz").unlink()

        assert "as they were" in await restore(stage, tmp_path / "copy.db")
        assert list(stage.bot.data.glob("workspaces/*/.uploads/a.txt"))


async def test_a_name_that_cannot_be_used_is_refused_and_leaves_no_file(tmp_path):
    async with running() as stage:
        await command(stage, "backup", copy := tmp_path / "copy.db")
        for words, said in [
            (("backup", copy), "exists already"),
            (("backup", f"{copy}/"), "cannot make the folder"),
            (("backup", tmp_path / "no/copy.db"), "cannot write"),
            (("backup", stage.bot.workspace / "copy.db"), "the agent can read"),
            (("restore", tmp_path), "is no file"),
            (("restore",), "name the file"),
        ]:
            with pytest.raises(SettingsError, match=said):
                await command(stage, *words)
        await stage.stop()
        (stage.bot.data / "gateway.db").write_text("this is no database, and it is long enough")
        with pytest.raises(SettingsError, match="not a database"):
            await command(stage, "backup", tmp_path / "other.db")
        assert list(tmp_path.iterdir()) == [copy]


@pytest.mark.slow
async def test_a_restored_postgres_database_loses_its_grants_too(postgres_url):
    async with running(toml=NO_SANDBOX, env=BUILD, database=postgres_url) as stage:
        chat = stage.dm()
        await ask(chat, logging())
        await click(chat, "Always allow")
        for word, said in (("copy.db", "use pg_restore"), ("--after-pg-restore", "is running")):
            with pytest.raises(SettingsError, match=said):
                await command(stage, "restore", word)

        await restore(stage, "--after-pg-restore")

        await ask(chat, logging())
        assert chat.labelled("Approve") and ran(stage) == ["ran"]


@pytest.mark.slow
async def test_what_set_up_made_is_left_out_and_made_again(tmp_path):
    (upstream := Upstream(tmp_path)).commit({"a.txt": "theirs"})
    setup = "mkdir deps && echo installed | tee deps/cached > $HOME/cached"
    toml = f'[repository]\nurl = "{upstream.path}"\nsetup = "{setup}"'
    async with running(toml=toml, env=OWN_FOLDERS) as stage:
        chat, look = stage.dm(), call("try_command", command="cat deps/cached $HOME/cached")
        await ask(chat, look)

        await command(stage, "backup", tmp_path / "copy.db")

        with tarfile.open(tmp_path / "copy.db.folders.tar.gz") as archive:
            assert not any(name.endswith("cached") for name in archive.getnames())
        await restore(stage, tmp_path / "copy.db")
        await ask(chat, look)
        assert chat.text.count("installed\ninstalled") == 2
