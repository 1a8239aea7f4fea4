import asyncio
import json
import os
import re
import subprocess
import unicodedata
from dataclasses import asdict
from pathlib import Path

import pytest

from gateway.masking import keep_secret
from gateway.tools.sandbox.sandbox import Sandbox
from gateway.tools.tool import ToolError, as_tool
from gateway.tools.workspace import files, search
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


def unnumbered(page):
    return re.sub(r"(?m)^\d+\t", "", page) + "\n"


def test_the_tools_are_small_and_there_are_none_without_a_root():
    tools = Workspace("w").every_tool()
    assert {tool.name: tool.category for tool in tools} == {
        **dict.fromkeys(["read_file", "list_files", "grep", "read_process"], "read"),
        **dict.fromkeys(["write_file", "edit_file"], "edit"),
        **dict.fromkeys(["delete_file", "execute_command", "try_command"], "execute"),
    }
    assert len(json.dumps([asdict(tool.spec) for tool in tools], separators=(",", ":"))) < 3000
    assert Workspace("w").tools() == []


async def test_the_folder_is_made_by_init_or_when_needed(root, use):
    first, second = Workspace("a", root / "a/b"), Workspace("b", root / "c/d")
    assert not first.is_ready and not first.root.exists()
    await first.init()
    assert first.is_ready and first.root.is_dir()
    await use("write_file", second, path="e/f.txt", content="é\n")
    assert (await use("read_file", second, path=f"{root}/c/d/e/f.txt")).text == "1\té"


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
    assert (await use("read_file", path=".git/config")).text == "1\tkept"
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
        page, _, line = text.removesuffix("]").partition(
            "\n[cut here, of 10,000 lines: read on with line="
        )
        read += unnumbered(page)
    assert read == whole
    assert "ends before" in (await use("read_file", path="long", line=10**30)).text


async def test_pictures_are_files(root, use):
    (root / "shot").write_bytes(data := b"\x89PNG\r\n\x1a\n\0\0")
    (picture,) = (await use("read_file", path="shot")).files
    assert (picture.data, picture.media_type) == (data, "image/png")


async def test_editing_keeps_bom_line_endings_other_bytes_and_mode(root, use):
    (root / "f").write_bytes("\ufeffone\r\ntwo\r\ncafé\n".encode())
    (root / "f").chmod(0o755)
    assert (await use("read_file", path="f")).text.startswith("1\tone\n2\ttwo\n")
    assert (await use("grep", pattern="^one$")).text == "f:1:one\n"
    await use("edit_file", path="f", old="one\ntwo", new="1\n\\2\n3")
    assert (root / "f").read_bytes() == "\ufeff1\r\n\\2\r\n3\r\ncafé\n".encode()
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
    (root / "f").write_text("a" * 80 + "!")
    assert "not a valid regex" in (await use("grep", pattern="(")).text
    monkeypatch.setattr(search, "GREP_SECONDS", 1)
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
    assert right.is_error and right.text == wrong.text and "hunter" not in right.text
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
    await use(
        "write_file", path="f", content=unnumbered((await use("read_file", path="f")).text) + "more"
    )
    assert (root / "f").read_bytes() == data + b"more"


async def test_what_was_shown_in_place_of_a_secret_is_not_written_over_it(root, use):
    data = b"KEY=sk-made-up-123456\n"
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


@pytest.mark.parametrize(
    ("encoding", "text", "new"),
    [
        ("cp1252", "name = café\r\nold\r\n", "Größe: 5 €"),
        ("cp1252", "café\nold\n", "thé"),
        ("cp1252", "title=Préférences générales\nold\n", "Déjà enregistré"),
        ("cp1251", "# Привет, мир! Это файл.\nold\n", "новое"),
        ("koi8-r", "ошибка\nold\n", "новое"),
        ("gbk", "# 配置文件\nold\n", "新的"),
        ("utf-8", "£5\nold\n", "界"),
        ("utf-8", "plain\nold\n", "界"),
        ("shift_jis", "こんにちは世界、これはテストです\nold\n", "新しい"),
        ("utf-16-le", "\ufeffcafé\r\nold\r\n", "界"),
        ("utf-16-be", "\ufeffcafé\nold\n", "界"),
        ("utf-8", "\x1b(B\x1b[1mé\nold\n", "界"),
    ],
)
async def test_a_file_is_read_and_changed_in_its_own_encoding(encoding, text, new, root, use):
    (root / "f").write_bytes(text.encode(encoding))
    first = text.removeprefix("\ufeff").splitlines()[0]
    assert (await use("grep", pattern=re.escape(first))).text == f"f:1:{first}\n"
    await use("edit_file", path="f", old=f"{first}\nold", new=f"{first}\n{new}")
    assert (root / "f").read_bytes() == text.replace("old", new).encode(encoding)
    await use("write_file", path="f", content=f"{first}\nold\n")
    assert (root / "f").read_bytes() == text.encode(encoding)


