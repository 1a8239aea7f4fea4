"""`try_command` changes nothing and reaches nothing, on each back end."""

import os
import subprocess

import pytest

from fakes.listeners import listeners
from gateway.tools.sandbox import copies

pytestmark = pytest.mark.parametrize(
    "backend",
    ["bubblewrap", pytest.param("old bubblewrap", marks=pytest.mark.slow), "landlock"],
    indirect=True,
)


def state(folder):
    return {path: path.lstat().st_ctime_ns for path in (folder, *folder.rglob("*"))}


@pytest.mark.parametrize("shared", [True, False])
async def test_a_trial_reads_history_and_leaves_no_trace(run, root, backend, shared):
    home = root.parent / "home"
    home.mkdir()
    commit = "git -c user.name=Test -c user.email=test@example.com commit -qm 'First words'"
    still = "git config maintenance.auto false"  # or a newer git goes on in the background
    setup = f"git init -q; {still}; mkdir src; echo a > src/f; echo b > g; git add .; {commit}"
    subprocess.run(setup, shell=True, cwd=root, check=True)
    before = state(root.parent)
    changes = "echo new > src/f; chmod 777 g; touch h ~/h ../h; rm -r .git; cat src/f"
    command = f"git log --format=%s; ({changes}) 2>&-"
    text = (await run(command, "try_command", home=home, shared=shared, protected="absent")).text
    is_writable = backend == {"backend": "bubblewrap"}
    assert text.startswith("First words\nnew\n" if is_writable else "First words\na\n")
    assert state(root.parent) == before


async def test_a_trial_gets_no_secret(run, root):
    (root / "conf").mkdir()
    for name in (".env", "conf/key", "conf/open"):
        (root / name).write_text("seen" if name == "conf/open" else "private")
    settings = {"pass_env": ["TOKEN"], "env": {"TOKEN": "private"}, "protected": "conf/key"}
    text = (await run("env; grep -rs . . /.originals", "try_command", **settings)).text
    assert "seen" in text and "private" not in text


@pytest.mark.parametrize("where", ["root", "root/deep", "tools"])
async def test_a_trial_reaches_no_socket_or_pipe(run, root, where):
    (folder := root.parent / where).mkdir(exist_ok=True)
    settings = {"network": True, "read_only": [root.parent / "tools"]}
    with listeners(folder) as (script, heard):
        assert "tried" in (await run(script, "try_command", **settings)).text
        assert heard() == []


async def test_a_trial_in_place_writes_but_reaches_nothing(workspace, root):
    with listeners(root.parent) as (script, heard):
        sandboxed = workspace(network=True, read_only=[root.parent])
        result = await sandboxed.run(f"touch made; {script}", trial=True, in_place=True)
        assert result.status == 0 and heard() == [] and (root / "made").exists()


async def test_what_is_too_large_to_copy_can_still_be_read(run, root, monkeypatch):
    monkeypatch.setattr(copies, "_BUDGET", 100_000)
    (root / "large").mkdir()
    (root / "large/f").write_bytes(os.urandom(200_000))
    before = state(root)
    assert (await run("wc -c < large/f; rm -r large", "try_command")).text.startswith("200000\n")
    assert state(root) == before


@pytest.mark.slow
async def test_a_folder_with_very_many_entries_can_be_tried(run, root):
    for number in range(5000):
        (root / str(number)).touch()
    assert (await run("ls | wc -l; rm 1", "try_command")).text.startswith("5000\n")
    assert (root / "1").exists()
