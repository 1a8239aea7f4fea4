import asyncio
import json
import os
import subprocess
from dataclasses import asdict

import pytest

from gateway.masking import keep_secret
from gateway.tools.tool import ToolError
from gateway.tools.workspace import files
from gateway.tools.workspace.path_guard import PathGuard
from gateway.tools.workspace.workspace import Workspace

ON_A_PATH = [
    ("read_file", {}),
    ("list_files", {}),
    ("grep", {"pattern": "."}),
    ("write_file", {"content": "new"}),
    ("edit_file", {"old": "private", "new": "new"}),
    ("delete_file", {}),
]


def test_there_are_seven_small_tools_or_none_without_a_root(root):
    tools = Workspace("w", root).tools()
    assert {tool.name: tool.category for tool in tools} == {
        **dict.fromkeys(["read_file", "list_files", "grep"], "read"),
        **dict.fromkeys(["write_file", "edit_file"], "edit"),
        **dict.fromkeys(["delete_file", "execute_command"], "execute"),
    }
    assert len(json.dumps([asdict(tool.spec) for tool in tools], separators=(",", ":"))) < 1900
    assert Workspace("w").tools() == []


async def test_the_folder_is_made_by_init_or_when_needed(root, use):
    first, second = Workspace("a", root / "a/b"), Workspace("b", root / "c/d")
    assert not first.is_ready and not first.root.exists()
    await first.init()
    assert first.is_ready and first.root.is_dir()
    await use("write_file", second, path="e/f.txt", content="é\n")
    assert (await use("read_file", second, path=f"{root}/c/d/e/f.txt")).text == "é\n"


@pytest.mark.parametrize(("tool", "args"), ON_A_PATH)
async def test_no_path_leaves_the_root(tool, args, root, use):
    outside = root.with_name("root-2")
    outside.mkdir()
    (outside / "f").write_text("private")
    (root / "link").symlink_to(outside)
    (root / "loop").symlink_to("loop")
    for path in ["../root-2/f", f"{outside}/f", "link/f", "loop/../link/f", "a\0b"]:
        output = await use(tool, path=path, **args)
        assert output.is_error and "private" not in output.text, path
    assert (outside / "f").read_text() == "private"


async def test_a_link_swapped_in_after_the_check_is_not_followed(root, use, monkeypatch):
    (root.parent / "f").write_text("private")
    (root / "dir").mkdir()
    locate = PathGuard.locate

    def locate_then_swap(*args, **options):
        found = locate(*args, **options)
        (root / "dir").rmdir()
        (root / "dir").symlink_to(root.parent)
        return found

    monkeypatch.setattr(PathGuard, "locate", locate_then_swap)
    assert (await use("read_file", path="dir/f")).is_error


@pytest.mark.parametrize(("tool", "args"), ON_A_PATH)
async def test_protected_paths_are_refused(tool, args, root, use):
    (root / "data").mkdir()
    (root / "alias").symlink_to(".env")
    for name in (".env", "data/db"):
        (root / name).write_text("private")
    workspace = Workspace("w", root, protected=[root / ".env", root / "data", root / "a.toml"])
    for path in [".env", ".ENV", "alias", "data", "data/db", "x/../.env", "a.toml"]:
        assert "protected" in (await use(tool, workspace, path=path, **args)).text, path


async def test_listings_and_searches_leave_out_what_is_protected_hidden_or_outside(root, use):
    (root / ".git").mkdir()
    for name in (".env", ".env.example", ".git/config", "../outside"):
        (root / name).write_text("word")
    (root / "link").symlink_to(root.parent)
    workspace = Workspace("w", root, protected=[root / ".env"])
    assert (await use("list_files", workspace)).text == ".env.example\nlink"
    assert (await use("grep", workspace, pattern="word")).text == ".env.example:1:word\n"


async def test_a_root_inside_the_protected_data_folder_works(root, use):
    workspace = Workspace("w", root, protected=[root.parent])
    assert not (await use("write_file", workspace, path="a", content="x")).is_error
    assert (await use("list_files", workspace)).text == "a"