async def test_a_character_that_the_encoding_lacks_is_refused_by_name(root, use):
    (root / "f").write_bytes(b"caf\xe9 old")
    edit = await use("edit_file", path="f", old="old", new="界")
    for output in (edit, await use("write_file", path="f", content="界")):
        assert output.is_error and "has no '界'" in output.text
    assert (root / "f").read_bytes() == b"caf\xe9 old"


async def test_a_read_only_file_is_not_changed_even_by_root(root, use):
    (root / "f").write_text("kept")
    (root / "f").chmod(0o444)
    assert "read-only" in (await use("write_file", path="f", content="x")).text
    assert "read-only" in (await use("edit_file", path="f", old="kept", new="x")).text
    assert (root / "f").read_text() == "kept"


@pytest.mark.parametrize(
    "protected",
    [
        "conf/secrets.txt",
        ["conf"],
        "secrets.*",
        "**/*.txt",
        "conf/*",
        "c*/",
        "*.{key,txt}",
        "./conf/",
    ],
)
async def test_protected_may_be_relative_a_bare_string_or_a_glob(protected, root, use):
    (root / "conf").mkdir()
    (root / "conf/secrets.txt").write_text("private")
    (root / "alias").symlink_to("conf/secrets.txt")
    (root / "open").write_text("private")
    workspace = Workspace("w", root, protected=protected)
    for tool, args in ON_A_PATH:
        for path in ("conf/secrets.txt", "alias"):
            assert "protected" in (await use(tool, workspace, path=path, **args)).text
    assert (await use("grep", workspace, pattern="priv")).text == "open:1:private\n"


async def test_a_protected_path_from_the_current_folder_is_protected_too(root, use, monkeypatch):
    monkeypatch.chdir(root.parent)
    (root / "key").write_text("private")
    workspace = Workspace("w", "root", protected=["root/key"])
    assert "protected" in (await use("read_file", workspace, path="key")).text


async def test_env_files_are_protected_except_in_a_conversations_own_folder(root, use, monkeypatch):
    monkeypatch.chdir(root)
    for name in (".env", ".env.local", ".env.example"):
        (root / name).write_text("word")
    assert (await use("list_files", Workspace("w", "."))).text == ".env.example"
    assert "protected" in (await use("read_file", Workspace("w", "."), path=".env")).text
    assert "word" in (await use("read_file", Workspace("w", root, shared=False), path=".env")).text


async def test_the_gateways_own_code_is_not_changed(use):
    workspace = Workspace("w", Path(files.__file__).parents[3])
    output = await use(
        "edit_file", workspace, path=files.__file__, old="x", new="x", replace_all=True
    )
    assert "program that runs the agent" in output.text


async def test_a_subclass_can_refuse_a_write_and_remark_on_one(root, use):
    class Careful(Workspace):
        def why_read_only(self, relative):
            return "It is vendored." if relative.parts[:1] == ("vendor",) else None

        async def after_write(self, relative):
            return f"Noted {relative}."

    (root / "alias").symlink_to("vendor")
    for path, text in {"alias/f": "It is vendored.", "./f": "Wrote ./f. Noted f."}.items():
        assert (await use("write_file", Careful("w", root), path=path, content="")).text == text


async def test_a_range_is_read_with_its_line_numbers(root, use):
    (root / "f").write_text("a\n\nc\nd\n" + "x" * 50_000 + "\nlast")
    assert (await use("read_file", path="f", line=2, end_line=3)).text == "2\t\n3\tc"
    assert (await use("read_file", path="f", line=6, end_line=99)).text == "6\tlast"
    assert "comes before" in (await use("read_file", path="f", line=3, end_line=2)).text
    assert (await use("read_file", path="f")).text.endswith(
        "4\td\n[cut here, of 6 lines: read on with line=5]"
    )
    start = (await use("read_file", path="f", line=5)).text
    column = int(re.search(r"line=5, column=(\d+)]$", start)[1])
    end = (await use("read_file", path="f", line=5, column=column)).text
    assert (start + end).count("x") == 50_000 and end.endswith("x\n6\tlast")


async def test_a_failed_edit_shows_the_nearest_match(root, use):
    (root / "f").write_text(
        "import os\n\ndef total(items):\n\treturn sum(item.price for item in items)\n"
    )
    old = "def total(items):\n    return sum(i.price for i in items)"
    text = (await use("edit_file", path="f", old=old, new="")).text
    assert text.endswith("3\tdef total(items):\n4\t\treturn sum(item.price for item in items)")
    assert "Nothing in it" in (await use("edit_file", path="f", old="zzzz", new="")).text


@pytest.mark.parametrize("stored", ["re\u0301sume\u0301/a.txt", "at 9.41\u202fAM"])
async def test_a_name_may_be_typed_in_another_unicode_form(stored, root, use):
    await use("write_file", path=stored, content="word")
    typed = unicodedata.normalize("NFKC", stored)
    assert (await use("read_file", path=typed)).text == "1\tword"
    guarded = Workspace("w", root, protected=stored)
    assert "protected" in (await use("read_file", guarded, path=typed)).text


@pytest.fixture(params=["with git", "without git"])
def either_search(request, monkeypatch):
    if request.param == "without git":
        monkeypatch.setenv("PATH", "")
        monkeypatch.setattr(Sandbox, "is_active", False)


@pytest.mark.usefixtures("either_search")
async def test_grep_shows_context_and_can_ignore_case(root, use):
    (root / "f").write_bytes(b"a\r\nWord\r\nword\r\nb\r\nc\r\nd\r\nword\r\n")
    assert (await use("grep", pattern="Word$")).text == "f:2:Word\n"
    text = (await use("grep", pattern="WORD", context=1, ignore_case=True)).text
    assert text.split() == ["f-1-a", "f:2:Word", "f:3:word", "f-4-b", "--", "f-6-d", "f:7:word"]


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
async def test_grep_matches_characters_and_not_bytes(root, use, encoding):
    line = "Zoë is naïve at the café, très élégante"
    (root / "f").write_bytes(f"first\n{line}\n".encode(encoding))
    wildcards = ("na.ve", r"na\wve", r"caf\w\b", r"^\w+ is", r"[\w-]{5} at", "na[^a]ve", r"Zo\S ")
    for pattern in (*wildcards, r"caf\xe9", r"na(?!\W)", r"\AZo", r"gante\Z", "Zo{,2}"):
        assert (await use("grep", pattern=pattern)).text == f"f:2:{line}\n", pattern


@pytest.mark.usefixtures("either_search")
async def test_what_git_ignores_is_left_out_unless_it_is_asked_for(root, use):
    await use("write_file", path=".gitignore", content="\ufeffdist/\r\n*.log\r\n!\r\n/top\r\n")
    await use("write_file", path="src/.gitignore", content="!kept.log\nmade*\n")
    ignored = ["dist/a.log", "src/dist/a", "src/a.log", "src/made.py", "top", "src/.venv/a"]
    kept = [".uploads/a.log", "src/kept.log", "src/top"]
    for path in (*ignored, *kept[1:]):
        await use("write_file", path=path, content="word")
    await Workspace("w", root).save_upload("a.log", b"word")

    async def found(**args):
        listed = set((await use("list_files", **args)).text.split()) & {*ignored, *kept}
        matched = (await use("grep", pattern="word", **args)).text.replace(":1:word", "").split()
        assert listed == set(matched)
        return matched

    assert await found() == kept
    assert await found(path="src") == kept[1:]
    assert await found(path="dist") == ["dist/a.log"]
    assert await found(path="src/a.log") == ["src/a.log"]
    assert await found(path="src/.venv") == ["src/.venv/a"]


async def test_a_listing_stops_at_its_depth(use):
    await use("write_file", path="a/b/c", content="")
    assert (await use("list_files", depth=1)).text == "a/"
    assert (await use("list_files", path="a", depth=2)).text == "a/b/\na/b/c"


def test_an_edit_is_shown_whole_as_a_diff():
    tool = next(tool for tool in Workspace("w").every_tool() if tool.name == "edit_file")
    arguments = {"path": "f", "old": "a\n-b", "new": "c", "replace_all": True}
    display, _ = tool.describe(tool.check(arguments))
    assert [block.text for block in display.blocks] == ["f", "-a\n--b\n+c"]
    assert "everywhere" in display.question


@pytest.mark.parametrize("shared", [False, True])
async def test_any_tools_long_result_is_kept_unless_others_could_read_it(root, context, shared):
    def report() -> str:
        return "row\n" * 20_000

    keep = Workspace("w", root, shared=shared).keep_private_output
    text = (await as_tool(report).run({}, context, keep)).text
    kept = list(root.rglob("*.txt"))
    if shared:
        assert not kept and re.search(r"50,\d+ characters cut", text)
    else:
        assert kept[0].read_text() == report() and kept[0].name in text