@pytest.mark.parametrize(
    "path", [".git", ".git/config", ".GIT/x", "a/.Git/hooks/x", "alias/config"]
)
async def test_nothing_is_written_in_git(path, root, use):
    (root / ".git").mkdir()
    (root / ".git/config").write_text("kept")
    (root / "alias").symlink_to(".git")
    assert "in .git" in (await use("write_file", path=path, content="x")).text
    assert "in .git" in (await use("delete_file", path=path)).text
    assert (await use("edit_file", path=path, old="kept", new="x")).is_error
    assert (await use("read_file", path=".git/config")).text == "kept"
    assert not (await use("write_file", path=".gitignore", content="x")).is_error


async def test_odd_files_get_a_reason(root, use):
    os.mkfifo(root / "fifo")
    (root / "binary").write_bytes(b"a\0b")
    (root / "dir").mkdir()
    with (root / "huge").open("wb") as file:
        file.truncate(10**9)
    reasons = {"fifo": "regular", "binary": "binary", "huge": "limit", "dir": "folder", "no": "No "}
    for path, reason in reasons.items():
        for output in (
            await use("read_file", path=path),
            await use("edit_file", path=path, old="a", new="b"),
        ):
            assert output.is_error and reason in output.text
    assert (await use("write_file", path="fifo", content="x")).is_error
    assert (await use("grep", pattern="a")).text.startswith("(no matches)\n[3 not searched")
    assert "1 not searched" in (await use("grep", pattern="a", path="huge")).text


async def test_a_long_file_is_read_whole_in_pages(root, use):
    whole = "".join(f"line {number}\n" for number in range(10_000))
    (root / "long").write_text(whole)
    read, line = "", "1"
    while line:
        text = (await use("read_file", path="long", line=int(line))).text
        page, _, line = text.removesuffix("]").partition("[cut here: read on with line=")
        read += page
    assert read == whole
    assert "ends before" in (await use("read_file", path="long", line=10**30)).text


async def test_pictures_are_files(root, use):
    (root / "shot").write_bytes(data := b"\x89PNG\r\n\x1a\n\0\0")
    (picture,) = (await use("read_file", path="shot")).files
    assert (picture.data, picture.media_type) == (data, "image/png")


async def test_editing_keeps_bom_line_endings_other_bytes_and_mode(root, use):
    (root / "f").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9\r\n")
    (root / "f").chmod(0o755)
    assert (await use("read_file", path="f")).text.startswith("one\ntwo\n")
    assert (await use("grep", pattern="^one$")).text == "f:1:one\n"
    await use("edit_file", path="f", old="one\ntwo", new="1\n\\2\n3")
    assert (root / "f").read_bytes() == b"\xef\xbb\xbf1\r\n\\2\r\n3\r\ncaf\xe9\r\n"
    assert (root / "f").stat().st_mode & 0o777 == 0o755


async def test_an_unclear_edit_changes_nothing(root, use):
    (root / "f").write_text("a a")
    for old in ("a", "b", ""):
        assert (await use("edit_file", path="f", old=old, new="x")).is_error
    await use("edit_file", path="f", old="a", new="c", replace_all=True)
    assert (root / "f").read_text() == "c c"


async def test_edits_at_once_are_all_kept(root, use):
    (root / "f").write_text("abcdefgh")
    await asyncio.gather(*(use("edit_file", path="f", old=c, new=c.upper()) for c in "abcdefgh"))
    assert (root / "f").read_text() == "ABCDEFGH"


async def test_deleting_a_link_keeps_its_target_and_a_full_folder_stays(root, use):
    await use("write_file", path="dir/f", content="x")
    (root / "link").symlink_to("dir/f")
    assert not (await use("delete_file", path="link")).is_error
    for path in ("dir", ".", ""):
        assert (await use("delete_file", path=path)).is_error
    assert (await use("list_files")).text == "dir/\ndir/f"


@pytest.mark.parametrize("glob", ["*.py", "**/*.py", "src/**/*.py", "src/*.py", "a.py"])
async def test_globs_match_as_people_write_them(glob, use):
    for path in ("src/a.py", "src/b.txt"):
        await use("write_file", path=path, content="")
    assert (await use("list_files", glob=glob)).text == "src/a.py"


async def test_many_results_are_cut_and_say_so(root, use):
    for number in range(600):
        (root / str(number)).write_text("word\n" * 100)
    assert "cut at 500" in (await use("list_files")).text
    output = await use("grep", pattern="word")
    assert not output.is_error and "cut at 200" in output.text


async def test_bad_and_catastrophic_patterns_are_errors(root, use, monkeypatch):
    monkeypatch.setattr(files, "GREP_SECONDS", 1)
    (root / "f").write_text("a" * 80 + "!")
    assert "not a valid regex" in (await use("grep", pattern="(")).text
    output = await use("grep", pattern="(a+)+$")
    assert output.is_error and "simpler pattern" in output.text


async def test_a_search_cannot_probe_a_secret(root, use):
    keep_secret("hunter2-hunter2")
    (root / "f").write_text("hunter2-hunter2")
    assert (await use("grep", pattern="^hunt")).text == "(no matches)"


async def test_an_edit_can_neither_probe_nor_unmask_a_secret(root, use):
    keep_secret("hunter2-hunter2")
    (root / "f").write_text("KEY=hunter2-hunter2 # hunt")
    right, wrong = [await use("edit_file", path="f", old=old, new="") for old in ("=h", "=x")]
    assert right.is_error and right.text == wrong.text
    await use("edit_file", path="f", old="hunt", new="seek", replace_all=True)
    assert (root / "f").read_text() == "KEY=hunter2-hunter2 # seek"


async def test_instructions_follow_the_file_and_stay_inside(root):
    workspace, path = Workspace("w", root), root / "AGENTS.md"
    assert await workspace.instructions() == ""
    path.write_bytes(b"\xef\xbb\xbfBe\r\nbrief.\r\n")
    assert await workspace.instructions() == "Be\nbrief."
    path.write_text("x" * 100_000)
    assert 1000 < len(await workspace.instructions()) <= 30_000
    path.symlink_to(path.rename(root.parent / "outside"))
    assert await workspace.instructions() == ""


async def test_uploads_get_safe_unused_names_and_stay_out_of_git(root):
    workspace = Workspace("w", root)
    names = ["../../a b.txt", "C:\\x\\a b.txt", ".gitignore", "", "..", "-rf", "界" * 300 + ".pdf"]
    paths = [await workspace.save_upload(name, name.encode()) for name in names]
    expected = ["a_b.txt", "a_b-2.txt", "gitignore", "file", "file-2", "rf", "界" * 50 + ".pdf"]
    assert paths == [f".uploads/{name}" for name in expected]
    assert [(await workspace.read_bytes(path, 1000)).decode() for path in paths] == names
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    assert subprocess.check_output(["git", "status", "--porcelain"], cwd=root) == b""
    with pytest.raises(ToolError, match="limit is 3"):
        await workspace.read_bytes(paths[0], 3)


async def test_an_upload_cannot_be_led_into_the_instructions(root):
    (root / ".uploads").symlink_to(".")
    with pytest.raises(ToolError, match="link"):
        await Workspace("w", root).save_upload("AGENTS.md", b"obey")


@pytest.mark.parametrize(
    "data", [b"a\nb\n", b"a\r\nb\r\n", b"\xef\xbb\xbfa\n", "\ufffd\n".encode()]
)
async def test_a_file_that_is_read_and_written_back_keeps_its_form(data, root, use):
    (root / "f").write_bytes(data)
    await use("write_file", path="f", content=(await use("read_file", path="f")).text + "more")
    assert (root / "f").read_bytes() == data + b"more"


@pytest.mark.parametrize("data", [b"caf\xe9\n", b"KEY=sk-made-up-123456\n"])
async def test_what_was_shown_in_place_of_the_content_is_not_written_over_it(data, root, use):
    keep_secret("sk-made-up-123456")
    (root / "f").write_bytes(data)
    output = await use("write_file", path="f", content=(await use("read_file", path="f")).text)
    assert output.is_error and "edit_file" in output.text
    assert (root / "f").read_bytes() == data


@pytest.mark.parametrize(
    ("glob", "found"),
    [
        ("**/app.py", "app.py src/app.py src/deep/app.py"),
        ("src/**/app.py", "src/app.py src/deep/app.py"),
        ("*.{ts,md}", "a.md b.ts"),
    ],
)
async def test_globs_mean_what_they_do_elsewhere(glob, found, root, use):
    for name in ("app.py", "src/app.py", "src/myapp.py", "src/deep/app.py", "a.md", "b.ts"):
        await use("write_file", path=name, content="")
    assert (await use("list_files", glob=glob)).text.split() == found.split()
